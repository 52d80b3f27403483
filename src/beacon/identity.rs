//! Who a request comes from: the visitor, the session and the logged-in user, by cookie.

use std::cell::Cell;
use std::time::Duration;

use cookie::Cookie;
use hyper::HeaderMap;
use hyper::header::{HeaderValue, SET_COOKIE};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, de::Error};

use super::privacy::Consent;
use crate::request::cookies;
use crate::units::{self, Invalid};

const MAX_ID: usize = 64;

/// `[identity]`
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    visitor_cookie: String,
    session_cookie: String,
    user_cookie: Option<String>,
    #[serde(deserialize_with = "units::duration")]
    visitor_lifetime: Duration,
    #[serde(deserialize_with = "units::duration")]
    session_timeout: Duration,
    #[serde(deserialize_with = "time_zone")]
    timezone: TimeZone,
    domain: Option<String>,
    same_site: SameSite,
    secure: bool,
    http_only: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum SameSite {
    #[serde(alias = "Lax")]
    Lax,
    #[serde(alias = "Strict")]
    Strict,
    #[serde(alias = "None")]
    None,
}

fn time_zone<'de, D: Deserializer<'de>>(deserializer: D) -> Result<TimeZone, D::Error> {
    TimeZone::get(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            visitor_cookie: "uuid".into(),
            session_cookie: "ssid".into(),
            user_cookie: None,
            // Browsers cap a cookie's life at this.
            visitor_lifetime: Duration::from_hours(400 * 24),
            session_timeout: Duration::from_mins(30),
            timezone: TimeZone::system(),
            domain: None,
            same_site: SameSite::Lax,
            secure: false,
            http_only: false,
        }
    }
}

impl Settings {
    pub fn validate(&self) -> Result<(), Invalid> {
        let is_token = |text: &str| !text.is_empty() && hyper::header::HeaderName::try_from(text).is_ok();
        for (key, text) in [
            ("visitor_cookie", Some(&self.visitor_cookie)),
            ("session_cookie", Some(&self.session_cookie)),
            ("user_cookie", self.user_cookie.as_ref()),
            ("domain", self.domain.as_ref()),
        ] {
            Invalid::unless(text.is_none_or(|text| is_token(text)), key, "holds a character that a cookie cannot")?;
        }
        Invalid::unless(
            self.visitor_cookie != self.session_cookie,
            "session_cookie",
            "must differ from visitor_cookie",
        )?;
        Invalid::unless(self.session_timeout.as_secs() > 0, "session_timeout", "must be at least 1s")?;
        let message = "browsers drop a SameSite=None cookie unless `secure = true`";
        Invalid::unless(self.same_site != SameSite::None || self.secure, "same_site", message)
    }
}

/// What a route does about identity.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Set,
    Read,
    Off,
}

/// A visitor or session id. Empty if there is none.
#[derive(Clone, Copy)]
pub struct Id {
    bytes: [u8; MAX_ID],
    length: u8,
    origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Cookie,
    /// Made for this request.
    New,
    /// Worked out from the request, and so not known to be new.
    Derived,
}

impl Default for Id {
    fn default() -> Self {
        Self { bytes: [0; MAX_ID], length: 0, origin: Origin::Cookie }
    }
}

impl Id {
    fn new() -> Self {
        Self { origin: Origin::New, ..Self::derived(uuid::Builder::from_random_bytes(rand::random()).into_uuid()) }
    }

    pub fn derived(uuid: uuid::Uuid) -> Self {
        let mut id = Self { length: 36, origin: Origin::Derived, ..Self::default() };
        uuid.hyphenated().encode_lower(&mut id.bytes);
        id
    }

    /// Takes `value`, unless an earlier cookie was valid or this one is not. Ids from an older system are kept.
    fn offer(&mut self, value: &[u8]) {
        let allowed = |b: u8| b.is_ascii_alphanumeric() | (b == b'.') | (b == b'_') | (b == b'-');
        if self.length > 0 || value.len() > MAX_ID || is_placeholder(value) {
            return;
        }
        // Padded, so that the test is a few vector instructions.
        self.bytes = [b'0'; MAX_ID];
        self.bytes[..value.len()].copy_from_slice(value);
        if self.bytes.iter().fold(true, |all, &byte| all & allowed(byte)) {
            self.length = value.len() as u8;
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    /// Whether the id was made for this request. `None` if there is no id.
    pub fn novelty(&self) -> Option<bool> {
        (self.length > 0).then_some(self.origin == Origin::New)
    }
}

/// What page scripts write when they have no id, and PostHog's SDK in its cookieless mode. Taken for an id, it would
/// merge strangers.
pub fn is_placeholder(id: &[u8]) -> bool {
    matches!(id, b"" | b"undefined" | b"null" | b"$posthog_cookieless")
}

#[derive(Clone, Default)]
pub struct Identity {
    pub visitor: Id,
    pub session: Id,
    /// Text, never a number: these ids outgrow a double.
    pub user: Vec<u8>,
    /// The events name their visitor. A cookie with a random id would displace that name in later requests.
    pub is_named: bool,
    pub consent: Consent,
}

impl Identity {
    pub fn has_visitor_cookie(&self) -> bool {
        self.visitor.length > 0 && self.visitor.origin == Origin::Cookie
    }
}

/// Reads and writes the identity cookies for one worker.
pub struct Cookies {
    settings: Settings,
    /// What follows a cookie's value, up to the number in `Max-Age`.
    attributes: String,
    /// A time and the local midnight that follows it.
    day: Cell<(Timestamp, Timestamp)>,
}

impl Cookies {
    pub fn new(settings: Settings) -> Self {
        let same_site = match settings.same_site {
            SameSite::Lax => cookie::SameSite::Lax,
            SameSite::Strict => cookie::SameSite::Strict,
            SameSite::None => cookie::SameSite::None,
        };
        let mut model = Cookie::build("").path("/").same_site(same_site).secure(settings.secure);
        if let Some(domain) = &settings.domain {
            model = model.domain(domain);
        }
        let model = model.http_only(settings.http_only).to_string();
        let attributes = format!("{}; Max-Age=", model.trim_start_matches('='));
        Self { settings, attributes, day: Cell::new((Timestamp::MIN, Timestamp::MIN)) }
    }

    pub fn identify(&self, headers: &HeaderMap, mode: Mode) -> Identity {
        let mut identity = Identity::default();
        if mode == Mode::Off {
            return identity;
        }
        let Settings { visitor_cookie, session_cookie, user_cookie, .. } = &self.settings;
        for (name, value) in cookies::all(headers) {
            if name == visitor_cookie.as_bytes() {
                identity.visitor.offer(value);
            } else if name == session_cookie.as_bytes() {
                identity.session.offer(value);
            } else if identity.user.is_empty() && user_cookie.as_ref().is_some_and(|user| name == user.as_bytes()) {
                identity.user = value.to_vec();
            }
        }
        for id in [&mut identity.visitor, &mut identity.session] {
            if mode == Mode::Set && id.length == 0 {
                *id = Id::new();
            }
        }
        identity
    }

    /// Slides the session, and renews the visitor when a session starts.
    pub fn set(&self, identity: &Identity, now: Timestamp, headers: &mut HeaderMap) {
        let Identity { visitor, session, .. } = identity;
        if visitor.length > 0 && !identity.is_named && [visitor.origin, session.origin].contains(&Origin::New) {
            self.append(&self.settings.visitor_cookie, visitor, self.settings.visitor_lifetime.as_secs(), headers);
        }
        if session.length > 0 {
            self.append(&self.settings.session_cookie, session, self.session_seconds(now), headers);
        }
    }

    fn append(&self, name: &str, id: &Id, max_age: u64, headers: &mut HeaderMap) {
        let mut digits = itoa::Buffer::new();
        let max_age = digits.format(max_age).as_bytes();
        let line = [name.as_bytes(), b"=", id.as_bytes(), self.attributes.as_bytes(), max_age].concat();
        let line = HeaderValue::from_maybe_shared(bytes::Bytes::from(line));
        headers.append(SET_COOKIE, line.expect("names and ids are validated"));
    }

    fn session_seconds(&self, now: Timestamp) -> u64 {
        let (from, mut midnight) = self.day.get();
        if !(from..midnight).contains(&now) {
            midnight = next_midnight(now, &self.settings.timezone);
            self.day.set((now, midnight));
        }
        self.settings.session_timeout.min(now.duration_until(midnight).unsigned_abs()).as_secs()
    }
}

/// The start of the next local day, which need not be 24 hours long, nor start at 00:00.
fn next_midnight(now: Timestamp, zone: &TimeZone) -> Timestamp {
    let tomorrow =
        now.to_zoned_datetime(zone.clone()).date().tomorrow().and_then(|date| date.to_zoned_datetime(zone.clone()));
    tomorrow.map_or(Timestamp::MAX, |start| start.timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(zone: &str, timeout: Duration, times: &[&str]) -> Vec<u64> {
        let timezone = TimeZone::get(zone).unwrap();
        let cookies = Cookies::new(Settings { timezone, session_timeout: timeout, ..Settings::default() });
        times.iter().map(|time| cookies.session_seconds(time.parse().unwrap())).collect()
    }

    #[test]
    fn a_session_slides_but_ends_at_local_midnight() {
        let times = ["12:00:00", "23:30:00", "23:40:00", "23:59:59.5"].map(|time| format!("2026-01-05T{time}+08:00"));
        let mut times = times.each_ref().map(String::as_str).to_vec();
        // The next day, and then a clock that was set back.
        times.extend(["2026-01-06T00:00:00+08:00", "2026-01-05T23:50:00+08:00"]);
        assert_eq!(seconds("Asia/Shanghai", Duration::from_mins(30), &times), [1800, 1800, 1200, 0, 1800, 600]);
    }

    #[test]
    fn the_days_of_a_clock_change_are_23_and_25_hours_long() {
        let times = ["2026-03-08T00:00:00-05:00", "2026-11-01T00:00:00-04:00"];
        assert_eq!(seconds("America/New_York", Duration::from_hours(48), &times), [23 * 3600, 25 * 3600]);
    }

    #[test]
    fn a_clock_change_at_midnight_ends_the_session_with_the_day() {
        // Santiago skips from 24:00 to 01:00 in September, and has 23:00 to 24:00 twice in April.
        let times = ["2025-09-06T23:40:00-04:00", "2025-04-05T23:40:00-03:00", "2025-04-05T23:40:00-04:00"];
        assert_eq!(seconds("America/Santiago", Duration::from_mins(30), &times), [1200, 1800, 1200]);
    }
}
