//! TLS over a cosocket. As on a plain one, a call that cannot finish fails with `WouldBlock`, and is made again.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig, ClientConnection, Error};
use socket2::Socket;

use crate::os;

/// Each is made when it is first needed, since a host may have no roots and its scripts no use for them.
pub struct Configs {
    verifying: Option<Arc<ClientConfig>>,
    trusting: Option<Arc<ClientConfig>>,
}

impl Configs {
    pub fn new(trusted: Option<&Path>) -> Result<Self, String> {
        let verifying = trusted.map(|path| os::tls::client(Some(path), true)).transpose();
        Ok(Self { verifying: verifying.map_err(|why| format!("lua.trusted_certificate: {why}"))?, trusting: None })
    }

    fn get(&mut self, verifies: bool) -> Result<Arc<ClientConfig>, String> {
        let slot = if verifies { &mut self.verifying } else { &mut self.trusting };
        match slot {
            Some(config) => Ok(config.clone()),
            None => Ok(slot.insert(os::tls::client(None, verifies)?).clone()),
        }
    }
}

pub struct Session {
    connection: ClientConnection,
    verified_name: Option<Vec<u8>>,
    /// Bytes that a blocked `send` has encrypted, and has yet to report as sent.
    unreported: usize,
}

impl Session {
    pub fn new(configs: &mut Configs, name: &[u8], verifies: bool) -> Result<Self, String> {
        let text = String::from_utf8_lossy(name);
        let server = match ServerName::try_from(text.trim_matches(['[', ']'])) {
            Ok(server) => server.to_owned(),
            Err(_) if verifies => return Err(format!("cannot verify {text:?}: it is no host name or address")),
            // An address is not sent to the server.
            Err(_) => Ipv4Addr::UNSPECIFIED.into(),
        };
        let connection = ClientConnection::new(configs.get(verifies)?, server).map_err(|error| error.to_string())?;
        Ok(Self { connection, verified_name: verifies.then(|| name.into()), unreported: 0 })
    }

    pub fn has_verified(&self, name: &[u8]) -> bool {
        self.verified_name.as_deref() == Some(name)
    }

    pub fn awaits_handshake_reply(&self) -> bool {
        self.connection.is_handshaking() && !self.connection.wants_write()
    }

    pub fn handshake(&mut self, socket: &Socket) -> io::Result<usize> {
        self.flush(socket)?;
        while self.connection.is_handshaking() {
            if self.fill(socket).map_err(in_openrestys_words)? == 0 {
                return Err(io::Error::other("handshake failed: the peer closed the connection"));
            }
            self.flush(socket)?;
        }
        Ok(0)
    }

    pub fn send(&mut self, socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
        if self.unreported == 0 {
            self.unreported = self.connection.writer().write(bytes)?;
        }
        self.flush(socket)?;
        Ok(std::mem::take(&mut self.unreported))
    }

    pub fn receive(&mut self, socket: &Socket, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.connection.reader().read(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.fill(socket)?,
                // Many servers close without `close_notify`, which nginx also takes for the end.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                result => return result,
            };
        }
    }

    pub fn close(&mut self, socket: &Socket) {
        self.connection.send_close_notify();
        let _ = self.flush(socket);
    }

    fn fill(&mut self, mut socket: &Socket) -> io::Result<usize> {
        let length = self.connection.read_tls(&mut socket)?;
        self.connection.process_new_packets().map_err(io::Error::other)?;
        Ok(length)
    }

    fn flush(&mut self, mut socket: &Socket) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut socket)?;
        }
        Ok(())
    }
}

fn in_openrestys_words(error: io::Error) -> io::Error {
    use CertificateError::{ExpiredContext, NotValidForNameContext, UnknownIssuer};
    io::Error::other(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(UnknownIssuer)) => "20: unable to get local issuer certificate".into(),
        Some(Error::InvalidCertificate(ExpiredContext { .. })) => "10: certificate has expired".into(),
        Some(Error::InvalidCertificate(NotValidForNameContext { .. })) => "certificate host mismatch".into(),
        Some(other) => format!("handshake failed: {other}"),
        None => return error,
    })
}
