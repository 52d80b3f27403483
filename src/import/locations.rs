//! A server's locations as a flat list, with patterns under which the router chooses as nginx does.

use super::scope::Scope;
use super::table::Table;
use super::{Import, pcre};

#[derive(Clone, PartialEq)]
pub enum Pattern {
    /// A path, or `@name`.
    Exact(String),
    Prefix {
        text: String,
        is_before_regex: bool,
    },
    Regex(String),
}

pub struct Location<'a> {
    pub pattern: Pattern,
    pub scope: Scope<'a>,
}

impl Pattern {
    pub fn prefix(text: &str) -> Self {
        Self::Prefix { text: text.into(), is_before_regex: false }
    }

    /// Empty for a regex.
    pub fn path(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Prefix { text, .. } => text,
            Self::Regex(_) => "",
        }
    }

    pub fn is_named(&self) -> bool {
        self.path().starts_with('@')
    }

    pub fn write(&self, route: &mut Table) {
        match self {
            Self::Exact(path) => route.text("path", &escaped(path)),
            Self::Regex(regex) => route.text("regex", regex),
            Self::Prefix { text, is_before_regex } => {
                route.text("prefix", &escaped(text));
                if *is_before_regex {
                    route.raw("before_regex", true);
                }
            }
        }
    }
}

/// A route's path is decoded, and a location's is not.
fn escaped(path: &str) -> String {
    path.replace('%', "%25").replace('?', "%3F").replace('#', "%23")
}

/// Nested locations come before their parent, and a server's regexes after all that is nested, as nginx tries them.
pub fn flatten<'a>(server: &Scope<'a>, import: &Import) -> Vec<Location<'a>> {
    let mut top = children(server, import);
    top.sort_by_key(|location| matches!(location.pattern, Pattern::Regex(_)));
    let prefixes: Vec<_> = top.iter().map(|location| location.pattern.clone()).collect();
    top.into_iter().flat_map(|location| with_nested(location, &prefixes, import)).collect()
}

fn children<'a>(parent: &Scope<'a>, import: &Import) -> Vec<Location<'a>> {
    let mut locations = Vec::new();
    for location in parent.block().children("location") {
        let (sign, text) = match location.words()[..] {
            [sign, text] => (sign, text),
            _ => {
                let word = &location.args[0];
                word.split_at(
                    ["=", "^~", "~*", "~"].iter().find(|sign| word.starts_with(**sign)).map_or(0, |s| s.len()),
                )
            }
        };
        let pattern = match sign {
            "~" | "~*" => pcre::translate(text, sign == "~*").map(Pattern::Regex),
            "" if text.starts_with('@') => Ok(Pattern::Exact(text.into())),
            _ if !text.starts_with('/') || ["//", "/./", "/../"].iter().any(|odd| text.contains(odd)) => {
                Err("the path must start with `/` and be in its normal form".into())
            }
            "=" => Ok(Pattern::Exact(text.into())),
            "" | "^~" => Ok(Pattern::Prefix { text: text.into(), is_before_regex: sign == "^~" }),
            _ => Err(format!("`{sign}` is not a modifier")),
        };
        match pattern {
            Ok(pattern) => locations.push(Location { pattern, scope: parent.enter(location) }),
            Err(why) => import.report.refuse(location, why),
        }
    }
    locations
}

/// `others` are the patterns beside the parent and beside its own parents.
fn with_nested<'a>(mut parent: Location<'a>, others: &[Pattern], import: &Import) -> Vec<Location<'a>> {
    let nested = children(&parent.scope, import);
    let Pattern::Prefix { text: prefix, is_before_regex } = parent.pattern.clone() else {
        nested.iter().for_each(|each| import.report.refuse(each.scope.block(), "can be nested only in a prefix"));
        return vec![parent];
    };
    let others: Vec<_> = others.iter().cloned().chain(nested.iter().map(|each| each.pattern.clone())).collect();
    let is_longer = |other: &Pattern| match other {
        Pattern::Prefix { text, .. } => text.len() > prefix.len() && text.starts_with(&prefix),
        _ => false,
    };
    let mut flat = Vec::new();
    for mut location in nested {
        let block = location.scope.block();
        match &mut location.pattern {
            Pattern::Exact(_) => {}
            // The server's regexes yield only to a `^~` of their own level.
            Pattern::Prefix { is_before_regex: own, .. } => *own = is_before_regex,
            Pattern::Regex(_) if others.iter().any(is_longer) => {
                import
                    .report
                    .refuse(block, format!("a nested regex cannot be kept out of the prefixes below {prefix}"));
            }
            Pattern::Regex(regex) => {
                match below(&prefix, regex) {
                    Some(both) => *regex = both,
                    None => import.report.refuse(block, format!("start this nested regex with `^{prefix}`")),
                }
                // With `before_regex` it would also come before the regexes inside it.
                if is_before_regex {
                    parent.pattern = Pattern::Regex(format!("^{}", regex::escape(&prefix)));
                }
            }
        }
        flat.extend(with_nested(location, &others, import));
    }
    flat.push(parent);
    flat
}

/// A regex for the paths that both start with the prefix and match, where one can be written.
fn below(prefix: &str, regex: &str) -> Option<String> {
    let (flags, body) = regex.split_at(regex.find(')')? + 1);
    let mut depth = 0;
    let has_alternatives = body.replace(r"\\", "").replace(r"\(", "").replace(r"\)", "").chars().any(|each| {
        depth += i32::from(each == '(') - i32::from(each == ')');
        each == '|' && depth == 0
    });
    let continues = |start: &str| body.strip_prefix(start).is_some_and(|rest| !rest.starts_with(['?', '*', '{']));
    let (start, any) = (regex::escape(prefix), "(?s:.*?)");
    let (folder, ends_in_slash) = start.strip_suffix('/').map_or((&*start, false), |folder| (folder, true));
    match () {
        () if prefix == "/" => Some(regex.into()),
        () if has_alternatives => None,
        () if [&start, prefix].iter().any(|start| continues(&format!("^{start}"))) && !flags.contains('i') => {
            Some(regex.into())
        }
        // A match cannot start inside a prefix that has no dot, but for its last slash.
        () if prefix.contains('.') => None,
        () if continues(r"/\.") && ends_in_slash => Some(format!("{flags}^(?-i:{folder})(?:/{any})??{body}")),
        () if continues(r"\.") || continues(r"/\.") => Some(format!("{flags}^(?-i:{start}){any}{body}")),
        () => None,
    }
}
