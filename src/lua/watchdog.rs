//! Stops a script that holds its worker for too long.
//!
//! A worker only counts as it enters and leaves Lua, and reads no clock. A thread watches the count, and if it
//! stands still inside Lua, signals the worker, whose handler sets a hook: the one thing that LuaJIT allows there.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_int};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use mlua::ffi::{self, lua_Debug, lua_State};
use nix::sys::pthread::{pthread_kill, pthread_self};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

const SIGNAL: Signal = Signal::SIGURG;
const MESSAGE: &CStr = c"the script ran for longer than max_run_time";

pub struct Watchdog {
    state: *mut lua_State,
    counts: &'static Counts,
}

#[derive(Default)]
struct Counts {
    /// Entries into Lua plus exits from it, so odd while the worker is in Lua.
    crossings: AtomicU64,
    overdue: AtomicU64,
}

thread_local! {
    static WATCHED: Cell<Option<(*mut lua_State, &'static Counts)>> = const { Cell::new(None) };
    /// Where the script was when it was stopped.
    static PLACE: RefCell<Option<String>> = const { RefCell::new(None) };
}

impl Watchdog {
    /// Watches the calling thread.
    pub fn start(machine: &super::machine::Machine, limit: Duration) -> anyhow::Result<Self> {
        let (state, counts) = (machine.state, &*Box::leak(Box::<Counts>::default()));
        WATCHED.set(Some((state, counts)));
        // SAFETY: the handler reads two atomics and calls `lua_sethook`, which is made to be called from one.
        unsafe {
            sigaction(SIGNAL, &SigAction::new(SigHandler::Handler(interrupt), SaFlags::SA_RESTART, SigSet::empty()))
        }?;
        let worker = pthread_self();
        thread::Builder::new().name("lua watchdog".into()).spawn(move || {
            let mut last = (0, Instant::now());
            loop {
                thread::sleep((limit / 4).min(Duration::from_millis(250)));
                let crossings = counts.crossings.load(Relaxed);
                if crossings != last.0 {
                    last = (crossings, Instant::now());
                } else if crossings % 2 == 1 && last.1.elapsed() >= limit {
                    counts.overdue.store(crossings, Relaxed);
                    let _ = pthread_kill(worker, SIGNAL);
                }
            }
        })?;
        Ok(Self { state, counts })
    }

    /// Runs `lua`. The error says where it was stopped, if it was.
    pub fn watch<T>(&self, lua: impl FnOnce() -> T) -> Result<T, String> {
        let entry = self.counts.crossings.load(Relaxed) + 1;
        self.counts.crossings.store(entry, Relaxed);
        let result = lua();
        self.counts.crossings.store(entry + 1, Relaxed);
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
        if self.counts.overdue.load(Relaxed) != entry {
            return Ok(result);
        }
        // SAFETY: the state is this thread's, and is not running.
        unsafe { ffi::lua_sethook(self.state, None, 0, 0) };
        PLACE.take().map_or(Ok(result), |place| Err(format!("{place}{}", MESSAGE.to_string_lossy())))
    }
}

extern "C" fn interrupt(_signal: c_int) {
    if let Some((state, counts)) = WATCHED.get()
        && counts.overdue.load(Relaxed) == counts.crossings.load(Relaxed)
    {
        // SAFETY: the state is this thread's. A hook holds for all of its coroutines.
        unsafe { ffi::lua_sethook(state, Some(raise), ffi::LUA_MASKCOUNT, 1) };
    }
}

/// Fails at every instruction until Lua is left, so `pcall` cannot carry on.
unsafe extern "C-unwind" fn raise(state: *mut lua_State, _event: *mut lua_Debug) {
    // SAFETY: a hook may use the stack of the coroutine that it runs in, and may raise an error.
    unsafe {
        ffi::luaL_where(state, 0);
        let place = CStr::from_ptr(ffi::lua_tolstring(state, -1, ptr::null_mut()));
        PLACE.with_borrow_mut(|known| _ = known.get_or_insert_with(|| place.to_string_lossy().into()));
        ffi::lua_pushstring(state, MESSAGE.as_ptr());
        ffi::lua_error(state);
    }
}
