//! Resident workers: php-cli processes that keep an app booted, and speak RoadRunner's protocol on stdin and stdout.
//!
//! A request becomes a `context` and a body in one `frame`, which a `call` writes to a leased worker's `pipes`. A
//! `turn` follows what comes back.

mod boot;
mod call;
mod context;
mod frame;
mod pipes;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use boot::boot;
pub use pipes::{Pipes, Remote};

use super::output::{Output, Source};
use super::pool::Scaling;
use super::script::Script;
use super::{Pool, form, head};
use crate::request::{Hold, Refusal, Reply, Request};
use call::{Call, Message};
use context::Context;

/// What a pool with a `worker` has beyond the others.
pub struct Settings {
    pub script: PathBuf,
    pub forms: form::Rules,
    pub raw_body: bool,
    pub max_memory: Option<usize>,
    pub boot_url: Option<hyper::Uri>,
    pub boot_timeout: Duration,
}

impl Pool {
    pub(super) async fn run_resident(
        &'static self,
        (settings, scaling): (&Settings, &Scaling),
        script: &Script,
        request: &Request,
        extra: &[(&str, &[u8])],
        reply: &mut Reply,
    ) -> Result<Option<Output>, Refusal> {
        let buffers = &request.link.account.buffers;
        let (message, _memory) = self.message(settings, request, extra).await?;
        // Every worker may have died while idle, or may want to be replaced.
        for _ in 0..=scaling.max_children {
            let lease = self.lease(scaling, request, script).await?;
            let Some(mut call) = Call::begin(self, lease, &message, buffers.hold()).await? else { continue };
            if !call.read_head(&request.head.method, reply).await? {
                continue;
            }
            reply.body = call.take_received()?;
            if call.has_more() {
                let max_file = head::reply_buffer(reply, self.settings.written.max_reply_buffer);
                return Ok(Some(Output::start(call, buffers, max_file)));
            }
            tokio::task::spawn_local(call.wait_for_end());
            return Ok(None);
        }
        self.log.write(b"no worker would take a request");
        Err(Refusal::PhpFailed)
    }

    /// With the hold that counts it.
    async fn message(
        &self,
        settings: &Settings,
        request: &Request,
        extra: &[(&str, &[u8])],
    ) -> Result<(Message, Hold), Refusal> {
        let form = if settings.raw_body { None } else { Box::pin(form::parse(request, &settings.forms)).await? };
        let mut context = Context::of(request, settings.forms.max_input_vars);
        context.parsed = form.is_some();
        let (body, file, tree, folder, mut memory) = match form {
            Some(form) => (Bytes::from(form.fields), None, form.uploads, form.folder, form.memory),
            None => {
                let memory = request.link.account.buffers.hold();
                (request.body.bytes().clone(), request.body.file().cloned(), None, None, memory)
            }
        };
        context.uploads = tree.as_deref();
        context.attributes.extend(extra.iter().map(|(name, id)| (*name, String::from_utf8_lossy(id))));
        context.attributes.insert("BEACONGATE_REQUEST_ID", request.id.to_string().into());
        let length = file.as_ref().map_or(body.len() as u64, |file| file.length());
        let opening = frame::request(&context.encode(), length).ok_or(Refusal::BodyTooLarge)?;
        memory.try_grow(opening.len(), true);
        Ok((Message { opening: opening.into(), body, file, uploads: folder.map(Arc::new) }, memory))
    }
}
