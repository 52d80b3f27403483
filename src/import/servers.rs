//! `[server]`, and a site with its routes for each `server` block.

use std::collections::BTreeSet;

use super::listeners::{self, Listener};
use super::scope::Scope;
use super::syntax::Directive;
use super::table::{Table, fresh_name};
use super::{Import, access, route};
use crate::request::HostName;

/// The tables about the whole server, and those of the sites and routes.
pub fn translate<'a>(import: &Import<'a>) -> (Vec<Table>, Vec<Table>) {
    let http = Scope::new(import.http);
    let servers: Vec<_> = import.http.children("server").into_iter().map(|server| http.enter(server)).collect();
    let listeners = listeners::read(&servers, import);
    let (mut tables, mut names) = (Vec::new(), BTreeSet::new());
    for (index, scope) in servers.iter().enumerate() {
        let hosts = hosts(scope, import);
        let merges_slashes = scope.value("merge_slashes") != Some("off");
        let wanted = hosts.first().map_or("", String::as_str);
        let routes = route::of_server(import, scope, wanted);
        // A site is the default on all its listeners or on none, so a server that is both becomes two.
        for is_default in [true, false] {
            let is_own = |each: &&Listener| each.servers.contains(&index) && (each.servers[0] == index) == is_default;
            let own: Vec<_> = listeners.iter().filter(is_own).map(|listener| listener.address.to_string()).collect();
            if own.is_empty() {
                continue;
            }
            if hosts.is_empty() && !is_default {
                import.report.note(scope.block(), format!("it has no name, so it is left out on {}", own.join(", ")));
                continue;
            }
            let name = fresh_name(wanted, |name| names.contains(name));
            let mut site = Table::new(format!("[site.{name}]")).about(&scope.block().title());
            site.list("host", &hosts);
            if own.len() < listeners.len() {
                site.list("listen", &own);
            }
            if !merges_slashes {
                site.raw("merge_slashes", false);
            }
            let is_needed = servers.len() > 1 || !site.is_empty();
            if is_default && is_needed {
                site.raw("default", true);
            }
            tables.push(site);
            for (comment, keys) in &routes {
                let mut route = Table::new("[[route]]").about(comment);
                if is_needed {
                    route.text("site", &name);
                }
                route.append(keys.clone());
                tables.push(route);
            }
            names.insert(name);
        }
    }
    (vec![server_table(&servers, &listeners, import), tls_table(&servers, &listeners, import)], tables)
}

fn hosts(scope: &Scope, import: &Import) -> Vec<String> {
    let mut hosts = Vec::new();
    for directive in scope.all("server_name") {
        for name in directive.args.iter().filter(|name| !name.is_empty()).map(|name| name.to_ascii_lowercase()) {
            match name.strip_prefix('.') {
                _ if !HostName::is_plain(name.strip_prefix("*.").unwrap_or(&name)) => {
                    import.report.refuse(directive, format!("{name:?} is neither a name nor like *.example.com"));
                }
                Some(domain) => hosts.extend([domain.into(), format!("*.{domain}")]),
                None => hosts.push(name),
            }
        }
    }
    hosts
}

/// One of several directives, where the gateway has one setting for them all.
pub fn agreed<'a>(directives: &[&'a Directive], import: &Import) -> Option<&'a Directive> {
    let first = *directives.first()?;
    for other in directives.iter().filter(|other| other.args != first.args) {
        import.report.refuse(other, format!("differs from {}, and the gateway has one for all sites", first.place));
    }
    Some(first)
}

/// What all servers say, where the gateway has one setting for them all.
fn shared<'a>(name: &str, servers: &[Scope<'a>], import: &Import) -> Vec<&'a Directive> {
    let words = |server: &Scope<'a>| Vec::from_iter(server.all(name).into_iter().map(|directive| &directive.args));
    if servers.iter().any(|server| words(server) != words(&servers[0])) {
        for directive in servers.iter().filter_map(|server| server.get(name)) {
            import.report.refuse(directive, "must be the same in every server, as the gateway has one for all sites");
        }
    }
    servers[0].all(name)
}

fn addresses(listeners: &[Listener], is_tls: bool) -> Vec<String> {
    listeners.iter().filter(|each| each.is_tls == is_tls).map(|each| each.address.to_string()).collect()
}

fn server_table(servers: &[Scope], listeners: &[Listener], import: &Import) -> Table {
    let (main, mut table) = (Scope::new(import.main), Table::new("[server]"));
    table.list("listen", &addresses(listeners, false));
    // nginx's default is one worker, which scripts that keep state may count on.
    let workers = main.value("worker_processes").or((!import.scripts.is_empty()).then_some("1"));
    if let Some(workers) = workers.and_then(|count| count.parse::<u16>().ok()) {
        table.raw("workers", workers);
    }
    match main.get("user") {
        Some(user) => ["user", "group"].iter().zip(&user.args).for_each(|(key, name)| table.text(key, name)),
        None => import.report.note(import.http, "no `user` is named, so the gateway stays the user who starts it"),
    }
    if shared("underscores_in_headers", servers, import).last().is_some_and(|directive| directive.args[0] == "on") {
        table.raw("underscores_in_headers", true);
    }

    let proxies = shared("set_real_ip_from", servers, import);
    let header = shared("real_ip_header", servers, import).pop().map_or("X-Real-IP", |header| &header.args[0]);
    for proxy in proxies.iter().filter(|proxy| access::network(&proxy.args[0]).is_none()) {
        import.report.refuse(proxy, "must be an address or a network");
    }
    table.list("trusted_proxies", &Vec::from_iter(proxies.iter().map(|proxy| &proxy.args[0])));
    let is_proxied = header == "proxy_protocol" && !proxies.is_empty();
    for listener in listeners.iter().filter(|listener| listener.has_proxy_protocol != is_proxied) {
        let why = "`proxy_protocol` must be on all listeners, with `set_real_ip_from` and `real_ip_header`";
        import.report.refuse(listener.directive, why);
    }
    if is_proxied {
        table.raw("proxy_protocol", true);
    } else if let Some(first) = proxies.first() {
        table.text("client_address_header", header);
        if !servers[0].is_on("real_ip_recursive") && header.eq_ignore_ascii_case("X-Forwarded-For") {
            import.report.note(first, "every trusted address in the header is skipped, as with `real_ip_recursive on`");
        }
    }
    table
}

fn tls_table(servers: &[Scope], listeners: &[Listener], import: &Import) -> Table {
    let mut table = Table::new("[server.tls]");
    let secure: Vec<_> = listeners.iter().filter(|listener| listener.is_tls).collect();
    let Some(first) = secure.first() else { return table };
    table.list("listen", &addresses(listeners, true));
    for (key, name) in [("certificate", "ssl_certificate"), ("key", "ssl_certificate_key")] {
        let all = secure.iter().flat_map(|listener| &listener.servers).flat_map(|&index| servers[index].all(name));
        match agreed(&Vec::from_iter(all), import) {
            Some(file) if file.args[0].contains('$') => import.report.refuse(file, "must be a file with a fixed name"),
            Some(file) => table.text(key, &import.folder.join(&file.args[0]).to_string_lossy()),
            None => import.report.refuse(first.directive, format!("has no `{name}`")),
        }
    }
    table
}
