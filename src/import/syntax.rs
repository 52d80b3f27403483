//! nginx's config syntax: words, quotes, blocks, and blocks of Lua.

use std::fmt;
use std::rc::Rc;

/// Far more than any real config has. It bounds the recursion.
const MAX_DEPTH: usize = 64;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Rc<str>,
    pub line: usize,
}

impl Place {
    /// With the file's last name alone, for comments.
    pub fn short(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

/// The code of a `*_by_lua_block` is its last argument.
#[derive(Clone)]
pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Vec<Directive>,
    pub place: Place,
}

impl Directive {
    pub fn words(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    pub fn children<'a>(&'a self, name: &str) -> Vec<&'a Self> {
        self.block.iter().filter(|child| child.name == name).collect()
    }

    pub fn descendants(&self) -> Vec<&Self> {
        self.block.iter().flat_map(|child| [vec![child], child.descendants()].concat()).collect()
    }

    /// What the directive says, and where.
    pub fn title(&self) -> String {
        format!("{} {}  ({})", self.name, self.args.join(" "), self.place.short()).replace("   (", "  (")
    }
}

pub fn parse(file: &str, text: &str) -> Result<Vec<Directive>, (Place, &'static str)> {
    let mut reader = Reader { rest: text, place: Place { file: file.into(), line: 1 } };
    reader.block(0).map_err(|message| (reader.place, message))
}

struct Reader<'a> {
    rest: &'a str,
    place: Place,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.place.line += taken.matches('\n').count();
        taken
    }

    /// The first character after spaces and comments.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.take(self.rest.len() - self.rest.trim_ascii_start().len());
            if !self.rest.starts_with('#') {
                return self.rest.chars().next();
            }
            self.take(self.rest.find('\n').unwrap_or(self.rest.len()));
        }
    }

    fn block(&mut self, depth: usize) -> Result<Vec<Directive>, &'static str> {
        let mut directives = Vec::new();
        loop {
            match self.peek() {
                _ if depth > MAX_DEPTH => return Err("blocks are nested too deeply"),
                None if depth == 0 => return Ok(directives),
                None => return Err("the file ends before a `}`"),
                Some('}') if depth > 0 => {
                    self.take(1);
                    return Ok(directives);
                }
                Some('}' | ';' | '{') => return Err("a directive's name is expected here"),
                Some(_) => directives.push(self.directive(depth)?),
            }
        }
    }

    fn directive(&mut self, depth: usize) -> Result<Directive, &'static str> {
        let place = self.place.clone();
        let mut directive = Directive { name: self.word()?, args: Vec::new(), block: Vec::new(), place };
        loop {
            match self.peek() {
                None | Some('}') => return Err("a `;` is missing"),
                Some(';' | '{') => break,
                Some(_) => directive.args.push(self.word()?),
            }
        }
        match self.take(1) {
            "{" if directive.name.ends_with("_by_lua_block") => {
                let length = lua_length(self.rest).ok_or("this block of Lua is not closed")?;
                directive.args.push(self.take(length).into());
                self.take(1);
            }
            "{" => directive.block = self.block(depth + 1)?,
            _ => {}
        }
        Ok(directive)
    }

    fn word(&mut self) -> Result<String, &'static str> {
        let quote = self.rest.chars().next().filter(|first| matches!(first, '"' | '\''));
        let (mut word, mut chars) = (String::new(), self.rest.char_indices().skip(quote.iter().len()));
        let length = loop {
            match chars.next() {
                None if quote.is_some() => return Err("a quote is not closed"),
                None => break self.rest.len(),
                Some((_, '\\')) => match chars.next().map(|(_, escaped)| escaped) {
                    Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                    Some('t') => word.push('\t'),
                    Some('r') => word.push('\r'),
                    Some('n') => word.push('\n'),
                    other => word.extend(['\\'].into_iter().chain(other)),
                },
                Some((index, end)) if Some(end) == quote => break index + 1,
                Some((_, '{')) if word.ends_with('$') => word.push('{'),
                Some((index, end)) if quote.is_none() && (end.is_ascii_whitespace() || ";{".contains(end)) => {
                    break index;
                }
                Some((_, other)) => word.push(other),
            }
        };
        self.take(length);
        Ok(word)
    }
}

/// Up to the `}` that closes a block of Lua. Braces in strings and comments do not count.
fn lua_length(text: &str) -> Option<usize> {
    let (bytes, mut index, mut depth) = (text.as_bytes(), 0, 0);
    let after = |from: usize, end: &[u8]| Some(from + memchr::memmem::find(&bytes[from..], end)? + end.len());
    let long_bracket_end = |at: usize| {
        let level = bytes[at..].strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
        (bytes.get(at + 1 + level) == Some(&b'[')).then(|| format!("]{}]", "=".repeat(level)))
    };
    loop {
        let is_comment = bytes[index..].starts_with(b"--");
        if let Some(end) = long_bracket_end(if is_comment { index + 2 } else { index }) {
            index = after(index, end.as_bytes())?;
            continue;
        }
        match *bytes.get(index)? {
            _ if is_comment => index = after(index, b"\n")? - 1,
            b'}' if depth == 0 => return Some(index),
            b'}' => depth -= 1,
            b'{' => depth += 1,
            quote @ (b'"' | b'\'') => {
                index += 1;
                while *bytes.get(index)? != quote {
                    index += if bytes[index] == b'\\' { 2 } else { 1 };
                }
            }
            _ => {}
        }
        index += 1;
    }
}
