//! Asks the kernel how far a socket's peer has got.

use std::io;
use std::os::fd::AsRawFd;

/// At least as many bytes as the peer has yet to read (unix), or to acknowledge (TCP).
#[allow(unsafe_code)]
pub fn unread_bytes(socket: &impl AsRawFd) -> io::Result<u64> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: SIOCOUTQ, which shares its number with TIOCOUTQ, writes one int.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    if status == 0 { Ok(bytes as u64) } else { Err(io::Error::last_os_error()) }
}
