//! What a route's settings do to its replies: headers, variables and error pages.

use crate::harness::{Config, Request, Site};

#[test]
fn a_routes_cookies_and_vary_join_a_scripts_and_its_other_headers_replace_them() {
    let script = "lua.content = 'ngx.header.Set_Cookie, ngx.header.Vary, ngx.header.X = \"a=1\", \"Origin\", \"own\"'";
    let headers = "headers = { Set-Cookie = 'b=2', Vary = 'Cookie', X = ['one', 'two'] }";
    let reply = Config::new().route(&format!("path = '/'\ncontent = 'lua'\n{script}\n{headers}")).start().get("/");
    assert_eq!(
        ["Set-Cookie", "Vary", "X"].map(|name| reply.headers(name)),
        [["a=1", "b=2"], ["Origin", "Cookie"], ["one", "two"]]
    );
}

#[test]
fn variables_are_filled_in_safely_and_any_other_dollar_stays() {
    let gateway = Config::new()
        .route("regex = '^/r/([^/]*)'\ncontent = 'return'\nheaders = { Location = '//$host/$1', X = '$arg_x' }\nbody = '$host $5 $ $none $1$'")
        .route("prefix = '/page'\ncontent = 'return'\ndefault_type = 'text/html'\nbody = '<p>$uri</p>'")
        .start();
    let reply = gateway.get("/r/a%0D%0AX:b");
    assert_eq!((reply.header("Location"), reply.header("X")), (Some("//dig.example.com/a%0D%0AX:b"), None));
    assert_eq!(reply.ok(), "dig.example.com $5 $ $none a\r\nX:b$");
    assert_eq!(gateway.get("/page%3Cb%3E").ok(), "<p>/page&#60;b&#62;</p>");
}

#[test]
#[ignore = "needs php-cgi"]
fn fastcgi_params_have_variables_and_phps_cookies_are_kept() {
    let site = Site::new().pool("fastcgi_params = { SHOP = '$host:$none', SERVER_NAME = '$arg_none' }");
    let gateway = site.route("headers = { Set-Cookie = 'b=2' }").script("a.php", "setcookie('a', '1');").start();
    let seen = gateway.get("/server.php").json();
    assert_eq!([&seen["SHOP"], &seen["SERVER_NAME"]], ["dig.example.com:$none", ""]);
    assert_eq!(gateway.get("/a.php").headers("Set-Cookie"), ["a=1", "b=2"]);
}

#[test]
fn add_headers_and_expires_skip_errors_unless_always() {
    let keys = "add_headers = { A = 'a' }\nadd_headers_always = { B = 'b' }\nexpires = '1h'\nmax_body = 1";
    let gateway = Config::new()
        .route(&format!("path = '/'\ncontent = 'lua'\nlua.content = 'ngx.exit(tonumber(ngx.var.args))'\n{keys}"))
        .start();
    let seen = |request| {
        let reply = gateway.send(&request);
        (reply.header("A").is_some(), reply.header("B").is_some(), reply.lists("Cache-Control", "max-age=3600"))
    };
    assert_eq!(seen(Request::get("/?204")), (true, true, true));
    assert_eq!([Request::get("/?404"), Request::post("/", "long")].map(seen), [(false, true, false); 2]);
}

#[test]
fn a_header_with_an_underscore_cannot_pass_for_the_real_one() {
    let script = "ngx.print(ngx.req.get_headers().x_forwarded_for, \" \", ngx.var.http_x_own)";
    let request =
        Request::get("/").header("X_Forwarded_For", "forged").header("X-Forwarded-For", "real").header("X_Own", "1");
    for (server, expected) in [("", "real nil"), ("underscores_in_headers = true", "forged 1")] {
        let config =
            Config::new().server(server).route(&format!("path = '/'\ncontent = 'lua'\nlua.content = '{script}'"));
        assert_eq!(config.start().send(&request.clone().header("X.Own", "2")).ok(), expected);
    }
}

fn with_page(config: Config) -> Config {
    config.route("path = '/page'\ninternal = true\ncontent = 'return'\nstatus = 202\nbody = '$request_method $args'")
}

#[test]
fn an_error_page_answers_with_the_errors_status_its_own_or_a_given_one() {
    let pages = "error_pages = { 404 = '/page?$uri', 410 = '= /page', 403 = '=200 /page', 413 = '/page', 409 = '/none', 500 = '@named' }";
    let script = "lua.content = 'if ngx.var.args == \"own\" then ngx.status = 404 ngx.print(\"own\") else ngx.exit(tonumber(ngx.var.args)) end'";
    let config =
        with_page(Config::new()).route(&format!("path = '/'\ncontent = 'lua'\nmax_body = 4\n{script}\n{pages}"));
    let gateway = config.route("path = '@named'\ncontent = 'return'\nbody = '$request_method $request_body'").start();
    for (query, body, status, text) in [
        ("404", "x", 404, "GET /"),
        ("410", "x", 202, "GET "),
        ("403", "x", 200, "GET "),
        ("404", "too long", 413, "GET "),
        ("fails", "x", 500, "POST x"),
        ("own", "x", 404, "own"),
        ("409", "x", 404, "404 Not Found\n"),
    ] {
        let reply = gateway.send(&Request::post(&format!("/?{query}"), body));
        assert_eq!((reply.status, &*reply.text()), (status, text), "{query}");
    }
}

#[test]
fn an_error_page_never_turns_refused_events_into_accepted_ones() {
    let keys = "lua.access = 'ngx.exit(403)'\nmax_events = 1\nerror_pages = { 403 = '/page', 413 = '/page' }";
    let mut gateway = with_page(Config::new()).beacon(keys).start();
    let replies = [Request::pixel("{}"), Request::batch("[{},{}]")].map(|request| gateway.send(&request));
    assert_eq!(
        replies.each_ref().map(|reply| (reply.status, reply.text())),
        [403, 413].map(|status| (status, "GET ".into()))
    );
    assert_eq!(replies[1].header("Set-Cookie"), None);
    gateway.assert_no_records();
    gateway.assert_refusals("too_many_events", 1);
    assert!(Config::new().beacon("error_pages = { 503 = '=200 /page' }").complaint().contains("clients retry by it"));
}

#[test]
fn no_error_page_can_give_a_refused_beacon_another_status() {
    for page in [
        "'return'",
        "'return'\nstatus = 302",
        "'lua'\nlua.content = 'ngx.exit(204)'",
        "'gif'\nlua.header_filter = 'ngx.status = 200'",
    ] {
        let config = Config::new().beacon("max_body = 1\nerror_pages = { 413 = '/page' }");
        let gateway = config.route(&format!("path = '/page'\ncontent = {page}")).start();
        assert_eq!(gateway.send(&Request::batch("{}")).status, 413, "{page}");
    }
}
