//! The one thread that writes to stderr, and so the only one that can be held up by it.

use std::{io, thread};

use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::stdio::stderr;

use super::queue::Queue;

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
        let mut rest = &lines[..];
        while !rest.is_empty() {
            let piece;
            (piece, rest) = rest.split_at(piece_length(rest));
            let unwritten = write(piece);
            is_moving = unwritten.is_empty();
            queue.count_dropped(unwritten);
            queue.note_progress();
        }
        if is_moving && let count @ 1.. = queue.take_untold() {
            tracing::error!("{count} lines of the log were dropped, because stderr did not take them");
        }
    }
}

/// Whole lines of up to `PIPE_BUF` bytes, which a pipe does not mix with another process's. A longer line goes alone.
fn piece_length(lines: &[u8]) -> usize {
    let end = memchr::memrchr(b'\n', &lines[..lines.len().min(libc::PIPE_BUF)]);
    end.or_else(|| memchr::memchr(b'\n', lines)).map_or(lines.len(), |end| end + 1)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_piece_ends_at_a_line_end_and_passes_pipe_buf_only_for_one_long_line() {
        let lines = |lengths: [usize; 3]| lengths.map(|length| "x".repeat(length - 1) + "\n").concat().into_bytes();
        assert_eq!(piece_length(&lines([4000, 96, 1])), 4096);
        assert_eq!(piece_length(&lines([4000, 97, 1])), 4000);
        assert_eq!(piece_length(&lines([5000, 1, 1])), 5000);
    }
}
