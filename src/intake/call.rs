//! The endpoint that a request has reached, and its write keys. They are taken out of it before anything can record
//! or log them.

use hyper::Uri;
use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, HeaderValue};

use super::{Intake, Rules};
use crate::beacon::dialect::{Endpoint, Question};
use crate::beacon::{HIDDEN, Keys, StandIn, cors};
use crate::request::{Refusal, Reply, Request, encode_path, form};

pub struct Call {
    pub rules: &'static Rules,
    pub endpoint: &'static Endpoint,
    /// Removed from the request, and kept for the route that `ngx.exec` may lead to.
    pub keys: Keys,
    key_in_path: String,
}

impl Intake {
    /// The request has reached a route with these rules. Returns whether it is one that carries events.
    pub fn open(&mut self, rules: &'static Rules, request: &mut Request) -> bool {
        let (dialect, below) = (rules.dialect, rules.prefix.as_ref().map(Vec::len));
        let claimed = below.and_then(|below| dialect.endpoint(&request.path[below..]));
        let (endpoint, key) = claimed.unwrap_or((&dialect.endpoints[0], None));
        let keys = self.call.take().map(|earlier| earlier.keys).unwrap_or_default();
        let call = self.call.insert(Call { rules, endpoint, keys, key_in_path: String::new() });
        if let Some(read) = dialect.keys.header {
            call.keys.add(&read(&request.head.headers).unwrap_or_default());
            request.head.headers.remove(AUTHORIZATION);
        }
        if let Some((below, key)) = below.zip(key) {
            let key: Vec<_> = request.path.splice(below + key.start..below + key.end, [HIDDEN]).collect();
            call.keys.add(&key);
            call.key_in_path = String::from_utf8_lossy(&key).into();
        }
        if dialect.has_keys() {
            let query =
                form::without(request.query(), |name, value| dialect.take_key_field(name, value, &mut call.keys));
            call.hide_in_head(request, query);
        }
        endpoint.has_events
    }

    /// The dialect's reply.
    pub fn answer(&self, request: &Request, reply: &mut Reply) {
        let Some(Call { rules, endpoint, key_in_path, .. }) = &self.call else { return };
        let prefix = rules.prefix.as_deref().unwrap_or_default();
        (endpoint.answer)(&Question { request, batch: &self.batch, key_in_path, prefix }, reply);
    }

    /// Lets a page on another origin read the reply, wherever a script has sent its events since.
    pub fn allow_origin(&self, request: &Request, reply: &mut Reply) {
        if self.call.is_some() {
            cors::allow(&request.head.method, &request.head.headers, reply);
        }
    }

    /// Words a refusal as the dialect does.
    pub fn refuse(&self, refusal: Refusal, request: &mut Request, reply: &mut Reply) {
        let Some(call) = &self.call else { return };
        call.rules.dialect.refuse(refusal, reply);
        // Scripts still run after a refusal, and a payload that was not accepted may hold any key.
        if call.rules.dialect.has_keys() && self.read_by.is_none_or(|rules| !std::ptr::eq(rules, call.rules)) {
            request.body.replace(Default::default());
            call.hide_in_head(request, Vec::new());
        }
    }
}

impl Call {
    /// Takes the keys that the payload held out of the rest of the request. Only scripts read the body again.
    pub fn hide_keys(&self, stand_in: Option<StandIn>, request: &mut Request, is_scripted: bool) {
        let query = match stand_in {
            Some(StandIn::Query(query)) => query,
            Some(StandIn::Body(body)) if is_scripted => {
                request.head.headers.remove(CONTENT_ENCODING);
                request.set_body(body.into());
                request.query().to_vec()
            }
            _ => request.query().to_vec(),
        };
        self.hide_in_head(request, query);
    }

    /// Gives the request this query, and overwrites the keys in it and in the headers.
    fn hide_in_head(&self, request: &mut Request, mut query: Vec<u8>) {
        for value in request.head.headers.values_mut().filter(|value| self.keys.occur_in(value.as_bytes())) {
            let mut text = value.as_bytes().to_vec();
            self.keys.hide(&mut text);
            *value = HeaderValue::from_bytes(&text).expect("as valid as it was");
        }
        self.keys.hide(&mut query);
        if !self.key_in_path.is_empty() || query != request.query() {
            let path = encode_path(&request.path).to_string();
            let target = [path.as_bytes(), if query.is_empty() { b"" } else { b"?" }, &query].concat();
            let mut parts = std::mem::take(&mut request.head.uri).into_parts();
            // An unwrapped payload may be too long for a URI.
            parts.path_and_query = target.try_into().or_else(|_| path.try_into()).or_else(|_| "/".try_into()).ok();
            request.head.uri = Uri::from_parts(parts).unwrap_or_default();
            request.set_query(&query);
        }
    }
}
