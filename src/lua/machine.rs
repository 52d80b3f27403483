//! A LuaJIT state with a memory limit, and calls into it that allocate nothing.
//!
//! mlua's own state would use the gateway's allocator, whose free lists Lua's sweeps leave scattered over the cache,
//! and each of its calls makes a closure for the collector.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use mlua::ffi::{self, lua_Alloc, lua_State};
use mlua::{Function, Lua};

/// LuaJIT's allocator, and what has been taken from it.
struct Heap {
    allocate: lua_Alloc,
    arena: *mut c_void,
    used: Cell<usize>,
    limit: Cell<usize>,
}

unsafe extern "C" fn allocate(heap: *mut c_void, block: *mut c_void, old_size: usize, size: usize) -> *mut c_void {
    // SAFETY: the pointer is the leaked `Heap`, which only the state's thread uses.
    let heap = unsafe { &*heap.cast::<Heap>() };
    let used = (heap.used.get() - old_size).saturating_add(size);
    if size > old_size && used > heap.limit.get() {
        return ptr::null_mut();
    }
    // SAFETY: the arguments are LuaJIT's own.
    let block = unsafe { (heap.allocate)(heap.arena, block, old_size, size) };
    if size == 0 || !block.is_null() {
        heap.used.set(used);
    }
    block
}

/// A function that the machine can call.
#[derive(Clone, Copy)]
pub struct Entry(c_int);

/// It lasts as long as the process.
pub struct Machine {
    pub state: *mut lua_State,
    /// For setting up, before the limit holds.
    pub lua: &'static Lua,
    heap: &'static Heap,
}

impl Machine {
    /// With every library, `ffi` and `debug` among them. Scripts are the operator's, and are trusted.
    pub fn new() -> anyhow::Result<Self> {
        // SAFETY: the state is checked and never closed, and the new allocator passes on to the old.
        unsafe {
            let state = ffi::luaL_newstate();
            anyhow::ensure!(!state.is_null(), "cannot make a Lua state");
            ffi::luaL_openlibs(state);
            let mut arena = ptr::null_mut();
            let own = ffi::lua_getallocf(state, &raw mut arena);
            let used = ffi::lua_gc(state, ffi::LUA_GCCOUNT, 0) as usize * 1024
                + ffi::lua_gc(state, ffi::LUA_GCCOUNTB, 0) as usize;
            let heap = Box::leak(Box::new(Heap { allocate: own, arena, used: used.into(), limit: usize::MAX.into() }));
            ffi::lua_setallocf(state, allocate, ptr::from_mut(heap).cast());
            Ok(Self { state, lua: Lua::get_or_init_from_ptr(state), heap })
        }
    }

    pub fn limit_memory(&self, limit: usize) {
        self.heap.limit.set(limit);
    }

    pub fn used_memory(&self) -> usize {
        self.heap.used.get()
    }

    pub fn entry(&self, function: Function) -> mlua::Result<Entry> {
        Ok(Entry(Box::leak(Box::new(self.lua.create_registry_value(function)?)).id()))
    }

    /// Returns the function's two numbers, or its second result if that is text, or the error that it raised.
    pub fn call(&self, entry: Entry, arguments: [f64; 3]) -> Result<[i32; 2], String> {
        let state = self.state;
        // SAFETY: no Lua code is running, a state has room for twenty values, and only `lua_pcall` allocates.
        unsafe {
            let top = ffi::lua_gettop(state);
            ffi::lua_rawgeti_(state, ffi::LUA_REGISTRYINDEX, entry.0);
            arguments.into_iter().for_each(|number| ffi::lua_pushnumber(state, number));
            let has_failed = ffi::lua_pcall(state, 3, 2, 0) != 0;
            let outcome = if ffi::lua_type(state, -1) == ffi::LUA_TSTRING {
                let mut length = 0;
                let text = ffi::lua_tolstring(state, -1, &raw mut length);
                Err(String::from_utf8_lossy(slice::from_raw_parts(text.cast(), length)).into())
            } else if has_failed {
                Err("unknown reason".into())
            } else {
                Ok([-2, -1].map(|index| ffi::lua_tonumber(state, index) as i32))
            };
            ffi::lua_settop(state, top);
            outcome
        }
    }
}
