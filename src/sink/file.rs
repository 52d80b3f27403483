//! The file sink: one record per line, confirmed after `fdatasync`.

use std::collections::HashMap;
use std::fs::{DirBuilder, File, OpenOptions};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::Context;
use jiff::Timestamp;
use serde::Deserialize;

use super::encoding::push_line;
use super::{Failure, Returns, Sink, lines};
use crate::journal::{Entries, Entry};
use crate::units::{Invalid, KIB, MIB};

const STDOUT: &str = "-";
const BUFFER: usize = 256 * KIB;
const SYNC_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_BYTES: usize = 4 * MIB;
const CLOSE_AFTER: Duration = Duration::from_secs(60);
/// Any further file is opened for each write, and synced with its whole file system.
const MAX_OPEN: usize = 64;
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

    fn is_fixed(&self) -> bool {
        !self.path.contains('{')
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
    /// What is yet to be written.
    entries: Entries,
    /// What has been written since the last sync.
    unsynced: Vec<Entries>,
    /// The file system to sync, if the file was not kept open.
    device: Option<u64>,
    last_used: Instant,
    /// Why the last write or sync failed.
    failure: Option<Failure>,
}

impl Output {
    fn new(name: String) -> Self {
        let (entries, last_used) = (Entries::default(), Instant::now());
        Self { name, file: None, entries, unsynced: Vec::new(), device: None, last_used, failure: None }
    }

    /// Where the path stands for many files, the failure of one is not the sink's.
    fn fail(&mut self, cause: String, entries: &[Entries], returns: &mut Returns) {
        let failure = self.failure.insert(Failure { destination: self.name.clone(), cause });
        entries.iter().flat_map(Entries::iter).for_each(|entry| returns.defer(failure, entry));
    }
}

pub struct Files {
    settings: Settings,
    /// See `lines::append`.
    flags: Option<PathBuf>,
    outputs: Vec<Output>,
    by_name: HashMap<String, usize>,
    /// The hour and the output that each topic went to last.
    latest: HashMap<String, (i64, usize)>,
    /// By device: a file on each file system that has unsynced lines in files that were not kept open.
    unsynced_devices: HashMap<u64, File>,
    has_failures: bool,
    lines: Vec<u8>,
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
            by_name: HashMap::new(),
            latest: HashMap::new(),
            unsynced_devices: HashMap::new(),
            has_failures: false,
            lines: Vec::new(),
            buffered: 0,
            sent: 0,
            confirmed: 0,
            last_sync: Instant::now(),
            reopenings: REOPENINGS.load(Relaxed),
        };
        // A fixed path is opened at once, so that a mistake in it shows before the first record.
        if settings.is_fixed() {
            let index = files.output_for("", 0);
            files
                .append(index, &Entries::default(), true)
                .with_context(|| format!("cannot write {}", settings.path))?;
        }
        Ok(files)
    }

    fn output_for(&mut self, topic: &str, time: i64) -> usize {
        if let Some(&(hour, index)) = self.latest.get(topic)
            && hour == time.div_euclid(HOUR)
        {
            return index;
        }
        let index = *self.by_name.entry(self.settings.file_name(topic, time)).or_insert_with_key(|name| {
            self.outputs.push(Output::new(name.clone()));
            self.outputs.len() - 1
        });
        self.latest.insert(topic.to_owned(), (time.div_euclid(HOUR), index));
        index
    }

    /// Returns the mark of all that was sent, once that is on disk.
    pub fn finish(&mut self, returns: &mut Returns) -> anyhow::Result<u64> {
        self.write(returns)?;
        self.sync(returns)?;
        Ok(self.sent)
    }

    fn write(&mut self, returns: &mut Returns) -> anyhow::Result<()> {
        if mem::take(&mut self.buffered) == 0 {
            return Ok(());
        }
        let mut open = self.outputs.iter().filter(|output| output.file.is_some()).count();
        for index in 0..self.outputs.len() {
            let entries = mem::take(&mut self.outputs[index].entries);
            if entries.is_empty() {
                continue;
            }
            open -= usize::from(self.outputs[index].file.is_some());
            let written = self.append(index, &entries, open < MAX_OPEN);
            let output = &mut self.outputs[index];
            open += usize::from(output.file.is_some());
            match written {
                Ok(()) => {
                    output.failure = None;
                    output.unsynced.push(entries);
                }
                Err(error) if self.settings.is_fixed() => {
                    return Err(error).context(format!("cannot write {}", output.name));
                }
                Err(error) => {
                    output.fail(format!("cannot write: {error}"), &[entries], returns);
                    self.has_failures = true;
                }
            }
        }
        Ok(())
    }

    fn append(&mut self, index: usize, entries: &Entries, keeps_open: bool) -> io::Result<()> {
        self.lines.clear();
        self.lines.shrink_to(4 * BUFFER);
        entries.iter().for_each(|entry| push_line(&mut self.lines, entry));
        let output = &mut self.outputs[index];
        output.last_used = Instant::now();
        // Lines written to a file that has been deleted would be confirmed and lost.
        output.file.take_if(|file| output.name != STDOUT && file.metadata().is_ok_and(|file| file.nlink() == 0));
        let is_kept = keeps_open || output.file.is_some();
        let file = match &mut output.file {
            Some(file) => file,
            absent if keeps_open => absent.insert(open(&output.name).inspect(|_| sync_name(&output.name))?),
            _ => &mut open(&output.name)?,
        };
        // The lock on a file does not keep apart the sinks of one server.
        let _stdout = (output.name == STDOUT).then(|| io::stdout().lock());
        lines::append(file, &self.lines, self.flags.as_deref())?;
        if !is_kept {
            self.unsynced_devices.insert(*output.device.insert(file.metadata()?.dev()), file.try_clone()?);
        }
        // A file that has failed may take lines, and still not keep them.
        if output.failure.is_some() { sync_file(file) } else { Ok(()) }
    }

    fn sync(&mut self, returns: &mut Returns) -> anyhow::Result<()> {
        let devices: HashMap<_, _> =
            self.unsynced_devices.drain().map(|(device, file)| (device, rustix::fs::syncfs(file))).collect();
        for output in &mut self.outputs {
            let unsynced = mem::take(&mut output.unsynced);
            let device = output.device.take().map_or(Ok(()), |device| devices[&device].map_err(io::Error::from));
            match device.and_then(|()| output.file.as_ref().filter(|_| !unsynced.is_empty()).map_or(Ok(()), sync_file))
            {
                Ok(()) => {}
                Err(error) if self.settings.is_fixed() => {
                    return Err(error).context(format!("cannot sync {}", output.name));
                }
                Err(error) => {
                    output.fail(format!("cannot sync: {error}"), &unsynced, returns);
                    self.has_failures = true;
                }
            }
            // The next try opens it anew, in case it has been mended by being replaced.
            output.file.take_if(|_| output.failure.is_some());
        }
        Ok(())
    }

    fn close_unused(&mut self) {
        let is_used = |output: &Output| output.last_used.elapsed() < CLOSE_AFTER;
        if !self.outputs.iter().all(is_used) {
            self.outputs.retain(is_used);
            self.by_name = self.outputs.iter().enumerate().map(|(at, output)| (output.name.clone(), at)).collect();
            self.latest.clear();
        }
        self.has_failures = self.outputs.iter().any(|output| output.failure.is_some());
    }
}

impl Sink for Files {
    fn wants_more(&self) -> bool {
        self.buffered < BUFFER
    }

    fn send(&mut self, entry: Entry) {
        let index = self.output_for(entry.topic, entry.time);
        self.outputs[index].entries.push(entry);
        self.buffered += entry.payload.len() + 1;
        self.sent += entry.payload.len() as u64 + 1;
    }

    fn mark(&self) -> u64 {
        self.sent
    }

    fn advance(&mut self, wait: Duration, returns: &mut Returns) -> anyhow::Result<u64> {
        let (had_room, reopenings) = (self.wants_more(), REOPENINGS.load(Relaxed));
        if mem::replace(&mut self.reopenings, reopenings) != reopenings {
            self.sync(returns)?;
            self.outputs.iter_mut().for_each(|output| output.file = None);
        }
        // A stop does not wait for probes, so one that was written and left unconfirmed would come twice.
        let has_probe = self.has_failures && self.outputs.iter().any(|o| o.failure.is_some() && !o.entries.is_empty());
        self.write(returns)?;
        if has_probe || self.sent - self.confirmed >= SYNC_BYTES as u64 || self.last_sync.elapsed() >= SYNC_INTERVAL {
            self.sync(returns)?;
            (self.confirmed, self.last_sync) = (self.sent, Instant::now());
            self.close_unused();
        } else if had_room {
            thread::sleep(wait);
        }
        Ok(self.confirmed)
    }

    fn failure_for(&mut self, entry: Entry) -> Option<&Failure> {
        let index = self.has_failures.then(|| self.output_for(entry.topic, entry.time))?;
        self.outputs[index].failure.as_ref()
    }
}

fn folder_of(name: &str) -> &Path {
    Path::new(name).parent().unwrap_or(Path::new("/"))
}

fn open(name: &str) -> io::Result<File> {
    if name == STDOUT {
        return io::stdout().as_fd().try_clone_to_owned().map(File::from);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder_of(name))?;
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(name)
}

/// A pipe or a terminal has nothing to sync.
fn sync_file(file: &File) -> io::Result<()> {
    file.sync_data().or_else(|error| if error.kind() == io::ErrorKind::InvalidInput { Ok(()) } else { Err(error) })
}

/// Synced lines are no use in a file whose name a power cut would lose.
fn sync_name(name: &str) {
    let _ = File::open(folder_of(name)).and_then(|folder| folder.sync_all());
}
