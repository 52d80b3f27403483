//! What may come before HTTP on a connection: a PROXY protocol header, and a TLS handshake.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::stream::Stream;
use super::wire::Wire;
use crate::request::{Link, Refusal};

/// The shortest header of either version, and the longest of version 1.
const LEAST: usize = "PROXY UNKNOWN\r\n".len();
const MOST_IN_TEXT: usize = 107;
const MOST_IN_BINARY: usize = 4096;
/// The extension in which a proxy says that the client used TLS, in the low bit of its first byte.
const PP2_TYPE_SSL: u8 = 0x20;

/// Returns the connection as it now is, with the client as its peer. `None` is a peer that left before it began.
pub async fn open(
    mut tcp: TcpStream,
    direct: &Rc<Link>,
    is_proxied: bool,
    tls: Option<&TlsAcceptor>,
) -> Result<Option<(Stream, Link)>, Refusal> {
    // Health checks connect and close.
    if !tcp.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
        return Ok(None);
    }
    let mut link = direct.beside();
    if is_proxied {
        let header = read_header(&mut tcp).await.map_err(|_| Refusal::BadProxyHeader)?;
        link = parse_header(&header, link).ok_or(Refusal::BadProxyHeader)?;
    }
    let Some(acceptor) = tls else { return Ok(Some((Stream::Plain(tcp), link))) };
    link.is_secure = true;
    let stream = acceptor.accept(Wire::new(tcp, direct)).await.map_err(|_| Refusal::TlsFailed)?;
    Ok(Some((Stream::Tls(Box::new(stream)), link)))
}

/// Reads the header and not a byte more.
async fn read_header(tcp: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut header = vec![0; LEAST];
    tcp.read_exact(&mut header).await?;
    loop {
        let missing = if header.starts_with(v2::PROTOCOL_PREFIX) {
            let length = header.get(14..16).map_or(0, |length| u16::from_be_bytes([length[0], length[1]]));
            16 + usize::from(length) - header.len()
        } else if header.starts_with(b"PROXY ") && !header.ends_with(b"\n") && header.len() < MOST_IN_TEXT {
            let mut ahead = [0; MOST_IN_TEXT];
            let length = tcp.peek(&mut ahead).await?;
            memchr::memchr(b'\n', &ahead[..length]).map_or(length, |end| end + 1)
        } else {
            0
        };
        if missing == 0 || missing > MOST_IN_BINARY {
            return Ok(header);
        }
        let start = header.len();
        header.resize(start + missing, 0);
        tcp.read_exact(&mut header[start..]).await?;
    }
}

/// A header that names no client, as a proxy's own health check sends, leaves the link as it is.
fn parse_header(header: &[u8], direct: Link) -> Option<Link> {
    macro_rules! link {
        ($ends:expr) => {
            direct.between(
                SocketAddr::from(($ends.source_address, $ends.source_port)),
                SocketAddr::from(($ends.destination_address, $ends.destination_port)),
            )
        };
    }
    if let Ok(text) = v1::Header::try_from(header) {
        return Some(match text.addresses {
            v1::Addresses::Tcp4(ends) => link!(ends),
            v1::Addresses::Tcp6(ends) => link!(ends),
            v1::Addresses::Unknown => direct,
        });
    }
    let binary = v2::Header::try_from(header).ok()?;
    let mut link = match (binary.command, binary.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => link!(ends),
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => link!(ends),
        _ => return Some(direct),
    };
    let mut extensions = binary.tlvs().map_while(Result::ok);
    link.is_secure =
        extensions.any(|tlv| tlv.kind == PP2_TYPE_SSL && tlv.value.first().is_some_and(|flags| flags & 1 == 1));
    Some(link)
}
