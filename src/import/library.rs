//! The Lua functions that the written handlers share. Each goes into `lua.init` once it is used.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::table::Table;
use super::text::field;
use super::{Import, pcre};

/// The functions, with an empty line between them.
const FUNCTIONS: &str = include_str!("library.lua");

#[derive(Default)]
pub struct Library {
    functions: IndexMap<String, String>,
    /// The variables that the written Lua assigns.
    assigned: BTreeSet<String>,
}

impl Library {
    pub fn has(&self, name: &str) -> bool {
        self.functions.contains_key(name)
    }

    pub fn define(&mut self, name: &str, lines: &[String]) {
        self.functions.insert(name.into(), lines.join("\n"));
    }

    pub fn code(&self) -> Vec<String> {
        let head = (!self.functions.is_empty()).then(|| "imported = {}".to_owned());
        head.into_iter().chain(self.functions.values().map(|code| format!("\n{code}"))).collect()
    }

    /// A script may assign only what some route declares.
    pub fn declarations(&self) -> Option<Table> {
        let mut route = Table::new("[[route]]").about("Never chosen. It declares the variables that Lua assigns.");
        route.text("path", "@imported_variables");
        route.text("content", "return");
        route.pairs("vars", &Vec::from_iter(self.assigned.iter().map(|name| (name.clone(), String::new()))));
        (!self.assigned.is_empty()).then_some(route)
    }
}

impl Import<'_> {
    /// A call of one of the functions in `library.lua`.
    pub(super) fn call(&self, name: &str, arguments: &[&str]) -> String {
        let head = format!("function imported.{name}(");
        let code = FUNCTIONS.split("\n\n").find(|code| code.contains(&head)).expect("library.lua has the function");
        self.library.borrow_mut().define(name, &[code.trim_end().into()]);
        format!("imported.{name}({})", arguments.join(", "))
    }

    pub(super) fn declare(&self, variable: &str) {
        if variable != "args" {
            self.library.borrow_mut().assigned.insert(variable.into());
        }
    }

    pub(super) fn assignment(&self, variable: &str, value: &str) -> String {
        self.declare(variable);
        format!("{} = {value}", field("ngx.var", variable))
    }

    /// The statement that leaves a regex's groups in `groups`, where `groups[0]` says whether it matched.
    pub(super) fn search(&self, subject: &str, pattern: &str, ignores_case: bool) -> String {
        pcre::group_names(pattern).iter().for_each(|name| self.declare(name));
        let flags = if ignores_case { "\"joi\"" } else { "\"jo\"" };
        format!("groups = {}", self.call("match", &[subject, &super::text::quote(pattern), flags]))
    }
}
