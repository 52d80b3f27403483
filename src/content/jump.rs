//! An internal redirect in the config: to a named route, or to a path with variables.

use crate::request::{Request, normalise_path};
use crate::variables::{Escape, Template, View};

pub enum Jump {
    Named(String),
    Path { path: Template, query: Template },
}

/// Where a jump leads for one request.
pub enum Destination<'a> {
    Named(&'a str),
    Path { path: Vec<u8>, query: Vec<u8> },
}

impl Jump {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.starts_with('@') {
            return Ok(Self::Named(text.into()));
        }
        // It is split before it is filled in, because `$uri` may hold a `?`.
        let (path, query) = text.split_once('?').or(text.split_once("$is_args")).unwrap_or((text, ""));
        Ok(Self::Path { path: parse_path(path)?, query: Template::parse(query, Escape::None)? })
    }

    pub fn templates(&self) -> Vec<&Template> {
        if let Self::Path { path, query } = self { vec![path, query] } else { Vec::new() }
    }

    pub fn resolve(&self, view: &View) -> Option<Destination<'_>> {
        Some(match self {
            Self::Named(name) => Destination::Named(name),
            Self::Path { path, query } => {
                Destination::Path { path: render_path(path, view)?, query: query.render(view, b"") }
            }
        })
    }
}

impl Destination<'_> {
    pub fn send(self, request: &mut Request) {
        match self {
            Self::Named(name) => request.named_route = Some(name.as_bytes().into()),
            Self::Path { path, query } => {
                request.path = path;
                request.set_query(&query);
            }
        }
    }
}

pub fn parse_path(text: &str) -> Result<Template, String> {
    if !text.starts_with(['/', '$']) {
        return Err(format!("{text:?} must start with `/` or a variable"));
    }
    Template::parse(text, Escape::None)
}

/// Nothing if a variable, such as `$arg_name`, makes it climb.
pub fn render_path(template: &Template, view: &View) -> Option<Vec<u8>> {
    let path = template.render(view, b"");
    let climbs = path.split(|&byte| byte == b'/').any(|step| step == b"..");
    // `$uri` has been decoded once already.
    normalise_path(crate::request::encode_path(&path).to_string().as_bytes()).filter(|_| !climbs)
}
