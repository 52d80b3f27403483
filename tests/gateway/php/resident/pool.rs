//! A pool's settings and life hold for resident workers too.

use std::fs;

use serde_json::json;

use super::site;
use crate::harness::{Request, Signal, Site, has_ended, wait_until};

#[test]
#[ignore = "needs php-cli"]
fn a_worker_has_the_pools_environment_and_ini_values() {
    let ini = r#"ini = { user_agent = 'a "b"; $c', error_reporting = '-1 & (E_ERROR | E_PARSE)' }"#;
    let gateway = site().pool(ini).pool("admin_ini = { disable_functions = 'link' }\nenv = { SHOP = 'one' }").start();
    let seen = gateway.get("/settings").json();
    assert_eq!((&seen["env"]["SHOP"], &seen["env"]["PATH"]), (&json!("one"), &json!(null)));
    assert_eq!((&seen["ini"][0], &seen["ini"][1]), (&json!("a \"b\"; $c"), &json!("5")));
    assert!(seen["ini"][2].as_str().unwrap().ends_with(",link"), "{seen}");
    assert_eq!(seen["folder"], json!(gateway.path("").canonicalize().unwrap()));
}

#[test]
#[ignore = "needs php-cli"]
fn a_worker_is_asked_to_exit_after_max_requests() {
    let gateway = site().pool("max_requests = 2").start();
    assert_eq!([(); 5].map(|()| gateway.get("/served").ok()), ["1", "2", "1", "2", "1"]);
    assert!(gateway.mark("exited").is_some());
}

#[test]
#[ignore = "needs php-cli"]
fn a_worker_past_max_worker_memory_is_replaced_after_its_reply() {
    let gateway = site().pool("max_worker_memory = '100MiB'").start();
    let worker = gateway.get("/grow?mib=1").pid();
    assert_eq!(gateway.get("/grow?mib=100").pid(), worker);
    assert_ne!(gateway.worker(), worker);
    gateway.wait_for_log("max_worker_memory");
}

#[test]
#[ignore = "needs php-cli"]
fn the_queue_the_status_page_and_the_metrics_count_resident_workers() {
    let gateway = site().pool("max_queue = 1").start();
    let clients = [gateway.hold("busy"), gateway.enqueue("/pid.php")];
    gateway.get("/pid.php").assert_refused(503, "max_queue");
    let process = &gateway.get("/status?json&full").json()["processes"][0];
    assert_eq!((&process["state"], &process["script"]), (&json!("Running"), &json!(gateway.path("worker.php"))));
    gateway.assert_metric("php_workers_active{pool=\"www\"}", 1);
    gateway.open_gate("busy");
    assert_eq!(clients.map(|mut client| client.reply().status), [200; 2]);
}

#[test]
#[ignore = "needs php-cli"]
fn an_ondemand_pool_grows_with_its_load_and_sheds_idle_workers() {
    let gateway = Site::new().resident().pool("pm = 'ondemand'\nprocess_idle_timeout = '100ms'").start();
    let clients = [gateway.hold("a"), gateway.hold("b")];
    ["a", "b"].iter().for_each(|name| gateway.open_gate(name));
    let workers = clients.map(|mut client| client.reply().pid());
    assert_ne!(workers[0], workers[1]);
    wait_until("the workers to end", || workers.into_iter().all(has_ended));
}

#[test]
#[ignore = "needs php-cli"]
fn a_stuck_request_is_traced_and_then_killed() {
    let gateway = site().pool("request_slowlog_timeout = '500ms'\nrequest_terminate_timeout = '3s'").start();
    assert_eq!(gateway.hold("stuck").reply().status, 502);
    assert!(gateway.wait_for_log("is slow in").contains("gate()"));
    assert_ne!(Some(gateway.worker()), gateway.mark("stuck"));
}

#[test]
#[ignore = "needs php-cli"]
fn a_reload_boots_the_new_workers_while_the_old_ones_serve() {
    let mut gateway = site().start();
    let old = gateway.worker();
    fs::write(gateway.path("slow"), "").unwrap();
    gateway.process.signal(Signal::HUP);
    let new = gateway.wait_for_mark("booting");
    assert_eq!(gateway.worker(), old);
    let mut running = gateway.hold("running");
    gateway.open_gate("booting");
    gateway.wait_for_log("reloaded");
    gateway.open_gate("running");
    assert_eq!(running.reply().pid(), old);
    wait_until("the old worker to end", || has_ended(old));
    assert_eq!(gateway.worker(), new);
}

#[test]
#[ignore = "needs php-cli"]
fn a_stop_waits_for_the_work_that_follows_a_reply() {
    let mut gateway = site().start();
    let worker = gateway.get("/work-on").pid();
    let mut idle = gateway.connect();
    idle.send(&Request::pixel("{}")).assert_gif();
    gateway.process.signal(Signal::TERM);
    idle.assert_closes_silently();
    gateway.open_gate("working");
    assert!(gateway.wait().success());
    assert_eq!((gateway.mark("done"), has_ended(worker)), (Some(worker), true));
    assert_eq!(gateway.mark("exited"), Some(worker));
}

#[test]
#[ignore = "needs php-cli"]
fn kill_9_of_the_warden_ends_a_busy_worker_and_brings_a_new_one() {
    let gateway = site().start();
    let (mut stuck, worker) = (gateway.hold("stuck"), gateway.wait_for_mark("stuck"));
    rustix::process::kill_process(gateway.warden(), Signal::KILL).unwrap();
    assert_eq!(stuck.reply().status, 502);
    assert_ne!(gateway.worker(), worker);
    assert!(has_ended(worker));
}
