//! A client's bytes, with or without TLS.

use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use rustix::net::{SendFlags, Shutdown, send, shutdown};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::wire::Wire;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<Wire>>),
}

impl Stream {
    pub fn tcp(&mut self) -> &mut TcpStream {
        match self {
            Self::Plain(tcp) => tcp,
            Self::Tls(tls) => &mut tls.get_mut().0.tcp,
        }
    }

    /// Writes bytes that nothing will follow, in one packet with the FIN. `None` leaves them to `poll_write`.
    pub fn try_write_last(&self, bytes: &[u8]) -> Option<usize> {
        let Self::Plain(tcp) = self else { return None };
        let length = send(tcp, bytes, SendFlags::MORE | SendFlags::NOSIGNAL).ok()?;
        if length == bytes.len() {
            let _ = shutdown(tcp, Shutdown::Write);
        }
        Some(length)
    }

    /// Sends the connection's last bytes, as far as the socket takes them without waiting.
    pub fn say_last(&mut self, bytes: &[u8]) {
        match self {
            Self::Plain(_) if bytes.is_empty() => {}
            Self::Plain(tcp) => drop(SockRef::from(&*tcp).send(bytes)),
            Self::Tls(tls) => {
                let (wire, session) = tls.get_mut();
                let _ = session.writer().write_all(bytes);
                session.send_close_notify();
                let _ = session.write_tls(&mut &*SockRef::from(&wire.tcp));
            }
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match self.get_mut() {
            Self::Plain(tcp) => Pin::new(tcp).poll_write(context, bytes),
            Self::Tls(tls) => Pin::new(tls).poll_write(context, bytes),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(_) => Poll::Ready(Ok(())),
            Self::Tls(tls) => Pin::new(tls).poll_flush(context),
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(tcp) => Pin::new(tcp).poll_shutdown(context),
            Self::Tls(tls) => Pin::new(tls).poll_shutdown(context),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        match self.get_mut() {
            Self::Plain(tcp) => Pin::new(tcp).poll_read(context, buffer),
            // Browsers close without a `close_notify`. HTTP's own framing shows if a request was cut short.
            Self::Tls(tls) => match Pin::new(&mut *tls).poll_read(context, buffer) {
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
                Poll::Ready(read) => {
                    tls.get_mut().0.undecrypted = 0;
                    Poll::Ready(read)
                }
                Poll::Pending => Poll::Pending,
            },
        }
    }
}
