//! A request's events, and what scripts send to the journal.

use jiff::Timestamp;

use super::{Call, DONE, Outcome};
use crate::beacon::{Edit, Event, Paths};
use crate::intake::State;
use crate::journal::{Entries, Entry};
use crate::lua::Scope;
use crate::lua::topics::Unusable;
use crate::record::{Fault, Message};
use crate::request::Refusal;
use crate::units::MIB;

const MAX_OUTBOX: usize = 16 * MIB;
/// How long hashing may make a request's events.
const MAX_EDITED: usize = 64 * MIB;
/// The journal's limit.
const MAX_KEY: usize = u16::MAX as usize;

fn event<'a>(scope: &'a mut Scope, index: f64) -> Result<&'a mut Event, String> {
    let is_committed = scope.intake.state() == State::Committed;
    scope
        .intake
        .batch
        .events
        .get_mut(index as usize)
        .filter(|_| !is_committed)
        .ok_or_else(|| "the event has been committed".into())
}

pub fn event_count(call: &mut Call) -> Outcome {
    Ok(call.request()?.0.intake.batch.events.len() as f64)
}

/// The event's JSON, its batch's `common` and the request's `params`. Nothing for one that is rejected or dropped.
pub fn get_event(call: &mut Call) -> Outcome {
    let index = call.numbers[0] as usize;
    let (scope, results) = call.request()?;
    let batch = &scope.intake.batch;
    let Some(event) = batch.events.get(index).filter(|event| event.rejection.is_none() && !event.is_dropped) else {
        return DONE;
    };
    Ok([&event.json, &event.common, &batch.params].into_iter().fold(0.0, |_, range| results.push(batch.slice(range))))
}

/// Of one event, or of all that have none of their own if the number is negative.
pub fn set_extra(call: &mut Call) -> Outcome {
    let (extra, index): (Box<str>, _) = (String::from_utf8_lossy(call.text[0]).into(), call.numbers[0]);
    let scope = call.request()?.0;
    let slot = if index < 0.0 { &mut scope.intake.batch.extra } else { &mut event(scope, index)?.extra };
    let (added, removed) = (extra.len(), std::mem::replace(slot, extra).len());
    scope.context.batch_size = scope.context.batch_size.map(|size| (size + added).saturating_sub(removed));
    DONE
}

pub fn set_topic(call: &mut Call) -> Outcome {
    let (name, index, program) = (call.text[0], call.numbers[0], call.runtime.program);
    let scope = call.request()?.0;
    let of_route = scope.topics.iter().find(|topic| topic.as_bytes() == name);
    event(scope, index)?.chosen_topic = Some(of_route.map_or_else(|| program.topics.admit(name), Ok)?);
    DONE
}

pub fn drop_event(call: &mut Call) -> Outcome {
    let index = call.numbers[0];
    event(call.request()?.0, index)?.is_dropped = true;
    DONE
}

/// Removes a path, or hashes it if the second number says so: in one event, or everywhere if the first is negative.
pub fn redact(call: &mut Call) -> Outcome {
    let (path, [index, hashes, ..]) = (call.text[0], call.numbers);
    let (paths, scope) = (Paths::dotted([&*String::from_utf8_lossy(path)]), call.request()?.0);
    let redaction = scope.redaction;
    if hashes != 0.0 && !redaction.can_hash() {
        return Err("hashing needs privacy.hash_secret".into());
    }
    let (mut room, mut outcome) = (MAX_EDITED.saturating_sub(scope.intake.batch.text.len()), DONE);
    let mut edit = |value: &[u8]| {
        let edit = if hashes == 0.0 { Ok(Edit::Remove) } else { redaction.hash(value, &mut room) };
        edit.inspect_err(|_| outcome = Err("the hashes would be too long".into())).unwrap_or(Edit::Remove)
    };
    let size = scope.intake.batch.text.capacity();
    if index >= 0.0 {
        let mut json = event(scope, index)?.json.clone();
        paths.edit(&mut scope.intake.batch.text, &mut json, edit);
        event(scope, index)?.json = json;
    } else if scope.intake.state() == State::Committed {
        return Err("the events have been committed".into());
    } else {
        scope.intake.batch.edit(&paths, &mut edit);
        scope.intake.batch.edit_params(&paths, |value| {
            scope.intake.findings.edited_params.insert(path.into());
            edit(value)
        });
    }
    scope.intake.is_edited = true;
    scope.context.batch_size = scope.context.batch_size.map(|known| known + scope.intake.batch.text.capacity() - size);
    outcome
}

pub fn set_user(call: &mut Call) -> Outcome {
    let user = call.text[0].into();
    let scope = call.request()?.0;
    (scope.identity.user, scope.identity.has_script_user) = (user, true);
    DONE
}

pub fn check_kafka_topic(call: &mut Call) -> Outcome {
    call.runtime.program.topics.check(call.text[0])?;
    DONE
}

/// The first string is the topic and then the key, cut at the first number. If the second number is set, a message
/// for a topic that cannot be used is kept as a rejected record.
pub fn emit(call: &mut Call) -> Outcome {
    let outcome = try_emit(call);
    if let (Err(_), true, Some(scope)) = (&outcome, call.numbers[1] != 0.0, &mut call.scope) {
        // Scripts seldom look at the result of a producer's `send`, and the client must not be told that all is well.
        scope.intake.refuse_commit(Refusal::ScriptFailed);
    }
    outcome
}

fn try_emit(call: &mut Call) -> Outcome {
    let ((topic, key), payload) = (call.text[0].split_at(call.numbers[0] as usize), call.text[1]);
    if key.len() > MAX_KEY {
        return Err(format!("the key is longer than {MAX_KEY} bytes"));
    }
    let time = call.scope.as_ref().map_or_else(Timestamp::now, |scope| scope.request.time);
    match call.runtime.program.topics.admit(topic) {
        Ok(topic) => send(call, Entry { topic, key, time: time.as_millisecond(), payload }, payload.len(), None),
        Err(unusable) if call.numbers[1] == 0.0 => Err(unusable.into()),
        Err(unusable) => reject(call, &Message { topic, key, payload }, time, &unusable),
    }
}

fn reject(call: &mut Call, message: &Message, time: Timestamp, Unusable { fault, detail }: &Unusable) -> Outcome {
    let Some(topic) = call.runtime.program.rejected_topic() else {
        return Err(format!("{detail}, and there is no lua.rejected_topic to keep its message"));
    };
    let payload = &message.rejected(topic, time, *fault, detail);
    let entry = Entry { topic, key: b"", time: time.as_millisecond(), payload };
    send(call, entry, message.topic.len() + message.payload.len(), Some(*fault))?;
    call.runtime.report(format!("resty.kafka.producer: {detail}; its message goes to {topic}").as_bytes());
    DONE
}

/// `size` is that of what the script gave, so that base64 does not take a message past the limit.
fn send(call: &mut Call, entry: Entry, size: usize, fault: Option<Fault>) -> Outcome {
    let mut own = Entries::default();
    let outbox = call.scope.as_mut().map_or(&mut own, |scope| &mut scope.intake.outbox);
    if outbox.size() + size > MAX_OUTBOX {
        return Err("a request may send at most 16 MiB".into());
    }
    outbox.push_tagged(entry, fault.map(|fault| fault as u8));
    // A timer has no request whose commit it could join.
    if own.is_empty() || call.runtime.services.commit(&own) { DONE } else { Err("the journal is full".into()) }
}
