//! Every way in which the gateway turns a request down: its status, its metric label and what the client reads.

use std::error::Error;
use std::io;

use hyper::StatusCode;

macro_rules! refusals {
    ($($variant:ident = $status:literal, $label:literal, $message:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Refusal { $($variant),* }

        impl Refusal {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn status(self) -> StatusCode {
                StatusCode::from_u16(match self { $(Self::$variant => $status),* }).expect("a valid status")
            }

            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label),* }
            }

            pub fn message(self) -> &'static str {
                match self { $(Self::$variant => concat!($message, "\n")),* }
            }
        }
    };
}

refusals! {
    Malformed = 400, "malformed", "The request is not valid HTTP.";
    BadProxyHeader = 400, "bad_proxy_header", "A trusted proxy must start with a PROXY protocol header.";
    TlsFailed = 400, "tls_failed", "The TLS handshake failed.";
    Abandoned = 400, "abandoned", "The request ended before it was complete.";
    BadRedirect = 400, "bad_redirect", "The link does not lead to an http or https URL on one of redirect_hosts.";
    BadUploadName = 400, "bad_upload_name", "A resident PHP worker cannot take a file in a field such as `a[name]`.";
    WrongKey = 401, "wrong_key", "The write key is missing, or is not in write_keys or in the keys of one of the route's sources.";
    OriginNotAllowed = 403, "origin_not_allowed", "The page's origin is not in allowed_origins.";
    Forbidden = 403, "forbidden", "Forbidden.";
    NotFound = 404, "not_found", "404 Not Found";
    MethodNotAllowed = 405, "method_not_allowed", "This path does not take that method.";
    HeadTimeout = 408, "head_timeout", "The request's head took longer than head_timeout.";
    BodyTimeout = 408, "body_timeout", "The request's body stalled for longer than body_timeout.";
    BodyTooLarge = 413, "body_too_large", "The body is larger than max_body.";
    InflatedTooLarge = 413, "inflated_too_large", "The body inflates to more than max_inflated.";
    TooManyEvents = 413, "too_many_events", "The batch holds more than max_events.";
    TooManyFields = 413, "too_many_fields", "The form holds more than 65,536 fields.";
    FormTooLarge = 413, "form_too_large",
        "The form has more fields than max_input_vars or more files than max_file_uploads, or a field holds binary data.";
    NestedTooDeep = 413, "nested_too_deep", "The JSON is nested deeper than max_depth.";
    RecordsTooLarge = 413, "records_too_large",
        "The records would be larger than max_records, or than records_allowance plus records_ratio times the request's inflated size.";
    CommitTooLarge = 413, "commit_too_large", "The records are too large for the journal's memory_limit.";
    UriTooLong = 414, "uri_too_long", "The request line is longer than max_head.";
    HeadTooLarge = 431, "head_too_large", "The request's head is larger than max_head.";
    InternalError = 500, "internal_error", "The gateway failed to handle this request.";
    ScriptFailed = 500, "script_failed", "500 Internal Server Error: a Lua script failed.";
    UnknownRoute = 500, "unknown_route", "500 Internal Server Error: a script chose a route that does not exist.";
    RedirectLoop = 500, "redirect_loop", "500 Internal Server Error: scripts redirected this request in a loop.";
    PhpError = 500, "php_error", "500 Internal Server Error: the PHP app failed.";
    PhpFailed = 502, "php_failed", "PHP did not complete its reply.";
    PhpTimeout = 504, "php_timeout", "PHP sent nothing within read_timeout.";
    UpstreamFailed = 502, "upstream_failed", "The upstream could not be reached, or did not complete its reply.";
    UpstreamTimeout = 504, "upstream_timeout", "The upstream did not answer within connect_timeout or read_timeout.";
    PhpQueueFull = 503, "php_queue_full", "PHP's queue is at max_queue. Retry later.";
    PhpQueueTimeout = 503, "php_queue_timeout", "No PHP worker came free within queue_timeout. Retry later.";
    TempFilesFull = 503, "temp_files_full", "Uploads have filled max_temp_files, or the disk. Retry later.";
    BuffersFull = 503, "buffers_full", "Other requests have filled max_buffered. Retry later.";
    ConnectionsFull = 503, "connections_full", "The gateway is at max_connections. Retry later.";
    RateLimited = 503, "rate_limited", "The source is past its rate_limit. Retry later.";
    JournalFull = 503, "journal_full", "The journal is at memory_limit. Retry later.";
}

impl Refusal {
    /// hyper reports broken chunk framing as invalid input; any other failure means that the client left.
    pub fn of_body_error(error: &hyper::Error) -> Self {
        match error.source().and_then(|source| source.downcast_ref::<io::Error>()).map(io::Error::kind) {
            Some(io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData) => Self::Malformed,
            _ => Self::Abandoned,
        }
    }
}
