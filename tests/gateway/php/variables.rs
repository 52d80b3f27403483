//! What a script is told about its request, and what is recorded of it.

use serde_json::{Value, json};

use crate::harness::{Config, Request, Site};

#[track_caller]
fn assert_holds(variables: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&variables[name], value, "{name}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_gets_the_cgi_variables() {
    let gateway = Site::with_workers(1).pool("fastcgi_params = { APP = 'shop', SERVER_SOFTWARE = 'mine' }").start();
    let request = Request::post("/server.php/a%20b/c?x=%20&y", "hello").host("Shop.Example.com:8443");
    let request = request.header("Content-Type", "text/plain").header("Authorization", "Basic YW5uOnMzY3JldA==");
    let expected = json!({
        "SCRIPT_FILENAME": gateway.path("www/server.php"), "DOCUMENT_ROOT": gateway.path("www"),
        "SCRIPT_NAME": "/server.php", "PATH_INFO": "/a b/c", "PHP_SELF": "/server.php/a b/c",
        "REQUEST_URI": "/server.php/a%20b/c?x=%20&y", "QUERY_STRING": "x=%20&y", "REQUEST_METHOD": "POST",
        "CONTENT_TYPE": "text/plain", "CONTENT_LENGTH": "5", "SERVER_PROTOCOL": "HTTP/1.1",
        "SERVER_NAME": "shop.example.com", "HTTP_HOST": "Shop.Example.com:8443", "REMOTE_ADDR": "127.0.0.1",
        "REQUEST_SCHEME": "http", "HTTPS": null, "PHP_AUTH_USER": "ann", "PHP_AUTH_PW": "s3cret",
        "APP": "shop", "SERVER_SOFTWARE": "mine",
    });
    assert_holds(&gateway.send(&request).json(), expected);
    // The same worker, on the same connection, keeps nothing of that.
    assert_holds(&gateway.get("/server.php").json(), json!({"PATH_INFO": null, "PHP_AUTH_USER": null}));
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_is_told_the_host_that_its_route_was_chosen_by() {
    let gateway = Site::with_workers(1).start();
    let variables = gateway.send(&Request::get("http://shop.example.com:81/server.php").host("other.example")).json();
    let expected =
        json!({"HTTP_HOST": "shop.example.com:81", "SERVER_NAME": "shop.example.com", "REQUEST_URI": "/server.php"});
    assert_holds(&variables, expected);
}

#[test]
#[ignore = "needs php-cgi"]
fn only_a_trusted_proxy_sets_https_and_the_client_address() {
    let request = Request::get("/server.php").header("X-Forwarded-For", "203.0.113.9");
    let request = request.header("X-Forwarded-Proto", "https");
    let trusting = Site::with_workers(1).on(Config::new().server("trusted_proxies = ['127.0.0.1']")).start();
    let expected =
        json!({"HTTPS": "on", "REQUEST_SCHEME": "https", "SERVER_PORT": "443", "REMOTE_ADDR": "203.0.113.9"});
    assert_holds(&trusting.send(&request).json(), expected);
    let expected = json!({"HTTPS": null, "REQUEST_SCHEME": "http", "REMOTE_ADDR": "127.0.0.1"});
    assert_holds(&Site::with_workers(1).start().send(&request).json(), expected);
}

#[test]
#[ignore = "needs php-cgi"]
fn repeated_headers_are_joined_and_those_that_could_pass_for_others_are_dropped() {
    let gateway = Site::with_workers(1).start();
    let headers = [
        ("Cookie", "a=1"),
        ("Cookie", "b=2"),
        ("Accept", "text/html"),
        ("Accept", "*/*"),
        ("X-Role", "guest"),
        ("X_Role", "admin"),
        ("X.Role", "admin"),
        ("X_Alone", "1"),
        ("Proxy", "proxy.example"),
    ];
    let request =
        headers.iter().fold(Request::get("/server.php"), |request, (name, value)| request.header(name, value));
    let expected = json!({
        "HTTP_COOKIE": "a=1; b=2", "HTTP_ACCEPT": "text/html, */*", "HTTP_X_ROLE": "guest",
        "HTTP_X_ALONE": null, "HTTP_PROXY": null,
    });
    assert_holds(&gateway.send(&request).json(), expected);
}

#[test]
#[ignore = "needs php-cgi"]
fn variables_may_fill_several_fastcgi_records_but_one_must_fit_a_record() {
    let gateway = Site::with_workers(1).on(Config::new().server("max_head = '256KiB'")).start();
    let values = ["a", "b", "c", "d"].map(|letter| (letter, letter.repeat(40_000)));
    let request = values.iter().fold(Request::get("/server.php"), |request, (name, value)| request.header(name, value));
    let variables = gateway.send(&request).json();
    assert!(values.iter().all(|(name, value)| variables[format!("HTTP_{}", name.to_uppercase())] == **value));
    assert_eq!(gateway.send(&Request::get("/server.php").header("A", "a".repeat(70_000))).status, 431);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_and_its_record_have_the_ids_of_the_visitor_and_no_cookie_is_set() {
    let mut gateway = Site::with_workers(1).route("topic = 'pages'").start();
    let pixel = gateway.send(&Request::pixel("{}"));
    let [visitor, session] = ["uuid", "ssid"].map(|name| pixel.cookie(name).unwrap().value().to_owned());
    gateway.records();

    let reply = gateway.send(&Request::get("/server.php").header("Cookie", format!("uuid={visitor}; ssid={session}")));
    let record = gateway.record();
    let expected = json!({"BEACONGATE_UUID": visitor, "BEACONGATE_SSID": session, "BEACONGATE_REQUEST_ID": record.text("request_id")});
    assert_holds(&reply.json(), expected);
    assert_eq!((record.text("uuid"), record.text("ssid")), (&*visitor, &*session));

    let stranger = gateway.get("/server.php");
    assert_holds(&stranger.json(), json!({"BEACONGATE_UUID": null, "BEACONGATE_SSID": null}));
    assert!(reply.headers("Set-Cookie").is_empty() && stranger.headers("Set-Cookie").is_empty());
}

#[test]
#[ignore = "needs php-cgi"]
fn a_route_with_a_topic_records_the_status_bytes_and_duration_of_each_request() {
    let mut gateway = Site::with_workers(1)
        .route("topic = 'pages'")
        .script("made.php", "http_response_code(201); send(str_repeat('x', 300000)); usleep(200000); echo 'end';")
        .script("crash.php", "posix_kill(getmypid(), 9);")
        .file("a.txt", "12345")
        .start();
    assert_eq!(gateway.get("/made.php?a=1").status, 201);
    let record = gateway.record();
    assert_eq!(
        (record.text("topic"), record.text("path"), &record["params"]),
        ("pages", "/made.php", &json!({"a": "1"}))
    );
    assert!(record["status"] == 201 && record["bytes"] == 300_003, "{record:?}");
    assert!(record["duration_ms"].as_f64().unwrap() >= 200.0, "{record:?}");

    for (target, status) in [("/a.txt", 200), ("/none.php", 404), ("/crash.php", 502)] {
        let (reply, record) = (gateway.get(target), gateway.record());
        assert_eq!(reply.status, status);
        assert!(record["status"] == status && record["bytes"] == reply.body.len(), "{record:?}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_content_length_from_fastcgi_params_does_not_make_a_script_wait_for_a_body_that_is_empty() {
    let site = Site::with_workers(1).script("a.php", "echo $_SERVER['CONTENT_LENGTH'];");
    let gateway = site.pool("fastcgi_params = { CONTENT_LENGTH = '5' }\nread_timeout = '2s'").start();
    assert_eq!(gateway.get("/a.php").ok(), "5");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_sees_the_pools_own_folders_of_ini_files() {
    let site = Site::with_workers(1).script("a.php", "echo $_SERVER['PHP_INI_SCAN_DIR'];");
    assert_eq!(site.pool("env = { PHP_INI_SCAN_DIR = ':/absent' }").start().get("/a.php").ok(), ":/absent");
}
