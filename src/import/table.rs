//! Writes TOML as a person would: keys in a chosen order, with comments.

use std::fmt;

use toml_writer::{ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder};

const WIDTH: usize = 110;

#[derive(Clone, PartialEq)]
pub struct Table {
    comment: String,
    header: String,
    lines: Vec<String>,
}

impl Table {
    pub fn new(header: impl Into<String>) -> Self {
        Self { comment: String::new(), header: header.into(), lines: Vec::new() }
    }

    pub fn about(self, text: &str) -> Self {
        Self { comment: comment(text), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// `value` is TOML already, or a number or a boolean.
    pub fn raw(&mut self, key: &str, value: impl fmt::Display) {
        self.lines.push(format!("{key} = {value}"));
    }

    pub fn text(&mut self, key: &str, value: &str) {
        self.raw(key, string(value));
    }

    /// Nothing for an empty list.
    pub fn list(&mut self, key: &str, values: &[impl AsRef<str>]) {
        if !values.is_empty() {
            self.raw(key, one_or_list(values));
        }
    }

    /// The values of a name that is repeated become a list.
    pub fn pairs(&mut self, key: &str, pairs: &[(String, String)]) {
        let mut grouped = indexmap::IndexMap::<String, (&str, Vec<&str>)>::new();
        for (name, value) in pairs {
            grouped.entry(name.to_ascii_lowercase()).or_insert((name, Vec::new())).1.push(value);
        }
        let entry = |(name, values): &(&str, Vec<&str>)| {
            format!("{} = {}", TomlKeyBuilder::new(name).as_default().to_toml_key(), one_or_list(values))
        };
        let entries: Vec<_> = grouped.values().map(entry).collect();
        match entries.join(", ") {
            line if line.is_empty() => {}
            line if key.len() + line.len() < WIDTH => self.raw(key, format!("{{ {line} }}")),
            _ => self.lines.extend(entries.iter().map(|entry| format!("{key}.{entry}"))),
        }
    }

    /// Lua is the one kind of string in which `${` does not read the environment.
    pub fn code(&mut self, key: &str, code: &str) {
        let code = if code.contains('\n') { format!("{code}\n") } else { code.into() };
        let builder = TomlStringBuilder::new(&code);
        self.raw(key, builder.as_literal().or(builder.as_ml_literal()).unwrap_or(builder.as_default()).to_toml_value());
    }

    pub fn append(&mut self, other: Self) {
        self.lines.extend(other.lines);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\n{}{}\n", self.comment, self.header)?;
        self.lines.iter().try_for_each(|line| writeln!(formatter, "{line}"))
    }
}

pub fn string(text: &str) -> String {
    let text = text.replace("${", "$${");
    let builder = TomlStringBuilder::new(&text);
    builder.as_basic_pretty().or(builder.as_literal()).unwrap_or(builder.as_basic()).to_toml_value()
}

pub fn array(values: &[impl AsRef<str>]) -> String {
    format!("[{}]", values.iter().map(|value| string(value.as_ref())).collect::<Vec<_>>().join(", "))
}

fn one_or_list(values: &[impl AsRef<str>]) -> String {
    if let [only] = values { string(only.as_ref()) } else { array(values) }
}

/// Lines of a comment, which nothing in the text can end.
pub fn comment(text: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(|each: char| each == ' ' || each.is_control()) {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => *line += &format!(" {word}"),
            Some(_) => lines.push(format!("#   {word}")),
            None => lines.push(format!("# {word}")),
        }
    }
    lines.join("\n") + "\n"
}

/// A name for a table or a topic that is like `wanted`, and not yet taken.
pub fn fresh_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let words = wanted.split(|each: char| !each.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut plain = words.collect::<Vec<_>>().join("_");
    plain.truncate(48);
    let plain = if plain.is_empty() { "default".into() } else { plain };
    let mut names = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}_{number}")));
    names.find(|name| !is_taken(name)).expect("there is no last number")
}
