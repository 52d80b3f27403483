//! The stacks of slow scripts.

use std::fs;

use crate::harness::{Request, Site, wait_for};

const SLOW: &str = "
class Shop {
    static function pay() { flock(fopen(__FILE__, 'r'), LOCK_EX); }
}
function checkout() { Shop::pay(); }
checkout();
echo 'paid';";

fn site() -> Site {
    Site::with_workers(1).pool("request_slowlog_timeout = '1s'").script("slow.php", SLOW)
}

#[test]
#[ignore = "needs php-cgi"]
fn the_slow_log_names_each_function_and_line_and_the_script_runs_on() {
    let gateway = site().pool("slowlog = 'logs/slow.log'").start();
    let (script, worker) = (gateway.path("www/slow.php"), gateway.worker().as_raw_pid());
    let lock = fs::File::open(&script).unwrap();
    lock.lock().unwrap();
    let mut client = gateway.ask(&Request::get("/slow.php"));
    let entry =
        wait_for("an entry", || fs::read_to_string(gateway.path("logs/slow.log")).ok().filter(|t| !t.is_empty()));
    lock.unlock().unwrap();
    assert_eq!(client.reply().ok(), "paid");

    let lines: Vec<_> = entry.trim().lines().map(|line| line.split_once("] ").map_or(line, |(_, rest)| rest)).collect();
    let script = script.display();
    let expected = [
        format!(" [pool www] pid {worker}"),
        format!("script_filename = {script}"),
        format!("flock() {script}:3"),
        format!("Shop::pay() {script}:5"),
        format!("checkout() {script}:6"),
    ];
    assert_eq!(lines, expected);
    assert_eq!(gateway.pool_figure("slow requests"), 1);
}

#[test]
#[ignore = "needs php-cgi"]
fn without_a_slowlog_file_the_stack_goes_to_the_gateways_log_at_the_set_depth() {
    let gateway = site().pool("request_slowlog_trace_depth = 2").start();
    let lock = fs::File::open(gateway.path("www/slow.php")).unwrap();
    lock.lock().unwrap();
    let _client = gateway.ask(&Request::get("/slow.php"));
    let line = gateway.wait_for_log("is slow in");
    assert!(line.contains("flock()") && line.contains("Shop::pay()") && !line.contains("checkout"), "{line}");
}
