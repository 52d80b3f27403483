//! The log phase: commits the request's records to the journal, before the reply's last bytes leave.

use std::mem;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use hyper::header::{COOKIE, REFERER, USER_AGENT};

use super::route::{Content, Route, Topics};
use super::{Exchange, script};
use crate::beacon::privacy::Consent;
use crate::beacon::{self, Batch};
use crate::journal;
use crate::lua::{Outbox, Template};
use crate::record::{self, Access, Envelope, Fault, Record, Rejection};
use crate::request::Refusal;
use crate::tail::Kind;
use crate::units::KIB;

/// What nginx logs for a client that left.
const CLIENT_CLOSED: u16 = 499;

/// A commit above this size may wait for room in the journal, for so long.
const LARGE_COMMIT: usize = 256 * KIB;
const PATIENCE: Duration = Duration::from_secs(2);
/// More than a record's own fields take, besides the headers and the path.
const ENVELOPE: usize = 512;

/// Lets a large batch wait while spilling or a sink makes room for its records.
pub async fn wait_for_room(exchange: &mut Exchange) {
    let Exchange { worker, request, batch, .. } = &*exchange;
    if batch.events.len() < 2 && batch.text.len() < LARGE_COMMIT {
        return;
    }
    let envelope = ENVELOPE + request.header(USER_AGENT).len() + request.header(REFERER).len() + request.path.len();
    let size = batch.text.len() + batch.repeated_size() + batch.events.len() * envelope;
    let writer: &_ = &worker.writer;
    let must_wait = || size > LARGE_COMMIT && matches!(writer.borrow().admit(size), Err(journal::Full::Limit));
    if must_wait() && exchange.request.hold.resize(exchange.size()).is_ok() {
        let deadline = Instant::now() + PATIENCE;
        while must_wait() && Instant::now() < deadline {
            Box::pin(tokio::time::sleep(Duration::from_millis(5))).await;
        }
    }
}

pub fn run(exchange: &mut Exchange) -> Result<(), Refusal> {
    exchange.is_logged = true;
    let handler = exchange.route.and_then(|route| route.lua.log).filter(|_| exchange.request.depth == 0);
    if let Err(refusal) = script::run_now(exchange, handler) {
        exchange.refuse(refusal);
    }
    commit(exchange)
}

/// Commits the request's records, unless that has been done, together with what its scripts have sent.
pub fn commit(exchange: &mut Exchange) -> Result<(), Refusal> {
    let context = exchange.context.as_mut();
    let (outbox, lost_records) =
        context.map(|context| (mem::take(&mut context.outbox), context.lost_records.clone())).unwrap_or_default();
    if let Some(refusal) = lost_records.as_ref().and_then(|shared| shared.get()) {
        return Err(refusal);
    }
    let outcome = commit_with(exchange, outbox);
    lost_records.inspect(|shared| shared.set(outcome.is_err().then_some(Refusal::JournalFull)));
    outcome
}

fn commit_with(exchange: &mut Exchange, mut outbox: Outbox) -> Result<(), Refusal> {
    let route = exchange.beacon_route.or(exchange.route).filter(|_| !mem::replace(&mut exchange.is_committed, true));
    let Some((route @ Route { topics: Some(topics), .. }, access)) =
        route.and_then(|route| Some((route, prepare(exchange, route)?)))
    else {
        return exchange.worker.store(0, |_| {}, &outbox, exchange.request.time.as_millisecond());
    };
    let beacon = if let Content::Beacon(beacon) = &route.content { Some(beacon) } else { None };
    let limit = exchange.call.as_ref().and_then(|call| call.record_limit);
    let limit = beacon.map_or(usize::MAX, |beacon| limit.unwrap_or_else(|| beacon.record_limit(&exchange.request)));
    if let Some(format) = &route.format {
        as_recorded(exchange, |exchange| write_lines(exchange, format, topics, limit, &mut outbox))?;
    }
    let dialect = beacon.and_then(|beacon| beacon.dialect).map_or("", |dialect| dialect.name);
    write_records(exchange, topics, dialect, access, limit, &outbox)
}

/// Makes the batch what is to be recorded. `None` if nothing is; `Some(None)` for a beacon.
fn prepare(exchange: &mut Exchange, route: &Route) -> Option<Option<Access>> {
    route.topics.as_ref()?;
    if exchange.identity.consent == Consent::OptedOut {
        exchange.worker.opted_out.add(1);
        return None;
    }
    let Exchange { request, batch, context, refusal, .. } = exchange;
    if !matches!(route.content, Content::Beacon(_)) {
        // A line in a `format` has no `params`, so none can keep it from being written.
        let query = if route.format.is_some() { b"" } else { request.query() };
        *batch = Batch { extra: mem::take(&mut batch.extra), ..beacon::params_only(query) };
        return Some(Some(Access {
            status: if *refusal == Some(Refusal::Abandoned) { CLIENT_CLOSED } else { exchange.reply.status.as_u16() },
            bytes: exchange.streamed + exchange.reply.body.len() as u64,
            duration: request.started.elapsed(),
        }));
    }
    // The client was told to send it again, or that it never can.
    let is_refused = exchange.is_denied || !matches!(refusal, None | Some(Refusal::Abandoned | Refusal::ScriptFailed));
    if is_refused || batch.events.is_empty() {
        return None;
    }
    if let Some(error) = context.as_ref().and_then(|context| context.error()) {
        batch.events = vec![Rejection::new(Fault::ScriptError, error, &exchange.input).into()];
    }
    Some(None)
}

/// Runs `write` with the request's addresses and cookies as the privacy settings let them be recorded.
fn as_recorded<T>(exchange: &mut Exchange, write: impl FnOnce(&mut Exchange) -> T) -> T {
    let (privacy, consent, request) = (&exchange.worker.site.privacy, exchange.identity.consent, &mut exchange.request);
    let mask = |address| privacy.address(address, consent).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    let mut link = request.link.beside();
    link.peer.set_ip(mask(link.peer.ip()));
    let (client, link) = (request.client, mem::replace(&mut request.link, link.into()));
    request.client = mask(client);
    if consent == Consent::Anonymous {
        request.head.headers.remove(COOKIE);
    }
    let written = write(exchange);
    (exchange.request.client, exchange.request.link) = (client, link);
    written
}

/// Replaces the accepted events' records with lines in the route's format.
fn write_lines(
    exchange: &mut Exchange,
    format: &Template,
    topics: &'static Topics,
    limit: usize,
    outbox: &mut Outbox,
) -> Result<(), Refusal> {
    let (scope, limit, mut is_wanted) = (exchange.scope(), limit.saturating_add(outbox.size()), true);
    for index in 0..scope.batch.events.len() {
        let event = &scope.batch.events[index];
        if event.rejection.is_some() || event.is_dropped {
            continue;
        }
        if mem::replace(&mut is_wanted, format.is_per_event()) {
            let key = event.visitor.as_deref().map_or(scope.identity.visitor.as_bytes(), str::as_bytes);
            outbox.push(
                event.topic.unwrap_or(&topics.accepted),
                key,
                format.render(&scope, scope.batch.slice(&event.json)),
            );
        }
        if outbox.size() > limit {
            return Err(Refusal::RecordsTooLarge);
        }
        scope.batch.events[index].is_dropped = true;
    }
    Ok(())
}

fn write_records(
    exchange: &Exchange,
    topics: &Topics,
    dialect: &str,
    access: Option<Access>,
    limit: usize,
    outbox: &Outbox,
) -> Result<(), Refusal> {
    let Exchange { worker, request, identity, batch, .. } = exchange;
    let privacy = &worker.site.privacy;
    let [headers, cookies] = &privacy.extras(&request.head.headers, identity.consent);
    let mut frame = worker.frame.borrow_mut();
    frame.set(&Envelope {
        request_id: request.id,
        time: request.time,
        ip: privacy.address(request.client, identity.consent),
        method: request.head.method.as_str(),
        host: request.host(),
        path: &request.path,
        dialect,
        ua: request.header(USER_AGENT),
        referer: request.header(REFERER),
        uuid: identity.visitor.as_bytes(),
        ssid: identity.session.as_bytes(),
        ucid: &identity.user,
        new_visitor: identity.visitor.novelty(),
        new_session: identity.session.novelty(),
        params: batch.slice(&batch.params),
        params_repeated: batch.slice(&batch.params_repeated),
        headers,
        cookies,
        access,
    });
    let records = || batch.records(&topics.accepted, &topics.rejected);

    let (mut payloads, mut size) = (0, 0);
    for record in records() {
        let length = frame.pieces(&record, |pieces| pieces.iter().map(|piece| piece.len()).sum());
        payloads += length;
        size += journal::entry_size(record.topic, key(exchange, &record), length);
    }
    if payloads > limit {
        return Err(Refusal::RecordsTooLarge);
    }

    let time = request.time.as_millisecond();
    let fill = |commit: &mut journal::Commit| {
        for record in records() {
            let kind =
                if matches!(record.content, record::Content::Rejected(_)) { Kind::Rejected } else { Kind::Accepted };
            frame.pieces(&record, |pieces| {
                commit.push(record.topic, key(exchange, &record), time, pieces);
                worker.tap.borrow_mut().offer(kind, time, record.topic, pieces);
            });
        }
    };
    worker.store(size, fill, outbox, time)?;
    worker.count_events(batch);
    Ok(())
}

fn key<'a>(exchange: &'a Exchange, record: &Record<'a>) -> &'a [u8] {
    record.visitor.map_or(exchange.identity.visitor.as_bytes(), str::as_bytes)
}
