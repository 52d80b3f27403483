//! The syslog sink: RFC 3164 messages, octet-counted, over a unix socket or TCP.
//!
//! Syslog has no acknowledgements, and rsyslog loses what it has read but not yet queued when it stops. So a
//! frame is confirmed only once the peer has read it, and has then read a margin more or stayed up a while.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::ToSocketAddrs;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::{Returns, Sink};
use crate::journal::Entry;
use crate::os::unread_bytes;
use crate::units::{self, Invalid, KIB, MIB, PeerAddress};

const SETTLE: Duration = Duration::from_secs(2);
const UNIX_MARGIN: u64 = MIB as u64;
/// Over TCP we learn only what the peer's kernel took, and its buffer holds up to 6 MiB unread.
const TCP_MARGIN: u64 = 8 * MIB as u64;
const BUFFER: usize = 256 * KIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// `<142>` is local1.info.
const PRIORITY: &str = "<142>";
const STAMP_LENGTH: usize = "Jan  1 00:00:00".len();

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    address: PeerAddress,
    #[serde(default = "rsyslog_default", deserialize_with = "units::size")]
    max_message_size: usize,
    hostname: Option<String>,
}

fn rsyslog_default() -> usize {
    8096
}

/// rsyslog takes a host name with any other character for the tag, and the topic is then wrong.
fn is_host_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

impl Settings {
    pub fn resolve(mut self, folder: &Path) -> Result<Self, Invalid> {
        self.address = self.address.resolve(folder).map_err(|message| Invalid::new("address", message))?;
        let is_host = |name: &String| (1..=255).contains(&name.len()) && name.chars().all(is_host_character);
        Invalid::unless(self.hostname.as_ref().is_none_or(is_host), "hostname", "use letters, digits, `.`, `_`, `-`")?;
        // The lower bound is RFC 3164's size, and fits a part. Past the upper one rsyslog loses the framing.
        let is_sane = (1024..=200_000).contains(&self.max_message_size);
        Invalid::unless(is_sane, "max_message_size", "must be from 1024 to 200000")?;
        Ok(self)
    }
}

/// rsyslog cannot carry a NUL, and keeps its messages one to a line. So a payload with either goes in a line that
/// `replay` unwraps. A line end at the very end needs none: rsyslog drops it, and a template adds it again.
pub fn wrapped(Entry { topic, key, time, payload }: Entry) -> Option<Vec<u8>> {
    memchr::memchr2(b'\n', 0, payload.strip_suffix(b"\n").unwrap_or(payload))?;
    Some(crate::record::saved::line(topic, key, time, payload).into_owned())
}

pub struct Syslog {
    socket: Socket,
    is_tcp: bool,
    max_message_size: usize,
    hostname: String,
    /// A Unix second, and the message header up to the tag for it.
    header: (i64, String),
    buffer: Vec<u8>,
    /// How much of `buffer` is written already.
    flushed: usize,
    written: u64,
    /// When the peer was first seen to have read so many bytes.
    readings: VecDeque<(Instant, u64)>,
    confirmed: u64,
}

impl Syslog {
    pub fn connect(settings: &Settings) -> anyhow::Result<Self> {
        let socket = connect(&settings.address).with_context(|| format!("cannot connect to {}", settings.address))?;
        let hostname = settings.hostname.clone().unwrap_or_else(|| {
            rustix::system::uname().nodename().to_string_lossy().replace(|c| !is_host_character(c), "-")
        });
        Ok(Self {
            socket,
            is_tcp: matches!(settings.address, PeerAddress::Tcp(_)),
            max_message_size: settings.max_message_size,
            hostname,
            header: (i64::MIN, String::new()),
            buffer: Vec::new(),
            flushed: 0,
            written: 0,
            readings: VecDeque::new(),
            confirmed: 0,
        })
    }

    /// Writes what the socket takes. Returns whether that was all.
    fn flush(&mut self) -> io::Result<bool> {
        while self.flushed < self.buffer.len() {
            match self.socket.write(&self.buffer[self.flushed..]) {
                Ok(length) => (self.flushed, self.written) = (self.flushed + length, self.written + length as u64),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        self.buffer.clear();
        self.flushed = 0;
        Ok(true)
    }

    fn observe(&mut self) -> anyhow::Result<()> {
        let (now, unread) = (Instant::now(), unread_bytes(&self.socket)?);
        // Asked second, because a dead peer's queue reads as empty.
        match self.socket.read(&mut [0; 256]) {
            Ok(0) => bail!("the peer closed the connection"),
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error.into()),
            _ => {}
        }
        let read = self.written.saturating_sub(unread);
        if self.is_tcp && unread > 0 && self.flushed < self.buffer.len() {
            // The peer's window is full, so what its kernel took may be lying there unread.
            self.readings.clear();
        } else if read > self.readings.back().map_or(self.confirmed, |&(_, last)| last) {
            self.readings.push_back((now, read));
        }
        self.confirmed = self.confirmed.max(read.saturating_sub(if self.is_tcp { TCP_MARGIN } else { UNIX_MARGIN }));
        let confirmed = &mut self.confirmed;
        while let Some((_, read)) = self.readings.pop_front_if(|(at, read)| now - *at >= SETTLE || read <= confirmed) {
            *confirmed = read.max(*confirmed);
        }
        Ok(())
    }
}

impl Sink for Syslog {
    fn room(&self, topic: &str) -> usize {
        let header = PRIORITY.len() + STAMP_LENGTH + self.hostname.len() + topic.len() + "  :".len();
        self.max_message_size - header
    }

    fn wants_more(&self) -> bool {
        self.buffer.len() < BUFFER
    }

    fn send(&mut self, entry: Entry) {
        let second = entry.time.div_euclid(1000);
        if self.header.0 != second {
            let time = Timestamp::from_second(second).unwrap_or_default().to_zoned_datetime(TimeZone::system());
            self.header = (second, format!("{PRIORITY}{} {} ", time.strftime("%b %e %H:%M:%S"), self.hostname));
        }
        // No space follows the colon: rsyslog would keep it in `%msg%`.
        let message = [self.header.1.as_bytes(), entry.topic.as_bytes(), b":", entry.payload];
        let length: usize = message.iter().map(|piece| piece.len()).sum();
        self.buffer.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.buffer.push(b' ');
        message.iter().for_each(|piece| self.buffer.extend_from_slice(piece));
    }

    fn mark(&self) -> u64 {
        self.written + (self.buffer.len() - self.flushed) as u64
    }

    fn advance(&mut self, wait: Duration, _returns: &mut Returns) -> anyhow::Result<u64> {
        let had_room = self.wants_more();
        let is_flushed = self.flush().context("cannot write")?;
        self.observe()?;
        if !is_flushed {
            let _ = poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], Some(&Timespec::try_from(wait)?));
        } else if had_room {
            thread::sleep(wait);
        }
        Ok(self.confirmed)
    }
}

fn connect(address: &PeerAddress) -> io::Result<Socket> {
    let open = |address: SockAddr| {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        if address.domain() == Domain::UNIX {
            socket.set_send_buffer_size(MIB)?;
            socket.set_nonblocking(true)?;
            socket.connect(&address)?;
        } else {
            socket.connect_timeout(&address, CONNECT_TIMEOUT)?;
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
            socket.set_nonblocking(true)?;
        }
        Ok(socket)
    };
    match address {
        PeerAddress::Unix(path) => open(SockAddr::unix(path)?),
        PeerAddress::Tcp(name) => {
            let nothing = Err(io::Error::other("the name has no address"));
            name.to_socket_addrs()?.fold(nothing, |found, address| found.or_else(|_| open(address.into())))
        }
    }
}
