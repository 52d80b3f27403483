//! Replies that are the same for every request: `content = "gif"`, `"return"`, and `"lua"` when no handler answers.

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use serde::Deserialize;

use super::{NoKeys, Surroundings};
use crate::request::{Refusal, Reply};
use crate::units::Invalid;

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
}

impl Fixed {
    pub(super) fn gif(_: NoKeys) -> Self {
        Self::Gif
    }

    pub(super) fn lua(_: NoKeys, route: &Surroundings) -> Result<Self, Invalid> {
        Invalid::unless(route.has_handlers, "content", "a Lua route needs a handler in [route.lua]")
            .map(|()| Self::NotFound)
    }

    pub fn text(Settings { status, body }: Settings) -> Result<Self, Invalid> {
        let status =
            StatusCode::from_u16(status.unwrap_or(200)).ok().filter(|code| (200..600).contains(&code.as_u16()));
        let status = status.ok_or_else(|| Invalid::new("status", "must be from 200 to 599"))?;
        // Leaked, so that workers share it without counting references.
        Ok(Self::Text(status, Bytes::from_static(body.leak().as_bytes())))
    }

    pub fn respond(&self, reply: &mut Reply) -> Result<(), Refusal> {
        match self {
            Self::Gif => reply.set_gif(),
            Self::NotFound => return Err(Refusal::NotFound),
            Self::Text(status, body) => {
                (reply.status, reply.body) = (*status, body.clone());
                if !body.is_empty() {
                    reply.set(CONTENT_TYPE, "text/plain; charset=utf-8");
                }
            }
        }
        Ok(())
    }
}
