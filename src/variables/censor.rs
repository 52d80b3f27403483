//! What the privacy settings let be written of one request. Every record, line and tail item is written through it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::mem;
use std::net::IpAddr;

use hyper::HeaderMap;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use crate::beacon::identity::{self, Identity};
use crate::beacon::mask::{self, Mask};
use crate::beacon::privacy::{self, Consent};
use crate::record::json;
use crate::request::{Proxies, Request, cookies, form, percent};

/// In a header's name, these mark one in which proxies and CDNs pass on an address.
const ADDRESS_WORDS: [&str; 6] = ["forwarded", "ip", "ipv4", "ipv6", "address", "addr"];

/// The settings that a censor goes by.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub privacy: &'a privacy::Settings,
    pub identity: &'a identity::Settings,
    pub proxies: &'a Proxies,
}

/// What decoding has found out for the censor.
#[derive(Default)]
pub struct Findings {
    /// Those that have been masked in the events' own fields, and in rejected input.
    pub addresses: BTreeSet<IpAddr>,
    /// The parameters that may hold the payload.
    pub payload_fields: &'static [&'static str],
    pub payload: Payload,
    pub is_plain_form: bool,
    /// The parameters that scripts have removed or hashed.
    pub edited_params: BTreeSet<Vec<u8>>,
}

/// What may be written of a request's payload.
#[derive(Default)]
pub enum Payload {
    #[default]
    NotDecoded,
    AsSent,
    /// Unwrapped, so that its addresses can be masked, or rebuilt from the redacted events.
    Replaced(Vec<u8>),
}

pub struct Censor<'a> {
    policy: Policy<'a>,
    identity: &'a Identity,
    findings: &'a Findings,
    pub settings_mask: Mask,
    /// The same, unless an event withholds its address.
    pub mask: Mask,
    /// The client's, and all that proxies have passed on.
    addresses: Vec<IpAddr>,
    /// The request's, once it has been asked for. Each event's line may ask.
    query: OnceCell<Vec<u8>>,
}

impl<'a> Censor<'a> {
    pub fn new(policy: Policy<'a>, request: &Request, identity: &'a Identity, findings: &'a Findings) -> Self {
        let settings_mask = policy.privacy.mask(identity.consent);
        let mask = if identity.withholds_address { Mask::Omit } else { settings_mask };
        let mut addresses = Vec::new();
        if mask != Mask::Full {
            let lines = request.head.headers.iter().filter(|(name, _)| {
                **name == policy.proxies.header
                    || name.as_str().split(['-', '_']).any(|word| ADDRESS_WORDS.contains(&word))
            });
            addresses.extend(lines.flat_map(|(_, value)| mask::addresses(value.as_bytes())).chain([request.client]));
            addresses.sort_unstable();
        }
        Self { policy, identity, findings, settings_mask, mask, addresses, query: OnceCell::new() }
    }

    /// Whether it lets everything through.
    pub fn is_idle(&self) -> bool {
        self.mask == Mask::Full && !self.identity.is_cookieless && !self.edits_payload()
    }

    fn edits_payload(&self) -> bool {
        self.policy.privacy.redaction.is_on() || matches!(self.findings.payload, Payload::Replaced(_))
    }

    /// The request's query, with its payload and its parameters redacted. Its addresses are still to be masked.
    pub fn query<'t>(&'t self, request: &'t Request) -> &'t [u8] {
        if self.edits_payload() {
            self.query.get_or_init(|| self.other_query(request.query(), request))
        } else {
            request.query()
        }
    }

    /// The same for the query that was sent, if a script has set another.
    pub fn other_query(&self, query: &[u8], request: &Request) -> Vec<u8> {
        if self.edits_payload() { self.form(query, request.body.bytes().is_empty()) } else { query.into() }
    }

    /// The same for the body. On a route that takes no events it may be a form.
    pub fn body<'t>(&'t self, body: &'t [u8]) -> Cow<'t, [u8]> {
        match &self.findings.payload {
            _ if body.is_empty() || !self.edits_payload() => body.into(),
            Payload::Replaced(text) if !self.findings.is_plain_form => text.into(),
            Payload::AsSent => body.into(),
            _ => self.form(body, true).into(),
        }
    }

    /// Only the payload field that was read is kept, if `has_payload` says that this form has it.
    fn form(&self, form: &[u8], mut has_payload: bool) -> Vec<u8> {
        let Findings { payload_fields, payload, edited_params, .. } = self.findings;
        let shown = |field: &[u8]| match form::read(field).0 {
            name if form::is_any(name, payload_fields) => match payload {
                _ if !mem::take(&mut has_payload) => None,
                Payload::NotDecoded => None,
                Payload::AsSent => Some(field.into()),
                Payload::Replaced(text) => {
                    Some([name, b"=", percent_encode(text, NON_ALPHANUMERIC).to_string().as_bytes()].concat())
                }
            },
            name if edited_params.contains(&percent::decode(name)) => None,
            _ => self.policy.privacy.redaction.field(field),
        };
        form::split(form).filter_map(shown).collect::<Vec<_>>().join(&b'&')
    }

    /// Masks the addresses that are known to be such. Other text that looks like one may be a version number.
    pub fn text<'t>(&self, text: impl Into<Cow<'t, [u8]>>) -> Cow<'t, [u8]> {
        let is_known =
            |address: &_| self.addresses.binary_search(address).is_ok() || self.findings.addresses.contains(address);
        self.rewrite(text.into(), is_known)
    }

    /// Masks all that looks like an address, in input whose fields cannot be told apart.
    pub fn raw<'t>(&self, text: impl Into<Cow<'t, [u8]>>) -> Cow<'t, [u8]> {
        self.rewrite(text.into(), |_| true)
    }

    #[inline(always)]
    fn rewrite<'t>(&self, text: Cow<'t, [u8]>, is_sought: impl Fn(&IpAddr) -> bool) -> Cow<'t, [u8]> {
        if self.mask == Mask::Full {
            return text;
        }
        match self.mask.text(&text, is_sought) {
            Cow::Owned(masked) => masked.into(),
            Cow::Borrowed(_) => text,
        }
    }

    pub fn shows_cookie(&self, name: &[u8]) -> bool {
        self.identity.consent == Consent::Full
            && !(self.identity.is_cookieless && self.policy.identity.has_cookie(name))
    }

    /// The record's `headers` and `cookies`, as JSON objects or empty.
    pub fn extras(&self, headers: &HeaderMap) -> [Vec<u8>; 2] {
        let privacy::Settings { record_headers, record_cookies, .. } = self.policy.privacy;
        let header = |name: &str| headers.get(name).filter(|_| self.identity.consent == Consent::Full);
        let cookie = |wanted: &str| {
            cookies::all(headers).find(|(name, _)| *name == wanted.as_bytes() && self.shows_cookie(name))
        };
        [
            self.object(record_headers, |name| Some(header(name)?.as_bytes())),
            self.object(record_cookies, |name| Some(cookie(name)?.1)),
        ]
    }

    fn object<'v>(&self, names: &[String], value_of: impl Fn(&str) -> Option<&'v [u8]>) -> Vec<u8> {
        let mut out = Vec::new();
        for (name, value) in names.iter().filter_map(|name| Some((name, value_of(name)?))) {
            out.push(if out.is_empty() { b'{' } else { b',' });
            json::string(&mut out, name.as_bytes());
            out.push(b':');
            json::string(&mut out, &self.text(value));
        }
        out.extend((!out.is_empty()).then_some(b'}'));
        out
    }
}
