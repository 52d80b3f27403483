//! What the workers know of each other: their ids, and what the first one's `init` got from the world outside.
//!
//! nginx runs `init` once and forks. Here each worker runs it, one after another: the first records the results of
//! its calls, and the others replay them. `lua-compat/gateway/init/` chooses the calls.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use super::{Call, DONE, Outcome};

/// Roughly what the map spends on each key.
const KEY_COST: usize = 128;

static THREAD_IDS: Mutex<Vec<i32>> = Mutex::new(Vec::new());
static RECORDING: LazyLock<Mutex<Recording>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Recording {
    calls: HashMap<Box<[u8]>, Track>,
    size: usize,
}

/// The results of all the calls with one key, each after its length.
#[derive(Default)]
struct Track {
    bytes: Vec<u8>,
    replayed: usize,
}

/// Notes that this thread is a worker, and returns its id, which scripts take for a pid.
pub fn enlist_worker() -> i32 {
    let id = nix::unistd::gettid().as_raw();
    THREAD_IDS.lock().unwrap().push(id);
    id
}

pub fn worker_pids(call: &mut Call) -> Outcome {
    call.results.numbers.extend(THREAD_IDS.lock().unwrap().iter().map(|&id| f64::from(id)));
    Ok(call.results.numbers.len() as f64)
}

/// Takes a call's key and its results.
pub fn record(call: &mut Call) -> Outcome {
    let ([key, results], limit) = (call.text, call.runtime.program.settings.max_memory);
    let recording = &mut *RECORDING.lock().unwrap();
    if recording.size > limit {
        return DONE;
    }
    let track = recording.calls.entry(key.into()).or_insert_with(|| {
        recording.size += KEY_COST + key.len();
        Track::default()
    });
    track.bytes.extend((results.len() as u32).to_ne_bytes());
    track.bytes.extend(results);
    recording.size += size_of::<u32>() + results.len();
    if recording.size > limit {
        recording.calls = HashMap::new();
        tracing::warn!(
            "lua: what init reads is more than lua.max_memory, so each worker repeats its side effects \
             and gets random values of its own"
        );
    }
    DONE
}

/// Gives the results of the next call with this key. Returns 0 if the first worker made no more.
pub fn replay(call: &mut Call) -> Outcome {
    let mut recording = RECORDING.lock().unwrap();
    let Some(track) = recording.calls.get_mut(call.text[0]) else { return DONE };
    let Some((length, rest)) = track.bytes[track.replayed..].split_first_chunk() else { return DONE };
    let results = &rest[..u32::from_ne_bytes(*length) as usize];
    track.replayed += length.len() + results.len();
    Ok(call.results.push(results))
}

/// Rewinds for the next worker, or forgets it all if the number says that there is none.
pub fn end_init(call: &mut Call) -> Outcome {
    let mut recording = RECORDING.lock().unwrap();
    if call.numbers[0] == 0.0 {
        *recording = Recording::default();
    }
    recording.calls.values_mut().for_each(|track| track.replayed = 0);
    DONE
}
