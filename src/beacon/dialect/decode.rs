//! From an SDK's request to a batch that holds no write key.

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::unwrap::{Unwrapped, unwrap};
use super::{Dialect, HIDDEN, Keys, Payload};
use crate::beacon::decode::read_json;
use crate::beacon::form::{self, Params};
use crate::beacon::scan::Failure;
use crate::beacon::{Batch, Event, Input, Limits};
use crate::record::{Fault, Rejection};
use crate::request::Refusal;

pub struct Decoded {
    pub batch: Batch,
    /// All that the request gave.
    pub keys: Keys,
    /// What stands in for the part of the request that held a key: its payload unwrapped, with the key overwritten.
    pub query: Option<Vec<u8>>,
    pub body: Option<Vec<u8>>,
}

impl Dialect {
    /// `keys` are those that have been taken out of the request's head, and `listed` those that the route accepts.
    pub fn decode(&self, input: Input, limits: Limits, mut keys: Keys, listed: &Keys) -> Result<Decoded, Refusal> {
        let Unwrapped { text, fault, is_in_query, query, form } = unwrap(self, input, limits.max_inflated)?;
        let (mut batch, mut text) = (Batch::default(), text.into_owned());
        let other_fields = self.take_key_fields(&form, &mut keys);
        let is_query_the_event = is_in_query && matches!(self.payload, Payload::Query);
        let fault = match fault {
            None if !is_query_the_event => undecodable(read_json(&text, self.list_key, limits, &mut batch))?,
            fault => fault,
        };

        if fault.is_some() {
            batch.events.clear();
        } else if self.has_keys() {
            self.take_key_members(&mut batch, &mut keys);
        }
        let is_broken = batch.events.iter().all(|event| event.rejection.is_some());
        let held_key = self.hide_keys(&mut text, is_broken, &mut keys, listed) || other_fields.len() < form.len();
        if !keys.pass(listed) {
            return Err(Refusal::WrongKey);
        }
        for rejection in batch.events.iter_mut().filter_map(|event| event.rejection.as_mut()) {
            rejection.edit_raw(|raw| _ = self.hide_keys(raw, true, &mut keys, listed));
        }
        let ranges = batch.events.chunk_by(|a, b| a.common == b.common).map(|group| &group[0].common);
        for range in ranges.chain(batch.events.iter().map(|event| &event.json)) {
            keys.hide_in_json(&mut batch.text[range.clone()]);
        }

        if let Some((fault, detail)) = fault {
            let mut received = if is_in_query { input.query } else { input.body }.to_vec();
            keys.hide(&mut received);
            batch.events.push(Rejection::new(fault, &detail, if held_key { &text } else { &received }).into());
        }
        read_params([query.clone(), other_fields], is_query_the_event, &keys, &mut batch)?;
        let (query, body) = match self.payload {
            _ if !held_key => (None, None),
            Payload::Field([name, ..]) if is_in_query => {
                let field = format!("{name}={}", percent_encode(&text, NON_ALPHANUMERIC));
                (Some([field.as_bytes(), if query.is_empty() { b"" } else { b"&" }, &query].concat()), None)
            }
            _ => (None, Some(text)),
        };
        Ok(Decoded { batch, keys, query, body })
    }

    /// Returns whether `text` held a key. In broken text, all that looks like one is taken for one.
    fn hide_keys(&self, text: &mut [u8], is_broken: bool, keys: &mut Keys, listed: &Keys) -> bool {
        let mut held_key = false;
        self.each_named_value(text, |value| {
            // A key that was cut short is not a wrong one.
            if is_broken && (listed.is_empty() || listed.has(value)) {
                keys.add(value);
            }
            if !value.is_empty() && (is_broken || keys.has(value)) {
                value.fill(HIDDEN);
                held_key = true;
            }
        });
        held_key |= keys.occur_in(text);
        if is_broken {
            keys.hide(text)
        } else {
            keys.hide_in_json(text)
        };
        held_key
    }
}

fn undecodable(outcome: Result<(), Failure>) -> Result<Option<(Fault, String)>, Refusal> {
    match outcome {
        Ok(()) => Ok(None),
        Err(Failure::Undecodable(fault, detail)) => Ok(Some((fault, detail))),
        Err(Failure::Refused(refusal)) => Err(refusal),
    }
}

/// A bad parameter does not cost a request its events: its form follows them as a rejected record.
fn read_params(forms: [Vec<u8>; 2], are_the_event: bool, keys: &Keys, batch: &mut Batch) -> Result<(), Refusal> {
    let (mut params, first_rejected) = (Params::default(), batch.events.len());
    for mut form in forms {
        keys.hide(&mut form);
        if let Some((fault, detail)) = undecodable(form::read(&form, &[], &mut params).map(drop))? {
            batch.events.push(Rejection::new(fault, &detail, &form).into());
        }
    }
    params.write(batch);
    if are_the_event && batch.events.len() == first_rejected {
        batch.events.push(Event { json: batch.params.clone(), ..Event::default() });
        // `params_repeated` never comes without `params`.
        if batch.params_repeated.is_empty() {
            batch.params = 0..0;
        }
    }
    Ok(())
}
