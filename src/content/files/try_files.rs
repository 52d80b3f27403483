//! nginx's `try_files`: the paths to look for in turn, and what to do if there is none.

use hyper::StatusCode;

use crate::content::{Answer, Visit};
use crate::request::{Refusal, normalise_path};
use crate::variables::{Escape, Template, View};

pub struct TryFiles {
    /// One that ends in `/` stands for a folder's index file.
    candidates: Vec<Template>,
    fallback: Fallback,
}

enum Fallback {
    Status(StatusCode),
    Named(String),
    Path { path: Template, query: Template },
}

impl TryFiles {
    pub fn parse(written: &[String]) -> Result<Self, String> {
        let Some((last, candidates @ [_, ..])) = written.split_last() else {
            return Err("needs a path to try, and last a fallback: a path, `@name` or `=404`".into());
        };
        let path = |text: &str| match text.starts_with(['/', '$']) {
            true => Template::parse(text, Escape::None),
            false => Err(format!("{text:?} must start with `/` or a variable")),
        };
        let fallback = if let Some(code) = last.strip_prefix('=') {
            let status = code.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16()));
            Fallback::Status(status.ok_or("a status must be from 200 to 599")?)
        } else if last.starts_with('@') {
            Fallback::Named(last.clone())
        } else {
            // It is split before it is filled in, because `$uri` may hold a `?`.
            let (before, query) = last.split_once('?').or(last.split_once("$is_args")).unwrap_or((last, ""));
            Fallback::Path { path: path(before)?, query: Template::parse(query, Escape::None)? }
        };
        Ok(Self { candidates: candidates.iter().map(|text| path(text)).collect::<Result<_, _>>()?, fallback })
    }

    pub fn templates(&self) -> Vec<&Template> {
        let last = if let Fallback::Path { path, query } = &self.fallback { vec![path, query] } else { Vec::new() };
        self.candidates.iter().chain(last).collect()
    }

    pub fn paths(&self, visit: &Visit) -> Vec<Vec<u8>> {
        self.candidates.iter().filter_map(|candidate| path(candidate, visit)).collect()
    }

    pub fn fall_back(&self, visit: Visit) -> Result<Answer, Refusal> {
        match &self.fallback {
            Fallback::Status(StatusCode::NOT_FOUND) => return Err(Refusal::NotFound),
            Fallback::Status(status) => {
                visit.reply.set_status_page(status.as_u16().into());
                return Ok(Answer::Whole);
            }
            Fallback::Named(name) => visit.request.named_route = Some(name.as_bytes().into()),
            Fallback::Path { path: template, query } => {
                let query = render(query, &visit);
                visit.request.path = path(template, &visit).ok_or(Refusal::NotFound)?;
                visit.request.set_query(&query);
            }
        }
        Ok(Answer::Redirected)
    }
}

fn render(template: &Template, visit: &Visit) -> Vec<u8> {
    template.render(&View::new(visit.request, visit.reply, visit.identity, visit.values), b"")
}

/// Nothing if a variable, such as `$arg_name`, makes it climb.
fn path(template: &Template, visit: &Visit) -> Option<Vec<u8>> {
    let path = render(template, visit);
    let climbs = path.split(|&byte| byte == b'/').any(|step| step == b"..");
    // `$uri` has been decoded once already.
    normalise_path(percent_encoding::percent_encode(&path, percent_encoding::NON_ALPHANUMERIC).to_string().as_bytes())
        .filter(|_| !climbs)
}
