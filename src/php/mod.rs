//! The PHP fallback: what nginx and php-fpm do between them.
//!
//! A request is resolved to a file (`script`), leases a worker (`pool`), and is sent over that worker's kept
//! FastCGI connection (`call`), or to an app that stays booted (`resident`). The processes themselves belong
//! to the pool's `warden`.

mod array;
mod call;
mod fastcgi;
mod form;
mod head;
mod layout;
mod meter;
mod multipart;
mod output;
mod pool;
mod resident;
mod script;
mod settings;
mod socket;
mod status;
mod variables;
pub mod warden;

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use tokio::net::{TcpStream, UnixStream};

pub use meter::Meter;
pub use pool::Owner;
pub use script::Target;
pub use settings::Written as Settings;

use crate::os::opener::Opener;
use crate::request::{Buffers, Refusal, Reply, Request};
use crate::units::PeerAddress;
use call::{Call, Connection};
use fastcgi::RequestId;
use output::Output;
use script::Script;
use settings::Backend;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// `[php.NAME]`
pub struct Pool {
    settings: settings::Settings,
    roster: pool::Roster,
    log: crate::logging::RateLog,
    /// What a script logs to say that its reply is finished. Nobody can guess it.
    finish_signal: String,
}

impl Pool {
    pub fn new(settings: settings::Settings) -> Self {
        let finish_signal = format!("beacongate:finish:{:032x}", rand::random::<u128>());
        Self {
            roster: pool::Roster::default(),
            log: crate::logging::RateLog::new(format!("php {}", settings.name)),
            finish_signal,
            settings,
        }
    }

    /// Opens files with the rights of the pool's user.
    pub fn opener(&self) -> &Opener {
        &self.settings.opener
    }

    pub fn fastcgi_params(&self) -> &BTreeMap<String, String> {
        &self.settings.written.fastcgi_params
    }

    /// What the request's path names. `None` is one of the pool's own pages, with which `reply` is then filled in.
    pub fn resolve(&self, request: &Request, reply: &mut Reply) -> Result<Option<Target>, Refusal> {
        Ok(match (status::page_asked_for(&self.settings, request)?, &self.settings.backend) {
            (Some(page), Backend::Own(processes)) => {
                status::answer(page, self, processes, request.query(), reply);
                None
            }
            (Some(_), Backend::Pass(_)) => Some(Target::Script(self.settings.layout.page(&request.path))),
            (None, _) => {
                Some(match (self.settings.layout.resolve(&request.path, Timestamp::now()), self.settings.resident()) {
                    // No file of the root runs. The app answers for whatever is not sent as it is.
                    (Target::Script(_) | Target::Nothing, Some(resident)) => {
                        Target::Script(self.settings.layout.page(resident.script.as_os_str().as_bytes()))
                    }
                    (target, _) => target,
                })
            }
        })
    }

    /// Fills in the reply as far as it is known, and returns the rest. `extra` holds more variables for the script.
    /// Only what this calls knows which protocol a worker speaks.
    pub async fn run(
        &'static self,
        script: &Script,
        request: &Request,
        extra: &[(&str, &[u8])],
        reply: &mut Reply,
    ) -> Result<Option<Output>, Refusal> {
        if let Backend::Own(processes) = &self.settings.backend
            && let Some(resident) = &processes.resident
        {
            return Box::pin(self.run_resident((resident, &processes.scaling), script, request, extra, reply)).await;
        }
        let buffers = &request.link.account.buffers;
        let mut call = self.call(request, script, extra, buffers).await?;
        call.read_head(reply).await?;
        reply.body = call.take_received()?;
        if call.has_more() {
            let max_file = head::reply_buffer(reply, self.settings.written.max_reply_buffer);
            return Ok(Some(Output::start(call, buffers, max_file)));
        }
        if !call.has_ended() {
            tokio::task::spawn_local(call.wait_for_end());
        }
        Ok(None)
    }

    async fn call(
        &'static self,
        request: &Request,
        script: &Script,
        extra: &[(&str, &[u8])],
        buffers: &Rc<Buffers>,
    ) -> Result<Call, Refusal> {
        let id = RequestId::random();
        let is_own = matches!(self.settings.backend, Backend::Own(_));
        // A kept connection would pin one of php-fpm's workers for good.
        let mut opening = fastcgi::Opening::new(id, is_own);
        variables::write(&mut opening, request, script, extra);
        let mut opening = opening.finish().ok_or(Refusal::HeadTooLarge)?;
        // php-cgi reads no more of a body than its length. It would spend a system call to skip the end of an empty one.
        let reads_none =
            is_own && request.body.length() == 0 && extra.iter().all(|(name, _)| *name != "CONTENT_LENGTH");
        if request.body.file().is_none() && !reads_none {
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
                Backend::Own(processes) => Connection::Leased(self.lease(&processes.scaling, request, script).await?),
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
