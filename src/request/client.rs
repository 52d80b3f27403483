//! Finds the client's address behind trusted proxies.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use hyper::header::HeaderName;
use ipnet::IpNet;

pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Who may speak for a client, and in which header.
pub struct Proxies {
    pub trusted: Vec<IpNet>,
    pub header: HeaderName,
}

impl Proxies {
    pub fn trusts(&self, address: IpAddr) -> bool {
        self.trusted.iter().any(|network| network.contains(&address))
    }
}

/// The rightmost hop that is not a trusted proxy. Whatever stands left of it is the client's own claim.
pub fn address(peer: IpAddr, headers: &HeaderMap, proxies: &Proxies) -> IpAddr {
    let lines = headers.get_all(&proxies.header).into_iter().rev();
    let hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
    let mut client = peer;
    for hop in hops.filter(|hop| !hop.is_empty()) {
        if !proxies.trusts(client) {
            break;
        }
        let Some(address) = parse(hop) else { return peer };
        client = address;
    }
    client
}

/// Azure's gateways add a port; dual-stack proxies write IPv4 as `::ffff:a.b.c.d`.
fn parse(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?;
    let bare = hop.strip_prefix('[').and_then(|hop| hop.strip_suffix(']')).unwrap_or(hop);
    let address = bare.parse().or_else(|_| hop.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}
