//! The variables that every request has.

use std::borrow::Cow;
use std::net::IpAddr;

use hyper::HeaderMap;
use hyper::header::{self, HeaderName};
use jiff::{Timestamp, ZonedDateTime};

use super::{Value, View};
use crate::beacon::privacy::Consent;
use crate::request::{authorization, cookies, form};

type Reader = for<'a> fn(&'a View) -> Value<'a>;
type PrefixReader = for<'a> fn(&'a View, &[u8]) -> Value<'a>;

fn text<'a>(value: impl ToString) -> Value<'a> {
    Some(value.to_string().into_bytes().into())
}

fn bytes(value: &(impl AsRef<[u8]> + ?Sized)) -> Value<'_> {
    Some(value.as_ref().into())
}

fn unless_empty(value: &[u8]) -> Value<'_> {
    (!value.is_empty()).then_some(value.into())
}

fn seconds<'a>(milliseconds: i64) -> Value<'a> {
    text(format_args!("{}.{:03}", milliseconds / 1000, milliseconds % 1000))
}

fn shown(view: &View, address: IpAddr) -> IpAddr {
    view.censor.map_or(address, |censor| censor.mask.shown(address))
}

fn head_length(first_line: usize, headers: &HeaderMap) -> u64 {
    (first_line + 4 + headers.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum::<usize>()) as u64
}

fn request_line(view @ View { request, .. }: &View) -> Vec<u8> {
    [request.head.method.as_str().as_bytes(), &view.target(), request.protocol().as_bytes()].join(&b' ')
}

fn plain(name: &[u8]) -> Option<Reader> {
    Some(match name {
        b"uri" | b"document_uri" => |s| bytes(&s.request.path),
        b"args" | b"query_string" => |s| bytes(s.query()).filter(|query| s.values.has_set_args || !query.is_empty()),
        b"is_args" => |s| bytes(if s.request.query().is_empty() { "" } else { "?" }),
        b"request_uri" => |s| Some(s.target()),
        b"request" => |s| Some(request_line(s).into()),
        b"request_method" => |s| bytes(s.request.head.method.as_str()),
        b"request_body" => |s| Some(s.body()).filter(|body| !body.is_empty()),
        b"request_id" => |s| text(s.request.id.simple()),
        b"request_length" => {
            |s| text(head_length(request_line(s).len(), &s.request.head.headers) + s.request.body.length())
        }
        b"request_time" => |s| seconds(s.request.started.elapsed().as_millis() as i64),
        b"content_length" => |s| unless_empty(s.request.header(header::CONTENT_LENGTH)),
        b"content_type" => |s| unless_empty(s.request.header(header::CONTENT_TYPE)),
        b"host" => |s| {
            unless_empty(s.request.host()).map(|host| host.to_ascii_lowercase().into()).or(bytes(s.request.server_name))
        },
        b"server_name" => |s| bytes(s.request.server_name),
        // A proxy route sets it.
        b"proxy_host" => |_| None,
        b"scheme" => |s| bytes(s.request.scheme()),
        b"https" => |s| bytes(if s.request.is_secure() { "on" } else { "" }),
        b"server_protocol" => |s| bytes(s.request.protocol()),
        b"server_addr" => |s| text(s.request.link.local.ip()),
        b"server_port" => |s| text(s.request.link.local.port()),
        b"remote_addr" => |s| text(shown(s, s.request.client)),
        b"binary_remote_addr" => |s| match shown(s, s.request.client) {
            IpAddr::V4(address) => Some(address.octets().to_vec().into()),
            IpAddr::V6(address) => Some(address.octets().to_vec().into()),
        },
        b"realip_remote_addr" => |s| text(shown(s, s.request.link.peer.ip())),
        b"remote_port" | b"realip_remote_port" => |s| text(s.request.link.peer.port()),
        b"remote_user" => |s| authorization::basic_user(&s.request.head.headers).map(Cow::Owned),
        b"proxy_add_x_forwarded_for" => |s| {
            let earlier =
                header_value(&s.request.head.headers, b"x_forwarded_for").map(|hops| [&hops, &b", "[..]].concat());
            Some([earlier.unwrap_or_default(), shown(s, s.request.link.peer.ip()).to_string().into()].concat().into())
        },
        b"status" => |s| text(s.reply.status.as_u16()),
        b"body_bytes_sent" => |s| text(s.body_bytes()),
        b"bytes_sent" => |s| {
            text(head_length("HTTP/1.1 ".len() + s.reply.status.to_string().len(), &s.reply.headers) + s.body_bytes())
        },
        b"msec" => |_| seconds(Timestamp::now().as_millisecond()),
        b"time_iso8601" => |_| text(ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%:z")),
        b"time_local" => |_| text(ZonedDateTime::now().strftime("%d/%b/%Y:%H:%M:%S %z")),
        b"hostname" => |_| Some(rustix::system::uname().nodename().to_bytes().to_ascii_lowercase().into()),
        b"pid" => |_| text(nix::unistd::gettid()),
        b"beacongate_opt_out" => |s| bytes(if s.identity.consent == Consent::OptedOut { "1" } else { "" }),
        b"beacongate_uuid" => |s| unless_empty(s.identity.ids_of(s.sender)[0]),
        b"beacongate_ssid" => |s| unless_empty(s.identity.ids_of(s.sender)[1]),
        b"beacongate_ucid" => |s| unless_empty(s.identity.ids_of(s.sender)[2]),
        _ => return None,
    })
}

fn prefixed(name: &[u8]) -> Option<(PrefixReader, &[u8])> {
    const READERS: [(&[u8], PrefixReader); 5] = [
        (
            b"http_",
            |s, name| if name == b"cookie" { shown_cookies(s) } else { header_value(&s.request.head.headers, name) },
        ),
        (b"arg_", |s, name| {
            let mut fields = form::split(s.query()).map(form::name_and_value);
            bytes(fields.find_map(|(known, value)| value.filter(|_| known.eq_ignore_ascii_case(name)))?)
        }),
        (b"cookie_", |s, name| {
            let mut all = cookies::as_sent(&s.request.head.headers).filter(|(known, _)| s.shows_cookie(known));
            all.find(|(known, _)| known.eq_ignore_ascii_case(name)).and_then(|(_, value)| bytes(value))
        }),
        (b"sent_http_", |s, name| header_value(&s.reply.headers, name)),
        // A proxy route sets some of them.
        (b"upstream_", |_, _| None),
    ];
    READERS.iter().find_map(|(prefix, reader)| Some((*reader, name.strip_prefix(*prefix)?)))
}

fn shown_cookies<'a>(view: &'a View) -> Value<'a> {
    let headers = &view.request.head.headers;
    if cookies::as_sent(headers).all(|(name, _)| view.shows_cookie(name)) {
        return header_value(headers, b"cookie");
    }
    let shown = cookies::as_sent(headers).filter(|(name, _)| view.shows_cookie(name));
    let pairs = shown.map(|(name, value)| [name, b"=", value].concat());
    pairs.reduce(|joined, next| [&joined[..], b"; ", &next].concat()).map(Cow::Owned)
}

fn header_value<'a>(headers: &'a HeaderMap, name: &[u8]) -> Value<'a> {
    let is_named = |known: &HeaderName| {
        let known = known.as_str().as_bytes();
        known.len() == name.len() && known.iter().zip(name).all(|(&a, &b)| a == b || (a, b) == (b'-', b'_'))
    };
    let separator: &[u8] = if name == b"cookie" { b"; " } else { b", " };
    let values = headers.iter().filter(|(known, _)| is_named(known)).map(|(_, value)| Cow::from(value.as_bytes()));
    values.reduce(|joined, next| [&joined, separator, &next].concat().into())
}

/// Whether an address in the variable is the gateway's own, even if a client on the same machine has it too.
pub fn is_of_server(name: &[u8]) -> bool {
    matches!(name, b"host" | b"http_host" | b"server_name" | b"server_addr")
}

/// Names are in lower case.
pub fn is_built_in(name: &[u8]) -> bool {
    plain(name).is_some() || prefixed(name).is_some()
}

pub fn get<'a>(view: &'a View, name: &[u8]) -> Value<'a> {
    plain(name).map_or_else(|| prefixed(name).and_then(|(read, rest)| read(view, rest)), |read| read(view))
}
