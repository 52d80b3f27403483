//! A failure costs one request, and an app that cannot boot costs none.

use std::fs;

use rustix::process::kill_process;

use super::site;
use crate::harness::{Request, Signal, Site, has_ended, wait_until};
use crate::php::settings::complaint;

#[test]
#[ignore = "needs php-cli"]
fn an_error_that_the_worker_reports_gives_500_and_keeps_it() {
    let gateway = site().start();
    let worker = gateway.worker();
    assert_eq!(["", "&fiber"].map(|place| gateway.get(&format!("/fail?how=exception{place}")).status), [500; 2]);
    gateway.wait_for_log("a planned exception");
    assert_eq!(gateway.worker(), worker);
}

#[test]
#[ignore = "needs php-cli"]
fn a_fatal_error_an_exit_or_stray_output_costs_one_request() {
    let gateway = site().start();
    for how in ["fatal", "exit", "stray", "fatal&fiber", "exit&fiber"] {
        assert_eq!(gateway.get(&format!("/fail?how={how}")).status, 502, "{how}");
        assert_eq!(gateway.get("/served").ok(), "1", "{how}");
    }
    ["Allowed memory size", "some stray output"].iter().for_each(|text| drop(gateway.wait_for_log(text)));
}

#[test]
#[ignore = "needs php-cli"]
fn a_worker_that_asks_to_stop_is_replaced_and_a_declined_request_is_sent_again() {
    let gateway = site().start();
    assert_eq!(gateway.get("/error-and-stop").status, 500);
    assert_eq!(gateway.get("/served").ok(), "1");
    assert_eq!(gateway.send(&Request::post("/decline", "again")).ok(), "again");
    assert_eq!(gateway.get("/decline?always").status, 502);
}

#[test]
#[ignore = "needs php-cli"]
fn a_worker_that_dies_while_idle_costs_no_request() {
    let gateway = site().start();
    let worker = gateway.worker();
    kill_process(worker, Signal::KILL).unwrap();
    wait_until("the worker to end", || has_ended(worker));
    assert_ne!(gateway.worker(), worker);
}

#[test]
#[ignore = "needs php-cli"]
fn a_process_that_shares_the_pipes_gets_no_request_and_hides_no_exit() {
    let gateway = site().start();
    assert_ne!(gateway.get("/daemon").pid(), gateway.worker());
    assert_eq!(gateway.get("/daemon?exit").status, 502);
}

#[test]
#[ignore = "needs php-cli"]
fn an_app_that_fails_to_boot_leaves_the_old_workers_serving() {
    for manager in ["static", "ondemand"] {
        let keys = format!("pm = '{manager}'\nmax_children = 1\nprocess_idle_timeout = '10m'");
        let mut gateway = Site::new().resident().pool(&keys).pool("boot_url = 'http://localhost/up'").start();
        let worker = gateway.worker();
        for (file, reason) in [("crashing", "a planned crash"), ("broken", "answered boot_url with 500")] {
            fs::write(gateway.path(file), "").unwrap();
            assert!(gateway.fail_to_reload().contains("the app did not boot"));
            gateway.wait_for_log(reason);
            assert_eq!(gateway.worker(), worker);
            fs::remove_file(gateway.path(file)).unwrap();
        }
    }
}

#[test]
#[ignore = "needs php-cli"]
fn a_pool_recovers_once_its_app_boots_again() {
    let gateway = site().start();
    fs::write(gateway.path("crashing"), "").unwrap();
    assert_eq!(gateway.get("/fail?how=exit").status, 502);
    gateway.wait_for_log("the app did not boot");
    let mut waiting = gateway.enqueue("/served");
    fs::remove_file(gateway.path("crashing")).unwrap();
    assert_eq!(waiting.reply().ok(), "1");
}

#[test]
#[ignore = "needs php-cli"]
fn a_boot_that_outlasts_boot_timeout_stops_the_start() {
    let site = site().pool("binary = '/usr/bin/php'\nboot_timeout = '200ms'");
    fs::write(site.path("slow"), "").unwrap();
    let message = complaint("serve", site);
    assert!(message.contains("not ready within boot_timeout"), "{message}");
}

#[test]
fn a_missing_php_cli_or_a_setting_that_cannot_work_is_named() {
    let cases = [
        (site(), "install the package php-cli"),
        (Site::new().pool("worker = 'none.php'"), "none.php is not a file"),
        (Site::new().pool("raw_body = true"), "needs a `worker`"),
        (site().pool("boot_url = '/up'"), "boot_url"),
        (site().pool("fastcgi_pass = 'unix:a.sock'"), "fastcgi_pass"),
    ];
    for (site, expected) in cases {
        let message = complaint("check", site);
        assert!(message.contains(expected), "{message}");
    }
}
