//! The one entry point from Lua into Rust. `lua-compat/gateway/native.lua` is its other side.
//!
//! A native function takes two strings and five numbers, and gives back a number and any count of strings and
//! numbers. It never touches the Lua state, so no Lua error unwinds through it, and compiled code can call it.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use super::runtime::Task;
use super::{Runtime, Scope, api};

/// What a native function gives back, besides its number.
#[derive(Default)]
pub struct Results {
    pub bytes: Vec<u8>,
    ends: Vec<u32>,
    pub numbers: Vec<f64>,
}

impl Results {
    /// Adds a string, and returns how many there are.
    pub fn push(&mut self, text: impl AsRef<[u8]>) -> f64 {
        self.bytes.extend_from_slice(text.as_ref());
        self.close()
    }

    /// Makes a string of what has been appended to `bytes`.
    pub fn close(&mut self) -> f64 {
        self.ends.push(self.bytes.len() as u32);
        self.count()
    }

    pub fn count(&self) -> f64 {
        self.ends.len() as f64
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(1 << 20);
        self.ends.clear();
        self.numbers.clear();
    }
}

/// The error is a message for the script.
pub type Outcome = Result<f64, String>;

pub struct Call<'a, 's> {
    pub runtime: &'static Runtime,
    pub task: &'a mut Task,
    pub scope: Option<&'a mut Scope<'s>>,
    pub text: [&'a [u8]; 2],
    pub numbers: [f64; 5],
    pub results: &'a mut Results,
}

/// Lua reads the results through this, and writes the last two numbers of a call into it.
#[repr(C)]
struct Window {
    bytes: Cell<*const u8>,
    ends: Cell<*const u32>,
    numbers: Cell<*const f64>,
    more: [Cell<f64>; 2],
}

struct Frame<'a, 's> {
    runtime: &'static Runtime,
    task: &'a mut Task,
    scope: Option<&'a mut Scope<'s>>,
}

thread_local! {
    static FRAME: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) };
    static RESULTS: RefCell<Results> = RefCell::default();
    static WINDOW: Window = const {
        Window { bytes: Cell::new(ptr::null()), ends: Cell::new(ptr::null()), numbers: Cell::new(ptr::null()), more: [Cell::new(0.0), Cell::new(0.0)] }
    };
}

/// The addresses of the entry point and of this thread's window.
pub fn addresses() -> [mlua::LightUserData; 2] {
    [native as *mut c_void, WINDOW.with(|window| ptr::from_ref(window).cast_mut().cast())].map(mlua::LightUserData)
}

/// Runs `lua`, during which native functions act on this task and scope.
pub fn enter<T>(runtime: &'static Runtime, task: &mut Task, scope: Option<&mut Scope>, lua: impl FnOnce() -> T) -> T {
    struct Leave(*mut c_void);
    impl Drop for Leave {
        fn drop(&mut self) {
            FRAME.set(self.0);
        }
    }
    let mut frame = Frame { runtime, task, scope };
    let _leave = Leave(FRAME.replace((&raw mut frame).cast()));
    lua()
}

/// Lets Lua read the results of a wait as it reads those of a call.
pub fn publish(results: Results, outcome: Outcome) -> f64 {
    RESULTS.with_borrow_mut(|published| {
        *published = results;
        show(published, outcome)
    })
}

/// Points the window at the results. Returns the number for Lua: NaN for a failure, with its message as a string.
fn show(results: &mut Results, outcome: Outcome) -> f64 {
    let number = outcome.unwrap_or_else(|message| {
        results.clear();
        results.push(message);
        f64::NAN
    });
    WINDOW.with(|window| {
        window.bytes.set(results.bytes.as_ptr());
        window.ends.set(results.ends.as_ptr());
        window.numbers.set(results.numbers.as_ptr());
    });
    number
}

/// NaN means failure, with the message as the first string.
unsafe extern "C" fn native(
    index: u32,
    a: *const u8,
    a_length: usize,
    b: *const u8,
    b_length: usize,
    x: f64,
    y: f64,
    z: f64,
) -> f64 {
    // SAFETY: `native.lua` passes Lua strings with their lengths, and they outlive the call.
    let text = unsafe { [slice::from_raw_parts(a, a_length), slice::from_raw_parts(b, b_length)] };
    // SAFETY: the pointer is null, or `enter` is on the stack and holds the frame. Natives do not nest.
    let frame = unsafe { FRAME.get().cast::<Frame>().as_mut() };
    let numbers = WINDOW.with(|window| [x, y, z, window.more[0].get(), window.more[1].get()]);
    RESULTS.with_borrow_mut(|results| {
        results.clear();
        let outcome = frame.ok_or_else(|| "no request found".to_owned()).and_then(|Frame { runtime, task, scope }| {
            let mut call = Call { runtime, task, scope: scope.as_deref_mut(), text, numbers, results };
            catch_unwind(AssertUnwindSafe(|| api::NATIVES[index as usize].1(&mut call)))
                .unwrap_or_else(|_| Err("the gateway failed".into()))
        });
        show(results, outcome)
    })
}
