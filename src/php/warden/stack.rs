//! Reads a running worker's PHP stack from its memory, without stopping it.
//!
//! The engine exports `executor_globals`, which points at the running frame. Two offsets differ between PHP
//! versions, and are learnt from a process that waits in a known call. The rest hold on 64-bit PHP 7 and 8.
//! The worker runs on meanwhile, so any pointer may be stale, and every walk is bounded.

use std::io::IoSliceMut;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use elf::ElfBytes;
use elf::endian::AnyEndian;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};

use crate::logging::printable;
use crate::php::pool::Pid;

const FRAME_OPLINE: usize = 0;
const FRAME_FUNCTION: usize = 24;
const FRAME_PREVIOUS: usize = 48;
const FUNCTION_NAME: usize = 8;
const FUNCTION_CLASS: usize = 16;
const CLASS_NAME: usize = 8;
const OPLINE_LINE: usize = 24;
const STRING_LENGTH: usize = 16;
const STRING_BYTES: usize = 24;
const INTERNAL_FUNCTION: u8 = 1;
const MAX_STRING: usize = 1024;
const MAX_FRAMES: usize = 1000;

pub struct Offsets {
    /// From where the program is loaded, to the pointer to the running frame.
    current_frame: usize,
    function_file: usize,
}

struct Memory(Pid);

impl Memory {
    fn bytes(&self, address: usize, length: usize) -> Option<Vec<u8>> {
        let (mut bytes, remote) = (vec![0; length], [RemoteIoVec { base: address, len: length }]);
        let read = process_vm_readv(nix::unistd::Pid::from_raw(self.0), &mut [IoSliceMut::new(&mut bytes)], &remote);
        (read.ok()? == length).then_some(bytes)
    }

    /// The word at `offset` in a structure, unless it is zero.
    fn word(&self, address: usize, offset: usize) -> Option<usize> {
        Some(usize::from_ne_bytes(self.bytes(address.checked_add(offset)?, 8)?.try_into().ok()?))
            .filter(|&word| word != 0)
    }

    /// The string that the word at `offset` points to.
    fn string(&self, address: usize, offset: usize) -> Option<String> {
        let string = self.word(address, offset)?;
        let length = self.word(string, STRING_LENGTH)?.min(MAX_STRING);
        self.bytes(string + STRING_BYTES, length).map(|bytes| printable(&bytes))
    }

    fn function_name(&self, frame: usize) -> Option<String> {
        let function = self.word(frame, FRAME_FUNCTION)?;
        let name = self.string(function, FUNCTION_NAME)?;
        let class = self.word(function, FUNCTION_CLASS).and_then(|class| self.string(class, CLASS_NAME));
        Some(class.map_or(name.clone(), |class| format!("{class}::{name}")))
    }

    /// Where the program is loaded: the start of its first mapping.
    fn base(&self) -> Option<usize> {
        let program = fs::read_link(format!("/proc/{}/exe", self.0)).ok()?;
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.0)).ok()?;
        let first = maps.lines().find(|line| line.ends_with(&*program.to_string_lossy()))?;
        usize::from_str_radix(first.split('-').next()?, 16).ok()
    }
}

impl Offsets {
    /// `pid` is about to wait in `fgets()`, called from a function in `script`.
    pub fn learn(pid: Pid, script: &Path) -> Option<Self> {
        let program = fs::read(format!("/proc/{pid}/exe")).ok()?;
        let elf = ElfBytes::<AnyEndian>::minimal_parse(&program).ok()?;
        let (symbols, names) = elf.dynamic_symbol_table().ok()??;
        let globals =
            symbols.iter().find(|symbol| names.get(symbol.st_name as usize).ok() == Some("executor_globals"))?;
        let first_address = elf.segments()?.iter().find(|segment| segment.p_type == elf::abi::PT_LOAD)?.p_vaddr;
        let start = (globals.st_value - first_address) as usize;

        let (memory, script) = (Memory(pid), script.canonicalize().ok()?);
        let base = memory.base()?;
        memory.bytes(base, 1)?;
        (0..100).find_map(|_| {
            thread::sleep(Duration::from_millis(2));
            (start..start + globals.st_size as usize).step_by(8).find_map(|current_frame| {
                let frame = memory.word(base, current_frame)?;
                memory.function_name(frame).filter(|name| name == "fgets")?;
                let caller = memory.word(memory.word(frame, FRAME_PREVIOUS)?, FRAME_FUNCTION)?;
                let is_file =
                    |&offset: &usize| memory.string(caller, offset).is_some_and(|file| Path::new(&file) == script);
                (0..256).step_by(8).find(is_file).map(|function_file| Self { current_frame, function_file })
            })
        })
    }

    /// A line per call, innermost first, as php-fpm writes them: the function, and the place of its call.
    pub fn trace(&self, pid: Pid, depth: usize) -> Vec<String> {
        let memory = Memory(pid);
        let innermost = memory.base().and_then(|base| memory.word(base, self.current_frame));
        let frames: Vec<_> =
            std::iter::successors(innermost, |&frame| memory.word(frame, FRAME_PREVIOUS)).take(MAX_FRAMES).collect();
        let line = |(index, &frame): (usize, &usize)| {
            let called_from = frames[index + 1..].iter().find_map(|&caller| self.place(&memory, caller));
            let (name, place) = match (memory.function_name(frame), called_from) {
                (Some(name), place) => (name, place.unwrap_or_else(|| "unknown:0".into())),
                (None, Some(place)) => ("[INCLUDE_OR_EVAL]".into(), place),
                // The main script has no call, and is named only if nothing else would be.
                (None, None) => ("{main}".into(), self.place(&memory, frame).filter(|_| index == 0)?),
            };
            Some(format!("[{frame:#018x}] {name}() {place}"))
        };
        frames.iter().enumerate().take(depth).filter_map(line).collect()
    }

    /// The file and line that a frame of PHP code is at.
    fn place(&self, memory: &Memory, frame: usize) -> Option<String> {
        let function = memory.word(frame, FRAME_FUNCTION)?;
        memory.bytes(function, 1).filter(|kind| kind[0] != INTERNAL_FUNCTION)?;
        let line = memory.bytes(memory.word(frame, FRAME_OPLINE)?.checked_add(OPLINE_LINE)?, 4)?;
        Some(format!("{}:{}", memory.string(function, self.function_file)?, u32::from_ne_bytes(line.try_into().ok()?)))
    }
}
