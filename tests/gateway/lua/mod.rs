//! Scripts on the gateway.

mod cases;
mod differential;
mod examples;
mod peers;
mod settings;
mod uploads;
mod workers;
