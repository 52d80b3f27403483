//! The sockets under cosockets. No call blocks: one that would returns -1, and the script then waits on `ready`.
//! The first number is the socket. Buffering and pooling are in Lua.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{SockAddr, Socket, Type};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::time::duration;
use super::tls::Session;
use super::{Call, DONE, Outcome};

const WOULD_BLOCK: Outcome = Ok(-1.0);
const MAX_SOCKETS: usize = 4096;

#[derive(Default)]
pub struct Sockets {
    open: HashMap<u64, Rc<Connection>>,
    last: u64,
}

struct Connection {
    socket: AsyncFd<Socket>,
    tls: RefCell<Option<Box<Session>>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(session) = self.tls.get_mut() {
            session.close(self.socket.get_ref());
        }
    }
}

/// In OpenResty's words: the system's own, in lower case.
fn describe(error: impl Into<io::Error>) -> String {
    let text = error.into().to_string().to_lowercase();
    text.split(" (os error").next().unwrap_or_default().into()
}

fn connection(call: &Call) -> Result<Rc<Connection>, String> {
    Ok(call.runtime.state.borrow().sockets.open.get(&(call.numbers[0] as u64)).ok_or("closed")?.clone())
}

fn unless_blocked(result: io::Result<usize>) -> Outcome {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => WOULD_BLOCK,
        result => result.map(|length| length as f64).map_err(describe),
    }
}

/// Waits for a name's address, by the system's resolver, for up to the first number of seconds.
pub fn resolve(call: &mut Call) -> Outcome {
    let (name, timeout) = (String::from_utf8_lossy(call.text[0]).into_owned(), duration(call.numbers[0]));
    call.task.wait(async move |results| {
        let found = tokio::time::timeout(timeout, tokio::net::lookup_host((name.as_str(), 0))).await;
        let address = found.ok().and_then(Result::ok).and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        Ok(results.push(address.ok_or_else(|| format!("{name} could not be resolved"))?.ip().to_string()))
    })
}

fn ip_address(text: &[u8]) -> Option<IpAddr> {
    str::from_utf8(text).ok()?.trim_matches(['[', ']']).parse().ok()
}

pub fn is_address(call: &mut Call) -> Outcome {
    Ok(u8::from(ip_address(call.text[0]).is_some()).into())
}

/// Starts to connect to `unix:PATH`, or to an address and the first number as its port. The second asks for
/// datagrams, and the second string may be the address to connect from. Returns the socket, or -1 if the first
/// string is a name that is still to be resolved.
pub fn open(call: &mut Call) -> Outcome {
    let host = String::from_utf8_lossy(call.text[0]);
    let address = match (host.strip_prefix("unix:"), ip_address(call.text[0])) {
        (Some(path), _) => SockAddr::unix(path).map_err(describe)?,
        (None, Some(address)) => SocketAddr::new(address, call.numbers[0] as u16).into(),
        (None, None) => return WOULD_BLOCK,
    };
    let sockets = &mut call.runtime.state.borrow_mut().sockets;
    if sockets.open.len() >= MAX_SOCKETS {
        return Err("too many open sockets".into());
    }
    let kind = if call.numbers[1] == 0.0 { Type::STREAM } else { Type::DGRAM };
    let socket = Socket::new(address.domain(), kind.nonblocking(), None).map_err(describe)?;
    let _ = socket.set_tcp_nodelay(true);
    if kind == Type::DGRAM && address.is_unix() {
        // An empty path makes Linux choose a name, without which the peer could not answer.
        socket.bind(&SockAddr::unix("").map_err(describe)?).map_err(describe)?;
    } else if let Some(source) = ip_address(call.text[1]) {
        socket.bind(&SocketAddr::new(source, 0).into()).map_err(describe)?;
    }
    match socket.connect(&address) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(describe(error)),
        _ => {}
    }
    // SAFETY: a `Socket` owns its descriptor, and keeps it open until it is dropped.
    let socket = unsafe { AsyncFd::register(socket) }.map_err(describe)?;
    sockets.last += 1;
    sockets.open.insert(sockets.last, Rc::new(Connection { socket, tls: RefCell::default() }));
    Ok(sockets.last as f64)
}

pub fn connected(call: &mut Call) -> Outcome {
    let connection = connection(call)?;
    let socket = connection.socket.get_ref();
    match socket.take_error().map_err(describe)? {
        Some(error) => Err(describe(error)),
        None if socket.peer_addr().is_ok() => DONE,
        None => WOULD_BLOCK,
    }
}

/// Takes the server's name. The second number asks for its certificate to be verified.
pub fn start_tls(call: &mut Call) -> Outcome {
    let (connection, name, verifies) = (connection(call)?, call.text[0], call.numbers[1] != 0.0);
    match &mut *connection.tls.borrow_mut() {
        // It came from a pool.
        Some(session) if verifies && !session.has_verified(name) => {
            return Err("the pooled connection was not verified for this name".into());
        }
        Some(_) => {}
        slot => *slot = Some(Box::new(Session::new(&mut call.runtime.state.borrow_mut().tls, name, verifies)?)),
    }
    DONE
}

pub fn handshake(call: &mut Call) -> Outcome {
    let connection = connection(call)?;
    let mut session = connection.tls.borrow_mut();
    unless_blocked(session.as_mut().ok_or("closed")?.handshake(connection.socket.get_ref()))
}

/// Sends the string from the offset in the second number.
pub fn send(call: &mut Call) -> Outcome {
    let (connection, bytes) = (connection(call)?, &call.text[0][call.numbers[1] as usize..]);
    let socket = connection.socket.get_ref();
    unless_blocked(match &mut *connection.tls.borrow_mut() {
        Some(session) => session.send(socket, bytes),
        None => socket.send_with_flags(bytes, libc::MSG_NOSIGNAL),
    })
}

/// Receives up to the second number of bytes. Returns how many, which is 0 at the end.
pub fn receive(call: &mut Call) -> Outcome {
    let connection = connection(call)?;
    let (mut socket, bytes) = (connection.socket.get_ref(), &mut call.results.bytes);
    bytes.resize(call.numbers[1] as usize, 0);
    let length = unless_blocked(match &mut *connection.tls.borrow_mut() {
        Some(session) => session.receive(socket, bytes),
        None => socket.read(bytes),
    })?;
    bytes.truncate(length as usize);
    call.results.close();
    Ok(length)
}

/// Waits until the socket can be read, or written if the second number is set, for the third number of seconds.
pub fn ready(call: &mut Call) -> Outcome {
    let (connection, timeout) = (connection(call)?, duration(call.numbers[2]));
    let is_reading =
        call.numbers[1] == 0.0 || connection.tls.borrow().as_ref().is_some_and(|tls| tls.awaits_handshake_reply());
    let (interest, flags) =
        if is_reading { (Interest::READABLE, PollFlags::IN) } else { (Interest::WRITABLE, PollFlags::OUT) };
    call.task.wait(async move |_| {
        // The calls above bypass tokio, so what it remembers of the socket's readiness has to be checked.
        let check = |socket: &Socket| match poll(&mut [PollFd::new(socket, flags)], Some(&Timespec::default()))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(0.0),
        };
        tokio::time::timeout(timeout, connection.socket.async_io(interest | Interest::ERROR, check))
            .await
            .map_err(|_| "timeout")?
            .map_err(describe)
    })
}

/// Returns the option that the second number names, after setting it to the third unless that is negative.
pub fn socket_option(call: &mut Call) -> Outcome {
    let (connection, [_, option, value, ..]) = (connection(call)?, call.numbers);
    let (socket, is_on, size) = (connection.socket.get_ref(), value > 0.0, value as usize);
    let unless_reading = |set: &dyn Fn() -> io::Result<()>| if value < 0.0 { Ok(()) } else { set() };
    let value = match option as u8 {
        0 => unless_reading(&|| socket.set_keepalive(is_on)).and(socket.keepalive().map(usize::from)),
        1 => unless_reading(&|| socket.set_reuse_address(is_on)).and(socket.reuse_address().map(usize::from)),
        2 => unless_reading(&|| socket.set_tcp_nodelay(is_on)).and(socket.tcp_nodelay().map(usize::from)),
        3 => unless_reading(&|| socket.set_send_buffer_size(size)).and(socket.send_buffer_size()),
        _ => unless_reading(&|| socket.set_recv_buffer_size(size)).and(socket.recv_buffer_size()),
    };
    value.map(|value| value as f64).map_err(describe)
}

pub fn close(call: &mut Call) -> Outcome {
    call.runtime.state.borrow_mut().sockets.open.remove(&(call.numbers[0] as u64));
    DONE
}
