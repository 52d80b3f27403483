//! A route for each location, with all that it inherits, and those that nginx's behaviour needs besides.

use std::collections::BTreeSet;
use std::path::Path;

use super::access::Rules;
use super::directives::lists;
use super::handlers::{Code, Handler};
use super::locations::{self, Location, Pattern};
use super::scope::Scope;
use super::steps::{self, Answer, Writer};
use super::syntax::Directive;
use super::table::{Table, fresh_name};
use super::text::{Text, block, variable_name};
use super::{Import, content, logs, quantity, replies};
use crate::variables::is_built_in;

/// A route's comment and keys.
pub type Written = (String, Table);

/// What the routes of one server share.
#[derive(Default)]
pub struct Site<'a> {
    pub has_steps: bool,
    pub has_rewrites: bool,
    /// The server's steps: either plain `set`s, or the call of a function that holds them.
    sets: Vec<&'a Directive>,
    call: Option<String>,
    /// Whether they may answer, or choose another route.
    may_leave: bool,
    /// The routes that steps lead to.
    named: Vec<Written>,
}

/// A route, as it is put together.
pub struct Route<'r, 'a> {
    pub import: &'r Import<'a>,
    pub scope: &'r Scope<'a>,
    pub pattern: &'r Pattern,
    pub keys: Table,
    pub headers: Vec<(String, String)>,
    pub vars: Vec<(String, String)>,
    pub rewrite: Handler,
    pub access: Handler,
    pub content: Handler,
    pub header_filter: Handler,
    pub body_filter: Handler,
    pub log: Handler,
    /// The location's steps that are written as Lua.
    pub steps: Vec<&'a Directive>,
    /// The maps that are needed before the reply.
    pub maps: BTreeSet<String>,
    /// It takes only GET and HEAD, and another route has to refuse the other methods.
    pub is_get_only: bool,
    may_leave: bool,
}

pub fn of_server<'a>(import: &Import<'a>, server: &Scope<'a>, name: &str) -> Vec<Written> {
    let mut own = steps::of(server.block());
    let has_rewrites = server.block().descendants().iter().any(|directive| directive.name == "rewrite");
    let may_pass = steps::any(&own, |step| step.name == "rewrite" || steps::breaks(step));
    let last = own.pop_if(|last| last.name == "return" && !may_pass && !Text::parse(&last.args.concat()).has_groups());
    let mut site = Site { has_steps: !own.is_empty(), has_rewrites, may_leave: may_leave(&own), ..Site::default() };
    if leading_sets(&own, server, import).len() == own.len() && (own.is_empty() || !has_rewrites) {
        site.sets = own;
    } else {
        let body = Writer { import, site: &mut site, scope: server, last: None }.server(&own);
        let name = fresh_name(&format!("server {name}"), |name| import.library.borrow().has(name));
        let comment = format!("-- The steps of the server block at {}", server.block().place.short());
        let function = block(&format!("function imported.{name}()"), &body);
        import.library.borrow_mut().define(&name, &[vec![comment.replace(char::is_control, " ")], function].concat());
        site.call = Some(format!("imported.{name}()"));
    }

    let mut all = locations::flatten(server, import);
    all.retain(|location| last.is_none() || location.pattern.is_named());
    let mut routes = Vec::new();
    for location in &all {
        routes.extend(of_location(import, &mut site, location));
        routes.extend(slash_redirect(import, &site, location, &all));
    }
    if !all.iter().any(|location| matches!(&location.pattern, Pattern::Prefix { text, .. } if text == "/")) {
        let pattern = Pattern::prefix("/");
        let mut route = Route::new(import, server, &pattern);
        route.start(&site, Vec::new());
        let has_no_files = server.all("root try_files").is_empty() && !Path::new(&import.root(server)).is_dir();
        let answer = last.map(|last| Answer::read(last, server, import));
        let answer = answer.or(has_no_files.then_some(Answer { status: 404, text: None }));
        routes.extend(route.finish("What no location takes", answer, last.is_some()));
    }
    [routes, site.named].concat()
}

fn may_leave(steps: &[&Directive]) -> bool {
    steps::any(steps, |step| lists("return rewrite", &step.name) || steps::has_settings(step))
}

fn of_location<'a>(import: &Import<'a>, site: &mut Site<'a>, location: &Location<'a>) -> Vec<Written> {
    let Location { pattern, scope } = location;
    let mut own = steps::of(scope.block());
    let (may_break, has_regex) = (steps::any(&own, steps::breaks), steps::any(&own, steps::has_regex));
    let is_deferred = steps::any(&own, |step| step.name == "rewrite" && step.args.len() == 2);
    let needs_groups = |last: &Directive| has_regex && Text::parse(&last.args.concat()).has_groups();
    let last = own.pop_if(|last| last.name == "return" && !may_break && !is_deferred && !needs_groups(last));

    let mut route = Route::new(import, scope, pattern);
    route.start(site, own);
    route.rewrite.before.extend(Writer { import, site, scope, last }.location(&route.steps));
    route.finish(&scope.block().title(), last.map(|last| Answer::read(last, scope, import)), last.is_some())
}

/// nginx sends `/app` to `/app/` if that is a location with an upstream.
fn slash_redirect<'a>(import: &Import<'a>, site: &Site<'a>, location: &Location<'a>, all: &[Location]) -> Vec<Written> {
    let path = location.pattern.path().strip_suffix('/').unwrap_or_default();
    let is_passed = !location.scope.own("proxy_pass fastcgi_pass").is_empty();
    if !is_passed || path.is_empty() || path.contains('$') || all.iter().any(|other| other.pattern.path() == path) {
        return Vec::new();
    }
    let pattern = Pattern::Exact(path.into());
    let mut route = Route::new(import, &location.scope, &pattern);
    route.start(site, Vec::new());
    let target = format!("{}/$is_args$args", crate::request::encode_path(path.as_bytes()));
    route.finish("nginx adds the final slash", Some(Answer { status: 301, text: Some(Text::parse(&target)) }), true)
}

/// Adds a route that a step leads to: one that sends its `answer`, or serves with an `if`'s settings. Returns its name.
pub fn named<'a>(
    import: &Import<'a>,
    site: &mut Site<'a>,
    scope: &Scope<'a>,
    cause: &Directive,
    answer: Option<Answer>,
) -> String {
    let pattern = Pattern::Exact(format!("@imported_{}_{}", cause.name, site.named.len() + 1));
    let is_returned = answer.is_some();
    site.named.extend(Route::new(import, scope, &pattern).finish(&cause.title(), answer, is_returned));
    pattern.path().into()
}

/// The first steps, as far as `vars` can stand for them: it has no order but that of who uses whom.
fn leading_sets(steps: &[&Directive], scope: &Scope, import: &Import) -> Vec<(String, String)> {
    let (mut vars, mut used) = (Vec::<(String, String)>::new(), BTreeSet::new());
    for step in steps.iter().take_while(|step| step.name == "set") {
        let (name, value) = (variable_name(&step.args[0]), import.text(&step.args[1], step, scope));
        let reads_earlier = value.variables().any(|input| input == name || import.variables.mapped.contains_key(input));
        if used.contains(&name) || reads_earlier || is_built_in(name.as_bytes()) || name == "limit_rate" {
            break;
        }
        used.extend(value.variables().map(String::from));
        vars.push((name, value.template()));
    }
    vars
}

impl<'r, 'a> Route<'r, 'a> {
    fn new(import: &'r Import<'a>, scope: &'r Scope<'a>, pattern: &'r Pattern) -> Self {
        let inherited = |name| Handler { own: scope.get(name).map(|it| Code::read(it, import)), ..Handler::default() };
        Self {
            import,
            scope,
            pattern,
            keys: Table::new(""),
            headers: Vec::new(),
            vars: Vec::new(),
            rewrite: inherited("rewrite_by_lua"),
            access: inherited("access_by_lua"),
            content: Handler::default(),
            header_filter: inherited("header_filter_by_lua"),
            body_filter: inherited("body_filter_by_lua"),
            log: inherited("log_by_lua"),
            steps: Vec::new(),
            maps: BTreeSet::new(),
            is_get_only: false,
            may_leave: false,
        }
    }

    /// Takes the server's steps, which a named location is reached without, and the location's `own`.
    fn start(&mut self, site: &Site<'a>, own: Vec<&'a Directive>) {
        let is_entry = !self.pattern.is_named();
        self.may_leave = is_entry && site.may_leave || may_leave(&own);
        self.steps = if is_entry { [&site.sets[..], &own].concat() } else { own };
        if let Some(call) = site.call.as_ref().filter(|_| is_entry) {
            return self.rewrite.before.push(call.clone());
        }
        for (name, value) in leading_sets(&self.steps, self.scope, self.import) {
            self.steps.remove(0);
            self.vars.retain(|(earlier, _)| *earlier != name);
            self.vars.push((name, value));
        }
    }

    /// An argument that the gateway fills in before the reply's head is sent.
    pub fn template(&mut self, word: &str, directive: &Directive) -> String {
        let text = self.import.text(word, directive, self.scope);
        self.filled_in(&text, directive)
    }

    pub fn filled_in(&mut self, text: &Text, directive: &Directive) -> String {
        let Import { variables, report, .. } = self.import;
        if text.has_groups() && (steps::any(&self.steps, steps::has_regex) || self.scope.block().name == "if") {
            report.refuse(directive, "a numbered group may come from an `if` or a `rewrite` here; name the group");
        }
        let has_script = self.rewrite.own.is_some() || self.access.own.is_some() || self.content.own.is_some();
        for name in text.variables().filter(|name| variables.mapped.contains_key(*name)) {
            let reads_script = has_script && variables.inputs_of(name).iter().any(|it| self.import.is_in_scripts(it));
            if variables.needs_reply(name) || reads_script {
                report.refuse(directive, format!("the map of `${name}` reads what is not known in the rewrite phase"));
            }
            self.maps.insert(name.into());
        }
        text.template()
    }

    pub fn has_own_lua(&self) -> bool {
        let handlers = [&self.rewrite, &self.access, &self.content, &self.header_filter, &self.body_filter, &self.log];
        handlers.iter().any(|handler| handler.own.is_some())
    }

    /// With `is_returned`, the answer is that of a `return`, which nginx gives before any script or access rule runs.
    fn finish(mut self, comment: &str, answer: Option<Answer>, is_returned: bool) -> Vec<Written> {
        let (import, scope) = (self.import, self.scope);
        if is_returned {
            (self.rewrite.own, self.access.own) = (None, None);
        }
        let rules = Rules::read(&if is_returned { Vec::new() } else { scope.all("allow deny") }, import);
        let is_closed = rules.all_get(false) && !content::is_made_here(scope);
        match answer {
            _ if is_closed => content::answer(&mut self, &Answer { status: 403, text: None }),
            Some(answer) => content::answer(&mut self, &answer),
            None => content::write(&mut self),
        }
        if scope.get("internal").is_some() && !self.pattern.is_named() {
            self.keys.raw("internal", true);
        }
        // A route's own rules act before its scripts, and nginx's after the rewrite phase.
        match self.may_leave || self.rewrite.own.is_some() {
            _ if is_closed => self.access.own = None,
            true => self.access.before = rules.lua(import),
            false => rules.write(&mut self.keys),
        }
        self.limit_body();
        replies::write(&mut self);
        logs::write(&mut self);
        self.evaluate_maps();
        self.written(comment)
    }

    fn limit_body(&mut self) {
        match self.scope.get("client_max_body_size") {
            Some(limit) if limit.args[0] == "0" => {
                self.import.report.note(limit, "a body always has a limit here, so it is 1GiB");
                self.keys.text("max_body", "1GiB");
            }
            Some(limit) => self.keys.text("max_body", &quantity::size(&limit.args[0], limit, self.import.report)),
            None if self.scope.own("proxy_pass fastcgi_pass").is_empty() => {}
            None => self.keys.text("max_body", "1MiB"),
        }
    }

    /// A map is worked out after the steps, which may set what it reads, and before any step that may answer.
    fn evaluate_maps(&mut self) {
        let import = self.import;
        let mapped = import.variables.mapped.keys().filter(|name| self.has_own_lua() && import.is_in_scripts(name));
        let (late, early): (Vec<_>, Vec<_>) = mapped.partition(|name| import.variables.needs_reply(name));
        self.maps.extend(early.into_iter().cloned());
        let lines: Vec<_> = self.maps.iter().map(|name| import.evaluation(name)).collect();
        if steps::any(&self.steps, |step| lists("return rewrite deny", &step.name)) {
            self.rewrite.before.splice(..0, lines.clone());
        }
        self.rewrite.before.extend(lines);
        for handler in [&mut self.header_filter, &mut self.log].into_iter().filter(|handler| handler.own.is_some()) {
            handler.before.extend(late.iter().map(|name| import.evaluation(name)));
        }
    }

    fn written(mut self, comment: &str) -> Vec<Written> {
        let mut route = Table::new("");
        self.pattern.write(&mut route);
        let mut others = route.clone();
        self.keys.pairs("headers", &self.headers);
        self.keys.pairs("vars", &self.vars);
        let Self { rewrite, access, content, header_filter, body_filter, log, keys, import, .. } = &mut self;
        let phases = ["rewrite", "access", "content", "header_filter", "body_filter", "log"];
        for (phase, handler) in phases.into_iter().zip([rewrite, access, content, header_filter, body_filter, log]) {
            handler.write(&format!("lua.{phase}"), keys, import);
        }
        if !self.is_get_only {
            route.append(self.keys);
            return vec![(comment.into(), route)];
        }
        route.text("methods", "GET");
        route.text("content", "gif");
        others.text("content", "return");
        others.raw("status", 405);
        others.append(self.keys.clone());
        route.append(self.keys);
        vec![(comment.into(), route), ("The same for other methods".into(), others)]
    }
}

impl Import<'_> {
    /// Whether a script of the config's own names a variable that the config declares.
    pub(super) fn is_in_scripts(&self, name: &str) -> bool {
        let is_declared = self.variables.mapped.contains_key(name) || self.variables.assigned.contains(name);
        let scripts = self.scripts.to_ascii_lowercase();
        is_declared
            && [format!("var.{name}"), format!("\"{name}\""), format!("'{name}'")].iter().any(|it| scripts.contains(it))
    }
}
