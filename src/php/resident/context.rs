//! The JSON that goes before a body: the head of a request, and that of a reply.
//!
//! RoadRunner's library builds its request object outside the app's error handling, so a value that it rejects ends
//! the worker. Everything that a client controls is cleaned here.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::net::{Ipv6Addr, SocketAddr};

use hyper::header::{CONTENT_LENGTH, COOKIE, HOST, HeaderName};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::request::{Request, cookies};

const NOT_IN_URI: &AsciiSet = &CONTROLS.add(b' ').add(b'#');
/// PHP's default for `max_input_nesting_level`.
const MAX_NESTING: usize = 64;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Context<'a> {
    remote_addr: String,
    protocol: &'a str,
    method: &'a str,
    uri: String,
    raw_query: String,
    headers: BTreeMap<String, Vec<Cow<'a, str>>>,
    cookies: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    pub attributes: BTreeMap<&'a str, Cow<'a, str>>,
    /// The body is a form's fields, as JSON.
    pub parsed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uploads: Option<&'a RawValue>,
}

impl<'a> Context<'a> {
    pub fn of(request: &'a Request, max_input_vars: usize) -> Self {
        let authority = authority(request);
        let target = Some(request.target()).filter(|target| target.starts_with(b"/")).unwrap_or(b"/");
        let mut context = Self {
            remote_addr: request.client.to_string(),
            protocol: request.protocol(),
            method: request.head.method.as_str(),
            uri: format!("{}://{authority}{}", request.scheme(), percent_encode(target, NOT_IN_URI)),
            raw_query: query(request.query(), max_input_vars),
            headers: headers(request),
            ..Self::default()
        };
        context.headers.insert("Host".into(), vec![authority.into()]);
        // As in PHP, the first of a name counts, and `+` is not a space.
        for (name, value) in cookies::as_sent(&request.head.headers).filter(|(name, _)| !name.is_empty()) {
            context.cookies.entry(clean(name)).or_insert_with(|| percent_decode(value).decode_utf8_lossy());
        }
        context
    }

    /// The gateway's own GET. `url` has been checked to be absolute.
    pub fn get(url: &hyper::Uri) -> Self {
        let host = url.authority().map(ToString::to_string).unwrap_or_default();
        Self {
            remote_addr: "127.0.0.1".into(),
            protocol: "HTTP/1.1",
            method: "GET",
            uri: url.to_string(),
            raw_query: url.query().unwrap_or_default().into(),
            headers: [("Host".into(), vec![host.into()])].into(),
            ..Self::default()
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("all its keys are text")
    }
}

/// Leaves out the fields that PHP would. `parse_str()` warns of them, which a framework turns into an exception.
fn query(sent: &[u8], max_input_vars: usize) -> String {
    let is_shallow = |field: &&[u8]| {
        let name = field.split(|&byte| byte == b'=').next().unwrap_or_default();
        percent_decode(name).filter(|&byte| byte == b'[').count() <= MAX_NESTING
    };
    let fields: Vec<_> = sent.split(|&byte| byte == b'&').take(max_input_vars).filter(is_shallow).collect();
    percent_encode(&fields.join(&b'&'), NOT_IN_URI).to_string()
}

/// The host and port that the client named, as far as they can stand in a URL. Otherwise the listener's address.
fn authority(request: &Request) -> String {
    let is_address =
        |host: &str| host.strip_prefix('[').and_then(|host| host.strip_suffix(']')?.parse::<Ipv6Addr>().ok()).is_some();
    let is_name = |host: &str| {
        !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let Some(host) = str::from_utf8(request.host()).ok().filter(|host| is_name(host) || is_address(host)) else {
        return SocketAddr::new(request.link.local.ip(), request.link.local.port()).to_string();
    };
    let named = request.head.uri.authority().map_or(request.header(HOST), |named| named.as_str().as_bytes());
    let port = str::from_utf8(named).ok().and_then(|named| named.rsplit_once(':')?.1.parse::<u16>().ok());
    port.filter(|&port| port > 0).map_or(host.into(), |port| format!("{host}:{port}"))
}

fn headers(request: &Request) -> BTreeMap<String, Vec<Cow<'_, str>>> {
    let (sent, mut headers) = (&request.head.headers, BTreeMap::new());
    for name in sent.keys().filter(|name| is_passed(name)) {
        let lines: Vec<_> = sent.get_all(name).iter().map(|line| clean(line.as_bytes())).collect();
        headers.insert(capitalise(name), if name == COOKIE { vec![lines.join("; ").into()] } else { lines });
    }
    if request.body.length() > 0 || sent.contains_key(CONTENT_LENGTH) {
        headers.insert("Content-Length".into(), vec![request.body.length().to_string().into()]);
    }
    headers
}

/// What a classic script gets, but for names without a letter, which PHP may turn into integer keys.
fn is_passed(name: &HeaderName) -> bool {
    crate::php::variables::is_passed(name) && name.as_str().bytes().any(|byte| byte.is_ascii_alphabetic())
}

/// `User-Agent`, as RoadRunner spells names.
fn capitalise(name: &HeaderName) -> String {
    let before = std::iter::once('-').chain(name.as_str().chars());
    let letters = name.as_str().chars().zip(before);
    letters.map(|(letter, before)| if before == '-' { letter.to_ascii_uppercase() } else { letter }).collect()
}

/// Valid UTF-8 with no control character but the tab.
fn clean(value: &[u8]) -> Cow<'_, str> {
    let is_barred = |character: char| character.is_ascii_control() && character != '\t';
    let text = String::from_utf8_lossy(value);
    if text.contains(is_barred) { text.replace(is_barred, "\u{fffd}").into() } else { text }
}

/// The context of a reply.
#[derive(Deserialize)]
pub struct Head {
    pub status: u16,
    /// PHP writes an empty map as a list.
    #[serde(default)]
    headers: Value,
}

impl Head {
    pub fn decode(context: &[u8]) -> Result<Self, String> {
        serde_json::from_slice(context).map_err(|error| format!("its reply has no valid head: {error}"))
    }

    pub fn is_interim(&self) -> bool {
        (100..200).contains(&self.status)
    }

    /// As a CGI header block, so that the replies of both modes follow the same rules.
    pub fn to_block(&self) -> String {
        let mut block = format!("Status: {}\n", self.status);
        let is_header = |name: &str| HeaderName::try_from(name).is_ok_and(|name| name != "status");
        for (name, values) in self.headers.as_object().into_iter().flatten().filter(|(name, _)| is_header(name)) {
            for value in values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice) {
                let text = match value {
                    Value::String(text) => text.replace(['\r', '\n'], " "),
                    Value::Number(number) => number.to_string(),
                    _ => continue,
                };
                block.extend([name, ": ", &text, "\n"]);
            }
        }
        block
    }
}
