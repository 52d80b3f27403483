//! A config's text, and where it came from.

use std::path::{Path, PathBuf};
use std::{fmt, fs, path};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct ConfigText {
    /// Absolute. Absent for the built-in config.
    pub path: Option<PathBuf>,
    pub text: String,
}

impl ConfigText {
    pub fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self { path: None, text: include_str!("default.toml").into() }) };
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        // A byte order mark overrides the encoding.
        let (text, encoding, is_broken) = encoding_rs::UTF_8.decode(&bytes);
        if is_broken {
            let line = 1 + text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count();
            bail!("{}:{line}: this is not valid {}; save the file as UTF-8", path.display(), encoding.name());
        }
        Ok(Self { path: Some(path::absolute(path)?), text: text.into() })
    }

    /// Where relative paths start.
    pub fn folder(&self) -> PathBuf {
        self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new("/")).into()
    }
}

impl fmt::Display for ConfigText {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.path.as_deref().unwrap_or(Path::new("the built-in config")).display().fmt(formatter)
    }
}
