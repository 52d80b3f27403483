//! The access phase: who is asking, and with which events.

use std::mem;
use std::num::NonZero;
use std::sync::LazyLock;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{CONTENT_ENCODING, USER_AGENT};
use tokio::sync::Semaphore;

use super::route::{Beacon, Content};
use super::{Exchange, Halt, Worker, script, sdk};
use crate::beacon::identity::{self, Id, Identity, Mode};
use crate::beacon::privacy::Consent;
use crate::beacon::{self, Batch, Input, Limits};
use crate::request::{BodyLimits, Refusal, Request};
use crate::units::KIB;

/// A body that is or inflates to more than this is decoded off the worker, so that pixels do not wait for it.
const LARGE_BODY: usize = 256 * KIB;
/// Each large decoding holds a few copies of its body, so only some run at once: too few to take
/// all the cores from the workers and the sinks.
static LARGE_DECODINGS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get).div_ceil(2).min(8)));
const PHP_BODY_IN_MEMORY: usize = 128 * KIB;
const MAX_NAMED_VISITOR: usize = 128;

/// Reads all that the client sent. It comes before any script, so that none can end a beacon unrecorded by mistake.
pub async fn admit(exchange: &mut Exchange) -> Result<(), Refusal> {
    let (worker, route) = (exchange.worker, exchange.route());
    if let Content::Beacon(Beacon { dialect: Some(dialect), .. }) = route.content {
        sdk::open(exchange, dialect);
    }
    // A redirect or a subrequest keeps the ids that have been made.
    if exchange.identity.visitor.novelty().is_none() && exchange.beacon_route.is_none() {
        let wants_settings = exchange.call.as_ref().is_some_and(|call| !call.endpoint.has_events());
        let mode = if wants_settings { Mode::Off } else { route.identity };
        let earlier = mem::replace(&mut exchange.identity, identify(worker, &exchange.request, mode));
        if !earlier.user.is_empty() {
            exchange.identity.user = earlier.user;
        }
    }
    let request = &mut exchange.request;
    // A click's `Referer` is any page that holds the link.
    if matches!(route.content, Content::Beacon(Beacon { redirect: None, .. }))
        && !worker.site.privacy.allows_origin(&request.head.headers)
    {
        return Err(Refusal::OriginNotAllowed);
    }
    let in_memory = if matches!(route.content, Content::Php(_)) { PHP_BODY_IN_MEMORY } else { usize::MAX };
    let limits = BodyLimits { max_body: route.max_body, in_memory, timeout: worker.site.body_timeout };
    // Boxed, like all that a pixel never waits for, so that its future stays small.
    if request.body.is_unread() || request.body.length() > 0 {
        Box::pin(request.read_body(limits)).await?;
    }

    // Events that a script has sent on to another beacon route stay as they are, and take that route's topics.
    if let (Some(Content::Beacon(earlier)), Content::Beacon(beacon)) =
        (exchange.beacon_route.map(|route| &route.content), &route.content)
        && (request.body.bytes().is_empty() || earlier.dialect.map(|d| d.name) == beacon.dialect.map(|d| d.name))
    {
        exchange.beacon_route = Some(route);
        choose_topics(beacon, &mut exchange.batch);
        return Ok(());
    }
    read_events(exchange).await
}

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    if exchange.request.is_edited {
        Box::pin(read_events(exchange)).await?;
    }
    // As in nginx, a subrequest is not asked again whether it may pass.
    script::run(exchange, exchange.route().lua.access.filter(|_| exchange.request.depth == 0)).await?;
    exchange.is_admitted = true;
    Ok(())
}

fn identify(worker: &Worker, request: &Request, mode: Mode) -> Identity {
    let (privacy, headers) = (&worker.site.privacy, &request.head.headers);
    let consent = privacy.consent(headers);
    if consent != Consent::Full || mode == Mode::Off {
        return Identity { consent, ..Identity::default() };
    }
    if !privacy.cookieless {
        return worker.cookies.identify(headers, mode);
    }
    let visitor = privacy.daily_visitor(request.client, request.header(USER_AGENT), request.time);
    Identity { visitor: visitor.map(Id::derived).unwrap_or_default(), ..Identity::default() }
}

async fn read_events(exchange: &mut Exchange) -> Result<(), Refusal> {
    let (route, request) = (exchange.route(), &mut exchange.request);
    (request.is_edited, request.has_new_body) = (false, false);
    let Content::Beacon(beacon) = &route.content else { return Ok(()) };
    if matches!(request.head.method, Method::HEAD | Method::OPTIONS) {
        return Ok(());
    }
    let (limits, record_limit) = (beacon.limits, beacon.record_limit(request));
    let batch = match (beacon.dialect, &mut exchange.call) {
        (Some(dialect), Some(call)) => {
            let keys = call.keys.clone();
            let read = move |input: Input, limits| dialect.decode(input, limits, keys.clone(), &beacon.write_keys);
            let decoded = Box::pin(decode(request, limits, read, |decoded| &decoded.batch)).await?;
            call.record_limit.get_or_insert(record_limit);
            call.accept(decoded, request, route.is_scripted)
        }
        _ => decode(request, limits, beacon::decode, |batch| batch).await?,
    };
    if batch.repeated_size() > record_limit {
        return Err(Refusal::RecordsTooLarge);
    }
    request.has_new_body = false;
    if route.is_scripted && exchange.beacon_route.is_none() {
        let body = request.body.bytes();
        exchange.input = if body.is_empty() { Bytes::copy_from_slice(request.query()) } else { body.clone() };
    }
    exchange.batch = Batch { extra: mem::take(&mut exchange.batch.extra), ..batch };
    exchange.beacon_route = Some(route);
    choose_topics(beacon, &mut exchange.batch);
    let identity = &mut exchange.identity;
    let has_cookie = identity.visitor.novelty() == Some(false) && !exchange.worker.site.privacy.cookieless;
    let cookie_wins = has_cookie && beacon.dialect.is_none_or(|dialect| !dialect.is_cookieless);
    identity.is_named = !cookie_wins && identity.consent == Consent::Full && name_visitors(beacon, &mut exchange.batch);
    Ok(())
}

async fn decode<T: Send + 'static>(
    request: &mut Request,
    limits: Limits,
    read: impl Fn(Input, Limits) -> Result<T, Refusal> + Send + 'static,
    batch: impl Fn(&T) -> &Batch,
) -> Result<T, Refusal> {
    let body = request.body.bytes();
    let deflate = !body.is_empty() && request.header(CONTENT_ENCODING).eq_ignore_ascii_case(b"deflate");
    if beacon::likely_size(body) <= LARGE_BODY {
        let small = Limits { max_inflated: limits.max_inflated.min(LARGE_BODY), ..limits };
        match read(Input { query: request.query(), body, deflate }, small) {
            Err(Refusal::InflatedTooLarge) if limits.max_inflated > LARGE_BODY => {}
            outcome => return outcome,
        }
    }
    let (query, body) = (request.query().to_vec(), body.clone());
    let permit = Box::pin(LARGE_DECODINGS.acquire()).await;
    let decoding = tokio::task::spawn_blocking(move || {
        // The permit comes back with the batch, so that batches do not pile up uncounted behind a busy worker.
        (read(Input { query: &query, body: &body, deflate }, limits), permit)
    });
    let decoded = decoding.await.map_err(|_| Refusal::InternalError)?.0?;
    request.hold.grow(batch(&decoded).size())?;
    Ok(decoded)
}

fn choose_topics(beacon: &'static Beacon, Batch { text, events, .. }: &mut Batch) {
    let Some(field) = &beacon.topic_field else { return };
    for event in events.iter_mut().filter(|event| event.topic.is_none()) {
        event.topic = event.field(text, field).and_then(|value| beacon.topic_map.get(&*value));
    }
}

/// Returns whether any event names its visitor.
fn name_visitors(beacon: &Beacon, Batch { text, events, .. }: &mut Batch) -> bool {
    if beacon.visitor_field.is_none() && beacon.dialect.is_none() {
        return false;
    }
    for event in &mut *events {
        let is_usable = |id: &str| id.len() <= MAX_NAMED_VISITOR && !identity::is_placeholder(id.as_bytes());
        let name = match &beacon.visitor_field {
            Some(field) => event.field(text, field),
            None => beacon.dialect.and_then(|dialect| (dialect.visitor)(event, text)),
        };
        event.visitor = name.filter(|id| is_usable(id)).map(Box::from);
    }
    events.iter().any(|event| event.visitor.is_some())
}
