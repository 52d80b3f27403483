//! A location's PCRE pattern, in the syntax of a route's `regex`.

use std::collections::BTreeMap;

use regex::bytes::Regex;

/// As in nginx, the result matches bytes, so that a path that is not UTF-8 cannot slip past it.
pub fn translate(pattern: &str, ignores_case: bool) -> Result<String, String> {
    let mut body = respell(pattern)?;
    if let Some((before, rest)) = body.split_once("(?!")
        && let Some((words, "" | ".*" | ".*$")) = rest.split_once(')')
        && let Some(words) = words.split('|').map(literal).collect::<Option<Vec<_>>>()
    {
        let fold = |word: &String| if ignores_case { word.to_ascii_lowercase() } else { word.clone() };
        body = format!("{before}{}", none_of(&words.iter().map(fold).collect::<Vec<_>>()));
    }
    let translated = format!("(?{}-u){body}", if ignores_case { "i" } else { "" });
    match Regex::new(&translated) {
        Ok(_) => Ok(translated),
        Err(error) => Err(error.to_string().lines().last().unwrap_or_default().replace("error: ", "")),
    }
}

/// Escapes what is plain in PCRE and special here.
fn respell(pattern: &str) -> Result<String, String> {
    let (mut result, mut chars, mut class_start) = (String::new(), pattern.chars().peekable(), None);
    while let Some(each) = chars.next() {
        match (each, class_start) {
            ('\\', _) => match chars.next() {
                Some(plain @ ('<' | '>')) => result.push(plain),
                escaped => result.extend(['\\'].into_iter().chain(escaped)),
            },
            ('[', None) => {
                result.extend(['['].into_iter().chain(chars.next_if_eq(&'^')));
                class_start = Some(result.len());
            }
            ('[', Some(_)) if chars.peek() == Some(&':') => {
                result.extend(['['].into_iter().chain(chars.by_ref().take_while(|&each| each != ']')).chain([']']));
            }
            (']', Some(start)) if result.len() > start => {
                result.push(']');
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => result.extend(['\\', each]),
            ('-', Some(_)) if ["\\w", "\\d", "\\s", "-"].iter().any(|end| result.ends_with(end)) => result += "\\-",
            ('*' | '+' | '?' | '}', None) if chars.peek() == Some(&'+') => {
                return Err("possessive quantifiers are not supported".into());
            }
            _ => result.push(each),
        }
    }
    Ok(result)
}

/// The text that a pattern stands for, if it has nothing but plain and escaped characters.
fn literal(pattern: &str) -> Option<String> {
    let (mut text, mut chars) = (String::new(), pattern.chars());
    while let Some(each) = chars.next() {
        match each {
            '\\' => text.push(chars.next().filter(char::is_ascii_punctuation)?),
            _ if each.is_ascii_alphanumeric() || "-_/".contains(each) => text.push(each),
            _ => return None,
        }
    }
    Some(text).filter(|text| !text.is_empty())
}

/// Matches where the rest of the path starts with none of the words, as a final negative look-ahead does.
fn none_of(words: &[String]) -> String {
    let mut rests = BTreeMap::<String, Vec<String>>::new();
    for (first, rest) in words.iter().map(|word| word.split_at(1)) {
        rests.entry(regex::escape(first)).or_default().push(rest.into());
    }
    let unfinished = rests.iter().filter(|(_, rests)| rests.iter().all(|rest| !rest.is_empty()));
    let longer: String = unfinished.map(|(first, rests)| format!("|{first}{}", none_of(rests))).collect();
    format!("(?:$|[^{}]{longer})", rests.keys().cloned().collect::<String>())
}

/// The names of a pattern's groups, which nginx makes variables of.
pub fn group_names(pattern: &str) -> Vec<String> {
    let starts = pattern.split("(?").skip(1).filter_map(|rest| rest.trim_start_matches('P').strip_prefix(['<', '\'']));
    let names = starts.filter_map(|rest| Some(rest.split_once(['>', '\''])?.0));
    names.filter(|name| name.chars().all(super::text::is_of_name)).map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &[u8]) -> bool {
        Regex::new(&translate(pattern, true).unwrap()).unwrap().is_match(path)
    }

    #[test]
    fn a_final_negative_look_ahead_excludes_exactly_its_words() {
        for (path, expected) in
            [("/.", true), ("/.we", true), ("/.web", false), ("/.Well-known/a", false), ("/.well-known/.git", true)]
        {
            assert_eq!(matches(r"/\.(?!well-known|web).*", path.as_bytes()), expected, "{path}");
        }
        assert!(translate("^/(?!api)[a-z]+$", false).unwrap_err().contains("look-around"));
    }

    #[test]
    fn what_is_plain_in_pcre_stays_plain() {
        assert!(matches(r"^/\<[[&&\w-.]+\>$", b"/<[&a-.>"));
        assert!(matches(r"^/.+\.sql$", b"/\xff.sql"));
    }
}
