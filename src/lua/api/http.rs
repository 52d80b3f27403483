//! The request and the reply.

use std::borrow::Cow;

use bytes::Bytes;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::{Call, DONE, Outcome, Results};
use crate::lua::{Context, Scope};
use crate::request::normalise_path;
use crate::units::MIB;
use crate::variables;

/// For a script that prints where it cannot be made to wait for its client.
const MAX_UNSENT: usize = 64 * MIB;

fn name_of(text: &[u8]) -> String {
    String::from_utf8_lossy(text).into()
}

pub fn get_variable(call: &mut Call) -> Outcome {
    let (name, program) = (call.text[0], call.runtime.program);
    let (scope, results) = call.request()?;
    Ok(match scope.view().get(name) {
        Some(value) => results.push(value),
        // Declared by another route, and never set here.
        None if !scope.values.set.iter().any(|(known, _)| known == name)
            && program.variables.contains(&name_of(name)) =>
        {
            results.push("")
        }
        None => 0.0,
    })
}

/// The name, the value, and whether there is one.
pub fn set_variable(call: &mut Call) -> Outcome {
    let ([name, value], has_value, program) = (call.text, call.numbers[0] != 0.0, call.runtime.program);
    let (scope, _) = call.request()?;
    match name {
        b"args" => {
            scope.request.set_query(value);
            scope.values.has_set_args = has_value;
        }
        _ if program.variables.contains(&name_of(name)) => scope.values.assign(name, has_value.then(|| value.into())),
        _ if variables::is_built_in(name) => return Err(format!("variable \"{}\" not changeable", name_of(name))),
        _ => {
            return Err(format!(
                "variable \"{}\" not found for writing; declare it in the route's vars",
                name_of(name)
            ));
        }
    }
    DONE
}

/// The first number chooses the request's headers (0) or the reply's.
fn headers<'a>(scope: &'a mut Scope, side: f64) -> &'a mut HeaderMap {
    if side == 0.0 { &mut scope.request.head.headers } else { &mut scope.reply.headers }
}

/// In `ngx.header`, an underscore stands for a hyphen.
fn header_name(name: &[u8], side: f64) -> Cow<'_, [u8]> {
    let hyphenate = |&byte: &u8| if byte == b'_' { b'-' } else { byte };
    if side != 0.0 && name.contains(&b'_') { name.iter().map(hyphenate).collect() } else { name.into() }
}

pub(super) fn push_headers(headers: &HeaderMap, results: &mut Results) -> f64 {
    for (name, value) in headers {
        results.push(name);
        results.push(value);
    }
    results.count()
}

/// If the second number is set, the request's names are spelled as its client did, or else with a `:` before them.
pub fn get_headers(call: &mut Call) -> Outcome {
    let [side, is_raw, ..] = call.numbers;
    let (scope, results) = call.request()?;
    if is_raw == 0.0 {
        return Ok(push_headers(headers(scope, side), results));
    }
    let (head, is_http_2) = (scope.request.spelling.head().to_vec(), scope.request.head.version == Version::HTTP_2);
    let lines = head.split(|&byte| byte == b'\n').skip(1).filter(|_| side == 0.0);
    let mut sent: Vec<_> = lines.filter_map(|line| Some(&line[..memchr::memchr(b':', line)?])).collect();
    for (name, value) in headers(scope, side).iter() {
        match sent.iter().position(|spelled| spelled.eq_ignore_ascii_case(name.as_ref())) {
            Some(at) => results.push(sent.remove(at)),
            None if is_http_2 && side == 0.0 => results.push(name),
            None => results.push(format!(":{name}")),
        };
        results.push(value);
    }
    Ok(results.count())
}

/// A light thread has failed, and nobody will wait for it.
pub fn note_unwaited(call: &mut Call) -> Outcome {
    let first_line = name_of(call.text[0]).lines().next().unwrap_or_default().chars().take(500).collect();
    if let Some(scope) = &mut call.scope {
        scope.context.unwaited_error.get_or_insert(first_line);
    }
    DONE
}

pub fn get_header(call: &mut Call) -> Outcome {
    let side = call.numbers[0];
    let Ok(name) = HeaderName::from_bytes(&header_name(call.text[0], side)) else { return DONE };
    let (scope, results) = call.request()?;
    Ok(headers(scope, side).get_all(name).iter().fold(0.0, |_, value| results.push(value)))
}

/// The second number says whether to remove (0), replace (1) or add (2).
pub fn set_header(call: &mut Call) -> Outcome {
    const NOT_IN_NAMES: &AsciiSet = &CONTROLS
        .add(b' ')
        .add(b'"')
        .add(b'(')
        .add(b')')
        .add(b',')
        .add(b'/')
        .add(b':')
        .add(b';')
        .add(b'<')
        .add(b'=')
        .add(b'>')
        .add(b'?')
        .add(b'@')
        .add(b'[')
        .add(b'\\')
        .add(b']')
        .add(b'{')
        .add(b'}');
    let ([name, value], [side, action, ..]) = (call.text, call.numbers);
    let name = &*header_name(name, side);
    // As OpenResty does, so that a client's text cannot start a header of its own.
    let name = HeaderName::from_bytes(name).or_else(|_| percent_encode(name, NOT_IN_NAMES).to_string().parse());
    let value = HeaderValue::from_bytes(value).or_else(|_| {
        let escape = |&byte: &u8| {
            if byte.is_ascii_control() && byte != b'\t' { format!("%{byte:02X}").into() } else { vec![byte] }
        };
        HeaderValue::from_bytes(&value.iter().flat_map(escape).collect::<Vec<u8>>())
    });
    let (name, value) = (name.map_err(|error| error.to_string())?, value.map_err(|error| error.to_string())?);
    if name == CONTENT_LENGTH && action != 0.0 && !value.to_str().is_ok_and(|length| length.parse::<u64>().is_ok()) {
        return Err("failed to set header content-length: not a number".into());
    }
    let scope = call.request()?.0;
    scope.context.has_chosen_type |= side != 0.0 && name == CONTENT_TYPE;
    let headers = headers(scope, side);
    let changed = match action as u8 {
        0 => Ok(headers.remove(name).is_some()),
        _ if headers.len() >= 1000 => return Err("too many headers".into()),
        1 => headers.try_insert(name, value).map(|old| old.is_some()),
        _ => headers.try_append(name, value),
    };
    changed.map_or_else(|error| Err(error.to_string()), |_| DONE)
}

pub fn get_status(call: &mut Call) -> Outcome {
    Ok(call.request()?.0.reply.status.as_u16().into())
}

pub fn set_status(call: &mut Call) -> Outcome {
    let status = StatusCode::from_u16(call.numbers[0] as u16).ok().filter(|status| !status.is_informational());
    call.request()?.0.reply.status = status.ok_or_else(|| format!("invalid status {}", call.numbers[0]))?;
    DONE
}

pub fn set_method(call: &mut Call) -> Outcome {
    let method = Method::from_bytes(call.text[0]).map_err(|error| error.to_string())?;
    call.request()?.0.request.head.method = method;
    DONE
}

/// A path, or a route's `@name`. The number says whether it is still to be decoded.
pub fn set_path(call: &mut Call) -> Outcome {
    let (path, is_encoded) = (call.text[0], call.numbers[0] != 0.0);
    let request = &mut call.request()?.0.request;
    if path.starts_with(b"@") {
        request.named_route = Some(path.into())
    } else {
        request.path = route_path(path, is_encoded)?
    }
    DONE
}

pub(super) fn route_path(path: &[u8], is_encoded: bool) -> Result<Vec<u8>, String> {
    let encoded =
        if is_encoded { path.into() } else { path.split(|&byte| byte == b'%').collect::<Vec<_>>().join(&b"%25"[..]) };
    normalise_path(&encoded).ok_or_else(|| format!("unsafe uri \"{}\"", path.escape_ascii()))
}

/// No string if the body is empty, or in a file.
pub fn get_body(call: &mut Call) -> Outcome {
    let (scope, results) = call.request()?;
    let bytes = scope.request.body.bytes();
    if bytes.is_empty() { DONE } else { Ok(results.push(bytes)) }
}

/// Returns 0, unless the body is in a file, as a large one for PHP is. Then the wait gives its bytes.
pub fn load_body(call: &mut Call) -> Outcome {
    let Some(file) = call.request()?.0.request.body.file().cloned() else { return DONE };
    if file.length() > call.runtime.program.settings.max_memory as u64 / 2 {
        return Err("the request body is too large for lua.max_memory".into());
    }
    call.task.wait(async move |results| {
        Ok(results.push(file.read(0..file.length()).await.map_err(|_| "the request body could not be read")?))
    })
}

pub fn set_body(call: &mut Call) -> Outcome {
    let bytes = Bytes::copy_from_slice(call.text[0]);
    call.request()?.0.request.set_body(bytes);
    DONE
}

/// Prints both strings as one part. Returns how many bytes are unsent, or -1 if the reply has begun and has no body.
pub fn print(call: &mut Call) -> Outcome {
    let text = call.text;
    let scope = call.request()?.0;
    if !scope.context.has_output {
        scope.begin_output();
    } else if scope.request.head.method == Method::HEAD || scope.reply.has_bodiless_status() {
        return Ok(-1.0);
    }
    let Context { output, output_ends, .. } = scope.context;
    if output.len() > MAX_UNSENT {
        return Err("too much output without ngx.flush()".into());
    }
    text.iter().for_each(|text| output.extend_from_slice(text));
    if output_ends.last().copied().unwrap_or(0) < output.len() {
        output_ends.push(output.len());
    }
    Ok(output.len() as f64)
}

/// The chunk, and whether it is the last.
pub fn get_chunk(call: &mut Call) -> Outcome {
    let (scope, results) = call.request()?;
    results.push(&scope.context.chunk.0);
    Ok(u8::from(scope.context.chunk.1).into())
}

/// Sets the bytes if the first number is 1, or else the flag to the second number.
pub fn set_chunk(call: &mut Call) -> Outcome {
    let (bytes, [which, is_last, ..]) = (Bytes::copy_from_slice(call.text[0]), call.numbers);
    let chunk = &mut call.request()?.0.context.chunk;
    if which == 1.0 {
        chunk.0 = bytes
    } else {
        chunk.1 = is_last != 0.0
    }
    DONE
}

/// Gives the start time, how deep a subrequest this is, and whether it was made or redirected inside.
pub fn request_facts(call: &mut Call) -> Outcome {
    let (Scope { request, .. }, results) = call.request()?;
    results.numbers.extend([
        request.time.as_millisecond() as f64 / 1000.0,
        request.depth.into(),
        u8::from(request.is_internal).into(),
    ]);
    DONE
}
