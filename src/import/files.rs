//! Reads nginx's config with its includes, from the disk or from the output of `nginx -T`.

use std::path::{Path, PathBuf};
use std::{fs, path};

use anyhow::Context;

use super::report::Report;
use super::syntax::{self, Directive, Place};

const DUMP_MARK: &str = "# configuration file ";

pub struct Files {
    pub main: PathBuf,
    /// The files of a dump, in the order in which nginx read them. Empty if they are on the disk.
    dump: Vec<(PathBuf, String)>,
}

impl Files {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut dump: Vec<(PathBuf, String)> = Vec::new();
        for line in read(path)?.split_inclusive('\n') {
            let name = line.strip_prefix(DUMP_MARK).and_then(|rest| rest.trim_end().strip_suffix(':'));
            match (name, dump.last_mut()) {
                (Some(name), _) => dump.push((path::absolute(name)?, String::new())),
                // What nginx says on stderr may be anywhere in a dump.
                _ if line.starts_with("nginx: ") => {}
                (None, Some((_, text))) => *text += line,
                (None, None) if line.trim().is_empty() || is_log_line(line) => {}
                (None, None) => break,
            }
        }
        Ok(Self { main: path::absolute(dump.first().map_or(path, |(main, _)| main))?, dump })
    }

    /// Where includes and certificates start.
    pub fn folder(&self) -> &Path {
        self.main.parent().unwrap_or(Path::new("/"))
    }

    /// The whole config, as the block of one directive. A file of `server` blocks is put into an `http` block.
    pub fn tree(&self, report: &Report) -> Directive {
        let place = Place { file: self.main.to_string_lossy().into(), line: 1 };
        let wrap = |name: &str, block| Directive { name: name.into(), args: Vec::new(), block, place: place.clone() };
        let block = self.parse(&self.main, &wrap("include", Vec::new()), &[], report);
        let is_part = block.iter().any(|directive| directive.name == "server");
        wrap("main", if is_part { vec![wrap("http", block)] } else { block })
    }

    /// `open` are the files whose includes have led here.
    fn parse(&self, path: &Path, include: &Directive, open: &[PathBuf], report: &Report) -> Vec<Directive> {
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let dumped = self.dump.iter().find(|(name, _)| name == path);
        let text = match dumped {
            _ if open.contains(&real) => Err(anyhow::anyhow!("files include each other in a circle")),
            Some((_, text)) => Ok(text.clone()),
            None if self.dump.is_empty() => read(path),
            None => Err(anyhow::anyhow!("the dump lacks {}", path.display())),
        };
        let Ok(text) = text.inspect_err(|error| report.refuse(include, format!("{error:#}"))) else {
            return Vec::new();
        };
        let parsed = syntax::parse(&path.to_string_lossy(), &text);
        let directives = parsed.map_err(|(place, message)| report.refuse_at(&place, message.into()));
        self.expand(directives.unwrap_or_default(), &[open, &[real]].concat(), report)
    }

    fn expand(&self, directives: Vec<Directive>, open: &[PathBuf], report: &Report) -> Vec<Directive> {
        let mut expanded = Vec::new();
        for mut directive in directives {
            if let ("include", [pattern]) = (directive.name.as_str(), &directive.args[..]) {
                for path in self.matching(&self.folder().join(pattern)) {
                    expanded.extend(self.parse(&path, &directive, open, report));
                }
            } else {
                directive.block = self.expand(directive.block, open, report);
                expanded.push(directive);
            }
        }
        expanded
    }

    fn matching(&self, pattern: &Path) -> Vec<PathBuf> {
        let Some(wildcard) = wildcard(pattern).filter(|_| !self.dump.is_empty()) else { return on_disk(pattern) };
        let mut paths: Vec<_> = self.dump.iter().map(|(path, _)| path.clone()).collect();
        paths.retain(|path| wildcard.matches_path_with(path, LIKE_A_SHELL));
        paths.sort();
        paths
    }
}

fn is_log_line(line: &str) -> bool {
    line.starts_with(|first: char| first.is_ascii_digit()) && line.contains("] ")
}

const LIKE_A_SHELL: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

fn wildcard(pattern: &Path) -> Option<glob::Pattern> {
    pattern.to_str().filter(|text| text.contains(['*', '?', '['])).and_then(|text| glob::Pattern::new(text).ok())
}

/// The files that a pattern names, sorted. A name without wildcards stands for itself, even if it is absent.
pub fn on_disk(pattern: &Path) -> Vec<PathBuf> {
    let Some(wildcard) = wildcard(pattern) else { return vec![pattern.into()] };
    glob::glob_with(wildcard.as_str(), LIKE_A_SHELL).into_iter().flatten().flatten().collect()
}

/// Comments are often in a local encoding, so bytes that are not UTF-8 are refused only where they count.
pub fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}
