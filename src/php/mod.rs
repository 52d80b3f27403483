//! The PHP fallback: what nginx and php-fpm do between them.
//!
//! A request is resolved to a file (`script`), leases a worker (`pool`), and is sent over that worker's kept
//! FastCGI connection (`call`). The processes themselves belong to the pool's `warden`.

mod call;
mod fastcgi;
mod files;
mod head;
mod meter;
mod output;
mod pool;
mod script;
mod settings;
mod socket;
mod status;
mod variables;
pub mod warden;

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use tokio::net::{TcpStream, UnixStream};

pub use files::opener;
pub use meter::Meter;
pub use pool::Owner;
pub use settings::Written as Settings;

use crate::request::{Buffers, Refusal, Reply, Request};
use crate::units::PeerAddress;
use call::{Call, Connection};
use fastcgi::RequestId;
use output::Output;
use script::{Script, Target};
use settings::Backend;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PATH_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// `[php.NAME]`
pub struct Pool {
    settings: settings::Settings,
    roster: pool::Roster,
    log: crate::metrics::RateLog,
    /// What a script logs to say that its reply is finished. Nobody can guess it.
    finish_signal: String,
}

/// What is still to come of a reply.
pub enum Rest {
    Script(Output),
    File(files::FileBody),
}

impl Rest {
    /// The next part, and whether it is the last.
    pub async fn next(&mut self) -> Result<(Bytes, bool), Refusal> {
        match self {
            Self::Script(output) => output.next().await,
            Self::File(file) => file.next().await,
        }
    }
}

impl Pool {
    pub fn new(settings: settings::Settings) -> Self {
        let finish_signal = format!("beacongate:finish:{:032x}", rand::random::<u128>());
        Self {
            roster: pool::Roster::default(),
            log: crate::metrics::RateLog::new(format!("php {}", settings.name)),
            finish_signal,
            settings,
        }
    }

    /// Fills in the reply as far as it is known. `identity` holds more variables for the script.
    pub async fn respond(
        &'static self,
        request: &Request,
        identity: &[(&str, &[u8])],
        reply: &mut Reply,
        buffers: &Rc<Buffers>,
    ) -> Result<Option<Rest>, Refusal> {
        let script = match (status::page_asked_for(&self.settings, request)?, &self.settings.backend) {
            (Some(page), Backend::Own(processes)) => {
                status::answer(page, self, processes, request.query(), reply);
                return Ok(None);
            }
            (Some(_), Backend::Pass(_)) => Script { name: request.path.clone(), path_info: Vec::new() },
            (None, _) => match self.settings.layout.resolve(&request.path) {
                Target::Script(script) => script,
                Target::File(path) => {
                    let body = Box::pin(files::respond(&self.settings.opener, &path, request, reply, buffers)).await?;
                    return Ok(body.map(Rest::File));
                }
                Target::Folder => return Ok(redirect_into_folder(request, reply)),
                Target::Nothing => return Err(Refusal::NotFound),
            },
        };

        let mut call = self.call(request, &script, identity, buffers).await?;
        call.read_head(reply).await?;
        reply.body = call.take_received()?;
        if call.has_more() {
            return Ok(Some(Rest::Script(Output::start(call, buffers, self.settings.max_reply_buffer))));
        }
        if !call.has_ended() {
            tokio::task::spawn_local(call.run_out());
        }
        Ok(None)
    }

    async fn call(
        &'static self,
        request: &Request,
        script: &Script,
        identity: &[(&str, &[u8])],
        buffers: &Rc<Buffers>,
    ) -> Result<Call, Refusal> {
        let id = RequestId::random();
        // A kept connection would pin one of php-fpm's workers for good.
        let mut opening = fastcgi::Opening::new(id, matches!(self.settings.backend, Backend::Own(_)));
        variables::write(&mut opening, &self.settings, request, script, identity);
        let mut opening = opening.finish().ok_or(Refusal::HeadTooLarge)?;
        if request.body.file().is_none() {
            fastcgi::append_body(&mut opening, id, request.body.bytes(), true);
        }
        let opening = Bytes::from(opening);
        // Workers can die between requests, even all at once. Until that is noticed, a request is offered each.
        let tries = match &self.settings.backend {
            Backend::Own(processes) => processes.scaling.max_children + 1,
            Backend::Pass(_) => 1,
        };
        for _ in 0..tries {
            let mut memory = buffers.hold();
            memory.try_grow(opening.len(), true);
            let connection = match &self.settings.backend {
                Backend::Own(processes) => Connection::Leased(self.lease(processes, request, script).await?),
                Backend::Pass(address) => Connection::Passed(Box::pin(self.connect(address)).await?),
            };
            let mut call =
                Call::new(self, connection, id, opening.clone(), request.body.file().map(Into::into), memory);
            if call.begin().await {
                return Ok(call);
            }
        }
        Err(Refusal::PhpFailed)
    }

    async fn connect(&self, address: &PeerAddress) -> Result<socket::Socket, Refusal> {
        let connecting = async {
            match address {
                PeerAddress::Unix(path) => socket::Socket::new(UnixStream::connect(path).await?.into_std()?, None),
                PeerAddress::Tcp(name) => {
                    let stream = TcpStream::connect(name).await?;
                    stream.set_nodelay(true)?;
                    socket::Socket::new(stream.into_std()?, None)
                }
            }
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(Into::into).flatten();
        connected.map_err(|error| {
            self.log.write(format!("cannot connect to {address}: {error}").as_bytes());
            Refusal::PhpFailed
        })
    }

    fn is_finish_signal(&self, text: &[u8]) -> bool {
        text.trim_ascii() == self.finish_signal.as_bytes()
    }
}

fn redirect_into_folder(request: &Request, reply: &mut Reply) -> Option<Rest> {
    let query = request.head.uri.query().map_or(String::new(), |query| format!("?{query}"));
    let location = format!("{}/{query}", percent_encode(&request.path, PATH_ESCAPES));
    reply.status = StatusCode::MOVED_PERMANENTLY;
    reply.headers.extend(HeaderValue::try_from(location).map(|location| (LOCATION, location)));
    None
}
