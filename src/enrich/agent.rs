//! What a user agent says of its browser, its system and its device, and whether it is a bot.

use regex::Regex;
use serde::Serialize;

use super::Teller;

/// Analytics SDKs, and the HTTP libraries that they and apps send with. Lists of bots have many of these.
const SENDERS: &str = r"(?ix)
    ^(analytics|segment|rudder|posthog|snowplow|sensors|amplitude|mixpanel)
    | ^(okhttp|dalvik|dart|unityplayer|ktor|python|aiohttp|node|undici|axios|got|bun|deno|go-http-client|java|apache-http)
    | ^(ruby|faraday|php|guzzle|curl|reqwest|lua-resty-http) | cfnetwork | alamofire";

pub struct Parser {
    bots: isbot::Bots,
    senders: Regex,
}

impl Default for Parser {
    fn default() -> Self {
        Self { bots: isbot::Bots::default(), senders: Regex::new(SENDERS).expect("a valid pattern") }
    }
}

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
        // Cubot makes phones.
        let agent = &agent.replace("CUBOT", "").replace("Cubot", "");
        let parsed = woothee::parser::Parser::new().parse(agent).unwrap_or_default();
        let is_sender = teller == Teller::Header && self.senders.is_match(agent);
        let bot = !is_sender && (parsed.category == "crawler" || self.bots.is_bot(agent));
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
