//! A request to a route with a `dialect`. Its write keys are taken out of it before anything can record or log them.

use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, HOST, HeaderValue};
use hyper::{Method, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::Exchange;
use super::router::Pattern;
use crate::beacon::Batch;
use crate::beacon::dialect::{Decoded, Dialect, Endpoint, HIDDEN, Keys, Question, Scheme};
use crate::request::{Refusal, Reply, Request};

const NOT_IN_PATH: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'?').add(b'`');

pub struct Call {
    dialect: &'static Dialect,
    pub endpoint: Endpoint,
    prefix: &'static [u8],
    /// They outlive the request's own copies, for the next route that a script may choose.
    pub keys: Keys,
    key_in_path: String,
    /// By the bytes that were sent, which an unwrapped payload would exceed.
    pub record_limit: Option<usize>,
}

/// Starts a call, and takes the keys out of the request's head.
pub fn open(exchange: &mut Exchange, dialect: &'static Dialect) {
    let (pattern, request) = (&exchange.route().matcher.pattern, &mut exchange.request);
    let prefix: &[u8] = if let Pattern::Sdk(prefix, _) = pattern { prefix } else { b"" };
    let endpoint = dialect.endpoint(prefix, &request.path).filter(|_| !prefix.is_empty()).unwrap_or(Endpoint::Events);
    let mut keys = exchange.call.take().map(|earlier| earlier.keys).unwrap_or_default();

    if let Some(scheme) = dialect.key_scheme {
        keys.add(&authorization(request, scheme).unwrap_or_default());
        request.head.headers.remove(AUTHORIZATION);
    }
    let mut key_in_path = String::new();
    if endpoint.has_key_in_path() {
        let mut segments: Vec<_> = request.path.split(|&byte| byte == b'/').collect();
        let place = segments.len() - 2 - usize::from(request.path.ends_with(b"/"));
        keys.add(segments[place]);
        key_in_path = String::from_utf8_lossy(std::mem::replace(&mut segments[place], &[HIDDEN])).into();
        request.path = segments.join(&b'/');
    }
    let query = dialect.take_key_fields(request.query(), &mut keys);
    hide_in_head(request, &keys, query, endpoint.has_key_in_path());
    exchange.call = Some(Box::new(Call { dialect, endpoint, prefix, keys, key_in_path, record_limit: None }));
}

fn authorization(request: &Request, scheme: Scheme) -> Option<Vec<u8>> {
    match scheme {
        Scheme::BasicUser => request.basic_user(),
        Scheme::Bearer => {
            let (name, key) = request.header(AUTHORIZATION).split_at_checked("Bearer ".len())?;
            name.eq_ignore_ascii_case(b"Bearer ").then(|| key.trim_ascii().to_vec())
        }
    }
}

/// Gives the request this query, and overwrites the keys in it and in the headers.
fn hide_in_head(request: &mut Request, keys: &Keys, mut query: Vec<u8>, has_new_path: bool) {
    for value in request.head.headers.values_mut().filter(|value| keys.occur_in(value.as_bytes())) {
        let mut text = value.as_bytes().to_vec();
        keys.hide(&mut text);
        *value = HeaderValue::from_bytes(&text).expect("as valid as it was");
    }
    keys.hide(&mut query);
    if has_new_path || query != request.query() {
        let path = percent_encode(&request.path, NOT_IN_PATH).to_string();
        let target = [path.as_bytes(), if query.is_empty() { b"" } else { b"?" }, &query].concat();
        let mut parts = std::mem::take(&mut request.head.uri).into_parts();
        // An unwrapped payload may be too long for a URI.
        parts.path_and_query = target.try_into().or_else(|_| path.try_into()).or_else(|_| "/".try_into()).ok();
        request.head.uri = Uri::from_parts(parts).unwrap_or_default();
        request.set_query(&query);
    }
}

impl Call {
    /// Takes the keys that the payload held out of the rest of the request. Only scripts read the body again.
    pub fn accept(&mut self, decoded: Decoded, request: &mut Request, is_scripted: bool) -> Batch {
        self.keys = decoded.keys;
        hide_in_head(request, &self.keys, decoded.query.unwrap_or_else(|| request.query().to_vec()), false);
        if let Some(body) = decoded.body.filter(|_| is_scripted) {
            request.head.headers.remove(CONTENT_ENCODING);
            request.set_body(body.into());
        }
        request.is_edited = false;
        if self.endpoint.has_events() { decoded.batch } else { Batch::default() }
    }

    pub fn answer(&self, request: &Request, batch: &Batch, reply: &mut Reply) {
        let mut base = String::new();
        if self.endpoint == Endpoint::Settings {
            let host = request.head.uri.authority().map_or(request.header(HOST), |host| host.as_str().as_bytes());
            let prefix = self.prefix.strip_suffix(b"/").unwrap_or(self.prefix);
            base = format!("{}{}", String::from_utf8_lossy(host), percent_encode(prefix, NOT_IN_PATH));
        }
        let question = Question {
            endpoint: self.endpoint,
            is_post: request.head.method == Method::POST,
            batch,
            key: &self.key_in_path,
            scheme: if request.is_secure() { "https" } else { "http" },
            base: &base,
        };
        (self.dialect.answer)(&question, reply);
    }

    /// Scripts still run after a refusal, and a payload that was not accepted may hold any key.
    pub fn refuse(&self, refusal: Refusal, request: &mut Request, reply: &mut Reply) {
        self.dialect.refuse(refusal, reply);
        if self.record_limit.is_none() && self.dialect.has_keys() {
            request.body.replace(Default::default());
            hide_in_head(request, &self.keys, Vec::new(), false);
        }
    }
}
