//! The way to a bucket: `object_store` finds the credentials and signs, and our own client sends.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse, HttpResponseBody,
    HttpService,
};
use object_store::{ClientOptions, Error, RetryConfig};
use rustls::ClientConfig;

use crate::sink::client::{self, Client};
use crate::units::{Invalid, KIB};

/// A request has this long for its answer, and a second more for each `LEAST_RATE` bytes of its body.
const TIMEOUT: Duration = Duration::from_secs(20);
const LEAST_RATE: usize = 128 * KIB;

pub struct Store {
    pub bucket: String,
    builder: AmazonS3Builder,
}

impl Store {
    /// Asks nobody anything. What is not given comes from the `AWS_*` variables.
    pub fn new(
        bucket: &str,
        endpoint: Option<&str>,
        region: Option<&str>,
        ca_file: Option<&Path>,
    ) -> Result<Self, Invalid> {
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_allow_http(true);
        if let Some(endpoint) = endpoint {
            let message = r#"expected a URL such as "http://127.0.0.1:9000", with no user or query"#;
            Invalid::unless(
                client::parse_url(endpoint).is_some() && !endpoint.contains(['@', '?']),
                "endpoint",
                message,
            )?;
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        }
        if let Some(region) = region {
            builder = builder.with_region(region);
        }
        let endpoint = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
            .iter()
            .find_map(|key| builder.get_config_value(key));
        let tls = client::tls_for(&endpoint.unwrap_or_default(), ca_file)
            .map_err(|message| Invalid::new("ca_file", message))?;
        // The sink retries, and says why.
        let builder = builder.with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        let store = Self { bucket: bucket.into(), builder: builder.with_http_connector(Connector(tls)) };
        store.connect().map_err(|error| Invalid::new("", error)).and(Ok(store))
    }

    pub fn connect(&self) -> Result<AmazonS3, Error> {
        self.builder.clone().build()
    }

    pub fn url(&self) -> String {
        format!("s3://{}", self.bucket)
    }
}

/// The same for each try, and with no URL, which for a role holds its token.
pub fn describe(error: &Error) -> String {
    client::root_cause(error)
}

/// Whether a refusal may be for one key alone, and is not for the credentials.
pub fn is_about_key(error: &Error) -> bool {
    describe(error).ends_with("AccessDenied")
}

#[derive(Debug)]
struct Connector(ClientConfig);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> Result<HttpClient, Error> {
        Ok(HttpClient::new(Service(client::new(&self.0))))
    }
}

#[derive(Debug)]
struct Service(Client<HttpRequestBody>);

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let host = request.uri().authority().map(ToString::to_string).unwrap_or_default();
        let failed = |cause: String| HttpError::new_boxed(HttpErrorKind::Request, format!("{host}: {cause}").into());
        let patience = TIMEOUT + Duration::from_secs((request.body().content_length() / LEAST_RATE) as u64);
        let exchange = async {
            let response = self.0.request(request).await.map_err(|error| failed(client::root_cause(&error)))?;
            Ok(if response.status().is_success() {
                response.map(|body| {
                    HttpResponseBody::new(body.map_err(|error| HttpError::new(HttpErrorKind::Interrupted, error)))
                })
            } else {
                client::read_short(response).await.map(|body| error_code(&body).into())
            })
        };
        tokio::time::timeout(patience, exchange).await.map_err(|_| failed("no answer in time".into()))?
    }
}

/// The rest of an error's text quotes the request, with the key's id and the session's token.
fn error_code(body: &[u8]) -> Bytes {
    let text = String::from_utf8_lossy(body);
    let code = text.split_once("<Code>").map(|(_, rest)| rest.split(|c: char| !c.is_ascii_alphanumeric()));
    code.and_then(|mut words| words.next()).unwrap_or_default().to_owned().into()
}
