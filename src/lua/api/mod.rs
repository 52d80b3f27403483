//! The native functions. Arguments are checked on the Lua side, where errors can name the script's line.

mod capture;
mod events;
mod http;
mod shared;
mod socket;
mod text;
mod time;
mod tls;
mod workers;
mod zlib;

use super::boundary::{Call, Outcome, Results};
use super::{Scope, Settings, pcre};

pub use workers::enlist_worker;

/// What the native functions of one worker keep between calls.
pub struct State {
    sockets: socket::Sockets,
    tls: tls::Configs,
    streams: zlib::Streams,
    patterns: pcre::Patterns,
    waiters: time::Waiters,
}

impl State {
    pub fn new(settings: &Settings) -> Result<Self, String> {
        Ok(Self {
            sockets: Default::default(),
            tls: tls::Configs::new(settings.trusted_certificate.as_deref())?,
            streams: zlib::Streams::new(),
            patterns: Default::default(),
            waiters: Default::default(),
        })
    }
}

type Native = fn(&mut Call) -> Outcome;

macro_rules! natives {
    ($($module:ident: $($name:ident)*;)*) => {
        pub const NATIVES: &[(&str, Native)] = &[$($((stringify!($name), $module::$name)),*),*];
    };
}

natives! {
    http: get_variable set_variable get_headers get_header set_header get_status set_status set_method set_path
        get_body load_body set_body print get_chunk set_chunk request_facts note_unwaited;
    capture: capture;
    events: event_count get_event set_extra set_topic drop_event redact set_user check_kafka_topic emit;
    text: escape_uri unescape_uri decode_args encode_base64 decode_base64 digest crc32 find_match log report;
    time: now http_time parse_http_time sleep new_waiter await_call call_waiter set_timer is_exiting;
    shared: dict_get dict_store dict_incr dict_push dict_pop dict_length dict_expire dict_flush dict_keys dict_room;
    socket: resolve is_address open connected start_tls handshake send receive ready socket_option close;
    workers: worker_pids record replay end_init;
    zlib: zlib_open zlib_run zlib_close;
}

impl<'s> Call<'_, 's> {
    /// The request, and the place for results.
    fn request(&mut self) -> Result<(&mut Scope<'s>, &mut Results), String> {
        Ok((self.scope.as_deref_mut().ok_or("no request found")?, self.results))
    }
}

/// Success, with no result.
const DONE: Outcome = Ok(0.0);
