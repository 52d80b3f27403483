//! What a location does to any reply: headers, expiry, compression and error pages.

use hyper::header::HeaderName;

use super::directives::lists;
use super::quantity;
use super::route::Route;
use super::text::field;

pub fn write(route: &mut Route) {
    if route.scope.is_on("gzip") {
        route.keys.raw("gzip", true);
    }
    expires(route);
    added_headers(route);
    hidden_headers(route);
    error_pages(route);
}

fn expires(route: &mut Route) {
    let (Some(directive), report) = (route.scope.get("expires"), route.import.report) else { return };
    match directive.words()[..] {
        ["off"] => {}
        [word @ ("epoch" | "max")] => route.keys.text("expires", word),
        [time] => {
            let length = quantity::time(time.trim_start_matches(['+', '-']), directive, report);
            route.keys.text("expires", &format!("{}{length}", if time.starts_with('-') { "-" } else { "" }));
        }
        _ => report.refuse(directive, "only a time from now can be reproduced"),
    }
}

fn added_headers(route: &mut Route) {
    let (report, mut usual, mut always) = (route.import.report, Vec::new(), Vec::new());
    for directive in route.scope.all("add_header") {
        let name = &directive.args[0];
        if lists("content-length transfer-encoding connection", &name.to_ascii_lowercase()) {
            report.drop(&format!("add_header {name}"));
            continue;
        }
        if HeaderName::try_from(name).is_err() {
            report.refuse(directive, format!("{name:?} is not a header's name"));
        }
        let header = (name.clone(), route.template(&directive.args[1], directive));
        match directive.args.get(2).map(String::as_str) {
            None => usual.push(header),
            Some("always") => always.push(header),
            Some(other) => report.refuse(directive, format!("`{other}` is not a flag")),
        }
    }
    if route.is_get_only && route.scope.value("expires").is_none_or(|time| time == "off") {
        // In place of the pixel's own.
        route.headers.extend(usual.extract_if(.., |(name, _)| name.eq_ignore_ascii_case("Cache-Control")));
    }
    route.keys.pairs("add_headers", &usual);
    route.keys.pairs("add_headers_always", &always);
}

/// What the location does to the reply of its upstream or of PHP.
fn hidden_headers(route: &mut Route) {
    let (scope, report) = (route.scope, route.import.report);
    for module in scope.own("proxy_pass fastcgi_pass").iter().map(|pass| pass.name.trim_end_matches("_pass")) {
        let intercepts = scope.get(&format!("{module}_intercept_errors")).filter(|switch| switch.args[0] == "on");
        if let Some(directive) = intercepts.filter(|_| scope.get("error_page").is_some()) {
            report.refuse(directive, "error pages cannot replace the replies of an upstream or of PHP");
        }
        for hidden in scope.all(&format!("{module}_hide_header")) {
            if scope.all("add_header").iter().any(|added| added.args[0].eq_ignore_ascii_case(&hidden.args[0])) {
                report.refuse(hidden, "the header is also added; leave both out, and set it in the route's `headers`");
            }
            route.header_filter.before.push(format!("{} = nil", field("ngx.header", &hidden.args[0])));
        }
    }
}

fn error_pages(route: &mut Route) {
    let (report, mut pages) = (route.import.report, Vec::<(String, String)>::new());
    for directive in route.scope.all("error_page") {
        let words = directive.words();
        let (codes, target) = (&words[..words.len() - 1], route.template(words[words.len() - 1], directive));
        if !target.starts_with(['/', '@']) {
            report.refuse(directive, "the page must be a path or a named location");
        }
        let (codes, target) = match codes {
            [codes @ .., status] if status.starts_with('=') => (codes, format!("{status} {target}")),
            _ => (codes, target),
        };
        for code in codes {
            if !matches!(code.parse(), Ok(300..494 | 500..600u16)) {
                report.refuse(directive, format!("the gateway never answers {code}"));
            } else if pages.iter().all(|(earlier, _)| earlier != code) {
                pages.push(((*code).into(), target.clone()));
            }
        }
    }
    route.keys.pairs("error_pages", &pages);
}
