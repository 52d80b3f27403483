//! JSON to Lua values, with cjson's leniencies and its error messages.

use std::ffi::c_int;
use std::ptr;

use mlua::ffi::{self, lua_State};

use super::{fail, push_string, string_at};
use crate::record::plain_length;

/// Where the metatable for arrays lies on the stack, if there is one.
const ARRAY: c_int = 2;

/// A scalar's token is pushed onto the stack as it is read.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    Mark(u8),
    String,
    Scalar(&'static str),
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    state: *mut lua_State,
    /// A Lua string, and so followed by a NUL.
    text: &'a [u8],
    at: usize,
    token_start: usize,
    max_depth: usize,
    allows_invalid_numbers: bool,
    marks_arrays: bool,
}

/// Takes a string, the metatable for arrays or nil, the depth, and whether to allow `nan`, `0x1` and the like.
pub unsafe extern "C-unwind" fn decode(state: *mut lua_State) -> c_int {
    // SAFETY: the arguments are as above, and the string stays on the stack.
    unsafe {
        let mut decoder = Decoder {
            state,
            text: string_at(state, 1),
            at: 0,
            token_start: 0,
            max_depth: (ffi::lua_tonumber(state, 3) as usize).min(2000),
            allows_invalid_numbers: ffi::lua_toboolean(state, 4) != 0,
            marks_arrays: ffi::lua_type(state, ARRAY) == ffi::LUA_TTABLE,
        };
        decoder.document().map_or_else(|message| fail(state, &message), |()| 1)
    }
}

impl Decoder<'_> {
    fn document(&mut self) -> Result<(), String> {
        if self.text.first_chunk::<2>().is_some_and(|start| start.contains(&0)) {
            return Err("JSON parser does not support UTF-16 or UTF-32".into());
        }
        let first = self.token();
        self.value(first, 0)?;
        self.expect(Token::End, "the end")
    }

    fn unexpected(&self, token: Token, expected: &str) -> String {
        let found = match token {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::End => "T_END",
            Token::Scalar(name) | Token::Invalid(name) => name,
        };
        let place = if matches!(token, Token::Invalid(_)) { self.at } else { self.token_start };
        format!("Expected {expected} but found {found} at character {}", place + 1)
    }

    fn expect(&mut self, wanted: Token, name: &str) -> Result<(), String> {
        let token = self.token();
        if token == wanted { Ok(()) } else { Err(self.unexpected(token, name)) }
    }

    /// Leaves the value that starts with `token` on the stack.
    fn value(&mut self, token: Token, depth: usize) -> Result<(), String> {
        let (is_object, close, next) = match token {
            Token::String | Token::Scalar(_) => return Ok(()),
            Token::Mark(b'{') => (true, Token::Mark(b'}'), "comma or object end"),
            Token::Mark(b'[') => (false, Token::Mark(b']'), "comma or array end"),
            _ => return Err(self.unexpected(token, "value")),
        };
        let state = self.state;
        // SAFETY: room is made for the table, a key, a value and one stray token.
        unsafe {
            if depth == self.max_depth || ffi::lua_checkstack(state, 4) == 0 {
                return Err(format!("Found too many nested data structures ({}) at character {}", depth + 1, self.at));
            }
            // Room for a few members, since a table is built anew each time that it doubles.
            let has_members = is_object && self.text.get(self.at) == Some(&b'"');
            ffi::lua_createtable(state, 0, if has_members { 4 } else { 0 });
            if self.marks_arrays && !is_object {
                ffi::lua_pushvalue(state, ARRAY);
                ffi::lua_setmetatable(state, -2);
            }
            let mut token = self.token();
            if token == close {
                return Ok(());
            }
            for index in 1.. {
                if is_object {
                    if token != Token::String {
                        return Err(self.unexpected(token, "object key string"));
                    }
                    self.expect(Token::Mark(b':'), "colon")?;
                    token = self.token();
                }
                self.value(token, depth + 1)?;
                if is_object {
                    ffi::lua_rawset(state, -3)
                } else {
                    ffi::lua_rawseti(state, -2, index)
                }
                token = match self.token() {
                    Token::Mark(b',') => self.token(),
                    token if token == close => break,
                    token => return Err(self.unexpected(token, next)),
                };
            }
        }
        Ok(())
    }

    fn token(&mut self) -> Token {
        self.at += self.text[self.at..].iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n')).count();
        self.token_start = self.at;
        let (rest, state) = (&self.text[self.at..], self.state);
        let is_word = |word: &[u8]| rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        // SAFETY: `value` has made room for a token, and a C function starts with room for the first.
        let (length, token) = unsafe {
            match rest {
                [] | [0, ..] => (0, Token::End),
                [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (1, Token::Mark(*mark)),
                [b'"', ..] => return self.string().map_or_else(Token::Invalid, |()| Token::String),
                [b'-' | b'0'..=b'9', ..] => return self.number(),
                [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => {
                    ffi::lua_pushboolean(state, (rest[0] == b't').into());
                    (if rest[0] == b't' { 4 } else { 5 }, Token::Scalar("T_BOOLEAN"))
                }
                [b'n', b'u', b'l', b'l', ..] => {
                    ffi::lua_pushlightuserdata(state, ptr::null_mut());
                    (4, Token::Scalar("T_NULL"))
                }
                _ if self.allows_invalid_numbers && (rest[0] == b'+' || is_word(b"inf") || is_word(b"nan")) => {
                    return self.number();
                }
                _ => (0, Token::Invalid("invalid token")),
            }
        };
        self.at += length;
        token
    }

    fn number(&mut self) -> Token {
        let rest = &self.text[self.at..];
        let unsigned = rest.strip_prefix(b"-").unwrap_or(rest);
        let is_invalid = matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..] | [b'i' | b'I' | b'n' | b'N', ..]);
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (number, length) = if (1..=15).contains(&digits)
            && !rest.get(digits).is_some_and(|next| b".eExX".contains(next))
        {
            (rest[..digits].iter().fold(0_u64, |number, digit| number * 10 + u64::from(digit - b'0')) as f64, digits)
        } else {
            let mut end = ptr::null_mut();
            // SAFETY: the text ends with a NUL, and `end` comes to point into it.
            unsafe {
                (libc::strtod(rest.as_ptr().cast(), &raw mut end), end.cast::<u8>().offset_from_unsigned(rest.as_ptr()))
            }
        };
        if length == 0 || is_invalid && !self.allows_invalid_numbers {
            return Token::Invalid("invalid number");
        }
        self.at += length;
        // SAFETY: as in `token`.
        unsafe { ffi::lua_pushnumber(self.state, number) };
        Token::Scalar("T_NUMBER")
    }

    fn string(&mut self) -> Result<(), &'static str> {
        self.at += 1;
        let (mut unescaped, mut start) = (Vec::new(), self.at);
        loop {
            self.at += plain_length(&self.text[self.at..]);
            match self.text[self.at..] {
                [b'"', ..] => break,
                [] | [0, ..] => return Err("unexpected end of string"),
                [b'\\', ..] => {
                    unescaped.extend_from_slice(&self.text[start..self.at]);
                    let (character, length) = escape(&self.text[self.at..])?;
                    unescaped.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    self.at += length;
                    start = self.at;
                }
                // cjson lets control characters pass.
                _ => self.at += 1,
            }
        }
        let mut text = &self.text[start..self.at];
        if !unescaped.is_empty() {
            unescaped.extend_from_slice(text);
            text = &unescaped;
        }
        self.at += 1;
        // SAFETY: as in `token`.
        unsafe { push_string(self.state, text) };
        Ok(())
    }
}

/// The character that an escape stands for, and the escape's length.
fn escape(text: &[u8]) -> Result<(char, usize), &'static str> {
    if text.get(1) != Some(&b'u') {
        let index = b"\"\\/bfnrt".iter().position(|letter| text.get(1) == Some(letter)).ok_or("invalid escape code")?;
        return Ok((b"\"\\/\x08\x0c\n\r\t"[index].into(), 2));
    }
    let units = text.chunks(6).take(2).map_while(crate::beacon::code_unit).map(|unit| unit as u16);
    let character = char::decode_utf16(units).next().and_then(Result::ok).ok_or("invalid unicode escape code")?;
    Ok((character, 6 * character.len_utf16()))
}
