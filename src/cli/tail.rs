//! `beacongate tail`

use std::collections::HashMap;
use std::io::BufRead;

use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::remote::{self, print};
use crate::logging::printable;
use crate::tail::{Item, Kind};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    remote: remote::Arguments,
    /// Only this topic. May be repeated
    #[arg(short, long)]
    topic: Vec<String>,
    /// Only this kind. May be repeated [default: all, but with --json only records]
    #[arg(short, long)]
    kind: Vec<Kind>,
    /// Only what holds this text, such as a visitor's id
    #[arg(long, default_value = "", hide_default_value = true)]
    text: String,
    /// Start with so many recent ones
    #[arg(short = 'n', long, default_value_t = 10, value_name = "COUNT")]
    recent: usize,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Line {
    Item(Item),
    Gap { skipped: usize },
    Opened { opened: bool },
}

fn name(kind: Kind) -> String {
    kind.to_possible_value().expect("no kind is hidden").get_name().into()
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (remote, is_json) = (arguments.remote.remote()?, arguments.remote.json);
    let kinds =
        if is_json && arguments.kind.is_empty() { &[Kind::Accepted, Kind::Rejected] } else { &arguments.kind[..] };
    let fields = (kinds.iter().map(|&kind| ("kind", name(kind))))
        .chain(arguments.topic.iter().map(|topic| ("topic", topic.clone())))
        .chain([("text", arguments.text.clone()), ("viewer", rand::random::<u64>().to_string())]);
    let query: String =
        fields.map(|(key, value)| format!("{key}={}&", utf8_percent_encode(&value, NON_ALPHANUMERIC))).collect();
    // A reload ends the stream, and the new server goes on with the view that has this viewer's name.
    let (mut recent, mut last_time) = (arguments.recent, 0);
    for request in 0.. {
        let mut shown_until = 0;
        for line in remote.get(&format!("/tail?{query}recent={recent}"))?.lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Line::Gap { skipped }) => {
                    eprintln!("beacongate: too slow for the gateway, so {skipped} were skipped")
                }
                Ok(Line::Opened { opened: true }) if request > 0 => {
                    eprintln!("beacongate: the tail was interrupted, so some may be missing");
                    shown_until = last_time;
                }
                Ok(Line::Item(item)) if item.time > shown_until => {
                    last_time = item.time.max(last_time);
                    print(&if is_json { as_json(item, line) } else { describe(&item) })?;
                }
                _ => {}
            }
        }
        recent = usize::MAX;
    }
    Ok(())
}

/// What is cut short or is not JSON stays wrapped in its `line`.
fn as_json(item: Item, line: String) -> String {
    if fields_of(&item).is_some() && !item.text.contains('\n') { item.text } else { line }
}

fn fields_of(item: &Item) -> Option<HashMap<String, &RawValue>> {
    serde_json::from_str(&item.text).ok()
}

fn describe(item: &Item) -> String {
    let time = Timestamp::from_millisecond(item.time).unwrap_or_default().to_zoned_datetime(TimeZone::system());
    let shown: &[&str] = match item.kind {
        Kind::Accepted => &["ip", "path", "status", "params", "event"],
        Kind::Rejected => &["ip", "path", "error", "detail"],
        Kind::Refused => &["ip", "method", "path", "status", "detail"],
    };
    let summary =
        fields_of(item).filter(|fields| item.kind == Kind::Refused || fields.contains_key("method")).map(|fields| {
            let values = shown.iter().filter_map(|&key| Some(fields.get(key)?.get()));
            values
                .map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()))
                .collect::<Vec<String>>()
                .join(" ")
        });
    let label = if item.topic.is_empty() { "REFUSED" } else { &item.topic };
    format!(
        "{} {label} {}",
        time.strftime("%H:%M:%S%.3f"),
        printable(summary.as_ref().unwrap_or(&item.text).as_bytes())
    )
}
