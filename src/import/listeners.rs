//! `listen`: which addresses there are, and which server is the default on each.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};

use super::Import;
use super::directives::lists;
use super::scope::Scope;
use super::syntax::Directive;

const TUNING: &str = "http2 backlog=* reuseport deferred bind fastopen=* rcvbuf=* sndbuf=* so_keepalive=* ipv6only=*";

pub struct Listener<'a> {
    pub address: SocketAddr,
    /// The first that names it.
    pub directive: &'a Directive,
    pub is_tls: bool,
    pub has_proxy_protocol: bool,
    /// Places in the list of servers. The first is the default.
    pub servers: Vec<usize>,
}

pub fn read<'a>(servers: &[Scope<'a>], import: &Import) -> Vec<Listener<'a>> {
    let mut listeners: Vec<Listener> = Vec::new();
    for (index, server) in servers.iter().enumerate() {
        let mut written: Vec<_> = server.all("listen").into_iter().map(|each| (each, each.words())).collect();
        if written.is_empty() {
            written.push((server.block(), vec!["80"]));
        }
        for (directive, words) in written {
            let Some(address) = address(words[0]) else {
                import.report.refuse(directive, format!("{:?} is not a TCP address of this machine", words[0]));
                continue;
            };
            let known = listeners.iter().position(|listener| listener.address == address).unwrap_or(listeners.len());
            if known == listeners.len() {
                listeners.push(Listener {
                    address,
                    directive,
                    is_tls: false,
                    has_proxy_protocol: false,
                    servers: vec![],
                });
            }
            let (listener, mut is_default) = (&mut listeners[known], false);
            listener.is_tls |= server.is_on("ssl");
            for word in &words[1..] {
                match *word {
                    "default_server" | "default" => is_default = true,
                    "ssl" => listener.is_tls = true,
                    "proxy_protocol" => listener.has_proxy_protocol = true,
                    _ if lists(TUNING, word) => {}
                    _ => import.report.refuse(directive, format!("`{word}` cannot be reproduced")),
                }
            }
            listener.servers.insert(if is_default { 0 } else { listener.servers.len() }, index);
        }
    }
    for Listener { address, directive, .. } in listeners.iter().filter(|each| !each.address.ip().is_unspecified()) {
        let covers = |any: SocketAddr| {
            any.ip().is_unspecified() && (any.port(), any.is_ipv4()) == (address.port(), address.is_ipv4())
        };
        if listeners.iter().any(|other| covers(other.address)) {
            import.report.refuse(directive, "one port cannot have both this address and all addresses");
        }
    }
    listeners
}

fn address(word: &str) -> Option<SocketAddr> {
    if let Ok(port) = word.strip_prefix("*:").unwrap_or(word).parse() {
        return Some((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let has_port = word.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
    let word = if has_port { word.into() } else { format!("{}:80", word.replace('*', "0.0.0.0")) };
    word.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
}
