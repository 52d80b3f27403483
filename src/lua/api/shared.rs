//! `ngx.shared`. The first string is the key, and the first number the dictionary.
//!
//! A value crosses as its kind (0 nil, 1 boolean, 2 number, 3 string) and a number or a string.

use std::collections::VecDeque;
use std::sync::{MutexGuard, PoisonError};
use std::time::Instant;

use super::time::duration;
use super::{Call, DONE, Outcome, Results};
use crate::lua::dict::{Dict, Item, Value};

fn dict(call: &Call) -> MutexGuard<'static, Dict> {
    call.runtime.program.dicts[call.numbers[0] as usize].1.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From the second and third numbers, and the second string. The kind is the low two bits of its number.
fn argument(call: &Call) -> Option<Value> {
    match call.numbers[1] as u8 & 3 {
        0 => None,
        1 => Some(Value::Boolean(call.numbers[2] != 0.0)),
        2 => Some(Value::Number(call.numbers[2])),
        _ => Some(Value::Text(call.text[1].into())),
    }
}

fn give(value: &Value, results: &mut Results) -> Outcome {
    let (kind, number) = match value {
        Value::Boolean(flag) => (1.0, u8::from(*flag).into()),
        Value::Number(number) => (2.0, *number),
        Value::Text(text) => (3.0, results.push(text)),
        Value::List(..) => return Err("value is a list".into()),
    };
    results.numbers.push(number);
    Ok(kind)
}

fn expiry(seconds: f64) -> Option<Instant> {
    (seconds > 0.0).then(|| Instant::now() + duration(seconds))
}

/// The second number allows a stale item. Gives the value, the flags and whether it is stale.
pub fn dict_get(call: &mut Call) -> Outcome {
    let mut dict = dict(call);
    let Some(item) = dict.touch(call.text[0]).filter(|item| call.numbers[1] != 0.0 || !item.is_stale()) else {
        return DONE;
    };
    let kind = give(&item.value, call.results);
    call.results.numbers.extend([item.flags.cast_signed().into(), f64::from(u8::from(item.is_stale()))]);
    kind
}

/// The kind's number also has bits for "only if absent" (4), "only if present" (8) and "evict nothing" (16).
/// The fourth number is the lifetime and the fifth the flags. Returns whether fresh items were evicted.
pub fn dict_store(call: &mut Call) -> Outcome {
    let (mut dict, key, mode) = (dict(call), call.text[0], call.numbers[1] as u8);
    match dict.fresh(key) {
        Some(_) if mode & 4 != 0 => return Err("exists".into()),
        None if mode & 8 != 0 => return Err("not found".into()),
        _ => {}
    }
    let Some(value) = argument(call) else {
        dict.remove(key);
        return DONE;
    };
    let has_evicted = dict.make_room(key, &value, 0, mode & 16 == 0).ok_or("no memory")?;
    dict.insert(key, Item { value, flags: call.numbers[4] as i64 as u32, expires: expiry(call.numbers[3]) });
    Ok(u8::from(has_evicted).into())
}

/// The numbers are the step, whether there is an initial value, that value, and its lifetime. Gives the sum.
pub fn dict_incr(call: &mut Call) -> Outcome {
    let (mut dict, key, [_, step, has_initial, initial, lifetime]) = (dict(call), call.text[0], call.numbers);
    match dict.fresh(key) {
        Some(Item { value: Value::Number(number), .. }) => {
            *number += step;
            call.results.numbers.push(*number);
            DONE
        }
        Some(_) => Err("not a number".into()),
        None if has_initial == 0.0 => Err("not found".into()),
        None => {
            let value = Value::Number(initial + step);
            let has_evicted = dict.make_room(key, &value, 0, true).ok_or("no memory")?;
            dict.insert(key, Item { value, flags: 0, expires: expiry(lifetime) });
            call.results.numbers.push(initial + step);
            Ok(u8::from(has_evicted).into())
        }
    }
}

/// Takes a list out of the dictionary, lets `change` at it, and puts it back unless it is empty.
fn with_list(
    dict: &mut Dict,
    key: &[u8],
    change: impl FnOnce(&mut Dict, &mut VecDeque<Value>, &mut usize) -> Outcome,
) -> Outcome {
    if dict.fresh(key).is_some_and(|item| !matches!(item.value, Value::List(..))) {
        return Err("value not a list".into());
    }
    let (mut list, mut size, expires) = match dict.remove(key).filter(|item| !item.is_stale()) {
        Some(Item { value: Value::List(list, size), expires, .. }) => (list, size, expires),
        _ => (VecDeque::new(), 0, None),
    };
    let outcome = change(dict, &mut list, &mut size);
    if !list.is_empty() {
        dict.insert(key, Item { value: Value::List(list, size), flags: 0, expires });
    }
    outcome
}

/// The kind's number has a bit (4) for the left end. Returns the length.
pub fn dict_push(call: &mut Call) -> Outcome {
    let (key, value) = (call.text[0], argument(call).ok_or("bad value type")?);
    with_list(&mut dict(call), key, |dict, list, size| {
        dict.make_room(key, &value, *size, false).ok_or("no memory")?;
        *size += value.size();
        if call.numbers[1] as u8 & 4 == 0 {
            list.push_back(value)
        } else {
            list.push_front(value)
        }
        Ok(list.len() as f64)
    })
}

/// The second number chooses the left end.
pub fn dict_pop(call: &mut Call) -> Outcome {
    with_list(&mut dict(call), call.text[0], |_, list, size| {
        let Some(value) = (if call.numbers[1] == 0.0 { list.pop_back() } else { list.pop_front() }) else {
            return DONE;
        };
        *size -= value.size();
        give(&value, call.results)
    })
}

pub fn dict_length(call: &mut Call) -> Outcome {
    with_list(&mut dict(call), call.text[0], |_, list, _| Ok(list.len() as f64))
}

/// Sets the lifetime to the third number if the second is set. Returns the seconds left, or 0 for ever.
pub fn dict_expire(call: &mut Call) -> Outcome {
    let mut dict = dict(call);
    let item = dict.touch(call.text[0]).ok_or("not found")?;
    if call.numbers[1] != 0.0 {
        item.expires = expiry(call.numbers[2]);
    }
    let (now, seconds) = (Instant::now(), |time: std::time::Duration| (time.as_secs_f64() * 1000.0).ceil() / 1000.0);
    Ok(item.expires.map_or(0.0, |expires| seconds(expires.duration_since(now)) - seconds(now.duration_since(expires))))
}

/// With a negative second number, makes all items stale. Otherwise removes so many stale ones, or all for 0.
pub fn dict_flush(call: &mut Call) -> Outcome {
    let mut dict = dict(call);
    if call.numbers[1] < 0.0 {
        dict.expire_all();
        return DONE;
    }
    let stale: Vec<_> = dict.keys(true).take(at_most(call.numbers[1])).map(<[u8]>::to_vec).collect();
    Ok(stale.iter().filter_map(|key| dict.remove(key)).count() as f64)
}

fn at_most(limit: f64) -> usize {
    if limit > 0.0 { limit as usize } else { usize::MAX }
}

pub fn dict_keys(call: &mut Call) -> Outcome {
    Ok(dict(call).keys(false).take(at_most(call.numbers[1])).fold(0.0, |_, key| call.results.push(key)))
}

/// The capacity, or the free bytes if the second number is set.
pub fn dict_room(call: &mut Call) -> Outcome {
    let dict = dict(call);
    Ok((dict.capacity - if call.numbers[1] == 0.0 { 0 } else { dict.used }) as f64)
}
