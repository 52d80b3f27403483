//! The traffic that guides the packaged build.

use std::process::Command;

use super::{checkout, run};
use crate::harness::BINARY;

#[test]
#[ignore = "needs python3, curl, openssl and php-cgi"]
fn the_training_gets_the_replies_and_the_records_that_it_expects() {
    let output = run(Command::new(checkout("deploy/train")).args(["--rounds", "3", BINARY]));
    assert!(output.contains("trained on "), "{output}");
}
