//! The status and ping pages.

use regex::Regex;
use serde_json::json;

use crate::harness::{Config, Fpm, Request, Site};

#[test]
#[ignore = "needs php-cgi and php-fpm"]
fn every_format_has_the_fields_and_the_type_of_php_fpms() {
    let (fpm, own) = (Fpm::start(""), Site::with_workers(1).start());
    let real = Site::new().pool(&format!("fastcgi_pass = 'unix:{}'", fpm.socket().display())).start();
    let formats = [
        ("", r"(?m)^([a-zA-Z ]+: +|\*+$)"),
        ("json", r#""[a-z ]+":["\[]?"#),
        ("xml", r"</?[a-z-]+>"),
        ("html", r"<th>[a-z ]+</th>"),
        ("openmetrics", r"(?m)^(# TYPE .*|# EOF|phpfpm\w+)"),
    ];
    for (format, field) in formats {
        for query in [format.to_owned(), format!("{format}&full")] {
            let [ours, theirs] = [&own, &real].map(|gateway| {
                let reply = gateway.get(&format!("/status?{query}"));
                let kind = reply.header("Content-Type").unwrap().split(';').next().unwrap().to_owned();
                let text = reply.ok();
                let fields = Regex::new(field)
                    .unwrap()
                    .find_iter(&text)
                    .map(|found| found.as_str().to_owned())
                    .collect::<Vec<_>>();
                // PHP 8.4 added this one, which only php-fpm's own SAPI can know.
                (kind, fields.into_iter().filter(|field| !field.contains("peak")).collect::<Vec<_>>())
            });
            assert!(theirs.1.len() >= 14, "{query}: {theirs:?}");
            assert_eq!(ours, theirs, "{query}");
        }
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn the_figures_are_true_while_every_worker_is_busy() {
    let gateway = Site::with_workers(1).pool("max_queue = 7\nping_path = '/ping'\nping_response = 'alive'").start();
    gateway.worker();
    let _clients = [gateway.hold("busy"), gateway.enqueue("/pid.php"), gateway.enqueue("/pid.php")];
    let page = gateway.get("/status?full&json").json();
    let summary = json!({
        "pool": "www", "process manager": "static", "accepted conn": 2, "listen queue": 2, "max listen queue": 2,
        "listen queue len": 7, "idle processes": 0, "active processes": 1, "total processes": 1,
    });
    let worker = json!({
        "pid": gateway.mark("busy").unwrap().as_raw_pid(), "state": "Running", "requests": 2, "request method": "GET",
        "request uri": "/hold.php?busy", "script": gateway.path("www/hold.php"),
    });
    for (actual, expected) in [(&page, summary), (&page["processes"][0], worker)] {
        expected.as_object().unwrap().iter().for_each(|(field, value)| assert_eq!(&actual[field], value, "{field}"));
    }
    assert!(gateway.get("/status?openmetrics").ok().contains("\nphpfpm_listen_queue 2\n"));
    assert_eq!(gateway.get("/ping").ok(), "alive");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_clients_text_stays_text_on_the_page() {
    let gateway = Site::with_workers(1).script("<b>\"&.php", "").start();
    gateway.get("/%3Cb%3E%22&.php?a=\\").ok();
    for format in ["html", "xml"] {
        let page = gateway.get(&format!("/status?{format}&full")).ok();
        assert!(page.contains("&lt;b&gt;&quot;&amp;.php") && !page.contains("<b>"), "{page}");
    }
    assert_eq!(gateway.get("/status?json&full").json()["processes"][0]["request uri"], "/%3Cb%3E%22&.php?a=\\");
}

#[test]
#[ignore = "needs php-cgi"]
fn only_allowed_clients_see_the_status_page_but_anyone_may_ping() {
    let from = |target, client| Request::get(target).header("X-Forwarded-For", client);
    let site = Site::with_workers(1).on(Config::new().server("trusted_proxies = ['127.0.0.1']"));
    let gateway = site.pool("status_allow = ['10.0.0.0/8']\nping_path = '/ping'").start();
    let requests = [from("/status", "10.1.2.3"), from("/status", "203.0.113.9"), from("/ping", "203.0.113.9")];
    assert_eq!(requests.map(|request| gateway.send(&request).status), [200, 403, 200]);
    // A proxy on the same host that is not trusted would otherwise make everyone local.
    assert_eq!(Site::with_workers(1).start().send(&from("/status", "203.0.113.9")).status, 403);
}
