//! The far ends of the cases' cosockets.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::process::Command;
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::harness::{Process, wait_until};

const HANG_UP: u8 = 4;
const PAUSE: u8 = 5;

/// Echo servers of every kind, and a port that refuses.
pub struct Peers {
    /// A Lua table of their addresses.
    pub table: String,
    _redis: Option<Process>,
    _refusing: Socket,
    _folder: TempDir,
}

impl Peers {
    pub fn start(with_redis: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let unix = UnixListener::bind(folder.path().join("stream")).unwrap();
        let datagram = UnixDatagram::bind(folder.path().join("datagram")).unwrap();
        // Bound but not listening, so that no other test can take the port.
        let refusing = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        refusing.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let table = format!(
            "{{ tcp = {}, udp = {}, refusing = {}, folder = 'unix:{}/' }}",
            tcp.local_addr().unwrap().port(),
            udp.local_addr().unwrap().port(),
            refusing.local_addr().unwrap().as_socket().unwrap().port(),
            folder.path().display(),
        );
        thread::spawn(move || tcp.incoming().flatten().for_each(|stream| drop(thread::spawn(|| echo(stream)))));
        thread::spawn(move || unix.incoming().flatten().for_each(|stream| drop(thread::spawn(|| echo(stream)))));
        thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok((length, sender)) = udp.recv_from(&mut bytes) {
                let _ = udp.send_to(&bytes[..length], sender);
            }
        });
        thread::spawn(move || {
            let mut bytes = vec![0; 1 << 16];
            while let Ok((length, sender)) = datagram.recv_from(&mut bytes) {
                let _ = datagram.send_to_addr(&bytes[..length], &sender);
            }
        });
        Self { table, _redis: with_redis.then(|| redis(&folder)), _refusing: refusing, _folder: folder }
    }
}

/// Sends back all but two bytes: one makes it hang up, and one makes it pause, which splits what the script reads.
fn echo(mut stream: impl Read + Write) -> io::Result<()> {
    let mut bytes = vec![0; 1 << 16];
    loop {
        let length = stream.read(&mut bytes)?;
        if length == 0 {
            return Ok(());
        }
        for part in bytes[..length].split_inclusive(|byte| [HANG_UP, PAUSE].contains(byte)) {
            match part {
                [text @ .., HANG_UP] => return stream.write_all(text),
                [text @ .., PAUSE] => stream.write_all(text).map(|()| thread::sleep(Duration::from_millis(20)))?,
                text => stream.write_all(text)?,
            }
        }
    }
}

fn redis(folder: &TempDir) -> Process {
    let (mut command, socket) = (Command::new("redis-server"), folder.path().join("redis"));
    command.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).current_dir(folder);
    let mut process = Process::spawn("redis-server", &mut command, folder.path());
    wait_until("redis-server to listen", || {
        assert!(process.is_running(), "redis-server exited as it started");
        UnixStream::connect(&socket).is_ok()
    });
    process
}
