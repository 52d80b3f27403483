//! Reads a file of cases from `tests/lua`, whose README has the format, and makes both servers' configs from it.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use super::peers::Peers;
use crate::harness::{Config, Gateway, Nginx, Request};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lua");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Area {
    pub redis: bool,
    pub tls: bool,
    init: String,
    init_worker: String,
    route: BTreeMap<String, Case>,
    case: BTreeMap<String, Case>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    rewrite: Option<String>,
    access: Option<String>,
    content: Option<String>,
    header_filter: Option<String>,
    body_filter: Option<String>,
    log: Option<String>,
    vars: BTreeMap<String, String>,
    internal: bool,
    each: Option<String>,

    method: Option<String>,
    target: Option<String>,
    query: Option<String>,
    headers: Vec<String>,
    body: Option<String>,
    chunked: bool,
    http_1_0: bool,

    pub status: Option<u16>,
    pub errors: usize,
    pub aborts: bool,
    pub notes: usize,
    pub framing: bool,
    pub expect: Option<String>,
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    path: String,
}

impl Case {
    fn handlers(&self) -> impl Iterator<Item = (&str, String)> {
        let Self { rewrite, access, content, header_filter, body_filter, log, .. } = self;
        let phases = ["rewrite", "access", "content", "header_filter", "body_filter", "log"];
        let handlers = phases.into_iter().zip([rewrite, access, content, header_filter, body_filter, log]);
        handlers.filter_map(|(phase, code)| Some((phase, code.clone()?)))
    }

    /// The case that one line of `each` stands for.
    fn with_line(&self, line: &str) -> Self {
        let mut case = Self { name: format!("{}: {line}", self.name), ..self.clone() };
        let (code, mark) = line.split_once(" --").unwrap_or((line, ""));
        match mark.split_once(' ').unwrap_or((mark, "")) {
            ("", "") => {}
            ("!", "") => case.errors += 1,
            ("=", status) => case.status = Some(status.parse().unwrap()),
            (">", body) => case.expect = Some(body.into()),
            _ => panic!("an unknown mark in {line}"),
        }
        let (statements, values) = code.rsplit_once("=>").unwrap_or(("", code));
        let function = format!("(function() {statements} return t.all({values}) end)");
        let Self { rewrite, access, content, header_filter, body_filter, log, .. } = &mut case;
        content.get_or_insert("t.try(EACH)".into());
        for code in [rewrite, access, content, header_filter, body_filter, log].into_iter().flatten() {
            *code = code.replace("EACH", &function);
        }
        case
    }

    pub fn request(&self) -> Request {
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        let target = format!("{}{query}", self.target.as_ref().unwrap_or(&self.path));
        let mut request = match &self.body {
            Some(body) => Request::post(&target, body),
            None => Request::new(self.method.as_deref().unwrap_or("GET"), &target),
        };
        for (name, value) in self.headers.iter().map(|header| header.split_once(':').unwrap()) {
            request = request.header(name, value.trim_start());
        }
        request = if self.chunked { request.chunked() } else { request };
        if self.http_1_0 { request.http_1_0() } else { request }
    }
}

impl Area {
    pub fn read(name: &str) -> Self {
        let text = fs::read_to_string(format!("{FOLDER}/{name}.toml")).unwrap();
        let mut area: Self = toml::from_str(&text).unwrap_or_else(|error| panic!("{name}.toml: {error}"));
        area.route.insert("/notes".into(), Case { content: Some("t.hand_over_notes()".into()), ..Case::default() });
        area
    }

    pub fn cases(&self) -> Vec<Case> {
        let mut cases = Vec::new();
        for (name, case) in &self.case {
            let case = Case { name: name.clone(), ..case.clone() };
            match &case.each {
                Some(lines) => cases.extend(lines.lines().map(|line| case.with_line(line))),
                None => cases.push(case),
            }
        }
        cases.into_iter().enumerate().map(|(index, case)| Case { path: format!("/case/{index}"), ..case }).collect()
    }

    /// Each with its path, or `~` and a regex.
    fn routes(&self) -> impl Iterator<Item = (String, Case)> {
        let cases = self.cases().into_iter().filter(|case| case.target.is_none());
        self.route.clone().into_iter().chain(cases.map(|case| (case.path.clone(), case)))
    }

    fn init(&self, peers: &Peers) -> String {
        format!("t = require 'probe'\nt.peers = {}\n{}", peers.table, self.init)
    }

    pub fn start_nginx(&self, peers: &Peers) -> Nginx {
        // Debian has lua-resty-cookie under another name.
        let mut http = format!(
            "lua_package_path '{FOLDER}/?.lua;;'; default_type text/plain; client_body_buffer_size 1m;
             underscores_in_headers on; absolute_redirect off;
             lua_shared_dict notes 1m; lua_shared_dict store 1m; lua_shared_dict small 32k;
             init_by_lua_block {{ package.preload['resty.cookie'] = function() return require 'nginx.cookie' end\n{}\n}}
             init_worker_by_lua_block {{ do end {}\n}}",
            self.init(peers),
            self.init_worker
        );
        http.extend(peers.authority.iter().map(|file| format!("lua_ssl_trusted_certificate {file:?};")));
        let mut server = String::new();
        for (path, route) in self.routes() {
            server += &match path.split_at(1) {
                ("~", regex) => format!("location ~ \"{regex}\" {{\n"),
                ("@", _) => format!("location {path} {{\n"),
                _ => format!("location = {path} {{\n"),
            };
            server.extend(route.internal.then_some("internal;\n"));
            server.extend(route.vars.iter().map(|(name, value)| format!("set ${name} \"{value}\";\n")));
            server.extend(route.handlers().map(|(phase, code)| format!("{phase}_by_lua_block {{ {code}\n}}\n")));
            server += "}\n";
        }
        Nginx::with_lua(&http, &server)
    }

    /// Debian's Lua modules are on its path, but not the C modules: `cjson` and `zlib` are the gateway's own.
    pub fn start_gateway(&self, peers: &Peers) -> Gateway {
        let quote = |text: &str| toml::Value::from(text).to_string();
        let mut lua = format!(
            "package_path = '{FOLDER}/?.lua;;'\ninit = {}\ninit_worker = {}\nmax_run_time = '60s'\n\
             shared_dicts = {{ notes = '1MiB', store = '1MiB', small = '32KiB' }}",
            quote(&self.init(peers)),
            quote(&self.init_worker)
        );
        lua.extend(peers.authority.iter().map(|file| format!("\ntrusted_certificate = {file:?}")));
        let mut config = Config::new().server("underscores_in_headers = true").table("[lua]", &lua);
        for (path, route) in self.routes() {
            let (key, value) = path.strip_prefix('~').map_or(("path", &*path), |regex| ("regex", regex));
            let mut keys = format!("{key} = {}\ncontent = 'lua'\ninternal = {}\n", quote(value), route.internal);
            keys.extend(
                route.vars.iter().map(|(name, value)| format!("vars.{name} = {}\n", quote(value).replace("${", "$${"))),
            );
            keys.extend(route.handlers().map(|(phase, code)| format!("lua.{phase} = {}\n", quote(&code))));
            config = config.route(&keys);
        }
        config.start()
    }
}
