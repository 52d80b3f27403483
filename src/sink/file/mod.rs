//! The file sink: one record per line, confirmed after `fdatasync`.

mod disk;
mod finisher;
mod lines;
mod members;
mod settings;
mod template;
mod writer;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use anyhow::Context;

pub use settings::{Keys, Settings};

use super::encoding::{Compression, push_line};
use super::{Failure, Returns, Sink};
use crate::journal::{Entries, Entry};
use crate::units::{KIB, MIB};
use finisher::Finisher;
use writer::Writer;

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

struct Output {
    writer: Writer,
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
        Self { writer: Writer::new(name), entries, unsynced: Vec::new(), device: None, last_used, failure: None }
    }

    /// Where the path stands for many files, the failure of one is not the sink's.
    fn fail(&mut self, cause: String, entries: &[Entries], returns: &mut Returns) {
        let failure = self.failure.insert(Failure { destination: self.writer.name.clone(), cause });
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
    finisher: Option<Finisher>,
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
            finisher: settings.finish_after.map(|delay| Finisher::new(settings, delay)).transpose()?,
            lines: Vec::new(),
            buffered: 0,
            sent: 0,
            confirmed: 0,
            last_sync: Instant::now(),
            reopenings: REOPENINGS.load(Relaxed),
        };
        // A fixed path is opened at once, so that a mistake in it shows before the first record.
        if settings.path.is_fixed() {
            let index = files.output_for("", 0);
            files
                .append(index, &Entries::default(), true)
                .with_context(|| format!("cannot write {}", settings.path.name("", 0)))?;
        }
        Ok(files)
    }

    fn output_for(&mut self, topic: &str, time: i64) -> usize {
        if let Some(&(hour, index)) = self.latest.get(topic)
            && hour == time.div_euclid(HOUR)
        {
            return index;
        }
        let index = *self.by_name.entry(self.settings.path.name(topic, time)).or_insert_with_key(|name| {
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
        let mut open = self.outputs.iter().filter(|output| output.writer.file.is_some()).count();
        for index in 0..self.outputs.len() {
            let entries = mem::take(&mut self.outputs[index].entries);
            if entries.is_empty() {
                continue;
            }
            open -= usize::from(self.outputs[index].writer.file.is_some());
            let written = self.append(index, &entries, open < MAX_OPEN);
            let output = &mut self.outputs[index];
            open += usize::from(output.writer.file.is_some());
            match written {
                Ok(()) => {
                    output.failure = None;
                    output.unsynced.push(entries);
                }
                Err(error) if self.settings.path.is_fixed() => {
                    return Err(error).context(format!("cannot write {}", output.writer.name));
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
        self.lines.shrink_to(4 * self.capacity());
        entries.iter().for_each(|entry| push_line(&mut self.lines, entry));
        let member =
            (self.compresses() && !entries.is_empty()).then(|| self.settings.compression.compress(&self.lines));
        let Output { writer, last_used, device, failure, .. } = &mut self.outputs[index];
        *last_used = Instant::now();
        let is_kept = keeps_open || writer.file.is_some();
        let has_opened = writer.append(&self.settings, member.as_ref().unwrap_or(&self.lines), self.flags.as_deref());
        // A file that has failed may take lines, and still not keep them.
        let synced = if has_opened.is_ok() && failure.is_some() { writer.sync() } else { Ok(()) };
        let passing = writer.file.take_if(|_| !is_kept);
        if has_opened? {
            let name = writer.file_name(&self.settings);
            match passing {
                Some(file) => drop(self.unsynced_devices.insert(*device.insert(file.metadata()?.dev()), file)),
                None => disk::sync_name(&name),
            }
            if let Some(finisher) = &mut self.finisher {
                finisher.note(name);
            }
        }
        synced
    }

    fn compresses(&self) -> bool {
        self.settings.compression != Compression::None
    }

    /// Each write is compressed by itself, so records gather for it until a sync is due.
    fn capacity(&self) -> usize {
        if self.compresses() { SYNC_BYTES } else { BUFFER }
    }

    fn sync(&mut self, returns: &mut Returns) -> anyhow::Result<()> {
        let devices: HashMap<_, _> =
            self.unsynced_devices.drain().map(|(device, file)| (device, rustix::fs::syncfs(file))).collect();
        for output in &mut self.outputs {
            let unsynced = mem::take(&mut output.unsynced);
            let device = output.device.take().map_or(Ok(()), |device| devices[&device].map_err(io::Error::from));
            match device.and_then(|()| if unsynced.is_empty() { Ok(()) } else { output.writer.sync() }) {
                Ok(()) => {}
                Err(error) if self.settings.path.is_fixed() => {
                    return Err(error).context(format!("cannot sync {}", output.writer.name));
                }
                Err(error) => {
                    output.fail(format!("cannot sync: {error}"), &unsynced, returns);
                    self.has_failures = true;
                }
            }
            // The next try opens it anew, in case it has been mended by being replaced.
            output.writer.file.take_if(|_| output.failure.is_some());
        }
        Ok(())
    }

    fn finish_files(&mut self) {
        let Self { finisher: Some(finisher), outputs, settings, .. } = self else { return };
        let failing = outputs.iter().filter(|output| output.failure.is_some());
        finisher.run(settings, &failing.map(|output| output.writer.file_name(settings)).collect());
    }

    fn close_unused(&mut self) {
        let is_used = |output: &Output| output.last_used.elapsed() < CLOSE_AFTER;
        if !self.outputs.iter().all(is_used) {
            self.outputs.retain(is_used);
            self.by_name =
                self.outputs.iter().enumerate().map(|(at, output)| (output.writer.name.clone(), at)).collect();
            self.latest.clear();
        }
        self.has_failures = self.outputs.iter().any(|output| output.failure.is_some());
    }
}

impl Sink for Files {
    fn wants_more(&self) -> bool {
        self.buffered < self.capacity()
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
            self.outputs.iter_mut().for_each(|output| output.writer.reset());
        }
        // A stop does not wait for probes, so one that was written and left unconfirmed would come twice.
        let has_probe = self.has_failures && self.outputs.iter().any(|o| o.failure.is_some() && !o.entries.is_empty());
        let is_due =
            has_probe || self.sent - self.confirmed >= SYNC_BYTES as u64 || self.last_sync.elapsed() >= SYNC_INTERVAL;
        if is_due || !self.compresses() {
            self.write(returns)?;
        }
        if is_due {
            self.sync(returns)?;
            (self.confirmed, self.last_sync) = (self.sent, Instant::now());
            self.close_unused();
            self.finish_files();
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
