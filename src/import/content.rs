//! What makes a location's reply.

use super::directives::family;
use super::handlers::Code;
use super::locations::Pattern;
use super::route::Route;
use super::scope::Scope;
use super::steps::Answer;
use super::syntax::Directive;
use super::table::array;
use super::text::{Part, Text};
use super::{php, proxy};

const MAKERS: &str = "proxy_pass fastcgi_pass content_by_lua empty_gif echo";

/// Whether the reply comes from neither a file nor PHP. Subrequests reach such a location even if it denies all.
pub fn is_made_here(scope: &Scope) -> bool {
    scope.own(MAKERS).iter().any(|maker| maker.name != "fastcgi_pass")
}

pub fn write(route: &mut Route) {
    let (import, makers) = (route.import, route.scope.own(MAKERS));
    let Some(&maker) = makers.last() else { return files(route) };
    if let Some(other) = makers.iter().find(|other| other.name != maker.name) {
        import.report.refuse(maker, format!("the location also has `{}`", other.name));
    }
    for list in route
        .scope
        .block()
        .children("try_files")
        .into_iter()
        .filter(|list| !php::is_built_in(list, route.scope.block()))
    {
        import.report.refuse(list, format!("cannot be reproduced beside `{}`", maker.name));
    }
    match family(&maker.name) {
        "proxy_pass" => proxy::write(route, maker),
        "fastcgi_pass" => php::write(route, maker),
        "echo" => echo(route, &makers),
        "empty_gif" => gif(route),
        _ => {
            route.keys.text("content", "lua");
            route.content.own = Some(Code::read(maker, import));
            default_type(route);
        }
    }
}

pub fn answer(route: &mut Route, answer: &Answer) {
    // Only a script can close the connection without a reply.
    if answer.status == 444 && answer.text.is_none() {
        route.keys.text("content", "lua");
        return route.content.before.push("ngx.exit(444)".into());
    }
    route.keys.text("content", "return");
    if answer.status != 200 {
        route.keys.raw("status", answer.status);
    }
    match answer.text.as_ref().map(|text| route.filled_in(text, route.scope.block())) {
        Some(target) if answer.is_redirect() => route.headers.push(("Location".into(), target)),
        Some(body) => {
            route.keys.text("body", &body);
            default_type(route);
        }
        None if answer.status <= 300 && answer.status != 204 => default_type(route),
        None if !route.steps.is_empty() => default_type(route),
        None => {}
    }
}

/// nginx answers 405 to other methods than GET and HEAD, but only after the scripts have run, and leaves their
/// `Cache-Control` alone.
fn gif(route: &mut Route) {
    route.is_get_only = !route.has_own_lua() && route.rewrite.before.is_empty();
    if !route.is_get_only {
        route.keys.text("content", "lua");
        route.content.before.push(route.import.call("empty_gif", &[]));
        default_type(route);
    }
}

fn echo(route: &mut Route, echoes: &[&Directive]) {
    let mut parts = Vec::new();
    for echo in echoes {
        let words = echo.words();
        let (words, end) = if let ["-n", rest @ ..] = &words[..] { (rest, "") } else { (&words[..], "\n") };
        let words = words.strip_prefix(&["--"]).unwrap_or(words);
        parts.extend(route.import.text(&words.join(" "), echo, route.scope).0);
        parts.push(Part::Literal(end.into()));
    }
    answer(route, &Answer { status: 200, text: Some(Text(parts)) });
}

fn files(route: &mut Route) {
    let (import, scope) = (route.import, route.scope);
    route.keys.text("content", "static");
    match scope.get("root alias").filter(|folder| folder.name == "alias") {
        None => route.keys.text("root", &import.root(scope)),
        Some(alias) => {
            let path = import.fixed_path(alias);
            let is_whole = matches!(route.pattern, Pattern::Prefix { .. }) || !path.ends_with('/');
            if !scope.block().children("alias").iter().any(|own| own.place == alias.place) || !is_whole {
                import.report.refuse(alias, "a folder can stand only for the prefix of its own location");
            }
            // With a prefix, nginx also takes a file.
            if matches!(route.pattern, Pattern::Prefix { .. }) && std::path::Path::new(&path).is_file() {
                import.report.refuse(alias, "names a file, so its location must be exact (`location = …`)");
            }
            route.keys.text("alias", &path);
        }
    }
    let index = scope.all("index");
    for directive in index.iter().filter(|index| index.args.iter().any(|name| name.contains(['/', '$']))) {
        import.report.refuse(directive, "only plain file names can be reproduced");
    }
    let names: Vec<_> = index.iter().flat_map(|index| &index.args).collect();
    if names != ["index.html"] {
        route.keys.list("index", &names);
    }
    if let Some(list) = scope.block().children("try_files").pop() {
        let paths: Vec<_> = list.args.iter().map(|word| route.template(word, list)).collect();
        if paths[..paths.len() - 1].iter().any(|path| !path.starts_with(['/', '$'])) {
            import.report.refuse(list, "a path must start with `/` or a variable");
        }
        route.keys.raw("try_files", array(&paths));
    }
    if scope.value("disable_symlinks").is_some_and(|value| value != "off") {
        route.keys.raw("follow_symlinks", false);
    }
    match scope.get("types") {
        Some(types) if import.http.children("types").iter().any(|common| common.place == types.place) => {
            import.report.drop("types");
        }
        Some(types) => import.report.refuse(types, "files get the gateway's own types"),
        None => {}
    }
    if let Some(charset) = scope.get("charset").filter(|charset| charset.args[0] != "off") {
        import.report.note(charset, "it is added to `default_type` alone, not to the types of files or scripts");
    }
    route.keys.text("default_type", &with_charset(scope.value("default_type").unwrap_or("text/plain"), scope));
}

/// For a script's output or a `return`, nginx too looks at the path's extension first.
fn default_type(route: &mut Route) {
    let (scope, path) = (route.scope, route.pattern.path());
    let extension = path.rsplit_once('.').map(|(_, extension)| extension.to_ascii_lowercase()).unwrap_or_default();
    let mut types = scope.all("types").into_iter().flat_map(|types| &types.block);
    let listed = types.rfind(|entry| entry.args.contains(&extension)).map(|entry| entry.name.as_str());
    let built_in = [("html", "text/html"), ("gif", "image/gif"), ("jpg", "image/jpeg")].into_iter();
    let built_in = built_in.filter(|_| scope.get("types").is_none()).find(|known| known.0 == extension);
    let name = listed.or(built_in.map(|known| known.1)).or(scope.value("default_type")).unwrap_or("text/plain");
    route.keys.text("default_type", &with_charset(name, scope));
}

fn with_charset(name: &str, scope: &Scope) -> String {
    const TEXTS: &str = "text/html text/xml text/plain text/vnd.wap.wml application/javascript application/rss+xml";
    match scope.value("charset") {
        Some(charset) if charset != "off" && super::directives::lists(TEXTS, name) => {
            format!("{name}; charset={charset}")
        }
        _ => name.into(),
    }
}
