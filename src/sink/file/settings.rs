//! `type = "file"`

use std::path::{self, Path};
use std::time::Duration;

use serde::Deserialize;

use super::disk::Mode;
use super::template::Template;
use crate::sink::encoding::Compression;
use crate::units::{self, Invalid};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    path: String,
    compression: Option<Compression>,
    #[serde(default)]
    mode: Mode,
    #[serde(default, deserialize_with = "units::optional_duration")]
    finish_after: Option<Duration>,
}

#[derive(Clone)]
pub struct Settings {
    pub(super) path: Template,
    pub(super) compression: Compression,
    pub(super) mode: Mode,
    pub(super) finish_after: Option<Duration>,
}

impl Keys {
    pub fn resolve(self, folder: &Path) -> Result<Settings, Invalid> {
        let Self { path, compression, mode, finish_after } = self;
        let compression = compression.unwrap_or(match path.rsplit_once('.') {
            Some((_, "gz")) => Compression::Gzip,
            Some((_, "zst" | "zstd")) => Compression::Zstd,
            _ => Compression::None,
        });
        let written = Template::new(&path);
        Invalid::unless(
            !path.is_empty() && !written.name("t", 0).contains(['{', '}']),
            "path",
            "expected a path, in which only {topic}, {date} and {hour} stand for anything",
        )?;
        Invalid::unless(
            compression == Compression::None || !written.is_stdout(),
            "compression",
            "needs a file: on stdout, a write that a crash cuts short would make all later ones unreadable",
        )?;
        Invalid::unless(finish_after.is_none() || written.is_dated(), "finish_after", "needs {date} in the path")?;
        Invalid::unless(finish_after != Some(Duration::ZERO), "finish_after", "must be more than zero")?;

        // In the form in which a glob gives names back.
        let absolute = path::absolute(folder.join(path)).map_err(|error| Invalid::new("path", error))?;
        let path = if written.is_stdout() { written } else { Template::new(&absolute.to_string_lossy()) };
        Ok(Settings { path, compression, mode, finish_after })
    }
}

impl Settings {
    /// Plain, private files.
    pub fn in_folder(folder: &Path, name: &str) -> Self {
        let path = Template::new(&folder.join(name).to_string_lossy());
        Self { path, compression: Compression::None, mode: Mode::default(), finish_after: None }
    }
}
