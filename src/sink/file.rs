//! The file sink: one record per line, confirmed after `fdatasync`.

use std::collections::HashMap;
use std::fs::{DirBuilder, File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;

use super::{Sink, lines};
use crate::journal::Entry;
use crate::units::{Invalid, KIB, MIB};

const STDOUT: &str = "-";
const BUFFER: usize = 256 * KIB;
const SYNC_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_BYTES: usize = 4 * MIB;
const CLOSE_AFTER: Duration = Duration::from_secs(60);
const HOUR: i64 = 3_600_000;

static REOPENINGS: AtomicU64 = AtomicU64::new(0);

/// Makes every file sink close its files and open them again by name.
pub fn reopen() {
    REOPENINGS.fetch_add(1, Relaxed);
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    path: String,
}

impl Settings {
    pub fn in_folder(folder: &Path, name: &str) -> Self {
        Self { path: folder.join(name).to_string_lossy().into() }
    }

    pub fn resolve(self, folder: &Path) -> Result<Self, Invalid> {
        let is_known = !self.path.is_empty() && !self.file_name("t", 0).contains(['{', '}']);
        Invalid::unless(
            is_known,
            "path",
            "expected a path, in which only {topic}, {date} and {hour} stand for anything",
        )?;
        Ok(if self.path == STDOUT { self } else { Self::in_folder(folder, &self.path) })
    }

    fn file_name(&self, topic: &str, time: i64) -> String {
        let time = Timestamp::from_millisecond(time).unwrap_or_default();
        let path = self.path.replace("{date}", &time.strftime("%F").to_string());
        path.replace("{hour}", &time.strftime("%H").to_string()).replace("{topic}", topic)
    }
}

struct Output {
    name: String,
    file: Option<File>,
    lines: Vec<u8>,
    is_synced: bool,
    last_used: Instant,
}

pub struct Files {
    settings: Settings,
    /// See `lines::append`.
    flags: Option<PathBuf>,
    outputs: Vec<Output>,
    /// The hour and the output that each topic went to last.
    latest: HashMap<String, (i64, usize)>,
    buffered: usize,
    sent: u64,
    confirmed: u64,
    last_sync: Instant,
    reopenings: u64,
}

impl Files {
    pub fn open(settings: &Settings, flags: Option<&Path>) -> anyhow::Result<Self> {
        let mut files = Self {
            settings: settings.clone(),
            flags: flags.map(Into::into),
            outputs: Vec::new(),
            latest: HashMap::new(),
            buffered: 0,
            sent: 0,
            confirmed: 0,
            last_sync: Instant::now(),
            reopenings: REOPENINGS.load(Relaxed),
        };
        // A fixed path is opened at once, so that a mistake in it shows before the first record.
        if !settings.path.contains('{') {
            let index = files.output_for("", 0);
            files.outputs[index].write(flags).with_context(|| format!("cannot write {}", settings.path))?;
        }
        Ok(files)
    }

    fn output_for(&mut self, topic: &str, time: i64) -> usize {
        if let Some(&(hour, index)) = self.latest.get(topic)
            && hour == time.div_euclid(HOUR)
        {
            return index;
        }
        let name = self.settings.file_name(topic, time);
        let index = self.outputs.iter().position(|output| output.name == name).unwrap_or_else(|| {
            self.outputs.push(Output {
                name,
                file: None,
                lines: Vec::new(),
                is_synced: true,
                last_used: Instant::now(),
            });
            self.outputs.len() - 1
        });
        self.latest.insert(topic.to_owned(), (time.div_euclid(HOUR), index));
        index
    }

    /// Returns once all that was sent is on disk.
    pub fn finish(mut self) -> anyhow::Result<()> {
        self.write()?;
        self.sync()
    }

    fn write(&mut self) -> anyhow::Result<()> {
        for output in self.outputs.iter_mut().filter(|output| !output.lines.is_empty()) {
            output.write(self.flags.as_deref()).with_context(|| format!("cannot write {}", output.name))?;
        }
        self.buffered = 0;
        Ok(())
    }

    fn sync(&mut self) -> anyhow::Result<()> {
        for output in self.outputs.iter_mut().filter(|output| !output.is_synced) {
            match output.file.as_ref().map_or(Ok(()), File::sync_data) {
                // A pipe or a terminal has nothing to sync.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                synced => synced.with_context(|| format!("cannot sync {}", output.name))?,
            }
            output.is_synced = true;
        }
        (self.confirmed, self.last_sync) = (self.sent, Instant::now());
        Ok(())
    }

    fn close(&mut self, keep: impl Fn(&Output) -> bool) {
        if !self.outputs.iter().all(&keep) {
            self.outputs.retain(keep);
            self.latest.clear();
        }
    }
}

impl Sink for Files {
    fn room(&self, _topic: &str) -> usize {
        usize::MAX
    }

    fn wants_more(&self) -> bool {
        self.buffered < BUFFER
    }

    fn send(&mut self, entry: Entry) {
        let index = self.output_for(entry.topic, entry.time);
        let lines = &mut self.outputs[index].lines;
        // A script's payload, or a `format` with no escaping, may hold a line end.
        let line = match memchr::memchr(b'\n', entry.payload) {
            Some(_) => crate::record::saved::line(entry.topic, entry.key, entry.time, entry.payload),
            None => entry.payload.into(),
        };
        lines.extend_from_slice(&line);
        lines.push(b'\n');
        self.buffered += line.len() + 1;
        self.sent += line.len() as u64 + 1;
    }

    fn mark(&self) -> u64 {
        self.sent
    }

    fn advance(&mut self, wait: Duration) -> anyhow::Result<u64> {
        let (had_room, reopenings) = (self.wants_more(), REOPENINGS.load(Relaxed));
        if reopenings != self.reopenings {
            let confirmed = self.confirmed;
            self.sync()?;
            (self.confirmed, self.reopenings) = (confirmed, reopenings);
            self.outputs.iter_mut().for_each(|output| output.file = None);
        }
        self.write()?;
        if self.sent - self.confirmed >= SYNC_BYTES as u64 || self.last_sync.elapsed() >= SYNC_INTERVAL {
            self.sync()?;
            self.close(|output| output.last_used.elapsed() < CLOSE_AFTER);
        } else if had_room {
            thread::sleep(wait);
        }
        Ok(self.confirmed)
    }
}

impl Output {
    fn write(&mut self, flags: Option<&Path>) -> io::Result<()> {
        // Lines written to a file that has been deleted would be confirmed and lost.
        self.file.take_if(|file| self.name != STDOUT && file.metadata().is_ok_and(|file| file.nlink() == 0));
        let file = match &mut self.file {
            Some(file) => file,
            absent => absent.insert(open(&self.name)?),
        };
        // The lock on a file does not keep apart the sinks of one server.
        let _stdout = (self.name == STDOUT).then(|| io::stdout().lock());
        let written = lines::append(file, &self.lines, flags);
        self.lines.clear();
        self.lines.shrink_to(2 * BUFFER);
        (self.is_synced, self.last_used) = (false, Instant::now());
        written
    }
}

fn open(name: &str) -> io::Result<File> {
    if name == STDOUT {
        return io::stdout().as_fd().try_clone_to_owned().map(File::from);
    }
    let folder = Path::new(name).parent().unwrap_or(Path::new("/"));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(name)?;
    // Synced lines are no use in a file whose name a power cut would lose.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(file)
}
