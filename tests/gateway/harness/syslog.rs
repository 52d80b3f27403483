//! A mock syslog peer that reads only when the test tells it to.

use std::io::{BufRead, BufReader, Read};
use std::net::SocketAddr;

use socket2::{Domain, SockAddr, Socket, Type};
use tempfile::TempDir;

use super::{PATIENCE, Record};

/// Holds its address from the start, but refuses connections until the first `accept`.
pub struct Peer {
    socket: Socket,
    address: String,
    _folder: Option<TempDir>,
}

impl Peer {
    pub fn unix() -> Self {
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("syslog.sock");
        let socket = bind(Domain::UNIX, &SockAddr::unix(&path).unwrap());
        Self { socket, address: format!("unix:{}", path.display()), _folder: Some(folder) }
    }

    pub fn tcp() -> Self {
        let socket = bind(Domain::IPV4, &SocketAddr::from(([127, 0, 0, 1], 0)).into());
        let address = format!("tcp:{}", socket.local_addr().unwrap().as_socket().unwrap());
        Self { socket, address, _folder: None }
    }

    pub fn listening(self) -> Self {
        self.socket.listen(8).unwrap();
        self
    }

    /// The keys of a sink that sends the topic `beacon` here.
    pub fn sink(&self) -> String {
        format!("type = 'syslog'\naddress = '{}'\ntopics = ['beacon']\n", self.address)
    }

    #[track_caller]
    pub fn accept(&self) -> Link {
        self.socket.listen(8).unwrap();
        let (socket, _) = self.socket.accept().expect("a connection from the sink");
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Link(BufReader::new(socket))
    }
}

fn bind(domain: Domain, address: &SockAddr) -> Socket {
    let socket = Socket::new(domain, Type::STREAM, None).unwrap();
    socket.bind(address).unwrap();
    // On Linux this bounds `accept` too.
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

pub struct Link(BufReader<Socket>);

/// `LEN <142>Mmm dd hh:mm:ss HOST TOPIC:RECORD`
pub struct Frame {
    pub length: usize,
    pub stamp: String,
    pub host: String,
    pub topic: String,
    pub record: Record,
}

impl Link {
    /// Waits until something has arrived, and leaves it unread.
    pub fn wait_for_data(&self) {
        assert_eq!(self.0.get_ref().peek(&mut [std::mem::MaybeUninit::uninit()]).unwrap(), 1);
    }

    #[track_caller]
    pub fn frame(&mut self) -> Frame {
        let mut digits = Vec::new();
        self.0.read_until(b' ', &mut digits).expect("a frame");
        let digits = String::from_utf8_lossy(&digits);
        let length = digits.strip_suffix(' ').and_then(|digits| digits.parse().ok());
        let length = length.unwrap_or_else(|| panic!("not a frame's length: {digits:?}"));
        let mut message = vec![0; length];
        self.0.read_exact(&mut message).expect("a whole frame");
        let message = String::from_utf8(message).unwrap();
        let fields = message.strip_prefix("<142>").and_then(|rest| {
            let (stamp, rest) = rest.split_at_checked("Mmm dd hh:mm:ss".len())?;
            let (host, rest) = rest.strip_prefix(' ')?.split_once(' ')?;
            Some((stamp, host, rest.split_once(':').filter(|(_, record)| record.starts_with('{'))?))
        });
        let (stamp, host, (topic, record)) = fields.unwrap_or_else(|| panic!("not a frame: {message:?}"));
        Frame { length, stamp: stamp.into(), host: host.into(), topic: topic.into(), record: Record::parse(record) }
    }
}
