//! What a user agent says of its browser, its system and its device, and whether it is a bot.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;

use super::Teller;

/// What people's apps send with. Lists of bots have some of these.
static APPS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(okhttp|dalvik|dart|unityplayer|ktor) | cfnetwork | alamofire"));
/// Analytics SDKs, and the HTTP libraries that servers send events with.
static SENDERS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"^({MAKERS}|python|aiohttp|node|undici|axios|got|bun|deno|go-http-client|java|apache-http|ruby|faraday|php|guzzle
            |curl|reqwest|lua-resty-http)"
    ))
});
static SERVER_SDKS: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^({MAKERS}).*\b(python|node|go|java|ruby|php)\b")));
/// Phones and browsers that people use, with names that lists of bots match.
static LOOKALIKES: LazyLock<Regex> = LazyLock::new(|| pattern(r"cubot | sogou(mobilebrowser|mse)"));
const MAKERS: &str = "analytics|segment|rudder|posthog|snowplow|sensors|amplitude|mixpanel";

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?ix){text}")).expect("a valid pattern")
}

/// Whether a request's own agent says that it comes from a server, whose place is not its users'.
pub fn is_server_sdk(agent: &[u8]) -> bool {
    !agent.starts_with(b"Mozilla/") && str::from_utf8(agent).is_ok_and(|agent| SERVER_SDKS.is_match(agent))
}

#[derive(Default)]
pub struct Parser(isbot::Bots);

#[derive(Default, Serialize)]
struct Client<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    browser: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    os: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<&'a str>,
    bot: bool,
}

impl Parser {
    /// As JSON.
    pub fn client(&self, agent: &str, teller: Teller) -> Vec<u8> {
        let agent = &*LOOKALIKES.replace_all(agent, "");
        let parsed = woothee::parser::Parser::new().parse(agent).unwrap_or_default();
        let is_sender = APPS.is_match(agent) || teller == Teller::Header && SENDERS.is_match(agent);
        let bot = !is_sender && (parsed.category == "crawler" || self.0.is_bot(agent));
        let os = os(parsed.os);
        let is_tablet =
            parsed.os == "iPad" || os == Some("Android") && agent.starts_with("Mozilla") && !agent.contains("Mobile");
        let device = match parsed.category {
            _ if bot => None,
            _ if is_tablet => Some("tablet"),
            "smartphone" | "mobilephone" => Some("phone"),
            "pc" => Some("desktop"),
            "appliance" => Some("appliance"),
            _ => None,
        };
        let browser = (parsed.browser_type == "browser" && !bot).then_some(parsed.name);
        serde_json::to_vec(&Client { browser, os, device, bot }).expect("only strings")
    }
}

/// The family alone: browsers no longer tell the truth about its version.
fn os(name: &str) -> Option<&str> {
    match name {
        "" | "UNKNOWN" => None,
        "iPhone" | "iPad" | "iPod" => Some("iOS"),
        "Mac OSX" => Some("macOS"),
        _ if name.starts_with("Windows") => Some("Windows"),
        _ => Some(name),
    }
}
