//! The steps of nginx's rewrite module (`set`, `if`, `rewrite`, `return`, `break`) and their kin, as Lua.

use super::access::Rules;
use super::directives::{FILTERS, family, lists};
use super::handlers::Code;
use super::route::{self, Site};
use super::scope::Scope;
use super::syntax::Directive;
use super::text::{Part, Text, block, breakable, quote, variable_name};
use super::{Import, php};
use crate::variables::is_built_in;

/// Set before a jump to another location, after which nginx does not run the server's steps again.
const JUMPED: &str = "imported_jump";
/// Carries the text of a `return` to the named route that sends it.
const CARRIED: &str = "imported_text";

fn is_step(directive: &Directive) -> bool {
    lists("set set_by_lua if rewrite return break", family(&directive.name)) || lists(FILTERS, &directive.name)
}

/// A block's steps, up to the first that always ends them. `limit_except` acts before any.
pub fn of(parent: &Directive) -> Vec<&Directive> {
    let mut steps = parent.children("limit_except");
    for step in parent.block.iter().filter(|step| is_step(step) && !php::is_built_in(step, parent)) {
        steps.push(step);
        if lists("return break", &step.name) {
            break;
        }
    }
    steps
}

/// Whether any of the steps, or of those inside them, is like this.
pub fn any(steps: &[&Directive], holds: impl Fn(&Directive) -> bool) -> bool {
    steps.iter().any(|step| holds(step) || step.descendants().into_iter().any(&holds))
}

pub fn breaks(step: &Directive) -> bool {
    step.name == "break" || step.name == "rewrite" && step.args.get(2).is_some_and(|flag| flag == "break")
}

pub fn has_regex(step: &Directive) -> bool {
    step.name == "rewrite" || step.name == "if" && step.args.iter().any(|word| lists("~* !~*", word))
}

/// Whether an `if` holds more than steps, so that nginx serves the request with the block's own settings.
pub fn has_settings(step: &Directive) -> bool {
    step.name == "if" && !step.block.iter().all(is_step)
}

fn is_returning(step: &Directive) -> bool {
    of(step).last().is_some_and(|last| last.name == "return")
}

/// The reply of a `return`.
pub struct Answer {
    pub status: u16,
    /// The body, or a redirect's target.
    pub text: Option<Text>,
}

impl Answer {
    pub fn read(step: &Directive, scope: &Scope, import: &Import) -> Self {
        let (status, word) = match step.args[0].parse() {
            Ok(status @ 200..600) => (status, step.args.get(1).filter(|word| !word.is_empty())),
            _ if is_url(&step.args[0]) => (302, step.args.first()),
            _ => {
                import.report.refuse(step, "needs a status from 200 to 599, or a URL");
                (500, None)
            }
        };
        Self { status, text: word.map(|word| import.text(word, step, scope)) }
    }

    pub fn is_redirect(&self) -> bool {
        matches!(self.status, 301..=303 | 307 | 308) && self.text.is_some()
    }
}

fn is_url(word: &str) -> bool {
    lists("http://* https://* $scheme*", word)
}

pub struct Writer<'w, 'a> {
    pub import: &'w Import<'a>,
    pub site: &'w mut Site<'a>,
    pub scope: &'w Scope<'a>,
    /// The location's last step, if that is a `return` that has become its content.
    pub last: Option<&'a Directive>,
}

impl<'a> Writer<'_, 'a> {
    /// Every route of the site starts with these.
    pub fn server(&mut self, steps: &[&'a Directive]) -> Vec<String> {
        let mut lines = Vec::new();
        if self.site.has_rewrites {
            let skip = [self.import.assignment(JUMPED, "nil"), "return".into()];
            lines = block(&format!("if ngx.var.{JUMPED} == \"1\" then"), &skip);
        }
        let (head, body) = (self.locals(steps), self.steps(steps, self.scope, false));
        let body = if any(steps, breaks) { breakable(&body) } else { body };
        let body = if steps.last().is_some_and(|last| last.name == "return") { block("do", &body) } else { body };
        [lines, head, body, self.jump_if_rewritten(steps)].concat()
    }

    pub fn location(&mut self, steps: &[&'a Directive]) -> Vec<String> {
        let chooses = steps.iter().any(|step| has_settings(step) && !is_returning(step));
        let (mut head, mut body) = (self.locals(steps), self.steps(steps, self.scope, chooses));
        if !steps.last().is_some_and(|last| lists("return break", &last.name)) {
            body.extend(self.jump_if_rewritten(steps));
        }
        // What follows a `return` of Lua's must be in another block.
        let is_closed = any(steps, breaks) || steps.last().is_some_and(|last| last.name == "return");
        let mut body = if is_closed { breakable(&body) } else { body };
        if chooses {
            head.push("local chosen".into());
            body.push("if chosen then return ngx.exec(chosen) end".into());
        }
        [head, body].concat()
    }

    fn is_server(&self) -> bool {
        self.scope.block().name == "server"
    }

    /// Whether a rewrite leaves the jump to its new path for later.
    fn defers(&self, step: &Directive) -> bool {
        let is_deferred = step.args.len() == 2 || self.is_server() && breaks(step);
        step.name == "rewrite" && is_deferred && !is_url(&step.args[1])
    }

    fn locals(&self, steps: &[&Directive]) -> Vec<String> {
        let has_groups = |step: &Directive| step.args.iter().any(|word| Text::parse(word).has_groups());
        let groups = any(steps, |step| has_regex(step) || has_groups(step)).then_some("local groups = ngx.var");
        let rewritten = any(steps, |step| self.defers(step)).then_some("local is_rewritten");
        groups.into_iter().chain(rewritten).map(String::from).collect()
    }

    fn jump_if_rewritten(&self, steps: &[&Directive]) -> Vec<String> {
        match any(steps, |step| self.defers(step)) {
            true => block("if is_rewritten then", &self.jump("ngx.var.uri")),
            false => Vec::new(),
        }
    }

    fn jump(&self, path: &str) -> Vec<String> {
        let mark = self.site.has_steps.then(|| self.import.assignment(JUMPED, "\"1\""));
        mark.into_iter().chain([format!("return ngx.req.set_uri({path}, true, true)")]).collect()
    }

    /// With `chooses`, the last `if` that holds says whose settings serve the request.
    fn steps(&mut self, steps: &[&'a Directive], scope: &Scope<'a>, chooses: bool) -> Vec<String> {
        let step = |step: &&'a Directive| match family(&step.name) {
            "if" => self.branch(step, scope, chooses),
            "rewrite" => self.rewrite(step, scope),
            "return" => self.answer(Answer::read(step, scope, self.import), None, step, scope),
            "break" => vec!["break".into()],
            "limit_except" => self.limit(step, scope),
            _ => self.set(step, scope),
        };
        steps.iter().flat_map(step).collect()
    }

    fn set(&self, step: &Directive, scope: &Scope) -> Vec<String> {
        let (import, name) = (self.import, variable_name(&step.args[0]));
        if name != "args" && (is_built_in(name.as_bytes()) || name == "limit_rate") {
            import.report.refuse(step, format!("`${name}` cannot be set"));
        }
        let value = || import.expression(&step.args[step.args.len() - 1], step, scope);
        match family(&step.name) {
            "set" => vec![import.assignment(&name, &value())],
            "set_by_lua" => {
                if step.args.len() > 2 {
                    import.report.refuse(step, "arguments cannot be passed; read them from ngx.var");
                }
                let function = block("local function compute()", &[Code::read(step, import).statement(import)]);
                block("do", &[function, vec![import.assignment(&name, "compute() or \"\"")]].concat())
            }
            filter => vec![import.assignment(&name, &format!("ndk.set_var.{filter}({})", value()))],
        }
    }

    fn limit(&self, step: &'a Directive, scope: &Scope<'a>) -> Vec<String> {
        let mut methods: Vec<_> = step.args.iter().map(|method| method.to_ascii_uppercase()).collect();
        if methods.iter().any(|method| method == "GET") && !methods.iter().any(|method| method == "HEAD") {
            methods.push("HEAD".into());
        }
        let others: String = methods.iter().map(|name| format!(" and method ~= {}", quote(name))).collect();
        let rules = Rules::read(&scope.enter(step).all("allow deny"), self.import).lua(self.import);
        let test = block(&format!("if not ngx.is_subrequest{others} then"), &rules);
        [vec!["local method = ngx.req.get_method()".into()], test].concat()
    }

    fn branch(&mut self, step: &'a Directive, outer: &Scope<'a>, chooses: bool) -> Vec<String> {
        let scope = if has_settings(step) { outer.enter(step) } else { outer.clone() };
        let (search, test) = self.condition(step, outer);
        let mut body = Vec::new();
        if chooses && !is_returning(step) {
            let answer = self.last.map(|last| Answer::read(last, &scope, self.import));
            let name = has_settings(step).then(|| route::named(self.import, self.site, &scope, step, answer));
            body.push(format!("chosen = {}", name.map_or("nil".into(), |name| quote(&name))));
        }
        body.extend(self.steps(&of(step), &scope, false));
        search.into_iter().chain(block(&format!("if {test} then"), &body)).collect()
    }

    /// A statement to run first, if one is needed, and the test.
    fn condition(&self, step: &Directive, scope: &Scope) -> (Option<String>, String) {
        let import = self.import;
        let value = |word| import.expression(word, step, scope);
        match condition_words(step)[..] {
            [name] if name.starts_with('$') => (None, format!("{0} ~= \"\" and {0} ~= \"0\"", value(name))),
            [name, "=", other] => (None, format!("{} == {}", value(name), value(other))),
            [name, "!=", other] => (None, format!("{} ~= {}", value(name), value(other))),
            [name, sign @ ("~" | "~*" | "!~" | "!~*"), pattern] => {
                let test = if sign.starts_with('!') { "not groups[0]" } else { "groups[0]" };
                (Some(import.search(&value(name), pattern, sign.ends_with('*'))), test.into())
            }
            [sign @ ("-f" | "!-f" | "-d" | "!-d" | "-e" | "!-e"), path] => {
                let kind = [("f", "\"file\""), ("d", "\"folder\"")].into_iter().find(|kind| sign.ends_with(kind.0));
                let comparison = if sign.starts_with('!') == kind.is_some() { "~=" } else { "==" };
                let found = import.call("kind_of", &[&value(path)]);
                (None, format!("{found} {comparison} {}", kind.map_or("nil", |kind| kind.1)))
            }
            _ => {
                import.report.refuse(step, "this condition cannot be reproduced");
                (None, "false".into())
            }
        }
    }

    fn rewrite(&mut self, step: &'a Directive, scope: &Scope<'a>) -> Vec<String> {
        let (import, flag) = (self.import, step.args.get(2).map(String::as_str));
        let (written, keeps_query) =
            step.args[1].strip_suffix('?').map_or((&*step.args[1], true), |rest| (rest, false));
        let (path, query) = written.split_once('?').map_or((written, None), |(path, query)| (path, Some(query)));
        let escaped = |word: &str, is_in_query: &str| {
            import.text(word, step, scope).lua(|part| match part {
                Part::Group(_) => import.call("escape", &[&import.value(part), is_in_query]),
                _ => import.value(part),
            })
        };
        let with_old_query = |start: String, separator: &str| match keeps_query {
            true => format!("{start} .. (ngx.var.is_args == \"\" and \"\" or \"{separator}\" .. ngx.var.args)"),
            false => start,
        };
        let query = query.map(|query| with_old_query(escaped(query, "true"), "&"));
        let body = if is_url(written) || matches!(flag, Some("redirect" | "permanent")) {
            let path = escaped(path, "false");
            let target =
                query.map_or_else(|| with_old_query(path.clone(), "?"), |it| format!("{path} .. \"?\" .. {it}"));
            let status = if flag == Some("permanent") { 301 } else { 302 };
            self.answer(Answer { status, text: Some(Text::default()) }, Some(target), step, scope)
        } else {
            let (mut lines, mut path) = (Vec::new(), import.expression(path, step, scope));
            if let Some(query) = query.or((!keeps_query).then(|| quote(""))) {
                // The new path may read the old query.
                lines = vec![format!("local path = {path}"), format!("ngx.req.set_uri_args({query})")];
                path = "path".into();
            }
            match flag {
                Some("last") => lines.extend(self.jump(&path)),
                None | Some("break") => lines.push(format!("ngx.req.set_uri({path}, false, true)")),
                Some(other) => import.report.refuse(step, format!("`{other}` is not a flag")),
            }
            lines.extend(self.defers(step).then(|| "is_rewritten = true".into()));
            lines.extend(breaks(step).then(|| "break".into()));
            lines
        };
        [vec![import.search("ngx.var.uri", &step.args[0], false)], block("if groups[0] then", &body)].concat()
    }

    /// `computed` is Lua that stands for the answer's text.
    fn answer(&mut self, answer: Answer, computed: Option<String>, step: &Directive, scope: &Scope<'a>) -> Vec<String> {
        let (import, status) = (self.import, answer.status);
        let is_carried = computed.is_some() || answer.text.as_ref().is_some_and(Text::has_groups);
        let text = computed.or_else(|| answer.text.as_ref().map(|text| text.lua(|part| import.value(part))));
        // The reply has the headers and the log of the block that answers, which only a route of its own can give it.
        if scope.block().name != "location" {
            let carry = text.filter(|_| is_carried).map(|text| import.assignment(CARRIED, &text));
            let text = if is_carried { Some(Text(vec![Part::Variable(CARRIED.into())])) } else { answer.text };
            let name = route::named(import, self.site, scope, step, Some(Answer { status, text }));
            return carry.into_iter().chain([format!("return ngx.exec({})", quote(&name))]).collect();
        }
        match text {
            None => vec![format!("return ngx.exit({status})")],
            Some(target) if answer.is_redirect() => vec![format!("return ngx.redirect({target}, {status})")],
            Some(body) => {
                vec![format!("ngx.status = {status}"), format!("ngx.print({body})"), "return ngx.exit(200)".into()]
            }
        }
    }
}

/// The words of an `if`, without its parentheses.
pub fn condition_words(step: &Directive) -> Vec<&str> {
    let mut words = step.words();
    let last = words.len() - 1;
    let (Some(_), Some(_)) = (words[0].strip_prefix('('), words[last].strip_suffix(')')) else { return Vec::new() };
    let (opens_alone, closes_alone) = (words[0] == "(", words[last] == ")");
    words[0] = &words[0][1..];
    words[last] = &words[last][..words[last].len() - 1];
    words.get(usize::from(opens_alone)..=last - usize::from(closes_alone)).unwrap_or_default().into()
}
