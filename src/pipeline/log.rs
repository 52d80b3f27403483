//! The log phase: its script runs, and the request's records are committed, before the reply's last bytes leave.

use std::time::{Duration, Instant};

use super::exchange::{Exchange, Stage};
use super::header_filter;
use crate::intake::{Ending, Unstored};
use crate::request::Refusal;
use crate::variables::View;

/// How long a large commit may wait while spilling or a sink makes room for it.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(5);

/// What to commit, besides what scripts have sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Not the record of the request itself, which says how its reply ended.
    Events,
    All,
}

pub async fn run(exchange: &mut Exchange) -> Result<(), Refusal> {
    run_handler(exchange);
    let committed = commit(exchange, Extent::All).await;
    exchange.enter(Stage::Logged);
    committed
}

/// The same for a request that is dropped before its end.
pub fn run_if_abandoned(exchange: &mut Exchange) {
    if !exchange.has_reached(Stage::Logged) {
        exchange.refusal.get_or_insert(Refusal::Abandoned);
        run_handler(exchange);
        let _ = try_commit(exchange, Extent::All, false);
    }
}

fn run_handler(exchange: &mut Exchange) {
    if exchange.enter(Stage::Logging) && exchange.request.depth == 0 {
        let ran = exchange.run_now(exchange.route.and_then(|route| route.lua.log));
        header_filter::refuse_on_error(exchange, ran.map(drop));
    }
}

pub async fn commit(exchange: &mut Exchange, extent: Extent) -> Result<(), Refusal> {
    match try_commit(exchange, extent, true) {
        Ok(()) => Ok(()),
        Err(Unstored::Refused(refusal)) => Err(refusal),
        Err(Unstored::MustWait(size)) => Box::pin(commit_once_there_is_room(exchange, extent, size)).await,
    }
}

async fn commit_once_there_is_room(exchange: &mut Exchange, extent: Extent, size: usize) -> Result<(), Refusal> {
    let (deadline, fits_in_memory) = (Instant::now() + PATIENCE, exchange.request.hold.resize(exchange.size()).is_ok());
    loop {
        let may_wait = fits_in_memory && Instant::now() < deadline;
        if !may_wait || exchange.worker.store.writer.borrow().admit(size).is_ok() {
            match try_commit(exchange, extent, may_wait) {
                Ok(()) => return Ok(()),
                Err(Unstored::Refused(refusal)) => return Err(refusal),
                Err(Unstored::MustWait(_)) => {}
            }
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn try_commit(exchange: &mut Exchange, extent: Extent, may_wait: bool) -> Result<(), Unstored> {
    let Exchange { worker, home, request, reply, identity, values, intake, script, outlet, .. } = exchange;
    let script_error = script.as_ref().and_then(|script| script.error());
    // A client that is told of the failure will send its request again.
    let has_hidden_failure = script_error.is_some() && reply.status.as_u16() < 500;
    let recording = home.and_then(|route| route.recording.as_ref());
    let recording = recording.or(worker.gateway.script_failures.as_ref().filter(|_| has_hidden_failure));
    let ending = Ending {
        recording: recording.filter(|recording| extent == Extent::All || recording.takes_events),
        view: View { streamed: outlet.streamed, ..View::new(request, reply, identity, values) },
        treatment: worker.gateway.treatment(),
        policy: worker.gateway.policy(),
        refusal: exchange.refusal,
        script_error,
        has_hidden_failure,
        is_for_app: exchange.is_for_app,
        may_wait,
    };
    intake.commit(&worker.store, &ending)
}
