//! `beacongate status`

use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use jiff::SignedDuration;
use serde_json::Value;

use super::remote::{Arguments, print};
use crate::logging::printable;

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let status: Value =
        serde_json::from_reader(arguments.remote()?.get("/status.json")?).context("that is not a gateway's status")?;
    print(&if arguments.json { status.to_string() } else { describe(&status) })
}

fn describe(status: &Value) -> String {
    let size = |key: &str| ByteSize(status[key].as_u64().unwrap_or_default());
    let text = |key: &str| status[key].as_str().unwrap_or_default();
    let state =
        if status["ready"] == true { "ready".into() } else { format!("NOT READY: {}", text("not_ready_reason")) };
    let tier = |name: &str| {
        format!("{name} {} of {}", size(&format!("journal_{name}_bytes")), size(&format!("journal_{name}_limit_bytes")))
    };
    let mut lines = vec![
        format!("beacongate {} on {}, up {}, {state}", text("version"), text("host"), age(&status["uptime_seconds"])),
        String::new(),
        format!("accepted  {}", status["events_accepted_total"]),
        format!("rejected  {}", by_reason(&status["events_rejected_total"])),
        format!("refused   {}", by_reason(&status["requests_refused_total"])),
        format!("journal   {}, {}", tier("memory"), tier("spill")),
    ];
    table(
        &mut lines,
        &status["sources"],
        ["SOURCE", "ACCEPTED", "REJECTED", "LIMITED", "RATE LIMIT", "KEYS LAST USED"],
        |source| {
            let mut cells =
                ["accepted_total", "rejected_total", "limited_total"].map(|key| source[key].to_string()).to_vec();
            cells.push(if source["rate_limit"] == 0 { "none".into() } else { format!("{}/s", source["rate_limit"]) });
            let last_used = (1..).map_while(|place: usize| source["key_last_used_seconds"][place.to_string()].as_i64());
            let ago = |time| {
                if time == 0 {
                    "not yet".into()
                } else {
                    format!("{} ago", age(&(status["time"].as_i64().unwrap_or(time) - time).into()))
                }
            };
            cells.push(last_used.map(ago).collect::<Vec<String>>().join(", "));
            cells
        },
    );
    table(&mut lines, &status["sinks"], ["SINK", "STATE", "DELIVERED", "BACKLOG", "OLDEST", "SET ASIDE"], |sink| {
        let [delivered, backlog, aside] =
            ["delivered_total", "backlog_records", "set_aside_total"].map(|key| sink[key].to_string());
        vec![
            if sink["up"] == 1 { "up" } else { "DOWN" }.into(),
            delivered,
            backlog,
            age(&sink["oldest_age_seconds"]),
            aside,
        ]
    });
    for (name, sink) in status["sinks"].as_object().into_iter().flatten() {
        let cause = sink["down_reason"].as_str();
        lines.extend(cause.map(|cause| format!("{name} is down: {}", printable(cause.as_bytes()))));
    }
    table(&mut lines, &status["pools"], ["PHP POOL", "ACTIVE", "IDLE", "LIMIT", "QUEUE", "REQUESTS"], |pool| {
        ["workers_active", "workers_idle", "workers_limit", "queue", "requests_total"]
            .map(|key| pool[key].to_string())
            .into()
    });
    lines.join("\n")
}

fn age(seconds: &Value) -> String {
    let duration = Duration::from_secs(seconds.as_f64().unwrap_or_default() as u64);
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or_default())
}

fn by_reason(counts: &Value) -> String {
    let counts = counts.as_object().into_iter().flatten().filter(|(_, count)| **count != 0);
    let parts: Vec<_> = counts.map(|(reason, count)| format!("{count} {reason}")).collect();
    if parts.is_empty() { "0".into() } else { parts.join(", ") }
}

/// A row for each member of `named`, if it has any.
fn table(lines: &mut Vec<String>, named: &Value, titles: [&str; 6], cells: impl Fn(&Value) -> Vec<String>) {
    let Some(named) = named.as_object().filter(|named| !named.is_empty()) else { return };
    let width = named.keys().map(String::len).chain([titles[0].len()]).max().unwrap_or_default();
    let row = |name: &str, cells: Vec<String>| {
        cells.iter().fold(format!("{name:width$}"), |row, cell| format!("{row} {cell:>12}"))
    };
    lines.extend([String::new(), row(titles[0], titles[1..].iter().map(|&title| title.into()).collect())]);
    lines.extend(named.iter().map(|(name, figures)| row(name, cells(figures))));
}
