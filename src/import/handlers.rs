//! The config's own Lua: its handlers, with written lines around them, and `[lua]`.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;

use super::directives::family;
use super::scope::Scope;
use super::syntax::Directive;
use super::table::{self, Table};
use super::text::{block, quote};
use super::{Import, quantity};

#[derive(Clone)]
pub enum Code {
    Inline(String),
    File(String),
}

impl Code {
    pub fn read(directive: &Directive, import: &Import) -> Self {
        let last = &directive.args[directive.args.len() - 1];
        if !directive.name.ends_with("_file") {
            return Self::Inline(unindent(last));
        }
        if last.contains('$') {
            import.report.refuse(directive, "a path with variables cannot be reproduced");
        }
        Self::File(import.path(last))
    }

    /// It may end in a `return`.
    pub fn statement(&self, import: &Import) -> String {
        match self {
            Self::Inline(code) => code.clone(),
            Self::File(path) => format!("return {}", import.call("run", &[&quote(path)])),
        }
    }
}

fn unindent(code: &str) -> String {
    // Indentation inside a string that spans lines is part of it.
    if ["[[", "[=", "\\\n", "\\\r"].iter().any(|start| code.contains(start)) {
        return code.trim().into();
    }
    let lines = code.lines().map(str::trim_ascii_end);
    let depths = lines.clone().filter(|line| !line.is_empty()).map(|line| line.len() - line.trim_ascii_start().len());
    let depth = depths.min().unwrap_or(0);
    lines.map(|line| line.get(depth..).unwrap_or_default()).collect::<Vec<_>>().join("\n").trim().into()
}

/// One phase of a route.
#[derive(Default)]
pub struct Handler {
    pub before: Vec<String>,
    pub own: Option<Code>,
    pub after: Vec<String>,
}

impl Handler {
    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.own.is_none() && self.after.is_empty()
    }

    pub fn write(&self, key: &str, table: &mut Table, import: &Import) {
        let own = match &self.own {
            None if self.is_empty() => return,
            None => Vec::new(),
            Some(Code::File(path)) if self.before.is_empty() && self.after.is_empty() => {
                return table.raw(key, format!("{{ file = {} }}", table::string(path)));
            }
            Some(Code::File(path)) => vec![import.call("run", &[&quote(path)])],
            Some(Code::Inline(code)) if self.after.is_empty() => vec![code.clone()],
            Some(Code::Inline(code)) => {
                [block("local function handler()", std::slice::from_ref(code)), vec!["handler()".into()]].concat()
            }
        };
        table.code(key, &[&self.before[..], &own, &self.after].concat().join("\n"));
    }
}

/// A search path of the config's, with its folders made absolute. nginx's default is the system's folders.
fn search_path(name: &str, import: &Import) -> String {
    let written = Scope::new(import.http).value(name).unwrap_or(";;");
    let absolute = |template: &str| {
        let relative = ["${prefix}", "$prefix"].iter().find_map(|prefix| template.strip_prefix(prefix));
        let template = relative.map_or(template, |rest| rest.trim_start_matches('/'));
        if template.is_empty() { String::new() } else { import.path(template) }
    };
    written.split(';').map(str::trim).map(absolute).collect::<Vec<_>>().join(";")
}

/// The text of every handler, and of the modules that they require by a literal name, as far as the files are here.
pub fn all_scripts(import: &Import) -> String {
    let read = |path: &str| fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let handlers = import.http.descendants().into_iter().filter(|each| family(&each.name).ends_with("_by_lua"));
    let text = |directive: &Directive| match Code::read(directive, import) {
        Code::Inline(code) => Some(code),
        Code::File(path) => read(&path),
    };
    let mut waiting: Vec<_> = handlers.filter(|each| !each.args.is_empty()).filter_map(text).collect();
    let require = Regex::new(r#"\brequire\s*\(?\s*["']([\w./-]+)["']"#).expect("a valid regex");
    let (templates, mut seen, mut all) = (search_path("lua_package_path", import), BTreeSet::new(), String::new());
    while let Some(script) = waiting.pop() {
        let names = require.captures_iter(&script).map(|found| found[1].replace('.', "/"));
        for name in names.filter(|name| seen.insert(name.clone())) {
            waiting.extend(templates.split(';').find_map(|template| read(&template.replace('?', &name))));
        }
        all += &script;
    }
    all
}

/// Comes after the routes, which fill the library.
pub fn lua_table(import: &Import) -> Table {
    let (http, mut lua) = (Scope::new(import.http), Table::new("[lua]"));
    for key in ["package_path", "package_cpath"].into_iter().filter(|_| !import.scripts.is_empty()) {
        lua.text(key, &search_path(&format!("lua_{key}"), import));
    }
    let dict = |dict: &Directive| (dict.args[0].clone(), quantity::size(&dict.args[1], dict, import.report));
    lua.pairs("shared_dicts", &Vec::from_iter(http.all("lua_shared_dict").into_iter().map(dict)));
    for key in ["max_pending_timers", "max_running_timers"] {
        let Some(directive) = http.get(&format!("lua_{key}")) else { continue };
        match directive.args[0].parse::<u32>() {
            Ok(number) => lua.raw(key, number),
            Err(error) => import.report.refuse(directive, error),
        }
    }
    let mut trusted = import.http.descendants();
    trusted.retain(|directive| directive.name == "lua_ssl_trusted_certificate");
    if let Some(file) = super::servers::agreed(&trusted, import) {
        lua.text("trusted_certificate", &import.folder.join(&file.args[0]).to_string_lossy());
    }
    import.sinks.borrow_mut().write_script_topics(&mut lua, import);

    let own = |name| http.get(name).map(|directive| Code::read(directive, import));
    let mut init = Handler { own: own("init_by_lua"), before: import.library.borrow().code(), after: Vec::new() };
    if !init.before.is_empty()
        && let Some(Code::File(path)) = &init.own
    {
        init.own = Some(Code::Inline(format!("dofile({})", quote(path))));
    }
    init.write("init", &mut lua, import);
    Handler { own: own("init_worker_by_lua"), ..Handler::default() }.write("init_worker", &mut lua, import);
    lua
}
