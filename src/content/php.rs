//! `content = "php"`: a pool runs the script that the path names. Any other file in its root is sent as it is.

use futures_util::{StreamExt, stream};
use hyper::HeaderMap;
use serde::Deserialize;

use super::{Answer, BodyHandling, Defaults, Surroundings, Visit, accel, files};
use crate::beacon::identity::Mode;
use crate::php::{Pool, Target};
use crate::request::Refusal;
use crate::units::{Invalid, KIB, MIB};

pub const DEFAULTS: Defaults =
    Defaults { identity: Mode::Read, max_body: 64 * MIB, body: BodyHandling::Spooled(128 * KIB), ..Defaults::PLAIN };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pool: Option<String>,
}

pub struct Php(&'static Pool);

impl Php {
    pub fn new(settings: Settings, route: &Surroundings) -> Result<Self, Invalid> {
        let name = settings.pool.ok_or_else(|| Invalid::new("content", "a PHP route needs a `pool`"))?;
        route
            .pools
            .get(&name)
            .copied()
            .map(Self)
            .ok_or_else(|| Invalid::new("pool", format!("there is no [php.{name}]")))
    }

    pub async fn respond(&self, Visit { request, reply, identity, intake, .. }: Visit<'_>) -> Result<Answer, Refusal> {
        request.hold.resize(request.hold.bytes().max(request.size() + intake.size()))?;
        let script = match self.0.resolve(request, reply)? {
            None => return Ok(Answer::Whole),
            Some(Target::Script(script)) => script,
            Some(Target::File(path)) => return Box::pin(files::respond(self.0.opener(), &path, request, reply)).await,
            Some(Target::Folder) => return Ok(files::redirect_into_folder(request, reply)),
            Some(Target::Nothing) => return Err(Refusal::NotFound),
        };
        let [visitor, session, user] = identity.ids();
        let ids = [("BEACONGATE_UUID", visitor), ("BEACONGATE_SSID", session), ("BEACONGATE_UCID", user)];
        let earlier = if reply.headers.is_empty() { HeaderMap::new() } else { reply.headers.clone() };
        let output = self.0.run(&script, request, &ids, reply).await?;
        let rest = output
            .map(|output| stream::unfold(output, async |mut output| Some((output.next().await, output))).boxed_local());
        accel::obey(request, reply, earlier, rest)
    }
}
