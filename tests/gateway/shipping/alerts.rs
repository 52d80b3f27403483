//! The example alert rules and the metrics that they read, as Prometheus's own tool sees them.

use std::fs::{self, File};

use regex::Regex;

use super::{checkout, program, run};
use crate::harness::{Config, Request};

const RULES: &str = "deploy/prometheus/alerts.yml";

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_on_their_faults_and_not_on_a_healthy_gateway() {
    run(program("promtool").args(["check", "rules", "--lint-fatal"]).arg(checkout(RULES)));
    run(program("promtool").args(["test", "rules"]).arg(checkout("tests/gateway/shipping/alerts.yml")));
}

#[test]
#[ignore = "needs promtool and php-cgi"]
fn the_metrics_pass_promtool_and_hold_every_series_that_an_alert_reads() {
    let config = Config::new().route("prefix = '/'\ncontent = 'php'\npool = 'www'");
    let config = config.table("[php.www]", &(crate::harness::own_user() + "root = '.'"));
    let mut gateway = config.route("path = '/lua'\ncontent = 'lua'\nlua.content = 'error(1)'").start();
    assert_eq!(gateway.send(&Request::get("/lua")).status, 500);
    gateway.accept_one(&Request::pixel("{}"));
    gateway.accept_one(&Request::pixel("not JSON"));
    let metrics = gateway.admin("/metrics").text();
    fs::write(gateway.path("metrics"), &metrics).unwrap();
    run(program("promtool").args(["check", "metrics"]).stdin(File::open(gateway.path("metrics")).unwrap()));

    let rules = fs::read_to_string(checkout(RULES)).unwrap();
    let names = Regex::new(r"beacongate_\w+(\{.*?\})?").unwrap();
    let is_exposed = |series: &str| {
        metrics.lines().any(|line| line.strip_prefix(series).is_some_and(|rest| rest.starts_with([' ', '{'])))
    };
    let absent: Vec<_> = names.find_iter(&rules).map(|name| name.as_str()).filter(|name| !is_exposed(name)).collect();
    assert!(absent.is_empty(), "{absent:?} are not in:\n{metrics}");
}
