//! The parsed TOML, which knows the line of every key.

use anyhow::anyhow;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ConfigText;
use crate::units::{self, Invalid};

type Value<'a> = Spanned<DeValue<'a>>;

pub struct Document<'a> {
    source: &'a ConfigText,
    root: Value<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a ConfigText) -> anyhow::Result<Self> {
        let table = DeTable::parse(&source.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = line_at(source, offset);
            let text = source.text.lines().nth(line - 1).unwrap_or_default();
            // Only up to the value, which may be a password.
            let key = text.split(['=', '＝']).next().unwrap_or_default().trim();
            let hint = odd_character(&source.text, offset).map_or(String::new(), |odd| {
                format!(
                    "; the line has U+{:04X} ({odd}), where TOML takes only plain spaces, quotes and signs",
                    u32::from(odd)
                )
            });
            anyhow!("{source}:{line}: {key}: {}{hint}", error.message())
        })?;
        Ok(Self { source, root: Spanned::new(table.span(), DeValue::Table(table.into_inner())) })
    }

    /// Forgets all but one table.
    pub fn keep_only(&mut self, name: &str) {
        if let DeValue::Table(table) = self.root.get_mut() {
            *table = std::mem::take(table).into_iter().filter(|(key, _)| key.get_ref() == name).collect();
        }
    }

    /// Reads the environment, and builds settings. What the environment gives is text, and only a setting that
    /// refuses text is given the number or the boolean that it spells. So `build` may run more than once.
    pub fn settle<T>(mut self, build: impl Fn(&Self) -> Result<T, Invalid>) -> anyhow::Result<T> {
        let mut outcome = expand(&mut self.root).and_then(|()| build(&self));
        while outcome.as_ref().is_err_and(|invalid| self.retype(invalid)) {
            outcome = build(&self);
        }
        outcome.map_err(|Invalid { key, message }| {
            anyhow!(
                "{}:{}: {key}: {message}",
                self.source,
                line_at(self.source, nearest(&key, &self.root).span().start)
            )
        })
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        units::read(self.root.clone().into_deserializer())
    }

    /// Whether the fault was text from the environment, and that is now a number or a boolean.
    fn retype(&mut self, Invalid { key, message }: &Invalid) -> bool {
        let value = nearest(key, &self.root);
        let (span, DeValue::String(text)) = (value.span(), value.get_ref()) else { return false };
        if !message.starts_with("invalid type: string") || !self.source.text[span.clone()].contains("${") {
            return false;
        }
        let typed = DeValue::parse(String::leak(text.trim().into())).map(Spanned::into_inner);
        let Ok(typed @ (DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_))) = typed else { return false };
        let replace = &mut |_: &str, value: &mut Value<'a>| {
            if value.span() == span {
                *value.get_mut() = typed.clone();
            }
            Ok(())
        };
        each_value("", &mut self.root, replace).is_ok()
    }
}

/// A space, quote or sign that is not ASCII, as a page or a word processor puts in: at the fault, or before it on its line.
fn odd_character(text: &str, fault: usize) -> Option<char> {
    let (before, after) = text.split_at_checked(fault)?;
    let (before, after) = (before.rsplit('\n').next()?, after.split(['\n', '#']).next()?);
    after.chars().chain(before.chars().rev()).find(|each| !each.is_ascii() && !each.is_alphanumeric())
}

fn line_at(source: &ConfigText, offset: usize) -> usize {
    source.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// The value at a key such as `route[1].topic`, or the innermost one on the way that the file has.
fn nearest<'v, 'a>(key: &str, value: &'v Value<'a>) -> &'v Value<'a> {
    let next = match value.get_ref() {
        DeValue::Array(items) => (key.strip_prefix('[').and_then(|rest| rest.split_once(']')))
            .and_then(|(index, rest)| Some((rest, items.get(index.parse::<usize>().ok()?)?))),
        // Matched by prefix rather than split, because a name may hold dots.
        DeValue::Table(table) => (table.iter())
            .filter_map(|(name, value)| Some((key.strip_prefix(name.get_ref().as_ref())?, value)))
            .filter(|(rest, _)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(rest, _)| rest.len()),
        _ => None,
    };
    next.map_or(value, |(rest, inner)| nearest(rest.trim_start_matches('.'), inner))
}

/// Visits all that is neither a list nor a table, with its key.
fn each_value<'a>(
    key: &str,
    value: &mut Value<'a>,
    visit: &mut impl FnMut(&str, &mut Value<'a>) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    match value.get_mut() {
        DeValue::Array(items) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, item)| each_value(&format!("{key}[{index}]"), item, visit)),
        DeValue::Table(table) => table.iter_mut().try_for_each(|(name, inner)| {
            each_value(format!("{key}.{}", name.get_ref()).trim_start_matches('.'), inner, visit)
        }),
        _ => visit(key, value),
    }
}

fn expand(root: &mut Value) -> Result<(), Invalid> {
    each_value("", root, &mut |key, value| {
        let table = key.rsplit_once('.').unwrap_or_default().0;
        let is_lua_code =
            matches!(key, "lua.init" | "lua.init_worker") || table.starts_with("route[") && table.ends_with("].lua");
        if !is_lua_code && let DeValue::String(text) = value.get_mut() {
            *text = substitute(text).map_err(|message| Invalid::new(key, message))?.into();
        }
        Ok(())
    })
}

/// Replaces `${NAME}` with the environment's value, and `$${` with `${`.
fn substitute(mut text: &str) -> Result<String, String> {
    let mut result = String::new();
    while let Some((before, after)) = text.split_once("${") {
        result += before;
        if before.ends_with('$') {
            result.push('{');
            text = after;
        } else {
            let (name, rest) = after.split_once('}').ok_or("`${` is not closed; write `$${` for the text itself")?;
            result += &std::env::var(name).map_err(|error| format!("${{{name}}}: {error}"))?;
            text = rest;
        }
    }
    Ok(result + text)
}
