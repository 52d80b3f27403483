//! `fastcgi_pass`: a PHP route, and the pool behind it.

use indexmap::IndexMap;

use super::directives::lists;
use super::locations::Pattern;
use super::proxy::Servers;
use super::route::Route;
use super::syntax::Directive;
use super::table::{Table, fresh_name};
use super::text::quote;
use super::{fpm, quantity, steps};

/// Parameters, with the values that a pool passes by itself.
const USUAL: &[(&str, &str)] = &[
    ("QUERY_STRING", "$query_string $args"),
    ("REQUEST_METHOD", "$request_method"),
    ("CONTENT_TYPE", "$content_type"),
    ("CONTENT_LENGTH", "$content_length"),
    ("SCRIPT_FILENAME", "*"),
    ("SCRIPT_NAME", "$fastcgi_script_name"),
    ("PATH_INFO", "$fastcgi_path_info $path_info"),
    ("PATH_TRANSLATED", "$document_root$fastcgi_path_info $document_root$fastcgi_script_name"),
    ("REQUEST_URI", "$request_uri"),
    ("DOCUMENT_URI", "$document_uri"),
    ("DOCUMENT_ROOT", "$document_root $realpath_root"),
    ("SERVER_PROTOCOL", "$server_protocol"),
    ("REQUEST_SCHEME", "$scheme"),
    ("HTTPS", "$https"),
    ("GATEWAY_INTERFACE", "CGI/1.1"),
    ("SERVER_SOFTWARE", "nginx*"),
    ("REMOTE_ADDR", "$remote_addr"),
    ("REMOTE_PORT", "$remote_port"),
    ("REMOTE_USER", "$remote_user"),
    ("SERVER_ADDR", "$server_addr"),
    ("SERVER_PORT", "$server_port"),
    ("SERVER_NAME", "$host"),
    ("REDIRECT_STATUS", "200"),
    ("HTTP_PROXY", ""),
];

/// The keys of each pool, by its name.
#[derive(Default)]
pub struct Pools(IndexMap<String, Table>);

impl Pools {
    pub fn tables(self) -> Vec<Table> {
        let table = |(name, keys)| {
            let mut pool = Table::new(format!("[php.{name}]"));
            pool.append(keys);
            pool
        };
        self.0.into_iter().map(table).collect()
    }
}

/// Whether a directive of a PHP location only does what a pool does anyway: split the path, and look for the script.
pub fn is_built_in(directive: &Directive, location: &Directive) -> bool {
    !location.children("fastcgi_pass").is_empty()
        && match (directive.name.as_str(), &directive.words()[..]) {
            ("set", ["$path_info", "$fastcgi_path_info"]) => true,
            ("try_files", ["$uri" | "$fastcgi_script_name", "=404"]) => true,
            ("if", _) => {
                matches!(steps::condition_words(directive)[..], ["!-f", "$document_root$fastcgi_script_name"])
                    && matches!(&directive.block[..], [only] if only.name == "return" && only.args == ["404"])
            }
            _ => false,
        }
}

pub fn write(route: &mut Route, pass: &Directive) {
    let (import, scope) = (route.import, route.scope);
    let servers = Servers::behind(&pass.args[0], import);
    let address = servers.main.first().map_or("", String::as_str);
    if servers.main.len() + servers.backup.len() > 1 || address.contains('$') {
        import.report.refuse(pass, "a pool has one fixed address");
    }
    let known = import.fpm.iter().flatten().find(|pool| pool.listens_on(address));

    // A pool would run /a.php for /a.php/b.php, past any location that guards /a.php.
    if scope.block().children("try_files").iter().any(|list| list.args[0] == "$uri") {
        route.rewrite.after.push(r#"if ngx.var.uri:find(".php/", 1, true) then return ngx.exit(404) end"#.into());
    }

    let mut keys = Table::new("");
    keys.text("root", &root(route, pass, known));
    let params = params(route, known.is_some());
    keys.pairs("fastcgi_params", &params);
    if let Some(timeout) = scope.get("fastcgi_read_timeout") {
        keys.text("read_timeout", &quantity::time(&timeout.args[0], timeout, import.report));
    }
    match known {
        Some(pool) => pool.write(&mut keys, import.report),
        None => {
            let why =
                if import.fpm.is_some() { "no pool of --php-fpm listens there" } else { "--php-fpm is not given" };
            import.report.note(pass, format!("php-fpm has to keep running on {address}, because {why}"));
            let kind = if address.starts_with("unix:") { "" } else { "tcp:" };
            keys.text("fastcgi_pass", &format!("{kind}{address}"));
            if import.main.children("user").is_empty() && rustix::process::geteuid().is_root() {
                keys.text("user", "nobody");
            } else if import.main.children("user").iter().any(|user| user.args[0] == "root") {
                keys.text("user", "root");
            }
        }
    }

    let pools = &mut import.pools.borrow_mut().0;
    let name = pools.iter().find(|(_, earlier)| **earlier == keys).map(|(name, _)| name.clone()).unwrap_or_else(|| {
        let wanted = known.map_or("fpm", |pool| &pool.name);
        let name = fresh_name(wanted, |name| pools.contains_key(name));
        if known.is_some() && pools.contains_key(wanted) {
            let what = format!("its root or parameters differ, so [php.{name}] has processes of its own");
            import.report.note(pass, what);
        }
        name
    });
    route.keys.text("content", "php");
    route.keys.text("pool", &name);
    pools.insert(name, keys);
}

/// The folder in which `SCRIPT_FILENAME` looks.
fn root(route: &mut Route, pass: &Directive, known: Option<&fpm::Pool>) -> String {
    let (import, scope) = (route.import, route.scope);
    let Some(param) = scope.all("fastcgi_param").into_iter().rfind(|param| param.args[0] == "SCRIPT_FILENAME") else {
        import.report.refuse(pass, "has no `fastcgi_param SCRIPT_FILENAME`");
        return String::new();
    };
    let written = param.args[1].replace("$request_filename", "$document_root$fastcgi_script_name");
    let by_path = written.strip_suffix("$fastcgi_script_name");
    let (folder, script) = by_path.map_or_else(|| written.rsplit_once('/').unwrap_or_default(), |folder| (folder, ""));
    let folder = import.text(folder, param, scope);
    if folder.variables().next().is_some() || folder.has_groups() || folder.0.is_empty() || script.contains('$') {
        import.report.refuse(param, "must be a fixed folder, and then `$fastcgi_script_name` or one script");
    }
    if by_path.is_none() {
        import.report.note(param, format!("`$uri` and SCRIPT_NAME become /{script}"));
        route.rewrite.after.push(format!("ngx.req.set_uri({})", quote(&format!("/{script}"))));
    } else if !scope.block().args.concat().contains("php") && !known.is_some_and(|pool| pool.answers(route.pattern)) {
        import.report.refuse(pass, "the location does not name PHP files, and a pool would send others as they are");
    }
    folder.template()
}

fn params(route: &mut Route, is_own_pool: bool) -> Vec<(String, String)> {
    let mut params = IndexMap::new();
    for param in route.scope.all("fastcgi_param") {
        let (name, value) = (&param.args[0], &param.args[1]);
        if USUAL.iter().any(|(usual, values)| usual == name && lists(values, value)) {
            params.shift_remove(name);
        } else if is_own_pool && lists("PHP_VALUE PHP_ADMIN_VALUE", name) {
            route.import.report.refuse(param, "move these settings into php-fpm's pool, as php_value");
        } else {
            params.insert(name.clone(), route.template(value, param));
        }
    }
    params.into_iter().collect()
}

impl fpm::Pool {
    /// Whether a location is for the pool's status or ping page.
    fn answers(&self, pattern: &Pattern) -> bool {
        let mut pages = ["pm.status_path", "ping.path"].into_iter().filter_map(|name| self.get(name));
        match pattern {
            Pattern::Regex(regex) => {
                regex::bytes::Regex::new(regex).is_ok_and(|it| pages.any(|page| it.is_match(page.as_bytes())))
            }
            _ => pages.any(|page| page == pattern.path()),
        }
    }
}
