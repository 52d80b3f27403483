//! The endpoint that a request has reached, and its write keys. They are taken out of it before anything can record
//! or log them.

use hyper::header::{AUTHORIZATION, CONTENT_ENCODING, COOKIE, HeaderValue};

use super::{Intake, Rules};
use crate::beacon::dialect::{Endpoint, Purpose, Question};
use crate::beacon::{HIDDEN, Keys, StandIn};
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
        self.findings.payload_fields = endpoint.wrapping.unwrap_or(dialect.wrapping).form_fields;
        let keys = self.call.take().map(|earlier| earlier.keys).unwrap_or_default();
        let call = self.call.insert(Call { rules, endpoint, keys, key_in_path: String::new() });
        if let Some(read) = dialect.keys.header {
            let add = if dialect.keys.secret.is_some() { Keys::add_secret } else { Keys::add };
            add(&mut call.keys, &read(&request.head.headers).unwrap_or_default());
            request.head.headers.remove(AUTHORIZATION);
        }
        if let Some((below, key)) = below.zip(key) {
            let key: Vec<_> = request.path.splice(below + key.start..below + key.end, [HIDDEN]).collect();
            call.keys.add(&key);
            call.key_in_path = String::from_utf8_lossy(&key).into();
        }
        if dialect.keys.exist() {
            let query =
                form::without(request.query(), |name, value| dialect.keys.take_field(name, value, &mut call.keys));
            call.hide_in_head(request, query);
        }
        endpoint.purpose != Purpose::Settings
    }

    /// What the endpoint that the request has reached is for, if it has reached one.
    pub fn purpose(&self) -> Option<Purpose> {
        self.call.as_ref().map(|call| call.endpoint.purpose)
    }

    /// The dialect's reply.
    pub fn answer(&self, request: &Request, reply: &mut Reply) {
        let Some(Call { rules, endpoint, key_in_path, .. }) = &self.call else { return };
        let prefix = rules.prefix.as_deref().unwrap_or_default();
        (endpoint.answer)(&Question { request, batch: &self.batch, key_in_path, prefix }, reply);
    }

    /// Words a refusal as the dialect does.
    pub fn refuse(&self, refusal: Refusal, request: &mut Request, reply: &mut Reply) {
        let Some(call) = &self.call else { return };
        call.rules.dialect.explain.inspect(|explain| explain(refusal, reply));
        // Scripts and the tail still see a refused request, and a payload that was not decoded may hold any key.
        if call.rules.dialect.keys.exist() && self.read_by.is_none_or(|rules| !std::ptr::eq(rules, call.rules)) {
            request.body.replace(Default::default());
            let query = call.endpoint.wrapping.unwrap_or(call.rules.dialect.wrapping).without_payload(request.query());
            call.hide_in_head(request, query);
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

    /// Gives the request this query, and overwrites the key in the names of PostHog's and Mixpanel's cookies.
    fn hide_in_head(&self, request: &mut Request, query: Vec<u8>) {
        for (_, line) in request.head.headers.iter_mut().filter(|(name, _)| *name == COOKIE) {
            let mut text = line.as_bytes().to_vec();
            let cookies = text
                .split_mut(|&byte| byte == b';')
                .filter(|cookie| matches!(cookie.trim_ascii(), [b'p', b'h', b'_', ..] | [b'm', b'p', b'_', ..]));
            cookies
                .filter_map(|cookie| cookie.split_mut(|&byte| byte == b'=').next())
                .for_each(|name| self.keys.hide(name));
            *line = HeaderValue::from_bytes(&text).expect("as valid as it was");
        }
        if !self.key_in_path.is_empty() || query != request.query() {
            request.set_target(encode_path(&request.path).to_string().as_bytes(), &query);
        }
    }
}
