//! `content = "proxy"`: another HTTP server answers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::uri::PathAndQuery;
use hyper::{StatusCode, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::Deserialize;
use smart_default::SmartDefault;

use super::{Answer, BodyHandling, Defaults, Surroundings, Visit, accel};
use crate::os::tls;
use crate::proxy::{self, Upstream, Upstreams};
use crate::request::{Refusal, Request, encode_query, normalise_path};
use crate::units::{self, Invalid, MIB};
use crate::variables::{Escape, Template, View};

pub const DEFAULTS: Defaults = Defaults { max_body: 64 * MIB, body: BodyHandling::Streamed, ..Defaults::PLAIN };

#[rustfmt::skip]
const NOT_IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'%').add(b'?').add(b'\\').add(b'^').add(b'`').add(b'{')
    .add(b'|').add(b'}');

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::one_or_list")]
    upstream: Vec<String>,
    #[serde(deserialize_with = "units::one_or_list")]
    backup: Vec<String>,
    proxy_headers: BTreeMap<String, String>,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(10))]
    connect_timeout: Duration,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(60))]
    read_timeout: Duration,
    #[default(true)]
    verify: bool,
    ca_file: Option<PathBuf>,
}

pub struct Proxy {
    upstreams: Upstreams,
    headers: Vec<(HeaderName, Template)>,
    /// What an upstream's own path takes the place of.
    matched: Vec<u8>,
}

impl Proxy {
    pub fn new(settings: Settings, route: &Surroundings) -> Result<Self, Invalid> {
        let Settings { upstream, backup, connect_timeout, read_timeout, .. } = &settings;
        Invalid::unless(!upstream.is_empty(), "content", "a proxy route needs an `upstream`")?;
        for (key, timeout) in [("connect_timeout", connect_timeout), ("read_timeout", read_timeout)] {
            Invalid::unless(!timeout.is_zero(), key, "must be more than zero")?;
        }
        let (folder, matched) = (route.disk.config_folder(), route.prefix.or(route.only_path));
        let ca_file = settings.ca_file.as_ref().map(|path| folder.join(path));
        let parse = |(key, text): (&str, &String)| {
            let tls = || tls::client(ca_file.as_deref(), settings.verify).map(Into::into);
            let upstream = Upstream::parse(text, folder, tls).map_err(|message| Invalid::new(key, message))?;
            let message = "can have a path only on a route with a `prefix` or one `path`, which that replaces";
            Invalid::unless(upstream.path.is_none() || matched.is_some(), key, message).map(|()| upstream)
        };
        let all = upstream.iter().map(|text| ("upstream", text)).chain(backup.iter().map(|text| ("backup", text)));
        let header = |(name, text): (&String, &String)| {
            let key = format!("proxy_headers.{name}");
            let name = HeaderName::try_from(name).map_err(|error| Invalid::new(&key, error))?;
            HeaderValue::try_from(text).map_err(|error| Invalid::new(&key, error))?;
            let is_framing = proxy::is_hop_by_hop(&name) || name == header::CONTENT_LENGTH;
            Invalid::unless(!is_framing, &key, "is the gateway's to set")?;
            Ok((name, Template::lenient(text, Escape::Header, route.known)))
        };
        Ok(Self {
            upstreams: Upstreams {
                all: all.map(parse).collect::<Result<_, _>>()?,
                primaries: upstream.len(),
                turn: 0.into(),
                connect_timeout: *connect_timeout,
                read_timeout: *read_timeout,
            },
            headers: settings.proxy_headers.iter().map(header).collect::<Result<_, Invalid>>()?,
            matched: matched.unwrap_or_default().into(),
        })
    }

    pub fn templates(&self) -> Vec<&Template> {
        self.headers.iter().map(|(_, template)| template).collect()
    }

    pub async fn respond(&'static self, visit: Visit<'_>) -> Result<Answer, Refusal> {
        let Visit { request, reply, identity, intake, values, body_limits, is_scripted, .. } = visit;
        request.hold.resize(request.hold.bytes().max(request.size() + intake.size()))?;
        let started = std::time::Instant::now();
        let head_for = |request: &Request, upstream: &'static Upstream| {
            if is_scripted {
                values.assign(b"proxy_host", Some(upstream.host.clone().into()));
            }
            self.head(upstream, &View::new(request, reply, identity, values))
        };
        let (upstream, answer) = self.upstreams.send(request, body_limits, head_for).await;
        if is_scripted {
            let status = answer.as_ref().map_or_else(|refusal| refusal.status(), |(head, _)| head.status());
            values.assign(b"upstream_addr", Some(upstream.name().into()));
            values.assign(b"upstream_status", Some(status.as_str().into()));
            values.assign(b"upstream_response_time", Some(format!("{:.3}", started.elapsed().as_secs_f64()).into()));
        }
        let (head, mut call) = answer?;
        let (head, ()) = head.into_parts();
        let (mut headers, earlier) = (head.headers, std::mem::take(&mut reply.headers));
        if headers.contains_key(header::TRANSFER_ENCODING) {
            headers.remove(header::CONTENT_LENGTH);
        }
        proxy::remove_headers(&mut headers, proxy::is_hop_by_hop);
        if let Some(own) = headers.get(header::LOCATION).and_then(|location| self.own_location(upstream, location)) {
            headers.insert(header::LOCATION, own);
        }
        reply.status = head.status;
        if earlier.is_empty() {
            reply.headers = headers;
        } else {
            reply.headers = earlier.clone();
            headers.iter().for_each(|(name, value)| _ = reply.headers.append(name, value.clone()));
        }
        if reply.status == StatusCode::SWITCHING_PROTOCOLS {
            let tunnel = proxy::wants_websocket(request).then_some(call).ok_or(Refusal::UpstreamFailed)?.into_tunnel();
            request.link.tunnel.replace(Some(Box::new(tunnel?)));
            reply.set(header::CONNECTION, "upgrade");
            reply.set(header::UPGRADE, "websocket");
            return Ok(Answer::Whole);
        }
        let is_whole;
        (reply.body, is_whole) = call.take_received()?;
        let rest =
            (!is_whole).then(|| stream::unfold(call, async |mut call| Some((call.next().await, call))).boxed_local());
        accel::obey(request, reply, earlier, rest)
    }

    fn head(&self, upstream: &Upstream, view @ View { request, .. }: &View) -> Result<hyper::Request<()>, Refusal> {
        let mut head = hyper::Request::new(());
        *head.method_mut() = request.head.method.clone();
        *head.uri_mut() = self.target(upstream, request)?;
        let headers = head.headers_mut();
        *headers = proxy::outgoing_headers(request)?;
        for (name, template) in &self.headers {
            match template.header_value(view) {
                Some(value) => headers.insert(name, value),
                None => headers.remove(name),
            };
        }
        if !headers.contains_key(header::HOST) {
            headers.extend(HeaderValue::try_from(&upstream.host).map(|host| (header::HOST, host)));
        }
        Ok(head)
    }

    /// A path that nothing has changed goes on as it was spelled, unless an upstream could read it as another route's.
    fn target(&self, upstream: &Upstream, request: &Request) -> Result<Uri, Refusal> {
        let (sent, query) = (&request.head.uri, request.query());
        let is_plain = sent.path().as_bytes() == request.path && !request.path.contains(&b'%');
        let is_as_sent = || {
            is_plain || !climbs(sent.path()) && normalise_path(sent.path().as_bytes()).as_ref() == Some(&request.path)
        };
        let path = match (&upstream.path, request.path.strip_prefix(&self.matched[..])) {
            // With the prefix `/api`, `/api../a` names nothing.
            (Some(own), Some(rest)) => Some(format!("{own}{}", percent_encode(rest, NOT_IN_PATH)))
                .filter(|path| !climbs(path))
                .ok_or(Refusal::NotFound)?,
            _ if !is_as_sent() => percent_encode(&request.path, NOT_IN_PATH).to_string(),
            _ if let Some(uri) = as_sent(request) => return Ok(uri),
            _ => sent.path().into(),
        };
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{path}{mark}{}", encode_query(query)).try_into().map_err(|_| Refusal::UriTooLong)
    }

    /// A redirect to the upstream's own address, which the client may not be able to reach, becomes one to the route.
    fn own_location(&self, upstream: &Upstream, location: &HeaderValue) -> Option<HeaderValue> {
        let path = location.as_bytes().strip_prefix(upstream.origin.as_bytes())?;
        let own = match &upstream.path {
            Some(base) => [&self.matched[..], path.strip_prefix(base.as_bytes())?].concat(),
            None => path.into(),
        };
        // `//name` and `/\name` would be another host.
        let is_path = matches!(own[..], [b'/'] | [b'/', 0..=b'.' | b'0'..=b'[' | b']'.., ..]);
        HeaderValue::from_bytes(&own).ok().filter(|_| is_path)
    }
}

fn climbs(path: &str) -> bool {
    Cow::from(percent_decode_str(path)).split(|&byte| byte == b'/').any(|step| step == b"..")
}

/// The target that was sent, unless it has been changed or no `Uri` can hold it.
fn as_sent(request: &Request) -> Option<Uri> {
    let target = PathAndQuery::try_from(request.target()).ok()?;
    let has_same_query = target.query().unwrap_or_default().as_bytes() == request.query();
    (has_same_query && target.path() == request.head.uri.path()).then(|| target.into())
}
