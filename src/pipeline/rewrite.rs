//! The rewrite phase: the route's variables are set, and a script may change the request or its route.

use super::router::Pattern;
use super::{Exchange, Halt, script};

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    let route = exchange.route();
    if !route.is_scripted {
        return Ok(());
    }
    let mut scope = exchange.scope();
    if let Pattern::Regex(regex) = &route.matcher.pattern
        && let Some(groups) = regex.captures(&scope.request.path)
    {
        for (index, (name, group)) in regex.capture_names().zip(groups.iter()).enumerate().skip(1) {
            for name in name.map(str::to_ascii_lowercase).into_iter().chain([index.to_string()]) {
                scope.context.set_variable(name.as_bytes(), group.map(|group| group.as_bytes().into()));
            }
        }
    }
    route.variables.set(&mut scope);
    script::run(exchange, route.lua.rewrite).await
}
