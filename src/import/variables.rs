//! The variables that a config declares, and the reading of arguments that use them.

use std::collections::{BTreeMap, BTreeSet};

use super::directives::{FILTERS, family, lists};
use super::scope::Scope;
use super::syntax::Directive;
use super::text::{Part, Text, variable_name};
use super::{Import, pcre};
use crate::variables::is_built_in;

#[derive(Default)]
pub struct Variables<'a> {
    /// By `set` and its kin, or as a regex's named group.
    pub assigned: BTreeSet<String>,
    /// By `map` or `geo`.
    pub mapped: BTreeMap<String, &'a Directive>,
}

impl<'a> Variables<'a> {
    pub fn declared_in(http: &'a Directive) -> Self {
        let mut all = Self::default();
        for directive in http.descendants() {
            match (family(&directive.name), &directive.args[..]) {
                ("location" | "if" | "rewrite", args) => all.assigned.extend(pcre::group_names(&args.join(" "))),
                (key, _) if key.starts_with('~') => all.assigned.extend(pcre::group_names(key)),
                (name, [target, ..]) if lists("set set_by_lua", name) || lists(FILTERS, name) => {
                    all.assigned.insert(variable_name(target));
                }
                _ => {}
            }
        }
        all.assigned.remove("args");
        let maps = Scope::new(http).all("map geo").into_iter();
        all.mapped.extend(maps.map(|map| (variable_name(&map.args[map.args.len() - 1]), map)));
        all
    }

    /// The variables that a map reads, through other maps too.
    pub fn inputs_of(&self, name: &str) -> BTreeSet<String> {
        let (mut inputs, mut waiting) = (BTreeSet::new(), vec![name.to_owned()]);
        while let Some(name) = waiting.pop() {
            let Some(map) = self.mapped.get(&name) else { continue };
            let values = map.block.iter().flat_map(|entry| &entry.args);
            for text in map.args[..map.args.len() - 1].iter().chain(values).map(|word| Text::parse(word)) {
                waiting.extend(text.variables().map(String::from).filter(|input| inputs.insert(input.clone())));
            }
        }
        inputs
    }

    /// Whether a map can be worked out only once there is a reply.
    pub fn needs_reply(&self, name: &str) -> bool {
        self.inputs_of(name).iter().any(|input| lists("status sent_http_* upstream_* *bytes_sent request_time", input))
    }
}

impl Import<'_> {
    /// An argument of `directive`, in which the variables that stand for the scope's root have been filled in.
    pub(super) fn text(&self, word: &str, directive: &Directive, scope: &Scope) -> Text {
        let resolve = |part: Part| match &part {
            Part::Variable(name) if lists("document_root realpath_root request_filename", name) => {
                if scope.get("root alias").is_some_and(|folder| folder.name == "alias") {
                    self.report.refuse(directive, format!("`${name}` cannot be reproduced under `alias`"));
                }
                let path = (name == "request_filename").then(|| Part::Variable("uri".into()));
                [Part::Literal(self.root(scope))].into_iter().chain(path).collect()
            }
            Part::Variable(name) if !self.knows(name) => {
                self.report.refuse(directive, format!("the gateway has no variable `${name}`"));
                Vec::new()
            }
            _ => vec![part],
        };
        Text(Text::parse(word).0.into_iter().flat_map(resolve).collect())
    }

    fn knows(&self, name: &str) -> bool {
        let is_missing = name.starts_with("upstream_")
            && !lists("upstream_addr upstream_status upstream_response_time upstream_cache_status", name)
            && self.http.descendants().iter().any(|directive| lists("proxy_pass fastcgi_pass", &directive.name));
        is_built_in(name.as_bytes()) && !is_missing
            || self.variables.assigned.contains(name)
            || self.variables.mapped.contains_key(name)
    }

    /// With no final slash, unless it is `/`.
    pub(super) fn root(&self, scope: &Scope) -> String {
        let root = scope.get("root").map_or_else(|| self.path("html"), |root| self.fixed_path(root));
        root.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(&root).into()
    }
}
