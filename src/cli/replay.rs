//! `replay`: sends saved records straight to one sink. It does not touch the journal, so a gateway may be running.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::iter::once;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::beacon::Gunzip;
use crate::config::{Config, ConfigText};
use crate::journal::{Entry, Subscription};
use crate::record::parts::Joiner;
use crate::record::saved::{self, Line, Saved};
use crate::sink::{self, Direct, Listing};
use crate::units::MIB;

const MAX_LINE: u64 = 64 * MIB as u64;
const MAX_LISTED_FAULTS: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,
    /// The sink in the config to send to
    #[arg(long, value_name = "NAME")]
    sink: String,
    /// Only this topic; may be repeated
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    /// Only records from this time on, such as 2026-01-05T08:00:00Z or 2026-01-05 (UTC)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only records from before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Files with one record per line, plain, gzipped or zstd; - is stdin; s3://BUCKET/START is each object whose name starts so
    #[arg(required = true)]
    input: Vec<PathBuf>,
}

fn parse_time(text: &str) -> Result<Timestamp, jiff::Error> {
    text.parse().or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?))
}

struct Replay<'a> {
    arguments: &'a Arguments,
    subscription: Subscription,
    sink: Direct,
    joiner: Joiner,
    progress: ProgressBar,
    sent: usize,
    filtered: usize,
    not_taken: usize,
    faults: usize,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let source = ConfigText::read(Some(&arguments.config))?;
    let name = &arguments.sink;
    let sinks = Config::parse(&source)?.sinks;
    let names = sinks.iter().map(|sink| sink.subscription.sink.as_str()).collect::<Vec<_>>().join(", ");
    // Measured before anything is sent: an input may be the very file or bucket that the sink writes to.
    let measure = |path: &PathBuf| Input::new(path, &sinks).with_context(|| format!("cannot read {}", path.display()));
    let inputs = arguments.input.iter().map(measure).collect::<anyhow::Result<Vec<_>>>()?;
    let settings = sinks.into_iter().find(|sink| sink.subscription.sink == *name);
    let settings = settings.with_context(|| format!("{source} has no sink `{name}`, only: {names}"))?;

    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
    let progress =
        inputs.iter().map(Input::size).sum::<Option<u64>>().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let failed = || format!("sink {name} failed; running this again repeats what was sent");
    let mut replay = Replay {
        arguments,
        subscription: settings.subscription.clone(),
        sink: Direct::open(settings).with_context(|| format!("sink {name}"))?,
        joiner: Joiner::default(),
        progress: progress.with_style(style),
        sent: 0,
        filtered: 0,
        not_taken: 0,
        faults: 0,
    };
    for (name, bytes) in inputs.iter().flat_map(Input::files) {
        replay.file(&name, bytes).with_context(failed)?;
    }
    for id in replay.joiner.incomplete().map(str::to_owned).collect::<Vec<_>>() {
        replay.fault(&format!("the oversize record {id} lacks a part"));
    }

    let Replay { sink, progress, sent, filtered, not_taken, faults, .. } = replay;
    let refused = sink.finish().with_context(failed)?;
    progress.finish_and_clear();
    eprintln!("{sent} records sent to {name}, {filtered} filtered out, {not_taken} of topics that it does not take");
    ensure!(faults + refused == 0, "{faults} lines or records could not be read, and the sink refused {refused}");
    Ok(())
}

enum Input {
    Stdin,
    /// With its size, unless it is a pipe.
    File(PathBuf, Option<u64>),
    Objects(Listing),
}

type Opened = io::Result<Box<dyn Read>>;

impl Input {
    fn new(path: &Path, sinks: &[sink::Settings]) -> anyhow::Result<Self> {
        Ok(match path.to_str() {
            Some("-") => Self::Stdin,
            Some(url) if url.starts_with("s3://") => {
                Self::Objects(Listing::new(url, sinks.iter().flat_map(sink::Settings::bucket))?)
            }
            _ => Self::File(path.into(), Some(path.metadata()?).filter(|file| file.is_file()).map(|file| file.len())),
        })
    }

    fn size(&self) -> Option<u64> {
        match self {
            Self::Stdin => None,
            Self::File(_, size) => *size,
            Self::Objects(listing) => Some(listing.size()),
        }
    }

    fn files(&self) -> Box<dyn Iterator<Item = (String, Opened)> + '_> {
        fn boxed(bytes: io::Result<impl Read + 'static>) -> Opened {
            Ok(Box::new(bytes?))
        }
        match self {
            Self::Stdin => Box::new(once(("-".into(), boxed(Ok(io::stdin()))))),
            Self::File(path, size) => {
                let file = File::open(path).map(|file| file.take(size.unwrap_or(u64::MAX)));
                Box::new(once((path.display().to_string(), boxed(file))))
            }
            Self::Objects(listing) => Box::new(listing.objects().map(|(url, bytes)| (url, boxed(bytes)))),
        }
    }
}

impl Replay<'_> {
    /// Fails only if the sink does. What is wrong with the file is reported, and the rest goes on.
    fn file(&mut self, name: &str, bytes: Opened) -> anyhow::Result<()> {
        let mut lines = match bytes.and_then(|bytes| self.decompressed(bytes)) {
            Ok(lines) => lines,
            Err(error) => {
                self.fault(&format!("{name}: {error}"));
                return Ok(());
            }
        };
        let mut line = Vec::new();
        for number in 1_u64.. {
            line.clear();
            let read = lines.by_ref().take(MAX_LINE).read_until(b'\n', &mut line);
            let outcome = match &read {
                Ok(0) => break,
                Ok(_) => self.line(line.trim_ascii())?,
                Err(error) => Err(error.to_string()),
            };
            if let Err(fault) = outcome {
                self.fault(&format!("{name}:{number}: {fault}"));
            }
            if read.is_err() {
                break;
            }
        }
        Ok(())
    }

    fn decompressed(&self, bytes: Box<dyn Read>) -> io::Result<Box<dyn BufRead>> {
        let mut reader = BufReader::with_capacity(MIB, self.progress.wrap_read(bytes));
        Ok(match reader.fill_buf()? {
            [0x1f, 0x8b, ..] => Box::new(BufReader::new(Gunzip::new(reader))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(BufReader::new(zstd::Decoder::with_buffer(reader)?)),
            _ => Box::new(reader),
        })
    }

    /// The outer error is the sink's, the inner one the line's.
    fn line(&mut self, line: &[u8]) -> anyhow::Result<Result<(), String>> {
        if line.is_empty() {
            return Ok(Ok(()));
        }
        let whole = saved::read(line).and_then(|line| match line {
            Line::Whole(saved) => Ok(Some(saved)),
            Line::Part(part) => Ok(self.joiner.add(part)?.map(|(topic, payload)| Saved::joined(topic, payload))),
        });
        match whole {
            Ok(Some(saved)) => self.send(&saved).map(Ok),
            other => Ok(other.map(drop)),
        }
    }

    fn send(&mut self, Saved { topic, key, time, payload }: &Saved) -> anyhow::Result<()> {
        let Arguments { topic: topics, since, until, .. } = self.arguments;
        let is_in_time =
            time.is_none_or(|time| since.is_none_or(|since| time >= since) && until.is_none_or(|until| time < until));
        if !is_in_time || !(topics.is_empty() || topics.iter().any(|wanted| wanted == &**topic)) {
            self.filtered += 1;
        } else if !self.subscription.takes(topic) {
            self.not_taken += 1;
        } else {
            self.sent += 1;
            let time = time.unwrap_or_else(Timestamp::now).as_millisecond();
            self.sink.send(Entry { topic, key, time, payload })?;
        }
        Ok(())
    }

    fn fault(&mut self, message: &str) {
        self.faults += 1;
        if self.faults <= MAX_LISTED_FAULTS {
            self.progress.suspend(|| eprintln!("{message}"));
        }
    }
}
