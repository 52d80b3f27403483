//! `beacongate import`

mod command;
mod differential;
