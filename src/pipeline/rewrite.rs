//! The rewrite phase: the route's variables are set, and a script may change the request or its route.

use super::exchange::{Exchange, Halt};
use super::route::Pattern;
use super::script;
use crate::variables::View;

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    let route = exchange.route();
    if !route.is_scripted {
        return Ok(());
    }
    let Exchange { request, reply, identity, values, .. } = exchange;
    if let Pattern::Regex(regex) = &route.pattern
        && let Some(groups) = regex.captures(&request.path)
    {
        for (index, (name, group)) in regex.capture_names().zip(groups.iter()).enumerate().skip(1) {
            for name in name.map(str::to_ascii_lowercase).into_iter().chain([index.to_string()]) {
                values.assign(name.as_bytes(), group.map(|group| group.as_bytes().into()));
            }
        }
    }
    for (name, template) in route.vars.iter() {
        let value = template.render(&View { request, reply, identity, values, streamed: 0, privacy: None }, b"");
        values.assign(name.as_bytes(), Some(value));
    }
    script::run(exchange, route.lua.rewrite).await
}
