//! The HTTP client of the sinks that have one.

use std::error::Error;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::{Response, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;

use crate::os::tls;
use crate::units::MIB;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// Its connections belong to the runtime that it is first used on.
pub type Client<B> = legacy::Client<HttpsConnector<HttpConnector>, B>;

/// hyper would take a port that is no number for none.
pub fn parse_url(text: &str) -> Option<Uri> {
    let url = text.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")))?;
    let authority = url.authority()?;
    (authority.port_u16().is_some() || authority.as_str().ends_with(authority.host())).then_some(url.clone())
}

/// A machine with no certificates can still reach a plain URL.
pub fn tls_for(url: &str, ca_file: Option<&Path>) -> Result<ClientConfig, String> {
    match tls::client(ca_file, true) {
        Err(_) if ca_file.is_none() && url.starts_with("http:") => Ok(tls::trusting_nobody()),
        config => config.map(|config| (*config).clone()),
    }
}

pub fn new<B: hyper::body::Body<Data: Send> + Send>(tls: &ClientConfig) -> Client<B> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
    legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector.wrap_connector(tcp))
}

/// The body is empty if it is very long, slow or broken off: the status has said what matters.
pub async fn read_short(response: Response<hyper::body::Incoming>) -> Response<Bytes> {
    let (head, body) = response.into_parts();
    let body = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MIB).collect()).await.ok().and_then(Result::ok);
    Response::from_parts(head, body.map(|body| body.to_bytes()).unwrap_or_default())
}

/// The innermost error says what happened, and none of hyper's holds a URL.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
