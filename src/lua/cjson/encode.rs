//! Lua values to JSON.

use std::ffi::{CStr, c_int};

use mlua::ffi::{self, lua_State};

use super::{EMPTY_ARRAY, fail, push_string, string_at};
use crate::record::plain_length_before;
use crate::units::MIB;

/// A table that holds one long string many times would otherwise outgrow Lua's own memory limit.
const MAX_OUTPUT: usize = 256 * MIB;
/// Where the two metatables that mark arrays lie on the stack.
const ARRAY: c_int = 2;
const EMPTY_IS_ARRAY: c_int = 3;

struct Encoder {
    state: *mut lua_State,
    out: Vec<u8>,
    precision: c_int,
    max_depth: usize,
    sparse_ratio: usize,
    sparse_safe: usize,
    converts_sparse: bool,
    empty_is_object: bool,
    escapes_slash: bool,
    skips_unsupported: bool,
    allows_invalid_numbers: bool,
    invalid_numbers_are_null: bool,
}

/// Takes the value, the two metatables, the switches as bits, the precision, the depth, and the sparse limits.
pub unsafe extern "C-unwind" fn encode(state: *mut lua_State) -> c_int {
    // SAFETY: the arguments are as above, and the encoder leaves the stack as it finds it unless it fails.
    unsafe {
        let [switches, precision, max_depth, sparse_ratio, sparse_safe] =
            [4, 5, 6, 7, 8].map(|at| ffi::lua_tonumber(state, at) as usize);
        let is_on = |bit: usize| switches >> bit & 1 != 0;
        let mut encoder = Encoder {
            state,
            out: Vec::with_capacity(1024),
            precision: precision as c_int,
            max_depth: max_depth.min(2000),
            sparse_ratio,
            sparse_safe,
            converts_sparse: is_on(0),
            empty_is_object: is_on(1),
            escapes_slash: is_on(2),
            skips_unsupported: is_on(3),
            allows_invalid_numbers: is_on(4),
            invalid_numbers_are_null: is_on(5),
        };
        ffi::lua_pushvalue(state, 1);
        if let Err(message) = encoder.value(0) {
            return fail(state, &message);
        }
        push_string(state, &encoder.out);
        1
    }
}

impl Encoder {
    fn refusal(&self, index: c_int, reason: &str) -> String {
        // SAFETY: `index` is on the stack, and type names are static.
        let kind = unsafe { CStr::from_ptr(ffi::lua_typename(self.state, ffi::lua_type(self.state, index))) };
        format!("Cannot serialise {}: {reason}", kind.to_string_lossy())
    }

    /// Writes the value on top of the stack. Returns false if it was skipped.
    fn value(&mut self, depth: usize) -> Result<bool, String> {
        let state = self.state;
        // SAFETY: the value is on the stack, and is read as the type that it has.
        unsafe {
            match ffi::lua_type(state, -1) {
                ffi::LUA_TSTRING => self.string(string_at(state, -1)),
                ffi::LUA_TNUMBER => self.number(ffi::lua_tonumber(state, -1))?,
                ffi::LUA_TBOOLEAN => {
                    self.out.extend_from_slice(if ffi::lua_toboolean(state, -1) == 0 { b"false" } else { b"true" })
                }
                ffi::LUA_TTABLE => self.table(depth + 1)?,
                ffi::LUA_TLIGHTUSERDATA if ffi::lua_touserdata(state, -1) == EMPTY_ARRAY => {
                    self.out.extend_from_slice(b"[]")
                }
                ffi::LUA_TLIGHTUSERDATA if ffi::lua_touserdata(state, -1).is_null() => {
                    self.out.extend_from_slice(b"null")
                }
                ffi::LUA_TNIL => self.out.extend_from_slice(b"null"),
                _ if self.skips_unsupported => return Ok(false),
                _ => return Err(self.refusal(-1, "type not supported")),
            }
        }
        if self.out.len() > MAX_OUTPUT { Err("Cannot serialise, the result is too large".into()) } else { Ok(true) }
    }

    fn string(&mut self, mut text: &[u8]) {
        self.out.push(b'"');
        let slash = if self.escapes_slash { b'/' } else { 0x7f };
        loop {
            let (plain, rest) = text.split_at(plain_length_before(text, [slash, 0x7f]));
            self.out.extend_from_slice(plain);
            let Some((&special, rest)) = rest.split_first() else { break };
            self.escape(special);
            text = rest;
        }
        self.out.push(b'"');
    }

    fn escape(&mut self, byte: u8) {
        match byte {
            b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
            8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn_fr"[usize::from(byte - 8)]]),
            _ => self.out.extend(format!("\\u{byte:04x}").bytes()),
        }
    }

    fn number(&mut self, number: f64) -> Result<(), String> {
        let whole = number as i64;
        if whole as f64 == number
            && whole.unsigned_abs() < 10_u64.pow(self.precision as u32)
            && number.to_bits() != (-0.0_f64).to_bits()
        {
            self.out.extend_from_slice(itoa::Buffer::new().format(whole).as_bytes());
        } else if number.is_finite() {
            let mut digits = [0_u8; 40];
            // SAFETY: the buffer's length is passed, and the format takes an int and a double.
            let length = unsafe {
                libc::snprintf(digits.as_mut_ptr().cast(), digits.len(), c"%.*g".as_ptr(), self.precision, number)
            };
            self.out.extend_from_slice(&digits[..length as usize]);
        } else if self.invalid_numbers_are_null {
            self.out.extend_from_slice(b"null");
        } else if self.allows_invalid_numbers {
            self.out.extend(number.to_string().replace("inf", "Infinity").bytes());
        } else {
            return Err("Cannot serialise number: must not be NaN or Infinity".into());
        }
        Ok(())
    }

    fn table(&mut self, depth: usize) -> Result<(), String> {
        let state = self.state;
        // SAFETY: the table is on top of the stack, and room is made for what is pushed above it.
        unsafe {
            if depth > self.max_depth || ffi::lua_checkstack(state, 3) == 0 {
                return Err(format!("Cannot serialise, excessive nesting ({depth})"));
            }
            let (mut is_array, mut empty_is_array) = (false, !self.empty_is_object);
            if ffi::lua_getmetatable(state, -1) != 0 {
                is_array = ffi::lua_rawequal(state, -1, ARRAY) != 0;
                empty_is_array |= ffi::lua_rawequal(state, -1, EMPTY_IS_ARRAY) != 0;
                ffi::lua_pop(state, 1);
            }
            let length = if is_array { Some(ffi::lua_rawlen(state, -1)) } else { self.array_length()? };
            match length.filter(|&length| length > 0 || is_array || empty_is_array) {
                Some(length) => self.array(length, depth),
                None => self.object(depth),
            }
        }
    }

    /// `None` if the table on top of the stack is to be an object.
    fn array_length(&self) -> Result<Option<usize>, String> {
        let (state, mut highest, mut count) = (self.state, 0, 0);
        // SAFETY: `table` has made room for a key and a value.
        unsafe {
            ffi::lua_pushnil(state);
            while ffi::lua_next(state, -2) != 0 {
                let key = if ffi::lua_type(state, -2) == ffi::LUA_TNUMBER { ffi::lua_tonumber(state, -2) } else { 0.0 };
                if key < 1.0 || key.fract() != 0.0 {
                    ffi::lua_pop(state, 2);
                    return Ok(None);
                }
                (highest, count) = (highest.max(key as usize), count + 1);
                ffi::lua_pop(state, 1);
            }
        }
        match self.sparse_ratio > 0 && highest > count * self.sparse_ratio && highest > self.sparse_safe {
            true if self.converts_sparse => Ok(None),
            true => Err("Cannot serialise table: excessively sparse array".into()),
            false => Ok(Some(highest)),
        }
    }

    fn array(&mut self, length: usize, depth: usize) -> Result<(), String> {
        self.out.push(b'[');
        for index in 1..=length {
            // SAFETY: the table is on top of the stack, and the element is popped again.
            unsafe {
                ffi::lua_rawgeti(self.state, -1, index as ffi::lua_Integer);
                if self.value(depth)? {
                    self.out.push(b',');
                }
                ffi::lua_pop(self.state, 1);
            }
        }
        self.close(b']');
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<(), String> {
        let state = self.state;
        self.out.push(b'{');
        // SAFETY: the table is on top of the stack, and a key is never converted in place.
        unsafe {
            ffi::lua_pushnil(state);
            while ffi::lua_next(state, -2) != 0 {
                let start = self.out.len();
                match ffi::lua_type(state, -2) {
                    ffi::LUA_TSTRING => self.string(string_at(state, -2)),
                    ffi::LUA_TNUMBER => {
                        self.out.push(b'"');
                        self.number(ffi::lua_tonumber(state, -2))?;
                        self.out.push(b'"');
                    }
                    _ => return Err(self.refusal(-2, "table key must be a number or string")),
                }
                self.out.push(b':');
                if self.value(depth)? {
                    self.out.push(b',')
                } else {
                    self.out.truncate(start)
                }
                ffi::lua_pop(state, 1);
            }
        }
        self.close(b'}');
        Ok(())
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }
}
