//! The log phase: commits the request's records to the journal, before the reply's last bytes leave.

use hyper::header::{REFERER, USER_AGENT};

use super::Exchange;
use super::route::{Content, Topics};
use crate::beacon;
use crate::journal;
use crate::metrics::Throttle;
use crate::record::{Access, Envelope, Record};
use crate::request::Refusal;

/// What nginx logs for a client that left.
const CLIENT_CLOSED: u16 = 499;

pub fn run(exchange: &mut Exchange) -> Result<(), Refusal> {
    exchange.is_logged = true;
    let Some((route, topics)) = exchange.route.and_then(|route| Some((route, route.topics.as_ref()?))) else {
        return Ok(());
    };
    match &route.content {
        // The client was told to send it again, or that it never can.
        Content::Beacon(_) if exchange.refusal.is_some_and(|refusal| refusal != Refusal::Abandoned) => Ok(()),
        Content::Beacon(_) if exchange.batch.events.is_empty() => Ok(()),
        Content::Beacon(beacon) => {
            let sent = exchange.request.query().len() + exchange.request.body.bytes().len();
            commit(exchange, topics, None, beacon.record_limit(sent))
        }
        _ => {
            exchange.batch = beacon::params_only(exchange.request.query());
            let has_left = exchange.refusal == Some(Refusal::Abandoned);
            let access = Access {
                status: if has_left { CLIENT_CLOSED } else { exchange.reply.status.as_u16() },
                bytes: exchange.streamed + exchange.reply.body.len() as u64,
                duration: exchange.request.started.elapsed(),
            };
            commit(exchange, topics, Some(access), usize::MAX)
        }
    }
}

fn commit(exchange: &Exchange, topics: &Topics, access: Option<Access>, limit: usize) -> Result<(), Refusal> {
    let Exchange { worker, request, identity, batch, .. } = exchange;
    let mut frame = worker.frame.borrow_mut();
    frame.set(&Envelope {
        request_id: request.id,
        time: request.time,
        ip: Some(request.client),
        method: request.head.method.as_str(),
        host: request.host(),
        path: &request.path,
        ua: request.header(USER_AGENT),
        referer: request.header(REFERER),
        uuid: identity.visitor.as_bytes(),
        ssid: identity.session.as_bytes(),
        ucid: &identity.user,
        new_visitor: identity.visitor.novelty(),
        new_session: identity.session.novelty(),
        params: batch.slice(&batch.params),
        params_repeated: batch.slice(&batch.params_repeated),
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
    let mut writer = worker.writer.borrow_mut();
    let committed = writer.commit(size, |commit| {
        for record in records() {
            frame.pieces(&record, |pieces| commit.push(record.topic, key(exchange, &record), time, pieces));
        }
    });
    if let Err(full) = committed {
        static LOG: Throttle = Throttle::new();
        if LOG.allows() {
            tracing::warn!("answering 503, with no room for {size} bytes: {full}");
        }
        return Err(Refusal::JournalFull);
    }
    worker.count_events(batch);
    Ok(())
}

fn key<'a>(exchange: &'a Exchange, record: &Record<'a>) -> &'a [u8] {
    record.visitor.map_or(exchange.identity.visitor.as_bytes(), str::as_bytes)
}
