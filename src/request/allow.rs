//! A route's `allow` and `deny`.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Request;

#[derive(Default)]
pub struct Clients {
    pub allow: Option<Vec<IpNet>>,
    pub deny: Vec<IpNet>,
}

impl Clients {
    /// The smallest network that holds the client decides.
    pub fn admits(&self, request: &Request) -> bool {
        let best = |networks: &[IpNet]| {
            networks.iter().filter(|net| net.contains(&request.client)).map(IpNet::prefix_len).max()
        };
        match (self.allow.as_deref().map(best), best(&self.deny)) {
            (None, denied) => denied.is_none(),
            (Some(Some(1..)), _) if is_untrusted_proxy(request) => false,
            (Some(allowed), denied) => allowed > denied,
        }
    }
}

/// One in the gateway's own network would let all its clients pass under its address.
fn is_untrusted_proxy(request: &Request) -> bool {
    !request.is_client_known()
        && match request.client {
            IpAddr::V4(address) => address.is_private() || address.is_loopback(),
            IpAddr::V6(address) => address.is_unique_local() || address.is_loopback(),
        }
}
