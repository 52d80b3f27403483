//! Where a tracked click may be sent on to. Without the list of hosts, the gateway would lend its name to phishing.

use hyper::StatusCode;
use hyper::header::HeaderValue;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::{form, percent};
use crate::request::{HostName, Refusal};

pub struct Redirect {
    pub param: String,
    pub hosts: Vec<HostName>,
    pub status: StatusCode,
}

impl Redirect {
    pub fn location(&self, query: &[u8]) -> Result<HeaderValue, Refusal> {
        const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'\\');
        let target =
            form::fields(query).find(|(name, _)| *name == self.param.as_bytes()).ok_or(Refusal::BadRedirect)?;
        let target = percent_encode(percent::decode(target.1).trim_ascii(), UNSAFE).to_string();
        let (scheme, rest) = target.split_once("://").ok_or(Refusal::BadRedirect)?;
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let (host, port) = authority.split_once(':').unwrap_or((authority, "80"));
        // Anything but a plain name, such as `good.example@evil.example`, may be read otherwise by a browser.
        let is_allowed = ["http", "https"].iter().any(|web| web.eq_ignore_ascii_case(scheme))
            && port.parse::<u16>().is_ok()
            && HostName::is_plain(host)
            && self.hosts.iter().any(|allowed| allowed.matches(host.as_bytes()));
        HeaderValue::try_from(&target).ok().filter(|_| is_allowed).ok_or(Refusal::BadRedirect)
    }
}
