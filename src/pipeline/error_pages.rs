//! A route's `error_pages`, as they are written: where each of the gateway's own errors is answered.

use std::collections::BTreeMap;

use hyper::StatusCode;

use crate::content::Jump;
use crate::units::Invalid;
use crate::variables::Template;

/// The status that the client gets with a page.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    TheErrors,
    ThePages,
    Fixed(StatusCode),
}

pub struct ErrorPage {
    pub jump: Jump,
    pub shown: Shown,
}

#[derive(Default)]
pub struct ErrorPages(Vec<(StatusCode, ErrorPage)>);

impl ErrorPages {
    pub fn parse(written: &BTreeMap<String, String>, takes_events: bool) -> Result<Self, Invalid> {
        let status =
            |text: &str, least| text.parse().ok().filter(|code: &StatusCode| (least..600).contains(&code.as_u16()));
        let page = |(code, text): (&String, &String)| {
            let invalid = |message: &str| Invalid::new(format!("error_pages.{code}"), message);
            let (shown, target) = match text.strip_prefix('=').and_then(|rest| rest.split_once(' ')) {
                None => (Shown::TheErrors, &text[..]),
                Some(("", target)) => (Shown::ThePages, target),
                Some((code, target)) => (
                    Shown::Fixed(status(code, 200).ok_or_else(|| invalid("a status must be from 200 to 599"))?),
                    target,
                ),
            };
            if takes_events && shown != Shown::TheErrors {
                return Err(invalid("cannot change the status on a route that takes events: clients retry by it"));
            }
            let jump = Jump::parse(target.trim()).map_err(|message| invalid(&message))?;
            Ok((
                status(code, 300).ok_or_else(|| invalid("is not a status from 300 to 599"))?,
                ErrorPage { jump, shown },
            ))
        };
        written.iter().map(page).collect::<Result<_, _>>().map(Self)
    }

    pub fn get(&self, status: StatusCode) -> Option<&ErrorPage> {
        self.0.iter().find(|(known, _)| *known == status).map(|(_, page)| page)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.0.iter().flat_map(|(_, page)| page.jump.templates())
    }
}
