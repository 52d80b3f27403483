//! Lines in nginx's `log_format`.

use crate::harness::{Config, Record, Request};

#[test]
fn a_format_is_escaped_as_nginx_does() {
    for (escape, line) in [
        ("default", r#"127.0.0.1 "GET /t.gif?s=7 HTTP/1.1" 200 43 a\x22\x5C\x09\xC3\xA9 - 7x"#),
        ("json", r#"127.0.0.1 "GET /t.gif?s=7 HTTP/1.1" 200 43 a\"\\\té  7x"#),
        ("none", "127.0.0.1 \"GET /t.gif?s=7 HTTP/1.1\" 200 43 a\"\\\té  7x"),
    ] {
        let format = r#"$remote_addr "$request" $status $body_bytes_sent $http_user_agent $http_referer $${site}x"#;
        let keys = format!("format = '{format}'\nescape = '{escape}'\nvars = {{ site = '$z', z = '$arg_s' }}");
        let mut gateway = Config::new().beacon(&keys).start();
        gateway.send(&Request::get("/t.gif?s=7").header("User-Agent", "a\"\\\té")).assert_gif();
        assert_eq!(gateway.tail().next_lines(1), [line]);
    }
}

#[test]
fn a_format_with_the_event_gives_a_line_for_each_and_rejected_input_stays_a_record() {
    let mut gateway = Config::new().beacon("format = '$uri $beacongate_event'").start();
    gateway.send(&Request::batch(r#"[{"a":1},7,{"a":2}]"#)).assert_gif();
    let lines = gateway.tail().next_lines(3);
    Record::parse(&lines[0]).assert_rejected("not_an_object", "7");
    assert_eq!(lines[1..], [r#"/batch {"a":1}"#, r#"/batch {"a":2}"#]);
}

#[test]
fn a_subrequest_to_a_route_with_a_format_writes_its_line() {
    let logging = "path = '/log'\ncontent = 'gif'\ninternal = true\ntopic = 'lines'\nformat = '$arg_a'";
    let mut gateway = Config::new().runner("").route(logging).start();
    assert_eq!(gateway.run("ngx.print(ngx.location.capture('/log?a=one').status)").text(), "200");
    assert_eq!(gateway.tail().next_lines(1), ["one"]);
}

#[test]
fn a_line_end_in_a_value_cannot_start_a_line_in_a_file() {
    let mut gateway = Config::new().beacon("format = '$request_body'\nescape = 'none'").start();
    gateway.send(&Request::batch("{}\n{}")).assert_gif();
    let line: serde_json::Value = serde_json::from_str(&gateway.tail().next_lines(1)[0]).unwrap();
    assert_eq!(line["payload"], "e30Ke30=");
}

#[test]
fn a_parameter_that_is_not_utf_8_does_not_cost_a_line() {
    let mut gateway = Config::new().route("path = '/f'\ncontent = 'gif'\ntopic = 'f'\nformat = '$args'").start();
    gateway.send(&Request::get("/f?q=%D6%D0")).assert_gif();
    assert_eq!(gateway.tail().next_lines(1), ["q=%D6%D0"]);
}

#[test]
fn a_line_of_an_anonymous_client_has_no_address_or_cookie() {
    let format = "format = '$remote_addr $realip_remote_addr $proxy_add_x_forwarded_for $cookie_uuid $http_cookie'";
    let mut gateway = Config::new().beacon(format).start();
    gateway.send(&Request::pixel("{}").header("SP-Anonymous", "*").header("Cookie", "uuid=a")).assert_gif();
    assert_eq!(gateway.tail().next_lines(1), ["0.0.0.0 0.0.0.0 0.0.0.0 - -"]);
}
