//! The one thread that writes to stderr, and so the only one that can be held up by it.

use std::{io, thread};

use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::stderr;

use super::queue::Queue;
use crate::os::line_chunks;

const NAME: &str = "log";

pub fn start(queue: &'static Queue) -> io::Result<()> {
    thread::Builder::new().name(NAME.into()).spawn(|| run(queue)).map(drop)
}

pub fn is_this_thread() -> bool {
    thread::current().name() == Some(NAME)
}

fn run(queue: &Queue) {
    keep_only_stderr();
    loop {
        let (lines, mut is_moving) = (queue.take(), false);
        // A pipe does not mix a write of this size with another process's.
        for chunk in line_chunks(&lines, libc::PIPE_BUF) {
            let unwritten = write(chunk);
            is_moving = unwritten.is_empty();
            queue.count_dropped(unwritten);
            queue.note_progress();
        }
        if is_moving && let count @ 1.. = queue.take_unreported() {
            tracing::error!("{count} lines of the log were dropped, because stderr did not take them");
        }
    }
}

/// Returns what stderr refused. It bypasses `io::stderr`, whose lock would pass a stall on to other threads.
fn write(mut bytes: &[u8]) -> &[u8] {
    while !bytes.is_empty() {
        match rustix::io::write(stderr(), bytes) {
            Ok(length @ 1..) => bytes = &bytes[length..],
            Err(Errno::INTR) => {}
            // Whoever shares stderr may have made it non-blocking.
            Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stderr(), PollFlags::OUT)], None)),
            Ok(0) | Err(_) => break,
        }
    }
    bytes
}

/// A thread in a write to a hung disk outlives its process. With a table of descriptors of its own, it does not keep
/// the process's sockets and locks alive too. Before Linux 5.9 this fails, and changes nothing.
#[allow(unsafe_code)]
fn keep_only_stderr() {
    // A signal's handler writes to a descriptor of tokio's, so a signal that came to this thread would be lost.
    if SigSet::all().thread_block().is_err() {
        return;
    }
    // SAFETY: these close descriptors only in this thread's new copy of the table, and it uses none but stderr.
    unsafe {
        if libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_UNSHARE) == 0 {
            libc::syscall(libc::SYS_close_range, 0, 1, 0);
        }
    }
}
