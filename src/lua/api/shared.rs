//! `ngx.shared`. The first string is the key, and the first number the dictionary.
//!
//! A value crosses as its kind (0 nil, 1 boolean, 2 number, 3 string) and a number or a string.

use super::time::duration;
use super::{Call, DONE, Outcome, Results};
use crate::lua::dict::{End, Item, Store, Value, now};

fn locked(call: &mut Call, work: impl FnOnce(&mut Store, &mut Results) -> Outcome) -> Outcome {
    let (name, dict) = &call.runtime.program.dicts[call.numbers[0] as usize];
    dict.with(name, |store| work(store, call.results))
}

/// From the second and third numbers, and the second string. The kind is the low two bits of its number.
fn argument<'a>(call: &Call<'a, '_>) -> Option<Value<&'a [u8]>> {
    match call.numbers[1] as u8 & 3 {
        0 => None,
        1 => Some(Value::Boolean(call.numbers[2] != 0.0)),
        2 => Some(Value::Number(call.numbers[2])),
        _ => Some(Value::Text(call.text[1])),
    }
}

fn give_text<'a>(pieces: impl Iterator<Item = &'a [u8]>, results: &mut Results) -> f64 {
    pieces.for_each(|piece| results.bytes.extend_from_slice(piece));
    results.close()
}

fn give<'a>(value: Value<impl Iterator<Item = &'a [u8]>>, results: &mut Results) -> Outcome {
    let (kind, number) = match value {
        Value::Boolean(flag) => (1.0, u8::from(flag).into()),
        Value::Number(number) => (2.0, number),
        Value::Text(pieces) => (3.0, give_text(pieces, results)),
        Value::List(_) => return Err("value is a list".into()),
    };
    results.numbers.push(number);
    Ok(kind)
}

fn expiry(seconds: f64) -> Option<u64> {
    (seconds > 0.0).then(|| now() + duration(seconds).as_nanos() as u64)
}

/// The second number allows a stale item. Gives the value, the flags and whether it is stale.
pub fn dict_get(call: &mut Call) -> Outcome {
    let (key, allows_stale) = (call.text[0], call.numbers[1] != 0.0);
    locked(call, |store, results| {
        let Some(item) = store.touch(key) else { return DONE };
        let is_stale = store.is_stale(item);
        if is_stale && !allows_stale {
            return DONE;
        }
        let kind = give(store.value(item), results);
        results.numbers.extend([store.flags(item).cast_signed().into(), f64::from(u8::from(is_stale))]);
        kind
    })
}

/// The kind's number also has bits for "only if absent" (4), "only if present" (8) and "evict nothing" (16).
/// The fourth number is the lifetime and the fifth the flags. Returns whether fresh items were evicted.
pub fn dict_store(call: &mut Call) -> Outcome {
    let (key, value, [_, mode, _, lifetime, flags]) = (call.text[0], argument(call), call.numbers);
    let mode = mode as u8;
    locked(call, |store, _| {
        if mode & 4 != 0 && store.fresh(key).is_some() {
            return Err("exists".into());
        }
        if mode & 8 != 0 && store.fresh(key).is_none() {
            return Err("not found".into());
        }
        let Some(value) = value else {
            store.touch(key).into_iter().for_each(|item| store.remove(item));
            return DONE;
        };
        let (item, has_evicted) = store.put(key, value, flags as i64 as u32, mode & 16 == 0).ok_or("no memory")?;
        store.set_expiry(item, expiry(lifetime));
        Ok(u8::from(has_evicted).into())
    })
}

/// The numbers are the step, whether there is an initial value, that value, and its lifetime. Gives the sum.
pub fn dict_incr(call: &mut Call) -> Outcome {
    let (key, [_, step, has_initial, initial, lifetime]) = (call.text[0], call.numbers);
    locked(call, |store, results| match store.fresh(key) {
        Some(item) => {
            let Value::Number(number) = store.value(item) else { return Err("not a number".into()) };
            store.set_number(item, number + step);
            results.numbers.push(number + step);
            DONE
        }
        None if has_initial == 0.0 => Err("not found".into()),
        None => {
            let (item, has_evicted) = store.put(key, Value::Number(initial + step), 0, true).ok_or("no memory")?;
            store.set_expiry(item, expiry(lifetime));
            results.numbers.push(initial + step);
            Ok(u8::from(has_evicted).into())
        }
    })
}

/// The fresh list under `key`, and its length.
fn list(store: &mut Store, key: &[u8]) -> Result<(Option<Item>, u32), String> {
    let item = store.fresh(key);
    match item.map(|item| store.value(item)) {
        None => Ok((None, 0)),
        Some(Value::List(length)) => Ok((item, length)),
        Some(_) => Err("value not a list".into()),
    }
}

/// The kind's number has a bit (4) for the left end. Returns the length.
pub fn dict_push(call: &mut Call) -> Outcome {
    let (key, value) = (call.text[0], argument(call).ok_or("bad value type")?);
    let end = if call.numbers[1] as u8 & 4 == 0 { End::Right } else { End::Left };
    locked(call, |store, _| {
        let (list, _) = list(store, key)?;
        Ok(store.push(key, list, end, value).ok_or("no memory")?.into())
    })
}

/// The second number chooses the left end.
pub fn dict_pop(call: &mut Call) -> Outcome {
    let (key, end) = (call.text[0], if call.numbers[1] == 0.0 { End::Right } else { End::Left });
    locked(call, |store, results| {
        let (Some(list), _) = list(store, key)? else { return DONE };
        let kind = give(store.peek(list, end), results);
        store.pop(list, end);
        kind
    })
}

pub fn dict_length(call: &mut Call) -> Outcome {
    let key = call.text[0];
    locked(call, |store, _| Ok(list(store, key)?.1.into()))
}

/// Sets the lifetime to the third number if the second is set. Returns the seconds left, or 0 for ever.
pub fn dict_expire(call: &mut Call) -> Outcome {
    let (key, [_, sets, lifetime, ..]) = (call.text[0], call.numbers);
    locked(call, |store, _| {
        let item = store.touch(key).ok_or("not found")?;
        if sets != 0.0 {
            store.set_expiry(item, expiry(lifetime));
        }
        let seconds = |from: u64, to: u64| to.saturating_sub(from).div_ceil(1_000_000) as f64 / 1000.0;
        let now = now();
        Ok(store.expiry(item).map_or(0.0, |expires| seconds(now, expires) - seconds(expires, now)))
    })
}

/// With a negative second number, makes all items stale. Otherwise removes so many stale ones, or all for 0.
pub fn dict_flush(call: &mut Call) -> Outcome {
    let limit = call.numbers[1];
    locked(call, |store, _| {
        if limit < 0.0 {
            store.expire_all();
            return DONE;
        }
        let stale: Vec<_> = store.items().filter(|&item| store.is_stale(item)).take(at_most(limit)).collect();
        stale.iter().for_each(|&item| store.remove(item));
        Ok(stale.len() as f64)
    })
}

fn at_most(limit: f64) -> usize {
    if limit > 0.0 { limit as usize } else { usize::MAX }
}

pub fn dict_keys(call: &mut Call) -> Outcome {
    let limit = at_most(call.numbers[1]);
    locked(call, |store, results| {
        let fresh = store.items().filter(|&item| !store.is_stale(item));
        Ok(fresh.take(limit).fold(0.0, |_, item| give_text(store.key(item), results)))
    })
}

/// The capacity, or the free bytes if the second number is set.
pub fn dict_room(call: &mut Call) -> Outcome {
    if call.numbers[1] == 0.0 {
        return Ok(call.runtime.program.dicts[call.numbers[0] as usize].1.size as f64);
    }
    locked(call, |store, _| Ok(store.free_bytes() as f64))
}
