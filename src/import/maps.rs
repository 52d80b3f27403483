//! `map` and `geo`, each as a Lua function that works out its variable.

use std::cmp::Reverse;

use super::directives::lists;
use super::scope::Scope;
use super::syntax::Directive;
use super::text::{Part, block, field, quote};
use super::{Import, access};

impl Import<'_> {
    /// An expression that is never nil. Groups are read from the local `groups`.
    pub(super) fn value(&self, part: &Part) -> String {
        match part {
            Part::Literal(text) => quote(text),
            Part::Group(digit) => format!("(groups[{digit}] or \"\")"),
            Part::Variable(name) if self.variables.mapped.contains_key(name) => self.map_call(name),
            Part::Variable(name) if lists("uri request_uri request_method host scheme remote_addr status", name) => {
                field("ngx.var", name)
            }
            Part::Variable(name) => format!("({} or \"\")", field("ngx.var", name)),
        }
    }

    pub(super) fn expression(&self, word: &str, directive: &Directive, scope: &Scope) -> String {
        self.text(word, directive, scope).lua(|part| self.value(part))
    }

    /// The statement that puts a map's result where templates and scripts find it.
    pub(super) fn evaluation(&self, name: &str) -> String {
        self.assignment(name, &self.map_call(name))
    }

    fn map_call(&self, name: &str) -> String {
        let (map, function) = (self.variables.mapped[name], format!("map_{name}"));
        if self.variables.inputs_of(name).contains(name) {
            self.report.refuse(map, "it depends on itself");
        } else if self.variables.assigned.contains(name) {
            self.report.refuse(map, "its variable is also set elsewhere");
        } else if !self.library.borrow().has(&function) {
            let body = if map.name == "geo" { self.geo(map) } else { self.map(map) };
            let comment = format!("-- {}", map.title().replace(char::is_control, " "));
            let lines = [vec![comment], block(&format!("function imported.{function}()"), &body)].concat();
            self.library.borrow_mut().define(&function, &lines);
        }
        format!("imported.{function}()")
    }

    /// Plain keys come first, in any case, and then the regexes in their order.
    fn map(&self, map: &Directive) -> Vec<String> {
        let scope = Scope::new(self.http);
        let (mut plain, mut patterns, mut default) = (Vec::new(), Vec::new(), quote(""));
        for entry in &map.block {
            let value = match (entry.name.as_str(), &entry.args[..]) {
                ("volatile", []) => continue,
                (_, [value]) => self.expression(value, entry, &scope),
                _ => {
                    self.report.refuse(entry, "only plain keys and regexes are reproduced in a map");
                    continue;
                }
            };
            if entry.name == "default" {
                default = value;
            } else if let Some(pattern) = entry.name.strip_prefix('~') {
                let search = self.search("key", pattern.strip_prefix('*').unwrap_or(pattern), pattern.starts_with('*'));
                patterns.extend([search, format!("if groups[0] and key ~= \"\" then return {value} end")]);
            } else {
                let key = entry.name.strip_prefix('\\').unwrap_or(&entry.name).to_ascii_lowercase();
                plain.push(format!("if lower == {} then return {value} end", quote(&key)));
            }
        }
        let mut lines = vec![format!("local key, groups = {}, ngx.var", self.expression(&map.args[0], map, &scope))];
        lines.extend((!plain.is_empty()).then(|| "local lower = key:lower()".into()));
        [lines, plain, patterns, vec![format!("return {default}")]].concat()
    }

    /// The most specific network decides.
    fn geo(&self, geo: &Directive) -> Vec<String> {
        if geo.args.len() > 1 && geo.args[0] != "$remote_addr" {
            self.report.refuse(geo, "only the client's address can be looked up");
        }
        let (mut entries, mut default) = (Vec::new(), "");
        for entry in geo.block.iter().rev() {
            match (access::network(&entry.name), &entry.args[..]) {
                (Some(network), [value]) => entries.push((network, value)),
                (None, [value]) if entry.name == "default" => default = value,
                _ => self.report.refuse(entry, "only networks and `default` are reproduced in `geo`"),
            }
        }
        entries.sort_by_key(|(network, _)| Reverse(network.prefix_len()));
        let tests = entries.iter().map(|(network, value)| self.if_from(network, &format!("return {}", quote(value))));
        tests.chain([format!("return {}", quote(default))]).collect()
    }
}
