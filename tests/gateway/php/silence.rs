//! `read_timeout`: a script that sends nothing.

use super::{md5, noise};
use crate::harness::{Request, Site, wait_until};

#[test]
#[ignore = "needs php-cgi"]
fn a_silent_script_runs_on_after_its_504_and_gets_all_of_its_body() {
    let code = "gate('silent'); file_put_contents('../sum', md5_file('php://input'));";
    for body in [noise(10), noise(3_000_000)] {
        let gateway = Site::with_workers(1).pool("read_timeout = '300ms'").script("slow.php", code).start();
        let put = Request::post("/slow.php", &body).bytes();
        let mut connection = gateway.connect();
        // PHP reads the body of a POST before the script starts, and that of a PUT when it is asked to.
        connection.write(&[b"PUT", &put[4..]].concat());
        connection.reply().assert_refused(504, "read_timeout");
        gateway.open_gate("silent");
        let sum = || std::fs::read_to_string(gateway.path("sum")).unwrap_or_default();
        wait_until("the script to read its body", || sum() == md5(&body));
        gateway.worker();
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn silence_breaks_off_a_reply_that_has_begun_but_does_not_count_after_its_end() {
    let gateway = Site::with_workers(2)
        .pool("read_timeout = '500ms'")
        .script("finished.php", "echo 'all'; fastcgi_finish_request(); gate('finished'); mark('ended');")
        .script("stalled.php", "send('part'); gate('stalled');")
        .start();
    assert_eq!(gateway.get("/finished.php").ok(), "all");
    assert!(gateway.connect().try_send(&Request::get("/stalled.php")).is_err());
    gateway.open_gate("finished");
    gateway.wait_for_mark("ended");
    gateway.wait_for_log("within read_timeout");
    assert_eq!(gateway.logged("within read_timeout"), 1);
    gateway.open_gate("stalled");
}
