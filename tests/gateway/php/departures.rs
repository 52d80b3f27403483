//! What becomes of a script whose client leaves.

use super::{md5, noise};
use crate::harness::{Request, Site};

fn site() -> Site {
    Site::with_workers(1).route("topic = 'pages'")
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_that_has_printed_nothing_runs_to_its_end_and_keeps_its_worker() {
    let gateway = site().script("work.php", "gate('working'); error_log('a late error'); mark('done');").start();
    let connection = gateway.ask(&Request::get("/work.php"));
    let worker = gateway.wait_for_mark("working");
    drop(connection);
    gateway.open_gate("working");
    assert_eq!((gateway.worker(), gateway.mark("done")), (worker, Some(worker)));
    gateway.wait_for_log("a late error");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_still_gets_the_whole_body_of_a_client_that_has_left() {
    let code = "ignore_user_abort(true);
        for ($i = 0; $i < 50; $i++) { send('more'); usleep(5000); if ($i === 0) gate('working'); }
        mark(md5_file('php://input'));";
    let (gateway, body) = (site().script("store.php", code).start(), noise(2 << 20));
    let mut connection =
        gateway.ask(&Request::new("PUT", "/store.php").header("Content-Length", body.len().to_string()));
    connection.write(&body);
    gateway.wait_for_mark("working");
    drop(connection);
    gateway.open_gate("working");
    gateway.worker();
    assert!(gateway.mark(&md5(&body)).is_some());
}

#[test]
#[ignore = "needs php-cgi"]
fn an_endless_script_is_aborted_at_an_output_and_its_shutdown_functions_run() {
    let code = "register_shutdown_function(fn () => mark($_GET['name'] . connection_aborted()));
        if ($_GET['name'] === 'streaming') send('a');
        gate($_GET['name']);
        while (true) { send('more'); usleep(5000); }";
    let mut gateway = site().script("endless.php", code).start();
    for name in ["silent", "streaming"] {
        let connection = gateway.ask(&Request::get(&format!("/endless.php?name={name}")));
        gateway.wait_for_mark(name);
        drop(connection);
        gateway.open_gate(name);
        gateway.wait_for_mark(&format!("{name}1"));
        assert_eq!(gateway.tail().next_records(1)[0]["status"], 499);
    }
    gateway.worker();
}

#[test]
#[ignore = "needs php-cgi"]
fn with_ignore_user_abort_a_script_runs_on_and_keeps_its_place_in_the_pool() {
    let code = "ignore_user_abort(true);
        while (!connection_aborted()) { send('more'); usleep(5000); }
        gate('aborted');
        mark('done');";
    let gateway = site().script("keen.php", code).start();
    drop(gateway.download(&Request::get("/keen.php")));
    gateway.wait_for_mark("aborted");
    let mut next = gateway.enqueue("/pid.php");
    gateway.open_gate("aborted");
    next.reply().pid();
    assert!(gateway.mark("done").is_some());
}
