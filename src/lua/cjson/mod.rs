//! The core of `cjson`, as OpenResty's fork behaves. `lua-compat/gateway/cjson.lua` holds its settings.
//!
//! It uses Lua's stack directly, which is several times faster than mlua's values. Each function returns its
//! result, or nil and a message. Only running out of memory raises an error, which unwinds through these frames.
#![allow(unsafe_code)]

mod decode;
mod encode;

use std::ffi::{c_int, c_void};
use std::{ptr, slice};

use mlua::ffi::{self, lua_State};
use mlua::{LightUserData, Lua, Table};

const EMPTY_ARRAY: *mut c_void = ptr::without_provenance_mut(1);

pub fn functions(lua: &Lua) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    // SAFETY: both follow Lua's calling convention, and are given the arguments that they expect.
    let (encode, decode) = unsafe { (lua.create_c_function(encode::encode)?, lua.create_c_function(decode::decode)?) };
    table.set("encode", encode)?;
    table.set("decode", decode)?;
    table.set("null", LightUserData(ptr::null_mut()))?;
    table.set("empty_array", LightUserData(EMPTY_ARRAY))?;
    Ok(table)
}

/// The string at `index`, which must stay on the stack while this is used.
unsafe fn string_at<'a>(state: *mut lua_State, index: c_int) -> &'a [u8] {
    let mut length = 0;
    // SAFETY: the caller has made sure that it is a string.
    unsafe { slice::from_raw_parts(ffi::lua_tolstring(state, index, &raw mut length).cast(), length) }
}

unsafe fn push_string(state: *mut lua_State, text: &[u8]) {
    // SAFETY: the caller has left room on the stack.
    unsafe { ffi::lua_pushlstring(state, text.as_ptr().cast(), text.len()) };
}

unsafe fn fail(state: *mut lua_State, message: &str) -> c_int {
    // SAFETY: the stack is emptied first.
    unsafe {
        ffi::lua_settop(state, 0);
        ffi::lua_pushnil(state);
        push_string(state, message.as_bytes());
    }
    2
}
