//! PCRE2 for `ngx.re`, with compiled patterns kept. The `pcre2` crate has no anchored, DFA or limited matching.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CStr;
use std::{ptr, slice};

use pcre2_sys::*;

/// The bits of `options`, in the order of the letters in `lua-compat/ngx/re.lua`. `d` and `U` follow them.
const COMPILE_OPTIONS: [u32; 8] = [
    PCRE2_ANCHORED,
    PCRE2_DUPNAMES,
    PCRE2_CASELESS,
    PCRE2_ALT_BSUX,
    PCRE2_MULTILINE,
    PCRE2_DOTALL,
    PCRE2_UTF,
    PCRE2_EXTENDED,
];
const DFA: u32 = 1 << 8;
const NO_UTF_CHECK: u32 = 1 << 9;
const MAX_PATTERNS: usize = 1024;
/// The time limit cannot interrupt PCRE2, so backtracking has a limit of its own.
const MATCH_LIMIT: u32 = 10_000_000;

struct Pattern {
    code: *mut pcre2_code_8,
    found: *mut pcre2_match_data_8,
    groups: usize,
    names: Vec<(Vec<u8>, u16)>,
}

pub struct Match<'a> {
    /// Each group's start and end. An unset one has `usize::MAX` for both.
    pub bounds: &'a [usize],
    pub names: &'a [(Vec<u8>, u16)],
}

pub struct Patterns {
    /// By their options and then their text.
    compiled: HashMap<Vec<u8>, Pattern>,
    key: Vec<u8>,
    context: *mut pcre2_match_context_8,
}

impl Default for Patterns {
    fn default() -> Self {
        // SAFETY: these only allocate. The context and its stack last as long as the worker.
        let context = unsafe {
            let context = pcre2_match_context_create_8(ptr::null_mut());
            assert!(!context.is_null());
            pcre2_set_match_limit_8(context, MATCH_LIMIT);
            pcre2_jit_stack_assign_8(
                context,
                None,
                pcre2_jit_stack_create_8(32 << 10, 1 << 20, ptr::null_mut()).cast(),
            );
            context
        };
        Self { compiled: HashMap::new(), key: Vec::new(), context }
    }
}

impl Patterns {
    pub fn find(
        &mut self,
        text: &[u8],
        options: u32,
        subject: &[u8],
        offset: usize,
    ) -> Result<Option<Match<'_>>, String> {
        self.key.clear();
        self.key.push(options as u8);
        self.key.extend_from_slice(text);
        if !self.compiled.contains_key(&self.key) {
            if self.compiled.len() == MAX_PATTERNS {
                self.compiled.clear();
            }
            self.compiled.insert(self.key.clone(), Pattern::compile(text, options)?);
        }
        let Pattern { code, found, groups, names } = &self.compiled[&self.key];
        // PCRE2 may crash on invalid UTF-8 that it was told not to check, so the flag is obeyed only for valid text.
        let is_sound = || str::from_utf8(subject).is_ok_and(|subject| subject.is_char_boundary(offset));
        let flags = if options & NO_UTF_CHECK != 0 && is_sound() { PCRE2_NO_UTF_CHECK } else { 0 };
        let (start, length) = (subject.as_ptr(), subject.len());
        // SAFETY: the pattern and its match data belong together, and PCRE2 checks the offset against the length.
        let status = unsafe {
            if options & DFA == 0 {
                pcre2_match_8(*code, start, length, offset, flags, *found, self.context)
            } else {
                let mut space = [0; 1000];
                pcre2_dfa_match_8(
                    *code,
                    start,
                    length,
                    offset,
                    flags,
                    *found,
                    self.context,
                    space.as_mut_ptr(),
                    space.len(),
                )
            }
        };
        match status {
            PCRE2_ERROR_NOMATCH => Ok(None),
            ..0 => Err(format!("pcre_exec() failed: {status}")),
            _ => {
                // DFA matching finds no groups.
                let (groups, names) = if options & DFA == 0 { (*groups, &names[..]) } else { (1, &[][..]) };
                // SAFETY: the match data has a pair for each group, and lives until the cache is next changed.
                let bounds = unsafe { slice::from_raw_parts(pcre2_get_ovector_pointer_8(*found), 2 * groups) };
                Ok(Some(Match { bounds, names }))
            }
        }
    }
}

impl Pattern {
    fn compile(text: &[u8], options: u32) -> Result<Self, String> {
        let flags = (0..8).filter(|bit| options >> bit & 1 != 0).fold(0, |flags, bit| flags | COMPILE_OPTIONS[bit]);
        let (mut error, mut offset) = (0, 0);
        // SAFETY: each call gets the buffers and the types that PCRE2's manual gives for it.
        unsafe {
            let code =
                pcre2_compile_8(text.as_ptr(), text.len(), flags, &raw mut error, &raw mut offset, ptr::null_mut());
            if code.is_null() {
                let mut message = [0; 256];
                pcre2_get_error_message_8(error, message.as_mut_ptr(), message.len());
                let message = CStr::from_ptr(message.as_ptr().cast()).to_string_lossy();
                let rest = if offset < text.len() {
                    format!(" at \"{}\"", String::from_utf8_lossy(&text[offset..]))
                } else {
                    String::new()
                };
                return Err(format!(
                    "pcre2_compile() failed: {message} in \"{}\"{rest}",
                    String::from_utf8_lossy(text)
                ));
            }
            pcre2_jit_compile_8(code, PCRE2_JIT_COMPLETE);
            let [groups, count, size] =
                [PCRE2_INFO_CAPTURECOUNT, PCRE2_INFO_NAMECOUNT, PCRE2_INFO_NAMEENTRYSIZE].map(|what| {
                    let mut number = 0_u32;
                    pcre2_pattern_info_8(code, what, (&raw mut number).cast());
                    number as usize
                });
            let mut table: *const u8 = ptr::null();
            pcre2_pattern_info_8(code, PCRE2_INFO_NAMETABLE, (&raw mut table).cast());
            let name = |entry: *const u8| {
                (CStr::from_ptr(entry.add(2).cast()).to_bytes().into(), u16::from_be_bytes([*entry, *entry.add(1)]))
            };
            let names = (0..count).map(|index| name(table.add(index * size))).collect();
            let found = pcre2_match_data_create_from_pattern_8(code, ptr::null_mut());
            assert!(!found.is_null());
            Ok(Self { code, found, groups: groups + 1, names })
        }
    }
}

impl Drop for Pattern {
    fn drop(&mut self) {
        // SAFETY: both were allocated by PCRE2, and are freed once.
        unsafe {
            pcre2_match_data_free_8(self.found);
            pcre2_code_free_8(self.code);
        }
    }
}
