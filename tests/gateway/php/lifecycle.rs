//! What a stop, a reload and `kill -9` do to running scripts and to PHP's processes.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, kill_process};

use crate::harness::{CONFIG_FILE, Config, Gateway, Request, Signal, Site, has_ended, wait_until};

fn site() -> Site {
    Site::with_workers(2).script("daemon.php", "echo exec('sleep 100 > /dev/null 2>&1 & echo $!');").script(
        "finish.php",
        "fastcgi_finish_request(); gate('finished'); sleep(1); send('late'); error_log('a late error'); mark('done');",
    )
}

/// A pool's processes, with a program that a script has started, and its folder.
struct Traces(Vec<Pid>, PathBuf);

impl Traces {
    fn of(gateway: &Gateway) -> Self {
        let processes = [gateway.php_processes(), vec![gateway.warden(), gateway.get("/daemon.php").pid()]].concat();
        assert_eq!(processes.len(), 5);
        Self(processes, gateway.pool_folder())
    }

    #[track_caller]
    fn wait_until_gone(self) {
        wait_until("the pool's processes to end", || self.0.iter().copied().all(has_ended));
        assert!(!self.1.exists());
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_stop_waits_for_running_and_queued_requests_and_leaves_nothing() {
    let mut gateway = site().start();
    let traces = Traces::of(&gateway);
    let (clients, mut idle) = ([gateway.hold("a"), gateway.hold("b"), gateway.enqueue("/pid.php")], gateway.connect());
    idle.send(&Request::pixel("{}")).assert_gif();
    gateway.process.signal(Signal::TERM);
    idle.assert_closes_silently();
    ["a", "b"].iter().for_each(|name| gateway.open_gate(name));
    assert_eq!(clients.map(|mut client| client.reply().status), [200; 3]);
    assert!(gateway.wait().success());
    traces.wait_until_gone();
}

#[test]
#[ignore = "needs php-cgi"]
fn a_stop_waits_for_a_script_that_has_finished_its_reply() {
    let mut gateway = site().start();
    gateway.get("/finish.php").ok();
    gateway.process.signal(Signal::TERM);
    gateway.open_gate("finished");
    assert!(gateway.wait().success());
    assert!(gateway.mark("done").is_some());
    assert_eq!(gateway.logged("a late error"), 1);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_stop_waits_for_a_script_that_works_on_after_its_content_length() {
    let code = "header('Content-Length: 2'); send('ok'); sleep(2); mark('done');";
    let mut gateway = site().script("work.php", code).start();
    assert_eq!(gateway.get("/work.php").ok(), "ok");
    gateway.stop();
    assert!(gateway.mark("done").is_some());
}

#[test]
#[ignore = "needs php-cgi"]
fn a_stop_ends_stuck_scripts_at_drain_timeout() {
    let mut gateway = site().on(Config::new().server("drain_timeout = '500ms'")).start();
    let (traces, _stuck) = (Traces::of(&gateway), gateway.hold("stuck"));
    gateway.get("/finish.php").ok();
    gateway.stop();
    traces.wait_until_gone();
    assert_eq!(gateway.logged("panicked"), 0);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_reload_brings_a_new_pool_while_the_old_one_finishes_its_scripts() {
    let mut gateway = site().pool("env = { RELEASE = 'one' }").start();
    let (traces, mut running) = (Traces::of(&gateway), gateway.hold("running"));
    gateway.get("/finish.php").ok();
    gateway.configure(&fs::read_to_string(gateway.path(CONFIG_FILE)).unwrap().replace("'one'", "'two'"));
    gateway.process.signal(Signal::HUP);
    gateway.wait_for_log("reloaded");
    gateway.wait_for_figure("idle processes", 2);
    ["running", "finished"].iter().for_each(|name| gateway.open_gate(name));
    assert!(traces.0.contains(&running.reply().pid()));
    gateway.wait_for_log("the old server has exited");
    assert!(gateway.mark("done").is_some());
    traces.wait_until_gone();
    assert_eq!(gateway.get("/server.php").json()["RELEASE"], "two");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_reload_to_a_pool_that_cannot_start_leaves_the_old_one_serving() {
    let mut gateway = Site::with_workers(1).start();
    let worker = gateway.worker();
    let config = fs::read_to_string(gateway.path(CONFIG_FILE)).unwrap();
    gateway.configure(&config.replace("[php.www]", "[php.www]\nini = { 'opcache.preload' = '/none.php' }"));
    assert!(gateway.fail_to_reload().contains("php www"));
    gateway.wait_for_log("/none.php");
    assert_eq!(gateway.worker(), worker);
}

#[test]
#[ignore = "needs php-cgi"]
fn kill_9_of_the_gateway_leaves_no_php_process() {
    let mut gateway = site().start();
    let (traces, _stuck) = (Traces::of(&gateway), gateway.hold("stuck"));
    gateway.kill();
    traces.wait_until_gone();
}

#[test]
#[ignore = "needs php-cgi"]
fn kill_9_of_the_server_alone_brings_a_new_pool_in_place_of_the_old() {
    let gateway = site().start();
    let (traces, _stuck) = (Traces::of(&gateway), gateway.hold("stuck"));
    gateway.kill_server();
    traces.wait_until_gone();
    gateway.worker();
}

#[test]
#[ignore = "needs php-cgi"]
fn kill_9_of_every_beacongate_process_at_once_leaves_no_php_process() {
    let mut gateway = site().start();
    let (traces, _stuck, warden) = (Traces::of(&gateway), gateway.hold("stuck"), gateway.warden());
    // Stopped, so that neither can clear up after the other.
    kill_process(gateway.server(), Signal::STOP).unwrap();
    kill_process(warden, Signal::KILL).unwrap();
    gateway.kill();
    wait_until("PHP to end", || traces.0.iter().copied().all(has_ended));
    // The folder is left to the next start.
    gateway.restart();
    traces.wait_until_gone();
}

#[test]
#[ignore = "needs php-cgi"]
fn a_warden_that_dies_while_a_worker_is_being_forked_leaves_no_php_process() {
    let mut gateway = site().start();
    let (fork_server, warden) = (gateway.fork_server(), gateway.warden());
    let proc =
        |pid: Pid, file: &str| fs::read_to_string(format!("/proc/{0}/task/{0}/{file}", pid.as_raw_pid())).unwrap();
    // The order for a new worker waits with the fork server, until the warden can no longer act on the answer.
    kill_process(fork_server, Signal::STOP).unwrap();
    gateway.get("/daemon.php").pid();
    wait_until("the warden to ask for a worker", || proc(warden, "wchan").contains("unix_stream"));
    [gateway.server(), warden].into_iter().for_each(|pid| kill_process(pid, Signal::STOP).unwrap());
    kill_process(fork_server, Signal::CONT).unwrap();
    wait_until("the fork", || !proc(fork_server, "children").is_empty());
    kill_process(warden, Signal::KILL).unwrap();
    gateway.kill();
    wait_until("the fork server to end", || has_ended(fork_server));
}
