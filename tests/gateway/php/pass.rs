//! `fastcgi_pass` to a php-fpm that is already there.

use super::{md5, noise};
use crate::harness::{Fpm, Request, Site};

#[test]
#[ignore = "needs php-fpm"]
fn requests_reach_php_fpm_over_a_unix_socket_or_tcp() {
    let fpm = Fpm::start("");
    for (pool, address) in
        [("www", format!("unix:{}", fpm.socket().display())), ("tcp", format!("tcp:{}", fpm.address))]
    {
        let gateway = Site::new()
            .pool(&format!("fastcgi_pass = '{address}'\nping_path = '/ping'\nbinary = 'not-needed'"))
            .script(
                "sum.php",
                "error_log('summing'); echo PHP_SAPI, md5_file('php://input'), str_repeat('x', 1000000);",
            )
            .script("finish.php", "echo 'early'; fastcgi_finish_request(); gate('late');")
            .script("evil.jpg", "")
            .start();
        let body = noise(1 << 20);
        let reply = gateway.send(&Request::post("/sum.php", &body).chunked());
        assert!(reply.ok() == format!("fpm-fcgi{}{}", md5(&body), "x".repeat(1_000_000)));
        gateway.wait_for_log("summing");
        assert_eq!(gateway.get("/finish.php").ok(), "early");
        gateway.open_gate("late");
        assert_eq!(gateway.get("/evil.jpg/x.php").status, 404);
        assert_eq!(gateway.get("/status?json").json()["pool"], pool);
        assert_eq!(gateway.get("/ping").ok(), "pong");
    }
}

#[test]
#[ignore = "needs php-fpm"]
fn a_php_fpm_that_is_silent_or_gone_gives_504_or_502_and_a_log_line() {
    let mut fpm = Fpm::start("");
    let keys = format!("fastcgi_pass = 'unix:{}'\nread_timeout = '1s'", fpm.socket().display());
    let gateway = Site::new().pool(&keys).start();
    assert_eq!(gateway.hold("stuck").reply().status, 504);
    gateway.wait_for_log("within read_timeout");
    fpm.process.kill();
    assert_eq!(gateway.get("/pid.php").status, 502);
    gateway.wait_for_log("cannot connect to");
}
