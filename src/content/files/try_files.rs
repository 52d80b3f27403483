//! nginx's `try_files`: the paths to look for in turn, and what to do if there is none.

use hyper::StatusCode;

use crate::content::jump::{Jump, parse_path, render_path};
use crate::content::{Answer, Visit};
use crate::request::Refusal;
use crate::variables::Template;

pub struct TryFiles {
    /// One that ends in `/` stands for a folder's index file.
    candidates: Vec<Template>,
    fallback: Fallback,
}

enum Fallback {
    Status(StatusCode),
    Jump(Jump),
}

impl TryFiles {
    pub fn parse(written: &[String]) -> Result<Self, String> {
        let Some((last, candidates @ [_, ..])) = written.split_last() else {
            return Err("needs a path to try, and last a fallback: a path, `@name` or `=404`".into());
        };
        let fallback = if let Some(code) = last.strip_prefix('=') {
            let status = code.parse().ok().filter(|status: &StatusCode| (200..600).contains(&status.as_u16()));
            Fallback::Status(status.ok_or("a status must be from 200 to 599")?)
        } else {
            Fallback::Jump(Jump::parse(last)?)
        };
        Ok(Self { candidates: candidates.iter().map(|text| parse_path(text)).collect::<Result<_, _>>()?, fallback })
    }

    pub fn templates(&self) -> Vec<&Template> {
        let last = if let Fallback::Jump(jump) = &self.fallback { jump.templates() } else { Vec::new() };
        self.candidates.iter().chain(last).collect()
    }

    pub fn paths(&self, visit: &Visit) -> impl Iterator<Item = Vec<u8>> {
        self.candidates.iter().filter_map(|candidate| render_path(candidate, &visit.view()))
    }

    pub fn fall_back(&self, visit: Visit) -> Result<Answer, Refusal> {
        match &self.fallback {
            Fallback::Status(StatusCode::NOT_FOUND) => Err(Refusal::NotFound),
            Fallback::Status(status) => {
                visit.reply.set_status_page(status.as_u16().into());
                Ok(Answer::Whole)
            }
            Fallback::Jump(jump) => {
                jump.resolve(&visit.view()).ok_or(Refusal::NotFound)?.send(visit.request);
                Ok(Answer::Redirected)
            }
        }
    }
}
