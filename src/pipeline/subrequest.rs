//! What scripts need of the pipeline: subrequests, and commits that belong to no request.

use bytes::BufMut;
use futures_util::future::LocalBoxFuture;
use http_body_util::BodyExt;
use hyper::header::CONNECTION;

use super::exchange::Exchange;
use super::worker::Worker;
use super::{life, produce};
use crate::journal::Entries;
use crate::lua::{Captured, Runtime, Services, Subrequest};
use crate::request::{Refusal, Reply};
use crate::units::MIB;

const MAX_CAPTURED: usize = 64 * MIB;

impl Worker {
    /// Runs the scripts' `init`. `place` is this worker's number, and how many there are.
    pub fn start_lua(&'static self, place: (usize, usize)) -> anyhow::Result<()> {
        if !self.gateway.program.is_empty() {
            let _ = self.lua.set(Runtime::start(&self.gateway.program, self, place)?);
        }
        Ok(())
    }
}

impl Services for Worker {
    fn capture(&'static self, subrequest: Subrequest) -> LocalBoxFuture<'static, Captured> {
        let Subrequest { request, identity, intake, values, context } = subrequest;
        let mut exchange = Exchange::new(self, request);
        (exchange.identity, exchange.intake, exchange.values) = (identity, intake, values);
        exchange.script = Some(Box::new(context));
        Box::pin(async move {
            let Ok(response) = life::run(exchange, produce).await else {
                return Captured { reply: Refusal::ScriptFailed.into(), is_truncated: true };
            };
            let ((mut head, mut body), mut bytes) = (response.into_parts(), Vec::new());
            let mut hold = self.buffers.hold();
            let is_truncated = loop {
                match body.frame().await {
                    Some(Ok(frame)) if bytes.len() < MAX_CAPTURED && hold.resize(bytes.capacity()).is_ok() => {
                        frame.into_data().into_iter().for_each(|part| bytes.put(part))
                    }
                    end => break end.is_some(),
                }
            };
            head.headers.remove(CONNECTION);
            let reply = Reply { status: head.status, headers: head.headers, body: bytes.into(), is_status_page: false };
            Captured { reply, is_truncated }
        })
    }

    fn commit(&self, outbox: &Entries) -> bool {
        self.store.commit(0, |_| {}, outbox, false).is_ok()
    }
}
