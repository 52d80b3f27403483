//! A block with those around it: what it says itself, and what it inherits.

use super::directives::{family, lists};
use super::syntax::Directive;

/// From `http` inwards.
#[derive(Clone)]
pub struct Scope<'a>(Vec<&'a Directive>);

impl<'a> Scope<'a> {
    pub fn new(http: &'a Directive) -> Self {
        Self(vec![http])
    }

    pub fn enter(&self, block: &'a Directive) -> Self {
        Self([&self.0[..], &[block]].concat())
    }

    pub fn block(&self) -> &'a Directive {
        self.0[self.0.len() - 1]
    }

    /// As in nginx, a block inherits a list only if it has no entry of its own. `names` make one list together.
    pub fn all(&self, names: &str) -> Vec<&'a Directive> {
        self.0.iter().rev().map(|block| named(block, names)).find(|found| !found.is_empty()).unwrap_or_default()
    }

    pub fn get(&self, names: &str) -> Option<&'a Directive> {
        self.all(names).pop()
    }

    pub fn value(&self, name: &str) -> Option<&'a str> {
        self.get(name).map(|directive| directive.args[0].as_str())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.value(name).is_some_and(|value| value.eq_ignore_ascii_case("on"))
    }

    /// For what a nested location does not inherit. An `if` does.
    pub fn own(&self, names: &str) -> Vec<&'a Directive> {
        let depth = if self.block().name == "if" { 2 } else { 1 };
        Self(self.0[self.0.len() - depth..].into()).all(names)
    }
}

fn named<'a>(block: &'a Directive, names: &str) -> Vec<&'a Directive> {
    block.block.iter().filter(|directive| lists(names, family(&directive.name))).collect()
}
