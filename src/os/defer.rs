//! Has the kernel keep a new connection until its client has sent something.

use std::ffi::c_int;
use std::net::TcpListener;
use std::os::fd::AsRawFd;

/// A worker then wakes once for a connection and its request, not twice. A silent client is accepted after a second.
#[allow(unsafe_code)]
pub fn defer_accept(listener: &TcpListener) {
    let (seconds, size): (c_int, _) = (1, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the option takes an int, and the pointer and the size are those of one. A failure changes nothing.
    unsafe {
        libc::setsockopt(
            listener.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_DEFER_ACCEPT,
            (&raw const seconds).cast(),
            size,
        )
    };
}
