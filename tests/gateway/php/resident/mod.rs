//! Resident workers, with Debian's real php-cli and the app in `tests/php/worker`.

mod as_root;
mod failures;
mod forms;
mod pool;
mod replies;
mod requests;

use crate::harness::Site;

fn site() -> Site {
    Site::with_workers(1).resident()
}
