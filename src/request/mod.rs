//! A request and its reply, as the phases see them. All of it stays on the worker that accepted it.

mod allow;
pub mod authorization;
mod body;
mod body_stream;
mod buffers;
mod client;
pub mod cookies;
pub mod form;
mod host_name;
mod link;
mod path;
mod paused;
pub mod percent;
mod refusal;
mod reply;
mod spelling;
mod temp_file;
pub mod timeouts;

use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use bytes::Bytes;
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::header::{ACCEPT_ENCODING, AsHeaderName, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use jiff::Timestamp;
use uuid::Uuid;

pub use allow::Clients;
pub use body::{Body, BodyLimits};
pub use body_stream::{BodyStream, Flow};
pub use buffers::{Account, Buffers, Hold, Rank};
pub use client::{FORWARDED_FOR, FORWARDED_PROTO, Proxies};
pub use host_name::HostName;
pub use link::{Activity, Backlog, Duplex, Link, Tunnel};
pub use path::{encode_path, encode_query, normalise_path, normalise_unmerged};
pub use refusal::Refusal;
pub use reply::{Chunk, Part, Reply, ReplyBody};
pub use spelling::Spelling;
pub use temp_file::{DiskRoom, FileReader, TempFile, allow_temp_files, off_worker};

/// The futures of a request that waits, and its tasks.
const STATE: usize = 5 * crate::units::KIB;
/// A place in a `HeaderMap`.
const HEADER: usize = 112;

/// What a script has changed since the request's events were read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edit {
    None,
    Query,
    /// And perhaps the query too.
    Body,
}

pub struct Request {
    pub id: Uuid,
    pub time: Timestamp,
    pub started: Instant,
    pub head: Parts,
    pub spelling: Spelling,
    /// Decoded and normalised. Empty if the target is not a valid path.
    pub path: Vec<u8>,
    /// The client's address, as far as trusted proxies vouch for it.
    pub client: IpAddr,
    /// The peer is a trusted proxy.
    is_proxied: bool,
    pub body: Body,
    /// A body that an error page has no use for. The connection still has to deal with its rest.
    pub dropped_body: Option<Box<Body>>,
    /// The first name of its site or route.
    pub server_name: &'static str,
    pub link: Rc<Link>,
    /// For all that the request holds, as of when it last began to wait.
    pub hold: Hold,
    /// How many subrequests deep this one is.
    pub depth: u8,
    /// It is a subrequest, or has been redirected internally.
    pub is_internal: bool,
    /// The `@name` of the route that an internal redirect has chosen.
    pub named_route: Option<Box<[u8]>>,
    pub edit: Edit,
    /// Any odd header that it has now is a script's own.
    pub has_vetted_headers: bool,
    /// In place of the one that was sent.
    query: Option<Box<[u8]>>,
}

fn new_id(time: Timestamp) -> Uuid {
    uuid::Builder::from_unix_timestamp_millis(time.as_millisecond() as u64, &rand::random()).into_uuid()
}

/// The memory that headers take.
pub fn headers_size(headers: &HeaderMap) -> usize {
    let text: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    text + HEADER * headers.capacity().max(headers.len())
}

impl Request {
    #[inline(always)]
    pub fn new(request: hyper::Request<Incoming>, spelling: Spelling, link: Rc<Link>, proxies: &Proxies) -> Self {
        let (head, body) = request.into_parts();
        let (time, is_proxied) = (Timestamp::now(), proxies.trusts(link.peer.ip()));
        Self {
            id: new_id(time),
            time,
            started: link.activity().1,
            path: normalise_path(head.uri.path().as_bytes()).unwrap_or_default(),
            client: if is_proxied { client::address(link.peer.ip(), &head.headers, proxies) } else { link.peer.ip() },
            is_proxied,
            body: Body::new(body),
            dropped_body: None,
            server_name: "",
            head,
            spelling,
            hold: Hold::on(&link),
            link,
            depth: 0,
            is_internal: false,
            named_route: None,
            edit: Edit::None,
            has_vetted_headers: false,
            query: None,
        }
    }

    /// The same client's request for another path, with no body.
    pub fn subrequest(&self, path: Vec<u8>, query: &[u8]) -> Self {
        let link = Rc::new(self.link.beside());
        Self {
            id: new_id(self.time),
            head: self.head.clone(),
            spelling: self.spelling.clone(),
            path,
            body: Body::default(),
            dropped_body: None,
            hold: Hold::on(&link),
            link,
            depth: self.depth + 1,
            is_internal: true,
            named_route: None,
            query: Some(query.into()),
            ..*self
        }
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        let sent = self.spelling.size().max(self.target().len());
        let target = sent + self.path.len() + self.query.as_ref().map_or(0, |query| query.len());
        STATE + target + headers_size(&self.head.headers) + self.body.size()
    }

    pub async fn read_body(&mut self, limits: BodyLimits) -> Result<(), Refusal> {
        if self.body.is_unread() {
            self.hold.resize(self.size())?;
        }
        self.body.read(limits, &self.link, &mut self.hold).await
    }

    pub fn stream_body(&mut self, limits: BodyLimits) -> Result<Option<BodyStream>, Refusal> {
        self.body.stream(limits, &self.link)
    }

    pub fn drop_body(&mut self) {
        self.head.headers.remove(CONTENT_LENGTH);
        let body = std::mem::take(&mut self.body);
        if body.is_unread() {
            self.dropped_body = Some(Box::new(body));
        }
    }

    /// `X_Real_IP` and `X.Real.IP` would pass for `X-Real-IP` in a variable.
    pub fn drop_odd_headers(&mut self, keeps_underscores: bool) {
        let is_odd = |byte: u8| !(byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_' && keeps_underscores);
        let odd: Vec<_> = self.head.headers.keys().filter(|name| name.as_str().bytes().any(is_odd)).cloned().collect();
        odd.iter().for_each(|name| drop(self.head.headers.remove(name)));
        self.has_vetted_headers = true;
    }

    pub fn set_query(&mut self, query: &[u8]) {
        (self.query, self.edit) = (Some(query.into()), self.edit.max(Edit::Query));
    }

    /// Replaces the path and query that were sent. They may be too long or too odd for a `Uri`.
    pub fn set_target(&mut self, path: &[u8], query: &[u8]) {
        let mut parts = std::mem::take(&mut self.head.uri).into_parts();
        parts.path_and_query = Some(hyper::http::uri::PathAndQuery::from_static("/"));
        self.head.uri = hyper::Uri::from_parts(parts).unwrap_or_default();
        self.spelling.replace_target(path, query);
        self.set_query(query);
    }

    /// A script or a content has sent it to another route. The query that came with that says nothing of its events.
    pub fn restart(&mut self) {
        self.is_internal = true;
        if self.edit == Edit::Query {
            self.edit = Edit::None;
        }
    }

    pub fn set_body(&mut self, bytes: Bytes) {
        self.head.headers.remove(TRANSFER_ENCODING);
        if !bytes.is_empty() || self.head.headers.contains_key(CONTENT_LENGTH) {
            self.head.headers.insert(CONTENT_LENGTH, bytes.len().into());
        }
        self.body.replace(bytes);
        self.edit = Edit::Body;
    }

    pub fn accepts_gzip(&self) -> bool {
        let lines = self.head.headers.get_all(ACCEPT_ENCODING).into_iter().filter_map(|line| line.to_str().ok());
        lines.flat_map(|line| line.split(',')).any(|choice| {
            let (name, weight) = choice.split_once(';').unwrap_or((choice, "q=1"));
            let is_refused = weight.trim().strip_prefix("q=").is_some_and(|weight| weight.parse() == Ok(0.0));
            name.trim().eq_ignore_ascii_case("gzip") && !is_refused
        })
    }

    /// A header's first value, or nothing.
    pub fn header(&self, name: impl AsHeaderName) -> &[u8] {
        self.head.headers.get(name).map_or(b"", |value| value.as_bytes())
    }

    /// Whether `client` is more than the address of a proxy that is not trusted.
    pub fn is_client_known(&self) -> bool {
        self.is_proxied || !self.head.headers.contains_key(client::FORWARDED_FOR)
    }

    /// Whether the client used HTTPS. Of a chain of proxies, the first saw the client.
    pub fn is_secure(&self) -> bool {
        let protocols = if self.is_proxied { self.header(client::FORWARDED_PROTO) } else { b"" };
        let first = protocols.split(|&byte| byte == b',').next().unwrap_or_default();
        if !first.is_empty() { first.trim_ascii().eq_ignore_ascii_case(b"https") } else { self.link.is_secure }
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_secure() { "https" } else { "http" }
    }

    /// The port that the client used. Behind a proxy, only the `Host` header knows it.
    pub fn port(&self) -> u16 {
        if !self.is_proxied || !self.head.headers.contains_key(client::FORWARDED_PROTO) {
            return self.link.local.port();
        }
        let named = hyper::http::uri::Authority::try_from(self.header(HOST)).ok().and_then(|host| host.port_u16());
        named.unwrap_or(if self.is_secure() { 443 } else { 80 })
    }

    pub fn protocol(&self) -> &'static str {
        match self.head.version {
            hyper::Version::HTTP_10 => "HTTP/1.0",
            hyper::Version::HTTP_2 => "HTTP/2.0",
            _ => "HTTP/1.1",
        }
    }

    /// The path and query as they were sent.
    pub fn target(&self) -> &[u8] {
        let of_uri = || self.head.uri.path_and_query().map_or("/", |sent| sent.as_str()).as_bytes();
        self.spelling.path_and_query().unwrap_or_else(of_uri)
    }

    /// The same with any `#` and what follows it, which browsers keep to themselves.
    pub fn whole_target(&self) -> &[u8] {
        self.spelling.whole_target().unwrap_or_else(|| self.target())
    }

    pub fn query(&self) -> &[u8] {
        let of_uri = || self.head.uri.query().unwrap_or_default().as_bytes();
        self.query.as_deref().or_else(|| self.spelling.query()).unwrap_or_else(of_uri)
    }

    /// The host that the request names, without port or final dot, in the client's own case.
    pub fn host(&self) -> &[u8] {
        let host = self.head.uri.host().map_or_else(|| self.header(HOST), str::as_bytes);
        let name = match host.iter().rposition(|&byte| byte == b':' || byte == b']') {
            Some(colon) if host[colon] == b':' => &host[..colon],
            _ => host,
        };
        name.strip_suffix(b".").unwrap_or(name)
    }
}
