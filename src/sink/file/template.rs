//! A file sink's `path`: the name that it gives each record's file, and the way back from a name to its hour or day.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

const STDOUT: &str = "-";

#[derive(Clone)]
pub struct Template {
    stem: String,
    /// Such as `.jsonl.gz`. It has no placeholder, and a file's number goes before it.
    ending: String,
}

impl Template {
    pub fn new(path: &str) -> Self {
        let last_part = path.rfind('/').map_or(0, |slash| slash + 1);
        let after_placeholders = path.rfind('}').map_or(0, |brace| brace + 1);
        let starts_ending = |&at: &usize| at > last_part && at >= after_placeholders;
        let dot = path.match_indices('.').map(|(at, _)| at).find(starts_ending);
        let (stem, ending) = path.split_at(dot.unwrap_or(path.len()));
        Self { stem: stem.into(), ending: ending.into() }
    }

    pub fn is_stdout(&self) -> bool {
        self.stem == STDOUT && self.ending.is_empty()
    }

    pub fn is_fixed(&self) -> bool {
        !self.stem.contains('{')
    }

    pub fn is_dated(&self) -> bool {
        self.stem.contains("{date}")
    }

    pub fn name(&self, topic: &str, time: i64) -> String {
        let time = Timestamp::from_millisecond(time).unwrap_or_default();
        let stem = self.stem.replace("{date}", &time.strftime("%F").to_string());
        stem.replace("{hour}", &time.strftime("%H").to_string()).replace("{topic}", topic) + &self.ending
    }

    /// The name of a file that follows `name`. No topic has a `~`, so it is never another topic's.
    pub fn numbered(&self, name: &str, number: u32) -> String {
        match name.strip_suffix(&self.ending) {
            Some(stem) if number > 0 => format!("{stem}~{number}{}", self.ending),
            _ => name.into(),
        }
    }

    /// A glob that covers all its names, and may cover others.
    pub fn glob(&self) -> String {
        let stem = glob::Pattern::escape(&self.stem).replace("{date}", "????-??-??").replace("{hour}", "??");
        let stem = stem.replace("{topic}", "?*");
        format!("{}*{}", stem.trim_end_matches('*'), glob::Pattern::escape(&self.ending))
    }

    pub fn periods(&self) -> Result<Periods, regex::Error> {
        let mut stem = regex::escape(&self.stem).replace(r"\{topic\}", "[A-Za-z0-9._-]+");
        for (name, form) in [("date", "[0-9]{4}-[0-9]{2}-[0-9]{2}"), ("hour", "[0-9]{2}")] {
            let placeholder = format!(r"\{{{name}\}}");
            stem = stem.replacen(&placeholder, &format!("(?<{name}>{form})"), 1).replace(&placeholder, form);
        }
        Regex::new(&format!("^{stem}(~[0-9]+)?{}$", regex::escape(&self.ending))).map(Periods)
    }
}

/// Reads the hour or the day out of a template's names.
pub struct Periods(Regex);

impl Periods {
    /// `None` for a name that the template does not give.
    pub fn end_of(&self, name: &str) -> Option<Timestamp> {
        let parts = self.0.captures(name)?;
        let date: Date = parts.name("date")?.as_str().parse().ok()?;
        let last_hour = parts.name("hour").map_or(Some(23), |hour| hour.as_str().parse().ok())?;
        let midnight = TimeZone::UTC.to_timestamp(date.into()).ok()?;
        midnight.checked_add(SignedDuration::from_hours(last_hour + 1)).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_numbered_name_keeps_its_ending_and_leads_back_to_its_period() {
        let time = "2026-01-05T08:30:00Z".parse::<Timestamp>().unwrap().as_millisecond();
        for (path, second, end) in [
            ("/a.b/{topic}-{date}.jsonl.gz", "/a.b/x.y-2026-01-05~2.jsonl.gz", "2026-01-06T00:00:00Z"),
            ("/[a]/{date}/{date}{hour}.{topic}", "/[a]/2026-01-05/2026-01-0508.x.y~2", "2026-01-05T09:00:00Z"),
            ("/{date}.d/{hour}/.é.zst", "/2026-01-05.d/08/.é~2.zst", "2026-01-05T09:00:00Z"),
        ] {
            let template = Template::new(path);
            let first = template.name("x.y", time);
            assert_eq!(template.numbered(&first, 2), second);
            for name in [&first, second] {
                assert!(glob::Pattern::new(&template.glob()).unwrap().matches(name), "{name}");
                assert_eq!(template.periods().unwrap().end_of(name), end.parse().ok(), "{name}");
            }
            assert_eq!(template.periods().unwrap().end_of(&format!("{second}.1")), None);
        }
    }
}
