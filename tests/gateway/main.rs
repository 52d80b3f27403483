//! Drives the `beacongate` binary from outside, as clients, operators and sinks see it.

mod harness;

mod addresses;
mod as_root;
mod bodies;
mod browser;
mod check;
mod cookies;
mod cors;
mod crashes;
mod damage;
mod events;
mod file_sink;
mod folders;
mod journal;
mod kafka_faults;
mod kafka_sink;
mod lifecycle;
mod limits;
mod lua;
mod master;
mod outages;
mod php;
mod pixels;
mod privacy;
mod redirects;
mod reloads;
mod replay;
mod router;
mod rsyslog;
mod rsyslog_to_kafka;
mod scripts;
mod sink_changes;
mod slow_clients;
mod syslog_sink;
mod topics;
