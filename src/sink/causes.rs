//! Why each sink is down, for those who watch.

use std::collections::BTreeMap;
use std::sync::Mutex;

static CAUSES: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// The last cause that was logged for a sink that has not recovered since. One that has only stalled has none.
pub fn cause_of_failure(sink: &str) -> Option<String> {
    CAUSES.lock().unwrap().get(sink).cloned()
}

pub(super) fn note(sink: &str, cause: Option<String>) {
    let mut causes = CAUSES.lock().unwrap();
    match cause {
        Some(cause) => causes.insert(sink.into(), cause),
        None => causes.remove(sink),
    };
}
