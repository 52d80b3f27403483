//! The far ends of the cases' cosockets.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use crate::harness::{Process, wait_until};

const HANG_UP: u8 = 4;
const PAUSE: u8 = 5;

/// Echo servers of every kind, a port that refuses and one that never answers.
pub struct Peers {
    /// A Lua table of their addresses.
    pub table: String,
    /// The certificate of the authority that signed the `tls` peer's.
    pub authority: Option<PathBuf>,
    _silent: TcpListener,
    _redis: Option<Process>,
    _refusing: Socket,
    _folder: TempDir,
}

impl Peers {
    pub fn start(with_redis: bool, with_tls: bool) -> Self {
        let folder = TempDir::new().unwrap();
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let unix = UnixListener::bind(folder.path().join("stream")).unwrap();
        let datagram = UnixDatagram::bind(folder.path().join("datagram")).unwrap();
        // Bound but not listening, so that no other test can take the port.
        let refusing = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        refusing.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let secure = ["tls", "stranger"].iter().filter(|_| with_tls);
        let secure: String = secure.map(|name| format!("{name} = {}, ", tls_echo(folder.path(), name))).collect();
        let table = format!(
            "{{ {secure}silent = {}, tcp = {}, udp = {}, refusing = {}, folder = 'unix:{}/' }}",
            silent.local_addr().unwrap().port(),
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
        let authority = with_tls.then(|| folder.path().join("tls-authority.pem"));
        Self {
            table,
            authority,
            _silent: silent,
            _redis: with_redis.then(|| redis(&folder)),
            _refusing: refusing,
            _folder: folder,
        }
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

/// Returns the port of an echo server with a certificate for `peer.test`, from an authority of its own.
fn tls_echo(folder: &Path, name: &str) -> u16 {
    for arguments in [
        format!("-subj /CN={name} -out {name}-authority.pem -keyout {name}-authority.key"),
        format!(
            "-subj /CN=peer.test -out {name}.pem -keyout {name}.key -CA {name}-authority.pem \
             -CAkey {name}-authority.key -addext subjectAltName=DNS:peer.test -addext basicConstraints=CA:FALSE"
        ),
    ] {
        let arguments = format!("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 {arguments}");
        let made = Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let certificate = CertificateDer::from_pem_file(folder.join(format!("{name}.pem"))).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join(format!("{name}.key"))).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the gateway is built with")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream);
            thread::spawn(|| echo(stream));
        }
    });
    port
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
