//! The http sink: POSTs of JSON lines, confirmed by a 2xx.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use memchr::memmem;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::batching::{Batch, Batching, Retries};
use super::client::{self, Client};
use super::encoding::{Compression, push_line};
use super::{Returns, Sink};
use crate::journal::{Entries, Entry};
use crate::logging::printable;
use crate::units::{self, Invalid, KIB, MIB};

/// How much of an answer is logged.
const SHOWN: usize = 200;
const LEAST_SECRET: usize = 4;

#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    url: String,
    headers: BTreeMap<String, String>,
    #[default(Compression::None)]
    compression: Compression,
    #[serde(deserialize_with = "units::size")]
    #[default(4 * MIB)]
    max_size: usize,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(1))]
    max_age: Duration,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(30))]
    timeout: Duration,
    ca_file: Option<PathBuf>,
}

pub struct Endpoint {
    url: Uri,
    /// All of the URL that is logged. A path or a query often holds a secret.
    origin: String,
    headers: HeaderMap,
    tls: ClientConfig,
    settings: Settings,
}

impl Settings {
    pub fn resolve(self, folder: &Path) -> Result<Arc<Endpoint>, Invalid> {
        let (url, credentials) = split_url(&self.url).ok_or_else(|| {
            Invalid::new("url", r#"expected a URL such as "https://example.com/in", with any space as %20, and a `/` in a password as %2F"#)
        })?;
        Invalid::unless((KIB..=64 * MIB).contains(&self.max_size), "max_size", "must be from 1KiB to 64MiB")?;
        Invalid::unless(!self.timeout.is_zero(), "timeout", "must be more than zero")?;
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        headers.insert(header::USER_AGENT, HeaderValue::from_static(concat!("beacongate/", env!("CARGO_PKG_VERSION"))));
        headers.extend(credentials.map(|credentials| (header::AUTHORIZATION, credentials)));
        match self.compression {
            Compression::None => None,
            Compression::Gzip => headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip")),
            Compression::Zstd => headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("zstd")),
        };
        for (name, value) in &self.headers {
            let key = format!("headers.{name}");
            let name = HeaderName::try_from(name).map_err(|error| Invalid::new(&key, error))?;
            let own = [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::TRANSFER_ENCODING];
            Invalid::unless(!own.contains(&name), &key, "is the gateway's to set")?;
            // A token that was read from a file ends in a line end.
            headers.insert(name, value.trim().try_into().map_err(|error| Invalid::new(&key, error))?);
        }
        let ca_file = self.ca_file.as_ref().map(|path| folder.join(path));
        let tls = client::tls_for(&self.url, ca_file.as_deref()).map_err(|message| Invalid::new("ca_file", message))?;
        let origin = format!("{}://{}", url.scheme_str().unwrap_or_default(), url.authority().expect("it was checked"));
        Ok(Arc::new(Endpoint { url, origin, headers, tls, settings: self }))
    }
}

/// The URL without its user and password, and those as a header.
fn split_url(text: &str) -> Option<(Uri, Option<HeaderValue>)> {
    let url = client::parse_url(text.trim())?;
    let Some((credentials, host)) = url.authority()?.as_str().rsplit_once('@') else { return Some((url, None)) };
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let pair: Vec<u8> = percent_decode_str(user).chain(*b":").chain(percent_decode_str(password)).collect();
    let mut parts = url.clone().into_parts();
    parts.authority = Some(host.parse().ok()?);
    Some((Uri::from_parts(parts).ok()?, format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into().ok()))
}

pub fn open(endpoint: &Arc<Endpoint>) -> anyhow::Result<impl Sink + use<>> {
    let empty = Lines { endpoint: endpoint.clone(), client: client::new(&endpoint.tls), entries: Entries::default() };
    Batching::start(empty, endpoint.settings.max_age)
}

struct Lines {
    endpoint: Arc<Endpoint>,
    client: Client<Full<Bytes>>,
    entries: Entries,
}

impl Batch for Lines {
    fn push(&mut self, entry: Entry) {
        self.entries.push(entry);
    }

    fn is_full(&self) -> bool {
        self.entries.size() >= self.endpoint.settings.max_size
    }

    fn take(&mut self) -> Self {
        Self {
            endpoint: self.endpoint.clone(),
            client: self.client.clone(),
            entries: std::mem::take(&mut self.entries),
        }
    }

    /// What is refused for its content is halved until the culprits stand alone.
    async fn deliver(self, retries: &mut Retries) -> anyhow::Result<Returns> {
        let (entries, mut returns) = (self.entries.iter().collect::<Vec<_>>(), Returns::default());
        let (mut lines, mut starts) = (Vec::with_capacity(self.entries.size()), vec![0]);
        for &entry in &entries {
            push_line(&mut lines, entry);
            starts.push(lines.len());
        }
        let (lines, mut waiting) = (Bytes::from(lines), self.stretches(&starts));
        while let Some(Range { start, end }) = waiting.pop() {
            match self.post(lines.slice(starts[start]..starts[end]), retries).await {
                Ok(()) => {}
                Err(cause) if end - start == 1 => returns.refuse(&cause, entries[start]),
                Err(_) => waiting.extend([start.midpoint(end)..end, start..start.midpoint(end)]),
            }
        }
        Ok(returns)
    }
}

impl Lines {
    /// Runs of lines within `max_size`, the first last. A batch's last record may take it past that.
    fn stretches(&self, starts: &[usize]) -> Vec<Range<usize>> {
        let (mut stretches, mut start) = (Vec::new(), 0);
        while start + 1 < starts.len() {
            let fitting = starts.partition_point(|&end| end <= starts[start] + self.endpoint.settings.max_size) - 1;
            stretches.push(start..fitting.max(start + 1));
            start = fitting.max(start + 1);
        }
        stretches.reverse();
        stretches
    }

    /// Tries until the lines are taken, or are refused for what they hold.
    async fn post(&self, lines: Bytes, retries: &mut Retries) -> Result<(), String> {
        let Endpoint { url, origin, headers, settings, .. } = &*self.endpoint;
        let body = if settings.compression == Compression::None {
            lines
        } else {
            settings.compression.compress(&lines).into()
        };
        loop {
            let mut request = Request::new(Full::new(body.clone()));
            (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
                (Method::POST, url.clone(), headers.clone());
            let (cause, asked) = match tokio::time::timeout(settings.timeout, self.client.request(request)).await {
                Ok(Ok(answer)) => match client::read_short(answer).await {
                    answer if answer.status().is_success() => return Ok(()),
                    answer if is_about_content(&answer) => {
                        return Err(format!(
                            "{origin} answers {}: {}",
                            answer.status(),
                            self.endpoint.quote(answer.body())
                        ));
                    }
                    answer => (format!("answers {}", answer.status()), retry_after(&answer)),
                },
                Ok(Err(error)) => (format!("cannot be reached: {}", client::root_cause(&error)), None),
                Err(_) => ("has not answered within timeout".into(), None),
            };
            retries.wait(format!("{origin} {cause}"), asked).await;
        }
    }
}

fn is_about_content(answer: &Response<Bytes>) -> bool {
    // ClickHouse 18, as Debian has it, answers 500 to a row that it cannot parse. These are its codes for that.
    let is_parse_error = || {
        [25, 26, 27, 38, 41, 72, 117].iter().any(|code| answer.body().starts_with(format!("Code: {code},").as_bytes()))
    };
    matches!(answer.status().as_u16(), 400 | 409 | 413 | 422) || answer.status() == 500 && is_parse_error()
}

impl Endpoint {
    /// The start of an answer's text, unless it repeats a part of the request that may be a secret.
    fn quote(&self, body: &[u8]) -> String {
        let target = self.url.path_and_query().map_or("", |target| target.as_str());
        let values = self.headers.values().filter_map(|value| value.to_str().ok());
        let mut words = values.chain([target]).flat_map(|text| text.split(['/', '?', '&', '=', ' ']));
        let is_repeated = |word: &str| {
            [word, &percent_decode_str(word).decode_utf8_lossy()]
                .iter()
                .any(|word| memmem::find(body, word.as_bytes()).is_some())
        };
        if words.any(|word| word.len() >= LEAST_SECRET && is_repeated(word)) {
            return "its text quotes the request".into();
        }
        printable(body[..body.len().min(SHOWN)].trim_ascii())
    }
}

fn retry_after(answer: &Response<Bytes>) -> Option<Duration> {
    let text = answer.headers().get(header::RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
