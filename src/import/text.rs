//! An argument with `$variables`, as a template of the gateway's or as an expression of Lua.

#[derive(Clone, PartialEq)]
pub enum Part {
    Literal(String),
    /// In lower case.
    Variable(String),
    /// `$1` to `$9`
    Group(char),
}

#[derive(Clone, Default, PartialEq)]
pub struct Text(pub Vec<Part>);

pub fn is_of_name(each: char) -> bool {
    each.is_ascii_alphanumeric() || each == '_'
}

/// `name` for `$Name`.
pub fn variable_name(word: &str) -> String {
    word.trim_start_matches('$').to_ascii_lowercase()
}

impl Text {
    pub fn parse(mut rest: &str) -> Self {
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once('$') {
            let (name, after) = match after.as_bytes() {
                [b'{', ..] => after[1..].split_once('}').unwrap_or(("", after)),
                [b'1'..=b'9', ..] => after.split_at(1),
                _ => after.split_at(after.find(|each| !is_of_name(each)).unwrap_or(after.len())),
            };
            parts.push(Part::Literal(before.into()));
            parts.push(match name.as_bytes() {
                [digit @ b'1'..=b'9'] => Part::Group(char::from(*digit)),
                _ => Part::Variable(name.to_ascii_lowercase()),
            });
            rest = after;
        }
        parts.push(Part::Literal(rest.into()));
        parts.retain(|part| *part != Part::Literal(String::new()));
        Self(parts)
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| if let Part::Variable(name) = part { Some(name.as_str()) } else { None })
    }

    pub fn has_groups(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Group(_)))
    }

    pub fn template(&self) -> String {
        let written = |(index, part): (usize, &Part)| match (part, self.0.get(index + 1)) {
            (Part::Literal(text), _) => text.clone(),
            (Part::Group(digit), _) => format!("${digit}"),
            (Part::Variable(name), Some(Part::Literal(next))) if next.starts_with(is_of_name) => format!("${{{name}}}"),
            (Part::Variable(name), _) => format!("${name}"),
        };
        self.0.iter().enumerate().map(written).collect()
    }

    /// `value` gives the expression for a variable or a group.
    pub fn lua(&self, value: impl Fn(&Part) -> String) -> String {
        let expression = |part: &Part| if let Part::Literal(text) = part { quote(text) } else { value(part) };
        if self.0.is_empty() { quote("") } else { self.0.iter().map(expression).collect::<Vec<_>>().join(" .. ") }
    }
}

/// A string literal of Lua's.
pub fn quote(text: &str) -> String {
    if text.contains(['\\', '"']) && !text.contains(char::is_control) && !format!("{text}]").contains("]]") {
        return format!("[[{text}]]");
    }
    escaped(text)
}

fn escaped(text: &str) -> String {
    let escape = |each: char| match each {
        '"' | '\\' => format!("\\{each}"),
        '\n' => "\\n".into(),
        '\t' => "\\t".into(),
        _ if each.is_ascii_control() => format!("\\{:03}", u32::from(each)),
        _ => each.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// `table.name`, in the form that suits the name.
pub fn field(table: &str, name: &str) -> String {
    const KEYWORDS: &str = "and break do else elseif end false for function goto if in local nil not or repeat return then true until while";
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_of_name);
    if is_plain && !KEYWORDS.split(' ').any(|keyword| keyword == name) {
        format!("{table}.{name}")
    } else {
        format!("{table}[{}]", escaped(name))
    }
}

/// Lines between a head, such as `if … then`, and its `end`.
pub fn block(head: &str, body: &[String]) -> Vec<String> {
    enclose(head, body, "end")
}

/// Lines that a `break` leaves.
pub fn breakable(body: &[String]) -> Vec<String> {
    enclose("repeat", body, "until true")
}

fn enclose(head: &str, body: &[String], tail: &str) -> Vec<String> {
    let indented = body.iter().map(|line| format!("    {line}"));
    [head.into()].into_iter().chain(indented).chain([tail.into()]).collect()
}
