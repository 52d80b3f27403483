//! The parsed TOML, which knows the line of every key.

use anyhow::anyhow;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Source;
use crate::units::{self, Invalid};

type Value<'a> = Spanned<DeValue<'a>>;

pub struct Document<'a> {
    source: &'a Source,
    root: Value<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(source: &'a Source) -> anyhow::Result<Self> {
        let table = DeTable::parse(&source.text).map_err(|error| {
            let line = line_at(source, error.span().map_or(0, |span| span.start));
            let text = source.text.lines().nth(line - 1).unwrap_or_default();
            // Only up to the value, which may be a password.
            anyhow!("{source}:{line}: {}: {}", text.split('=').next().unwrap_or_default().trim(), error.message())
        })?;
        Ok(Self { source, root: Spanned::new(table.span(), DeValue::Table(table.into_inner())) })
    }

    /// Forgets all but one table.
    pub fn keep_only(&mut self, name: &str) {
        if let DeValue::Table(table) = self.root.get_mut() {
            *table = std::mem::take(table).into_iter().filter(|(key, _)| key.get_ref() == name).collect();
        }
    }

    pub fn expand_environment(&mut self) -> Result<(), Invalid> {
        expand("", &mut self.root)
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Invalid> {
        units::read(self.root.clone().into_deserializer())
    }

    pub fn explain(&self, Invalid { key, message }: &Invalid) -> anyhow::Error {
        anyhow!("{}:{}: {key}: {message}", self.source, line_at(self.source, nearest(key, &self.root).span().start))
    }
}

fn line_at(source: &Source, offset: usize) -> usize {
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

fn expand(key: &str, value: &mut Value) -> Result<(), Invalid> {
    let table = key.rsplit_once('.').unwrap_or_default().0;
    let is_lua_code =
        matches!(key, "lua.init" | "lua.init_worker") || table.starts_with("route[") && table.ends_with("].lua");
    match value.get_mut() {
        DeValue::String(_) if is_lua_code => {}
        DeValue::String(text) => *text = substitute(text).map_err(|message| Invalid::new(key, message))?.into(),
        DeValue::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                expand(&format!("{key}[{index}]"), item)?;
            }
        }
        DeValue::Table(table) => {
            for (name, inner) in table.iter_mut() {
                expand(format!("{key}.{}", name.get_ref()).trim_start_matches('.'), inner)?;
            }
        }
        _ => {}
    }
    Ok(())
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
