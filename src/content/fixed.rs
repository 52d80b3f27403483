//! Replies that the config spells out: `content = "gif"`, `"return"`, and `"lua"` when no handler answers.

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde::Deserialize;

use super::{NoKeys, Surroundings, Visit};
use crate::request::Refusal;
use crate::units::Invalid;
use crate::variables::{Escape, Template};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    status: Option<u16>,
    #[serde(default)]
    body: String,
}

pub enum Fixed {
    Gif,
    NotFound,
    Text(StatusCode, Bytes),
    Template(StatusCode, Template),
}

impl Fixed {
    pub(super) fn gif(_: NoKeys) -> Self {
        Self::Gif
    }

    pub(super) fn lua(_: NoKeys, route: &Surroundings) -> Result<Self, Invalid> {
        Invalid::unless(route.has_handlers, "content", "a Lua route needs a handler in [route.lua]")
            .map(|()| Self::NotFound)
    }

    pub fn text(Settings { status, body }: Settings, route: &Surroundings) -> Result<Self, Invalid> {
        let status =
            StatusCode::from_u16(status.unwrap_or(200)).ok().filter(|code| (200..600).contains(&code.as_u16()));
        let status = status.ok_or_else(|| Invalid::new("status", "must be from 200 to 599"))?;
        let template = Template::lenient(&body, if route.is_html { Escape::Html } else { Escape::None }, route.known);
        if !template.is_fixed() {
            return Ok(Self::Template(status, template));
        }
        // Leaked, so that workers share it without counting references.
        Ok(Self::Text(status, Bytes::from_static(body.leak().as_bytes())))
    }

    pub fn templates(&self) -> Vec<&Template> {
        if let Self::Template(_, template) = self { vec![template] } else { Vec::new() }
    }

    pub fn respond(&self, visit: Visit) -> Result<(), Refusal> {
        let (status, body) = match self {
            Self::Gif => {
                visit.reply.set_gif();
                return Ok(());
            }
            Self::NotFound => return Err(Refusal::NotFound),
            Self::Text(status, body) => (*status, body.clone()),
            Self::Template(status, template) => (*status, template.render(&visit.view(), b"").into()),
        };
        let reply = visit.reply;
        (reply.status, reply.is_status_page, reply.body) = (status, body.is_empty(), body);
        if !reply.body.is_empty() {
            let plain = HeaderValue::from_static("text/plain; charset=utf-8");
            reply.headers.insert(CONTENT_TYPE, visit.default_type.cloned().unwrap_or(plain));
        }
        Ok(())
    }
}
