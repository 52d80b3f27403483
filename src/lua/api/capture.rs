//! Subrequests.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use hyper::Method;
use hyper::header::CONTENT_LENGTH;

use super::http::{push_headers, route_path};
use super::{Call, Outcome};
use crate::lua::{Context, Subrequest};
use crate::variables::Values;

const MAX_DEPTH: u8 = 50;

/// The first string is the method, the path, the query, and variables' names and values, each after its length in
/// four bytes. The first number chooses no body (0), the request's own (1) or the second string. The second says
/// to copy the variables (1) or to share them (2). Gives the subrequest's task.
///
/// The wait gives the body, the headers and the shared variables that were set. Its numbers are the status,
/// `truncated`, and the count of strings before the variables.
pub fn capture(call: &mut Call) -> Outcome {
    let ([mut packed, body], [body_kind, variables, ..], runtime) = (call.text, call.numbers, call.runtime);
    let mut fields = std::iter::from_fn(|| {
        let (length, rest) = packed.split_first_chunk()?;
        let field;
        (field, packed) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some(field)
    });
    let [method, path, query] = [(); 3].map(|()| fields.next().unwrap_or_default());
    let (scope, results) = call.request()?;
    if scope.request.depth >= MAX_DEPTH {
        return Err("failed to issue subrequest: subrequests are nested too deeply".into());
    }
    let mut request = scope.request.subrequest(route_path(path, true)?, query);
    request.head.method = Method::from_bytes(method).map_err(|error| error.to_string())?;
    let is_head = request.head.method == Method::HEAD;
    request.set_body(if body_kind == 1.0 { scope.request.body.bytes().clone() } else { Bytes::copy_from_slice(body) });
    if body_kind == 0.0 {
        request.head.headers.remove(CONTENT_LENGTH);
    } else if body_kind == 2.0 {
        request.head.headers.insert(CONTENT_LENGTH, body.len().into());
    }

    let task = runtime.new_task();
    results.numbers.push(task.id.into());
    let shared = (variables == 2.0).then(Rc::<RefCell<Values>>::default);
    let set = if variables == 0.0 { Vec::new() } else { scope.values.set.clone() };
    let mut subrequest = Subrequest {
        request,
        identity: scope.identity.clone(),
        intake: scope.intake.for_subrequest(),
        values: Values { set, shared: shared.clone(), has_set_args: false, censored: scope.values.censored.clone() },
        context: Context { task: Some(task), ..Context::default() },
    };
    let is_declared = move |name: &[u8]| runtime.program.variables.contains(&*String::from_utf8_lossy(name));
    while let (Some(name), Some(value)) = (fields.next().map(<[u8]>::to_ascii_lowercase), fields.next()) {
        if !is_declared(&name) {
            let name = name.escape_ascii();
            return Err(format!("variable \"{name}\" cannot be assigned a value; declare it in a route's vars"));
        }
        subrequest.values.assign(&name, Some(value.into()));
    }
    call.task.wait(async move |results| {
        let captured = runtime.services.capture(subrequest).await;
        results.push(if is_head { &[] } else { &captured.reply.body[..] });
        let count = push_headers(&captured.reply.headers, results);
        results.numbers.extend([captured.reply.status.as_u16().into(), u8::from(captured.is_truncated).into(), count]);
        for (name, value) in
            shared.into_iter().flat_map(|shared| shared.take().set).filter(|(name, _)| is_declared(name))
        {
            results.push(name);
            results.push(value.unwrap_or_default());
        }
        Ok(results.count())
    })
}
