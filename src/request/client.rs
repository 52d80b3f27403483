//! Finds the client's address behind trusted proxies.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use hyper::header::{FORWARDED, HeaderName};
use ipnet::IpNet;

pub const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const CLOUDFRONT: HeaderName = HeaderName::from_static("cloudfront-viewer-address");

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

/// For a `peer` that is trusted: the rightmost hop that is not. Whatever stands left of it is the client's own claim.
pub fn address(peer: IpAddr, headers: &HeaderMap, proxies: &Proxies) -> IpAddr {
    let lines = headers.get_all(&proxies.header).into_iter().rev();
    let hops = lines.flat_map(|line| items_from_right(line.as_bytes(), b','));
    let mut client = None;
    for hop in hops.filter(|hop| !hop.is_empty()) {
        if client.is_some_and(|client| !proxies.trusts(client)) {
            break;
        }
        let Some(address) = parse(hop, &proxies.header) else { return peer };
        client = Some(address);
    }
    client.unwrap_or(peer)
}

/// Splits a list outside its quoted strings. From the right, so that a quote that the client has left open cannot
/// swallow what a proxy has added.
fn items_from_right(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let (mut is_quoted, mut index) = (false, list.len());
    let is_separator = move |&byte: &u8| {
        index -= 1;
        is_quoted ^= byte == b'"' && !(is_quoted && list[..index].ends_with(b"\\"));
        byte == separator && !is_quoted
    };
    list.rsplit(is_separator).map(<[u8]>::trim_ascii)
}

/// Azure's gateways add a port; dual-stack proxies write IPv4 as `::ffff:a.b.c.d`.
fn parse(hop: &[u8], header: &HeaderName) -> Option<IpAddr> {
    let node = if header == FORWARDED {
        let pair = items_from_right(hop, b';')
            .find(|pair| pair.get(..4).is_some_and(|name| name.eq_ignore_ascii_case(b"for=")))?;
        let node = str::from_utf8(&pair[4..]).ok()?.trim_matches('"');
        // RFC 7239 lets a proxy hide the port behind a name that starts with `_`.
        node.split_once(":_").map_or(node, |(address, _)| address)
    } else if header == CLOUDFRONT {
        // It always ends in a port, and IPv6 has no brackets.
        str::from_utf8(hop).ok()?.rsplit_once(':')?.0
    } else {
        str::from_utf8(hop).ok()?
    };
    let bare = node.strip_prefix('[').and_then(|node| node.strip_suffix(']')).unwrap_or(node);
    let address = bare.parse().or_else(|_| node.parse().map(|socket: SocketAddr| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}
