//! Drives the `beacongate` binary from outside, as clients, operators and sinks see it.

mod harness;

mod addresses;
mod bodies;
mod check;
mod cookies;
mod cors;
mod events;
mod file_sink;
mod journal;
mod lifecycle;
mod limits;
mod pixels;
mod router;
mod rsyslog;
mod slow_clients;
mod syslog_sink;
mod topics;
