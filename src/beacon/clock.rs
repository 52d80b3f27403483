//! When an event happened, by the gateway's clock. A client's own may be wrong by hours, but not its durations.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// The year 2001. A smaller number is a duration, or a date such as 20260105.
const FIRST_IN_SECONDS: f64 = 1e9;
/// In seconds this is the year 5138, and in milliseconds 1973.
const FIRST_IN_MILLISECONDS: f64 = 1e11;
const FIRST_IN_MICROSECONDS: f64 = 1e14;

/// What an event says of its time, in milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Times {
    /// By a clock that its client vouches for.
    pub trusted: Option<i64>,
    /// How long before the sending it happened.
    pub age: Option<i64>,
    pub happened: Option<i64>,
    pub sent: Option<i64>,
}

impl Times {
    /// It is never after the arrival.
    pub fn corrected(self, arrival: i64) -> Option<i64> {
        let age = self.age.or_else(|| Some(self.sent? - self.happened?));
        let time = self.trusted.or(age.map(|age| arrival.saturating_sub(age))).or(self.happened)?;
        (time > 0).then_some(time.min(arrival))
    }
}

/// What a number counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    /// Also on a device whose clock has been reset to 1970.
    Milliseconds,
    /// Seconds, milliseconds or microseconds, by its size.
    Any,
}

/// Unix milliseconds, from a number or from ISO 8601. With no zone it is UTC.
pub fn parse(text: &str, unit: Unit) -> Option<i64> {
    let milliseconds = if text.as_bytes().get(4) == Some(&b'-') {
        let time = text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?));
        time.ok().map(|time: Timestamp| time.as_millisecond())?
    } else {
        match text.parse().ok()? {
            milliseconds if unit == Unit::Milliseconds => milliseconds as i64,
            ..FIRST_IN_SECONDS => return None,
            seconds @ ..FIRST_IN_MILLISECONDS => (seconds * 1e3).round() as i64,
            milliseconds @ ..FIRST_IN_MICROSECONDS => milliseconds as i64,
            microseconds => (microseconds / 1e3) as i64,
        }
    };
    (1..FIRST_IN_MICROSECONDS as i64).contains(&milliseconds).then_some(milliseconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_read_in_any_unit_and_with_any_zone() {
        #[rustfmt::skip]
        let alike = [
            "1767600000.123", "1767600000123", "1767600000123456", "1.767600000123e12", "2026-01-05T08:00:00.123Z",
            "2026-01-05T16:00:00.123456+08:00", "2026-01-05 08:00:00.123", "2026-01-05T03:00:00.123-0500",
        ];
        assert_eq!(alike.map(|text| parse(text, Unit::Any)), [Some(1_767_600_000_123); 8]);
        assert_eq!(
            ["20260105", "0", "-5", "true", "NaN", "inf", "1e300", "yesterday", "2026-13-01T00:00:00Z"]
                .map(|text| parse(text, Unit::Any)),
            [None; 9]
        );
    }

    #[test]
    fn an_event_happened_as_long_before_its_arrival_as_before_its_sending() {
        let of = |happened, sent| Times { happened, sent, ..Times::default() };
        for (case, times, expected) in [
            ("a slow clock", of(Some(100), Some(130)), Some(970)),
            ("a fast clock", of(Some(5000), Some(5030)), Some(970)),
            ("sent before it happened", of(Some(100), Some(90)), Some(1000)),
            ("no sending", of(Some(100), None), Some(100)),
            ("no sending, in the future", of(Some(5000), None), Some(1000)),
            ("no time", of(None, Some(100)), None),
            ("before 1970", of(Some(1), Some(5000)), None),
            ("an age", Times { age: Some(30), ..of(Some(1), Some(2)) }, Some(970)),
            ("trusted", Times { trusted: Some(7), ..of(Some(100), Some(130)) }, Some(7)),
        ] {
            assert_eq!(times.corrected(1000), expected, "{case}");
        }
    }
}
