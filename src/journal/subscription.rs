//! Which topics a sink takes. In a pattern, one `*` stands for any text, or none.

/// A sink's name, and the topics and patterns that it takes. No topics means all.
#[derive(Clone, Debug, PartialEq)]
pub struct Subscription {
    pub sink: String,
    pub topics: Vec<String>,
}

impl Subscription {
    /// Given a pattern, whether it takes all that the pattern stands for.
    pub fn takes(&self, topic: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|taken| covers(taken, topic))
    }

    pub fn takes_some_of(&self, pattern: &str) -> bool {
        self.topics.is_empty() || self.topics.iter().any(|taken| overlap(taken, pattern))
    }
}

/// Whether `pattern` stands for all that `other` does. Either may be a plain topic.
pub fn covers(pattern: &str, other: &str) -> bool {
    let fits = |(start, end): (&str, &str)| other.strip_prefix(start).is_some_and(|rest| rest.ends_with(end));
    pattern == other || pattern.split_once('*').is_some_and(fits)
}

fn overlap(a: &str, b: &str) -> bool {
    let Some(((a_start, a_end), (b_start, b_end))) = a.split_once('*').zip(b.split_once('*')) else {
        return covers(a, b) || covers(b, a);
    };
    (a_start.starts_with(b_start) || b_start.starts_with(a_start)) && (a_end.ends_with(b_end) || b_end.ends_with(a_end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sink_takes_all_some_or_none_of_what_a_pattern_stands_for() {
        for (taken, other, expected) in [
            ("app", "app", [true, true]),
            ("app", "apps", [false, false]),
            ("app_*", "app_", [true, true]),
            ("app_*", "app_web", [true, true]),
            ("app_*", "my_app_web", [false, false]),
            ("a*a", "a", [false, false]),
            ("*_log", "web_log", [true, true]),
            ("app*", "app_*_log", [true, true]),
            ("app_web", "app_*", [false, true]),
            ("app_w*", "app_*", [false, true]),
            ("*_log", "app_*", [false, true]),
            ("web_*", "app_*", [false, false]),
        ] {
            let sink = Subscription { sink: String::new(), topics: vec![taken.into()] };
            assert_eq!([sink.takes(other), sink.takes_some_of(other)], expected, "{taken} and {other}");
        }
    }
}
