//! The sinks that send batches: s3 and http.

mod clickhouse;
mod http;
mod s3;

use crate::crashes::crash;
use crate::harness::{Config, Gateway, Ledger, Load, Traffic, wait_until};

const MEMORY_LIMIT: u64 = 1 << 20;

fn config() -> Config {
    Config::new().workers(2).journal(&format!("memory_limit = {MEMORY_LIMIT}")).without_record_file()
}

/// Twenty kills, three reloads, and an outage of ten times `memory_limit`.
fn drill(gateway: &mut Gateway, mut set_up: impl FnMut(bool)) -> Ledger {
    let load = Load::start(gateway, Traffic { padding: 500, ..Traffic::steady() });
    for round in 0..20 {
        crash(gateway, &load, round);
        if round % 6 == 3 {
            gateway.reload();
        }
    }
    set_up(false);
    let size =
        || gateway.segments("spill").iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum::<u64>();
    wait_until("the backlog to grow", || size() > 10 * MEMORY_LIMIT);
    gateway.kill_server();
    set_up(true);
    load.wait_for_more(500);
    load.stop()
}

/// Traffic through two reloads and a stop, with no fault.
fn calm_run(gateway: &mut Gateway) -> Ledger {
    let load = Load::start(gateway, Traffic::steady());
    for _ in 0..2 {
        load.wait_for_more(2000);
        gateway.reload();
    }
    load.wait_for_more(2000);
    let ledger = load.stop();
    gateway.stop();
    assert_eq!([gateway.segments("memory"), gateway.segments("spill")].concat().len(), 0);
    ledger
}
