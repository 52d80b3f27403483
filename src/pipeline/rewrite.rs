//! The rewrite phase: the route's variables are set, and a script may change the request or its route.

use super::exchange::{Exchange, Halt};
use super::route::Pattern;
use super::script;
use crate::variables::{Censor, View};

pub async fn run(exchange: &mut Exchange) -> Result<(), Halt> {
    let route = exchange.route();
    if !route.is_scripted {
        return Ok(());
    }
    let Exchange { worker, request, reply, identity, values, intake, .. } = exchange;
    if let Pattern::Regex(regex) = &route.pattern
        && let Some(groups) = regex.captures(&request.path)
    {
        for (index, (name, group)) in regex.capture_names().zip(groups.iter()).enumerate().skip(1) {
            for name in name.map(str::to_ascii_lowercase).into_iter().chain([index.to_string()]) {
                values.assign(name.as_bytes(), group.map(|group| group.as_bytes().into()));
            }
        }
    }
    let censor = Censor::new(worker.gateway.policy(), request, identity, &intake.findings);
    for (name, template) in route.vars.iter() {
        let view = View::new(request, reply, identity, values);
        let value = template.render(&view, b"");
        let censored = (!censor.is_idle()).then(|| template.render(&View { censor: Some(&censor), ..view }, b""));
        values.assign(name.as_bytes(), Some(value));
        values.censored.extend(censored.map(|censored| (name.into(), censored)));
    }
    script::run(exchange, route.lua.rewrite).await
}
