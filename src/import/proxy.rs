//! `proxy_pass` and `upstream`.

use super::directives::lists;
use super::locations::Pattern;
use super::route::Route;
use super::syntax::Directive;
use super::{Import, quantity, steps};

/// The addresses behind a name in `proxy_pass` or `fastcgi_pass`.
#[derive(Default)]
pub struct Servers {
    pub main: Vec<String>,
    pub backup: Vec<String>,
    pub is_group: bool,
}

impl Servers {
    pub fn behind(name: &str, import: &Import) -> Self {
        let Some(group) = import.http.children("upstream").into_iter().find(|group| group.args[0] == name) else {
            return Self { main: vec![name.into()], ..Self::default() };
        };
        let (mut servers, mut first_weight) = (Self { is_group: true, ..Self::default() }, None);
        for entry in &group.block {
            match (entry.name.as_str(), &entry.words()[..]) {
                ("server", [_, options @ ..]) if options.contains(&"down") => {}
                ("server", [address, options @ ..]) => {
                    let is_known = |option: &&str| lists("backup weight=* max_fails=* fail_timeout=*", option);
                    let weight = options.iter().find_map(|option| option.strip_prefix("weight=")).unwrap_or("1");
                    let is_backup = options.contains(&"backup");
                    if !options.iter().all(is_known) || !is_backup && *first_weight.get_or_insert(weight) != weight {
                        import.report.refuse(entry, "upstreams take turns, with no weights or limits");
                    }
                    if is_backup { &mut servers.backup } else { &mut servers.main }.push((*address).into());
                }
                (name, _) if lists("keepalive* zone least_conn", name) => import.report.drop(name),
                _ => import.report.refuse(entry, "upstreams take turns, and are chosen in no other way"),
            }
        }
        if servers.main.is_empty() {
            import.report.refuse(group, "has no server that is up");
        }
        servers
    }
}

pub fn write(route: &mut Route, pass: &Directive) {
    let (import, scope) = (route.import, route.scope);
    let parts =
        pass.args[0].split_once("://").filter(|(scheme, rest)| lists("http https", scheme) && !rest.contains('$'));
    let Some((scheme, rest)) = parts else { return import.report.refuse(pass, "must be a URL with no variables") };
    let (name, path) = match rest.strip_prefix("unix:") {
        Some(socket) => socket.find(':').map_or((rest, ""), |end| (&rest[..end + "unix:".len()], &socket[end + 1..])),
        None => rest.split_at(rest.find('/').unwrap_or(rest.len())),
    };
    if !path.is_empty() {
        let has_no_prefix = matches!(route.pattern, Pattern::Regex(_)) || route.pattern.is_named();
        if has_no_prefix || steps::any(&route.steps, steps::breaks) || path.contains('?') {
            import.report.refuse(pass, "its path can replace only a plain prefix, with no query and no `break` before");
        }
    }

    let servers = Servers::behind(name, import);
    let url = |address: &String| match address.starts_with("unix:") {
        true if scheme == "https" || !path.is_empty() => {
            import.report.refuse(pass, "a unix socket takes neither TLS nor a path");
            String::new()
        }
        true => address.clone(),
        // In a group the port is 80 unless it is named, with any scheme.
        false if servers.is_group && address.rsplit_once(':').is_none_or(|(_, port)| port.ends_with(']')) => {
            format!("{scheme}://{address}:80{path}")
        }
        false => format!("{scheme}://{address}{path}"),
    };
    route.keys.text("content", "proxy");
    route.keys.list("upstream", &Vec::from_iter(servers.main.iter().map(url)));
    route.keys.list("backup", &Vec::from_iter(servers.backup.iter().map(url)));
    headers(route, if name.starts_with("unix:") { "localhost" } else { name });
    for key in ["connect_timeout", "read_timeout"] {
        if let Some(timeout) = scope.get(&format!("proxy_{key}")) {
            route.keys.text(key, &quantity::time(&timeout.args[0], timeout, import.report));
        }
    }
    if scheme == "https" {
        match scope.value("proxy_ssl_trusted_certificate").filter(|_| scope.is_on("proxy_ssl_verify")) {
            Some(file) => route.keys.text("ca_file", &import.folder.join(file).to_string_lossy()),
            None => route.keys.raw("verify", scope.is_on("proxy_ssl_verify")),
        }
    }
    for redirect in scope.all("proxy_redirect") {
        match redirect.words()[..] {
            ["default"] => {}
            ["off"] => import.report.note(redirect, "a Location that names the upstream is still mapped back"),
            _ => import.report.refuse(redirect, "only the default mapping can be reproduced"),
        }
    }
}

/// Unless it is told to, nginx sends the upstream's own name as `Host`, and adds no forwarding headers.
fn headers(route: &mut Route, host: &str) {
    let mut headers = Vec::new();
    for directive in route.scope.all("proxy_set_header") {
        let name = &directive.args[0];
        if lists("connection upgrade content-length transfer-encoding", &name.to_ascii_lowercase()) {
            route.import.report.drop(&format!("proxy_set_header {name}"));
        } else {
            headers.push((name.clone(), route.template(&directive.args[1].replace("$proxy_host", host), directive)));
        }
    }
    let defaults = [
        ("Host", host),
        ("X-Forwarded-For", "$http_x_forwarded_for"),
        ("X-Forwarded-Proto", "$http_x_forwarded_proto"),
    ];
    for (name, value) in defaults {
        if !headers.iter().any(|(set, _)| set.eq_ignore_ascii_case(name)) {
            headers.push((name.into(), value.into()));
        }
    }
    route.keys.pairs("proxy_headers", &headers);
}
