//! Escapes, hashes, patterns and the log.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};
use sha1::Sha1;

use super::{Call, DONE, Outcome};
use crate::logging::printable;
use crate::request::{form, percent};

/// As one component, or as a whole URI if the number is set.
pub fn escape_uri(call: &mut Call) -> Outcome {
    const URI: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%').add(b'?');
    const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    const COMPONENT: &AsciiSet = &UNRESERVED.remove(b'!').remove(b'\'').remove(b'(').remove(b')').remove(b'*');
    let set = if call.numbers[0] == 0.0 { COMPONENT } else { URI };
    call.results.bytes.extend(percent_encode(call.text[0], set).flat_map(str::bytes));
    Ok(call.results.close())
}

pub fn unescape_uri(call: &mut Call) -> Outcome {
    percent::decode_into(call.text[0], &mut call.results.bytes);
    Ok(call.results.close())
}

/// Decodes the string, or the request's query if the second number is set, up to a count of fields. Gives a name
/// and a value for each, and a number that says whether it had a value. Returns the count, negated if cut short.
pub fn decode_args(call: &mut Call) -> Outcome {
    let [limit, is_query, ..] = call.numbers;
    let form =
        if is_query == 0.0 { call.text[0] } else { call.scope.as_ref().ok_or("no request found")?.request.query() };
    let (results, limit) = (&mut *call.results, if limit > 0.0 { limit as usize } else { usize::MAX });
    // Nameless fields count towards the limit of a form, but not of the query.
    for field in form::split(form).take(if is_query == 0.0 { limit } else { usize::MAX }) {
        let (name, value) = form::name_and_value(field);
        if !name.is_empty() && results.numbers.len() < limit {
            for text in [name, value.unwrap_or_default()] {
                percent::decode_into(text, &mut results.bytes);
                results.close();
            }
            results.numbers.push(u8::from(value.is_some()).into());
        }
    }
    let count = results.numbers.len() as f64;
    Ok(if form::split(form).count() > limit { -1.0 - count } else { count })
}

pub fn encode_base64(call: &mut Call) -> Outcome {
    let engine = if call.numbers[0] == 0.0 { BASE64_STANDARD } else { BASE64_STANDARD_NO_PAD };
    Ok(call.results.push(engine.encode(call.text[0])))
}

/// nginx stops at the first `=`, and minds neither missing padding nor stray bits.
pub fn decode_base64(call: &mut Call) -> Outcome {
    const LENIENT: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::RequireNone)
        .with_decode_allow_trailing_bits(true);
    let digits = call.text[0].split(|&byte| byte == b'=').next().unwrap_or_default();
    Ok(GeneralPurpose::new(&STANDARD, LENIENT).decode(digits).map_or(0.0, |bytes| call.results.push(bytes)))
}

/// The number chooses MD5 in hex (0), MD5, SHA-1, or HMAC-SHA-1 with the second string as its key.
pub fn digest(call: &mut Call) -> Outcome {
    let [text, key] = call.text;
    Ok(match call.numbers[0] as u8 {
        0 => call.results.push(format!("{:032x}", u128::from_be_bytes(Md5::digest(text).into()))),
        1 => call.results.push(Md5::digest(text)),
        2 => call.results.push(Sha1::digest(text)),
        _ => {
            let mac = Hmac::<Sha1>::new_from_slice(key).map_err(|error| error.to_string())?;
            call.results.push(mac.chain_update(text).finalize().into_bytes())
        }
    })
}

/// Carries on from the checksum in the number.
pub fn crc32(call: &mut Call) -> Outcome {
    let mut hasher = crc32fast::Hasher::new_with_initial(call.numbers[0] as u32);
    hasher.update(call.text[0]);
    Ok(hasher.finalize().into())
}

/// Takes a subject and a pattern, then the options and the offset. Returns how many groups the pattern has, with
/// the whole match, or 0 for no match. The numbers are each group's start and end (-1 if unset), then the group
/// of each name; the strings are those names, and the first number is how many there are.
pub fn find_match(call: &mut Call) -> Outcome {
    let ([subject, pattern], [options, offset, ..]) = (call.text, call.numbers);
    let patterns = &mut call.runtime.state.borrow_mut().patterns;
    let Some(found) = patterns.find(pattern, options as u32, subject, offset as usize)? else { return DONE };
    let results = &mut *call.results;
    results.numbers.push(found.names.len() as f64);
    results.numbers.extend(found.bounds.iter().map(|&bound| bound as isize as f64));
    for (name, group) in found.names {
        results.push(name);
        results.numbers.push((*group).into());
    }
    Ok(found.bounds.len() as f64 / 2.0)
}

/// The number is nginx's level.
pub fn log(call: &mut Call) -> Outcome {
    let line = printable(call.text[0]);
    match call.numbers[0] as u8 {
        ..=4 => tracing::error!("lua: {line}"),
        5 => tracing::warn!("lua: {line}"),
        _ => tracing::info!("lua: {line}"),
    }
    DONE
}

/// Logs an error that does not end its handler.
pub fn report(call: &mut Call) -> Outcome {
    call.runtime.report(call.text[0]);
    DONE
}
