//! A pool's status and ping pages, with php-fpm's fields and formats, so that its exporters can read them.

use std::fmt::Write;

use hyper::header::{CACHE_CONTROL, CONTENT_TYPE};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Pool;
use super::pool::{Pid, Process, Stage};
use super::settings::{Manager, Processes, Settings};
use crate::logging::printable;
use crate::request::{Refusal, Reply, Request, form};

#[derive(Clone, Copy)]
pub enum Page {
    Status,
    Ping,
}

enum Value {
    Text(String),
    Number(u64),
    Time(Timestamp),
    Decimal(f64),
}

type Fields = Vec<(&'static str, Value)>;

pub fn page_asked_for(settings: &Settings, request: &Request) -> Result<Option<Page>, Refusal> {
    let is_asked = |path: &Option<String>| path.as_ref().is_some_and(|path| path.as_bytes() == request.path);
    if is_asked(&settings.written.ping_path) {
        return Ok(Some(Page::Ping));
    }
    if !is_asked(&settings.written.status_path) {
        return Ok(None);
    }
    let is_allowed =
        request.is_client_known() && settings.written.status_allow.iter().any(|net| net.contains(&request.client));
    if is_allowed { Ok(Some(Page::Status)) } else { Err(Refusal::Forbidden) }
}

#[cold]
pub fn answer(page: Page, pool: &Pool, limits: &Processes, query: &[u8], reply: &mut Reply) {
    let has = |flag: &str| form::fields(query).any(|(name, _)| name == flag.as_bytes());
    let (content_type, body) = match page {
        Page::Ping => ("text/plain", pool.settings.written.ping_response.clone()),
        Page::Status => {
            let (summary, processes) = snapshot(pool, limits);
            let processes = has("full").then_some(&processes[..]);
            match () {
                () if has("html") => ("text/html; charset=utf-8", html(&summary, processes)),
                () if has("xml") => ("text/xml", xml(&summary, processes)),
                () if has("json") => ("application/json", json(&summary, processes)),
                () if has("openmetrics") => {
                    ("application/openmetrics-text; version=1.0.0; charset=utf-8", metrics(&summary))
                }
                () => ("text/plain; charset=utf-8", text(&summary, processes)),
            }
        }
    };
    reply.set(CONTENT_TYPE, content_type);
    reply.set(CACHE_CONTROL, "no-cache, no-store, must-revalidate, max-age=0");
    reply.body = body.into();
}

fn age(time: Timestamp) -> Value {
    Value::Number(time.duration_until(Timestamp::now()).as_secs().max(0) as u64)
}

fn snapshot(pool: &Pool, limits: &Processes) -> (Fields, Vec<Fields>) {
    let state = pool.roster.state();
    let count = |number: usize| Value::Number(number as u64);
    let manager = match limits.scaling.manager {
        Manager::Static => "static",
        Manager::Dynamic => "dynamic",
        Manager::Ondemand => "ondemand",
    };
    let summary = vec![
        ("pool", Value::Text(pool.settings.name.clone())),
        ("process manager", Value::Text(manager.into())),
        ("start time", Value::Time(state.started)),
        ("start since", age(state.started)),
        ("accepted conn", Value::Number(state.accepted)),
        ("listen queue", count(state.queued())),
        ("max listen queue", count(state.longest_queue)),
        ("listen queue len", count(pool.settings.written.max_queue)),
        ("idle processes", count(state.idle())),
        ("active processes", count(state.active())),
        ("total processes", count(state.idle() + state.active())),
        ("max active processes", count(state.most_active)),
        ("max children reached", Value::Number(state.times_capped)),
        ("slow requests", Value::Number(state.slow_requests)),
    ];
    let serving =
        state.processes.iter().filter(|(_, p)| matches!(p.stage, Stage::Idle | Stage::Running | Stage::Abandoned));
    (summary, serving.map(|(&pid, process)| describe(pool, pid, process)).collect())
}

fn describe(pool: &Pool, pid: Pid, process: &Process) -> Fields {
    let job = process.job.as_ref();
    let or_dash = |text: Option<String>| Value::Text(text.unwrap_or_else(|| "-".into()));
    let duration = job.map(|job| job.duration.unwrap_or_else(|| process.since.elapsed())).unwrap_or_default();
    let script = job.map(|job| printable(pool.settings.script_file(&job.script).as_os_str().as_encoded_bytes()));
    vec![
        ("pid", Value::Number(pid as u64)),
        ("state", Value::Text(if process.stage == Stage::Idle { "Idle" } else { "Running" }.into())),
        ("start time", Value::Time(process.started)),
        ("start since", age(process.started)),
        ("requests", Value::Number(process.requests)),
        ("request duration", Value::Number(duration.as_micros() as u64)),
        ("request method", or_dash(job.map(|job| job.method.to_string()))),
        ("request URI", or_dash(job.map(|job| printable(&job.target)))),
        ("content length", Value::Number(job.map_or(0, |job| job.content_length))),
        // Only php-fpm's own SAPI can know these three. Parsers expect them, so they hold its values for "unknown".
        ("user", or_dash(None)),
        ("script", or_dash(script)),
        ("last request cpu", Value::Decimal(0.0)),
        ("last request memory", Value::Number(0)),
    ]
}

impl Value {
    fn for_people(&self) -> String {
        match self {
            Self::Time(time) => time.to_zoned_datetime(TimeZone::system()).strftime("%d/%b/%Y:%H:%M:%S %z").to_string(),
            other => other.for_programs(),
        }
    }

    fn for_programs(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Time(time) => time.as_second().to_string(),
            Self::Decimal(number) => format!("{number:.2}"),
        }
    }
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

fn each(fields: &Fields, write: impl Fn(&str, &Value) -> String) -> String {
    fields.iter().map(|(name, value)| write(name, value)).collect()
}

fn text(summary: &Fields, processes: Option<&[Fields]>) -> String {
    let lines = |fields| each(fields, |name, value| format!("{:<22}{}\n", format!("{name}:"), value.for_people()));
    let processes =
        processes.unwrap_or_default().iter().map(|process| format!("\n{}\n{}", "*".repeat(24), lines(process)));
    lines(summary) + &processes.collect::<String>()
}

fn json(summary: &Fields, processes: Option<&[Fields]>) -> String {
    let members = |fields: &Fields| {
        let members = each(fields, |name, value| match value {
            Value::Text(text) => format!(",\"{}\":{}", name.to_lowercase(), serde_json::Value::from(text.as_str())),
            _ => format!(",\"{name}\":{}", value.for_programs()),
        });
        members[1..].to_owned()
    };
    let list =
        |all: &[Fields]| all.iter().map(|process| format!("{{{}}}", members(process))).collect::<Vec<_>>().join(",");
    format!(
        "{{{}{}}}",
        members(summary),
        processes.map_or(String::new(), |all| format!(", \"processes\":[{}]", list(all)))
    )
}

fn xml(summary: &Fields, processes: Option<&[Fields]>) -> String {
    let elements = |fields: &Fields, after: &str| {
        each(fields, |name, value| {
            let tag = name.to_lowercase().replace(' ', "-");
            format!("<{tag}>{}</{tag}>{after}", escape(&value.for_programs()))
        })
    };
    let list = |all: &[Fields]| {
        all.iter().map(|process| format!("<process>{}</process>\n", elements(process, ""))).collect::<String>()
    };
    let processes = processes.map_or(String::new(), |all| format!("<processes>\n{}</processes>\n", list(all)));
    format!("<?xml version=\"1.0\" ?>\n<status>\n{}{processes}</status>", elements(summary, "\n"))
}

fn html(summary: &Fields, processes: Option<&[Fields]>) -> String {
    let rows =
        each(summary, |name, value| format!("<tr><th>{name}</th><td>{}</td></tr>\n", escape(&value.for_people())));
    let mut page = format!(
        "<!DOCTYPE html>\n<html>\n<head><title>PHP pool status</title></head>\n<body>\n<table>\n{rows}</table>\n"
    );
    if let Some(all @ [first, ..]) = processes {
        let _ = writeln!(
            page,
            "<table border=\"1\">\n<tr>{}</tr>",
            each(first, |name, _| format!("<th>{}</th>", name.to_lowercase()))
        );
        for process in all {
            let _ = writeln!(
                page,
                "<tr>{}</tr>",
                each(process, |_, value| format!("<td>{}</td>", escape(&value.for_people())))
            );
        }
        page += "</table>\n";
    }
    page + "</body></html>"
}

fn metrics(summary: &Fields) -> String {
    let series = each(summary, |field, value| {
        let (name, kind) = match field {
            "pool" | "process manager" | "start time" => return String::new(),
            "accepted conn" => ("accepted connections", "counter"),
            "listen queue len" => ("listen queue length", "gauge"),
            "listen queue" | "idle processes" | "active processes" | "total processes" => (field, "gauge"),
            _ => (field, "counter"),
        };
        let name = format!("phpfpm_{}", name.replace(' ', "_"));
        format!("# HELP {name} The pool's {field}.\n# TYPE {name} {kind}\n{name} {}\n", value.for_programs())
    });
    format!("# HELP phpfpm_up The pool answers.\n# TYPE phpfpm_up gauge\nphpfpm_up 1\n{series}# EOF\n")
}
