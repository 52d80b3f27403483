//! Scripts on the gateway.

mod cases;
mod differential;
mod peers;
mod uploads;
