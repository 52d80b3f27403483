//! The shipped rsyslog config under the HUP that every log rotation on the host sends.

use std::fs;

use crate::harness::{Broker, Config, Load, Rsyslog, Signal, Traffic, wait_until};

#[test]
#[ignore = "needs Kafka and rsyslog"]
fn a_hup_to_rsyslog_loses_nothing_whether_the_broker_is_up_or_down() {
    let mut broker = Broker::start();
    let mut topic = broker.create("beacon");
    let mut rsyslog = Rsyslog::shipped(&broker.address());
    let gateway = Config::new().without_record_file().sink("rsyslog", &rsyslog.sink()).start();
    let load = Load::start(&gateway, Traffic { clients: 1, ..Traffic::steady() });
    // Every record here has a visitor, so the keyless action has never opened its producer.
    let mut rotate = |number: u32| {
        let backup = rsyslog.path("backup.jsonl");
        load.wait_for_more(500);
        wait_until("the backup file", || backup.exists());
        fs::rename(&backup, backup.with_extension(number.to_string())).unwrap();
        rsyslog.process.signal(Signal::HUP);
        wait_until("a new backup file", || {
            assert!(rsyslog.process.is_running(), "rsyslogd died");
            backup.exists()
        });
        load.wait_for_more(500);
    };

    rotate(1);
    broker.stop();
    rotate(2);
    broker.restart();
    rotate(3);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    ledger.wait_for_all(|| topic.lines());
}
