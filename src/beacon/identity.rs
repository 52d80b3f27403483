//! Who a request comes from: the visitor, the session and the logged-in user, by cookie.

use std::cell::Cell;
use std::time::Duration;

use cookie::Cookie;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue, SET_COOKIE};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Deserializer, de::Error};

use super::privacy::Consent;
use crate::record::Sender;
use crate::request::{Request, cookies};
use crate::units::{self, Invalid};

const MAX_ID: usize = 64;
const FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
const FETCH_DESTINATION: HeaderName = HeaderName::from_static("sec-fetch-dest");
const FETCH_MODE: HeaderName = HeaderName::from_static("sec-fetch-mode");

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
    same_site: Option<SameSite>,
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
            same_site: None,
            secure: false,
            http_only: false,
        }
    }
}

impl Settings {
    pub fn has_cookie(&self, name: &[u8]) -> bool {
        [&self.visitor_cookie, &self.session_cookie]
            .into_iter()
            .chain(&self.user_cookie)
            .any(|own| own.as_bytes() == name)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        let is_token = |text: &str| !text.is_empty() && HeaderName::try_from(text).is_ok();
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
        Invalid::unless(self.same_site != Some(SameSite::None) || self.secure, "same_site", message)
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
        if self.length == 0 && value.len() <= MAX_ID && has_only_id_bytes(value) && !is_placeholder(value) {
            self.bytes[..value.len()].copy_from_slice(value);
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

fn has_only_id_bytes(text: &[u8]) -> bool {
    let allowed = |b: u8| b.is_ascii_alphanumeric() | (b == b'.') | (b == b'_') | (b == b'-');
    // With no early end, a block is a few vector instructions.
    let all = |block: &[u8; 16]| block.iter().fold(true, |all, &byte| all & allowed(byte));
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().all(all) && all(last),
        None => text.iter().copied().all(allowed),
    }
}

/// What programs write when they have no id. Taken for one, it would merge strangers.
pub fn is_placeholder(id: &[u8]) -> bool {
    #[rustfmt::skip]
    const WORDS: [&str; 12] = [
        "undefined", "null", "(null)", "<null>", "nil", "none", "nan", "true", "false", "-1", "[object object]",
        "$posthog_cookieless",
    ];
    let id = id.trim_ascii();
    id.iter().all(|byte| b"0-".contains(byte)) || WORDS.iter().any(|word| id.eq_ignore_ascii_case(word.as_bytes()))
}

#[derive(Clone, Default)]
pub struct Identity {
    pub visitor: Id,
    pub session: Id,
    /// Text, never a number: these ids outgrow a double.
    pub user: Vec<u8>,
    /// A script has set `user`, which then counts for more than an event's.
    pub has_script_user: bool,
    /// Of the first event that names its visitor. Such a request gets no cookie.
    pub named: Option<Box<Sender>>,
    /// Identity cookies are neither read nor set.
    pub is_cookieless: bool,
    /// An event has asked that no address be recorded.
    pub withholds_address: bool,
    pub consent: Consent,
}

impl Identity {
    /// The visitor, the session and the user of an event.
    pub fn ids_of<'a>(&'a self, sender: Option<&'a Sender>) -> [&'a [u8]; 3] {
        let (visitor, session) = (self.visitor.as_bytes(), self.session.as_bytes());
        let Some(own) = sender else { return [visitor, session, &self.user] };
        [
            if own.visitor.is_empty() { visitor } else { own.visitor.as_bytes() },
            if own.takes_session() { session } else { own.session.as_bytes() },
            if own.user.is_empty() || self.has_script_user { &self.user } else { own.user.as_bytes() },
        ]
    }

    /// The same, for the request as a whole.
    pub fn ids(&self) -> [&[u8]; 3] {
        self.ids_of(self.named.as_deref())
    }

    /// An id that no cookie will bring back would count as one more visitor or session.
    pub fn drop_new_visitor(&mut self) {
        if self.visitor.origin == Origin::New {
            (self.visitor, self.session) = Default::default();
        }
        self.drop_new_session();
    }

    pub fn drop_new_session(&mut self) {
        if self.session.origin == Origin::New {
            self.session = Id::default();
        }
    }

    /// Forgets all that came from cookies, or was made for them.
    pub fn do_without_cookies(&mut self) {
        if !self.is_cookieless {
            *self = Self { is_cookieless: true, consent: self.consent, ..Self::default() };
        }
    }
}

/// Reads and writes the identity cookies for one worker.
pub struct Cookies {
    settings: Settings,
    /// What follows a cookie's value, up to the number in `Max-Age`.
    attributes: String,
    /// The same for a page on another site, to which browsers send no other cookie back.
    cross_site_attributes: Option<String>,
    /// A time and the local midnight that follows it.
    day: Cell<(Timestamp, Timestamp)>,
}

impl Cookies {
    pub fn new(settings: Settings) -> Self {
        let same_site = match settings.same_site {
            Some(SameSite::Lax) | None => cookie::SameSite::Lax,
            Some(SameSite::Strict) => cookie::SameSite::Strict,
            Some(SameSite::None) => cookie::SameSite::None,
        };
        let mut model = Cookie::build("").path("/").http_only(settings.http_only);
        if let Some(domain) = &settings.domain {
            model = model.domain(domain);
        }
        let written = |model: cookie::CookieBuilder| format!("{}; Max-Age=", model.to_string().trim_start_matches('='));
        let cross_site = model.clone().same_site(cookie::SameSite::None).secure(true).partitioned(true);
        Self {
            attributes: written(model.same_site(same_site).secure(settings.secure)),
            cross_site_attributes: settings.same_site.is_none().then(|| written(cross_site)),
            day: Cell::new((Timestamp::MIN, Timestamp::MIN)),
            settings,
        }
    }

    #[inline(always)]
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
                identity.user = if is_placeholder(value) { Vec::new() } else { value.to_vec() };
            }
        }
        // A session is one visitor's.
        if identity.visitor.length == 0 {
            identity.session = Id::default();
        }
        for id in [&mut identity.visitor, &mut identity.session] {
            if mode == Mode::Set && id.length == 0 {
                *id = Id::new();
            }
        }
        identity
    }

    /// Slides the session, and renews the visitor unless a session is under way.
    pub fn set(&self, identity: &Identity, request: &Request, headers: &mut HeaderMap) {
        if identity.is_cookieless || identity.named.is_some() {
            return;
        }
        let cross_site = self.cross_site_attributes.as_ref().filter(|_| is_embedded_elsewhere(request));
        let attributes = cross_site.unwrap_or(&self.attributes).as_bytes();
        let mut append = |name: &str, id: &Id, max_age: u64| {
            let mut digits = itoa::Buffer::new();
            let line = [name.as_bytes(), b"=", id.as_bytes(), attributes, digits.format(max_age).as_bytes()].concat();
            let line = HeaderValue::from_maybe_shared(bytes::Bytes::from(line));
            headers.append(SET_COOKIE, line.expect("names and ids are validated"));
        };
        let Identity { visitor, session, .. } = identity;
        if visitor.length > 0 && (visitor.origin == Origin::New || session.novelty() != Some(false)) {
            append(&self.settings.visitor_cookie, visitor, self.settings.visitor_lifetime.as_secs());
        }
        if session.length > 0 {
            append(&self.settings.session_cookie, session, self.session_seconds(request.time));
        }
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

/// Whether a page on another site has made the request over HTTPS, other than by leaving for it.
fn is_embedded_elsewhere(request: &Request) -> bool {
    let is_leaving =
        || request.header(FETCH_MODE) == b"navigate" && !request.header(FETCH_DESTINATION).ends_with(b"frame");
    request.header(FETCH_SITE) == b"cross-site" && request.is_secure() && !is_leaving()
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
