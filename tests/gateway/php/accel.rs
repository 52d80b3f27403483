//! `X-Accel-Redirect` and `X-Accel-Buffering`, where nginx cannot be the measure.

use crate::harness::{Config, Request, Site};

#[test]
#[ignore = "needs php-cgi"]
fn a_redirect_is_answered_at_once_and_its_script_keeps_its_worker() {
    let config = Config::new().route("path = '@file'\ncontent = 'return'\nbody = 'named'");
    let code = "header('X-Accel-Redirect: @file'); send('a'); gate('sent'); send('b'); mark('ended');";
    let gateway = Site::with_workers(1).on(config).script("get.php", code).start();
    assert_eq!(gateway.get("/get.php").ok(), "named");
    gateway.open_gate("sent");
    assert_eq!(gateway.wait_for_mark("ended"), gateway.worker());
}

#[test]
#[ignore = "needs php-cgi"]
fn a_redirect_in_a_loop_or_to_what_is_never_sent_is_refused() {
    let site = Site::with_workers(1).script("get.php", "header('X-Accel-Redirect: ' . ($_GET['to'] ?? '/get.php'));");
    let gateway = site.file(".env", "secret").file("a.php.bak", "secret").start();
    assert_eq!(gateway.get("/get.php").status, 500);
    for to in ["/.env", "/a.php.bak", "pid.php", "/a/%252e%252e/pid.php", "http://127.0.0.1/"] {
        assert_eq!(gateway.get(&format!("/get.php?to={to}")).status, 404, "{to}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn without_buffering_the_script_waits_for_its_client() {
    let code = "header('X-Accel-Buffering: no');
        for ($i = 0; $i < 32000; $i++) echo str_repeat('x', 1000); mark('printed');";
    let gateway = Site::with_workers(1).pool("queue_timeout = '2s'").script("flood.php", code).start();
    let unread = gateway.download(&Request::get("/flood.php"));
    gateway.get("/pid.php").assert_refused(503, "queue_timeout");
    assert_eq!(gateway.mark("printed"), None);
    assert_eq!(unread.rest().len(), 32_000_000);
}
