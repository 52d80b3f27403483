//! `content = "php"`: a pool runs the script that the path names. Any other file in its root is sent as it is.

use futures_util::{StreamExt, stream};
use hyper::HeaderMap;
use serde::Deserialize;

use super::{Answer, BodyHandling, Defaults, Surroundings, Visit, accel, files};
use crate::beacon::identity::Mode;
use crate::php::{Pool, Target};
use crate::request::Refusal;
use crate::units::{Invalid, KIB, MIB};
use crate::variables::{Escape, Template, View};

pub const DEFAULTS: Defaults =
    Defaults { identity: Mode::Read, max_body: 64 * MIB, body: BodyHandling::Spooled(128 * KIB), ..Defaults::PLAIN };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pool: Option<String>,
}

pub struct Php {
    pool: &'static Pool,
    params: Vec<(&'static str, Template)>,
}

impl Php {
    pub fn new(settings: Settings, route: &Surroundings) -> Result<Self, Invalid> {
        let name = settings.pool.ok_or_else(|| Invalid::new("content", "a PHP route needs a `pool`"))?;
        let pool = *route.pools.get(&name).ok_or_else(|| Invalid::new("pool", format!("there is no [php.{name}]")))?;
        let params = pool.fastcgi_params().iter();
        let params = params.map(|(name, text)| (&name[..], Template::lenient(text, Escape::None, route.known)));
        Ok(Self { pool, params: params.collect() })
    }

    pub fn templates(&self) -> Vec<&Template> {
        self.params.iter().map(|(_, template)| template).collect()
    }

    pub async fn respond(
        &self,
        Visit { request, reply, identity, intake, values, .. }: Visit<'_>,
    ) -> Result<Answer, Refusal> {
        request.hold.resize(request.hold.bytes().max(request.size() + intake.size()))?;
        let script = match self.pool.resolve(request, reply)? {
            None => return Ok(Answer::Whole),
            Some(Target::Script(script)) => script,
            Some(Target::File(path)) => {
                return Box::pin(files::respond(self.pool.opener(), &path, request, reply)).await;
            }
            Some(Target::Folder) => return Ok(files::redirect_into_folder(request, reply)),
            Some(Target::Nothing) => return Err(Refusal::NotFound),
        };
        let [visitor, session, user] = identity.ids();
        let ids = [("BEACONGATE_UUID", visitor), ("BEACONGATE_SSID", session), ("BEACONGATE_UCID", user)];
        let view = View::new(request, reply, identity, values);
        let params: Vec<_> = self.params.iter().map(|(name, template)| (*name, template.render(&view, b""))).collect();
        let ids = ids.into_iter().filter(|(_, id)| !id.is_empty());
        let variables: Vec<_> = ids.chain(params.iter().map(|(name, value)| (*name, &value[..]))).collect();
        let earlier = if reply.headers.is_empty() { HeaderMap::new() } else { reply.headers.clone() };
        let output = self.pool.run(&script, request, &variables, reply).await?;
        let rest = output
            .map(|output| stream::unfold(output, async |mut output| Some((output.next().await, output))).boxed_local());
        accel::obey(request, reply, earlier, rest)
    }
}
