//! `access_log`: a topic for each destination, and the sinks that take them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;

use super::Import;
use super::directives::lists;
use super::route::Route;
use super::syntax::Directive;
use super::table::{Table, fresh_name, string};
use super::text::{Text, block, quote, variable_name};
use crate::record::Topic;

const COMBINED: &str = r#"$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent""#;

/// As TOML, which reads the environment.
const KAFKA_TOPIC: &str = "\"${KAFKA_TOPIC}\"";
const REJECTED_TOPIC: &str = "scripts.rejected";
const REJECTED_FILE: &str = "rejected.jsonl";

#[derive(Clone, PartialEq, Eq, Hash)]
enum Destination {
    File(String),
    Syslog(String),
}

impl Destination {
    /// The folder of a regular log file. Rejected records get a file of their own there, since they are no log lines.
    fn folder(&self) -> Option<&Path> {
        let Self::File(path) = self else { return None };
        Path::new(path).parent().filter(|folder| folder.is_absolute() && !is_device(folder))
    }
}

fn is_device(folder: &Path) -> bool {
    ["/dev", "/dev/fd"].iter().any(|devices| folder == Path::new(devices)) || folder.starts_with("/proc")
}

#[derive(Default)]
pub struct Sinks {
    /// Each with its topics.
    destinations: IndexMap<Destination, BTreeSet<String>>,
    /// The topics whose lines are written by Lua.
    emitted: BTreeSet<String>,
    has_kafka: bool,
}

struct Log<'a> {
    directive: &'a Directive,
    topic: String,
    format: Text,
    escape: &'a str,
    condition: Option<&'a str>,
}

pub fn write(route: &mut Route) {
    let (import, scope) = (route.import, route.scope);
    let written = scope.all("access_log");
    let mut logs: Vec<_> = match written.iter().any(|log| log.args[0] == "off") {
        true => Vec::new(),
        false if written.is_empty() => Vec::from_iter(read(import.http, &["logs/access.log"], route)),
        false => written.iter().filter_map(|log| read(log, &log.words(), route)).collect(),
    };
    for log in &logs {
        prepare_variables(route, &log.format);
    }

    // A route's `format` gives a line for a subrequest too, and its `log` handler runs for none.
    let has_subrequests = import.scripts.contains("location.capture") && {
        let path = route.pattern.path();
        scope.get("internal").is_some()
            || ['"', '\''].iter().any(|mark| import.scripts.contains(&format!("{mark}{path}")))
    };
    let logs_subrequests = scope.is_on("log_subrequest");
    let plain = logs.iter().position(|log| log.condition.is_none() && (logs_subrequests || !has_subrequests));
    if let Some(log) = plain.map(|index| logs.remove(index)) {
        route.keys.text("topic", &log.topic);
        route.keys.text("format", &log.format.template());
        if log.escape != "default" {
            route.keys.text("escape", log.escape);
        }
    }
    for log in logs {
        if logs_subrequests && has_subrequests {
            import.report.refuse(log.directive, "a subrequest can have only one log, with no condition");
        }
        let call = import.call("log", &[&quote(&log.topic), &quote(&log.format.template()), &quote(log.escape)]);
        route.log.after.extend(match log.condition.map(|word| import.expression(word, log.directive, scope)) {
            Some(value) => block(&format!("if {value} ~= \"\" and {value} ~= \"0\" then"), &[call]),
            None => vec![call],
        });
        import.sinks.borrow_mut().emitted.insert(log.topic);
    }
}

fn prepare_variables(route: &mut Route, format: &Text) {
    let import = route.import;
    for name in format.variables() {
        if import.variables.mapped.contains_key(name) {
            let line = import.evaluation(name);
            if route.scope.is_on("log_subrequest") && !import.variables.needs_reply(name) {
                route.maps.insert(name.into());
            }
            if !route.log.after.contains(&line) {
                route.log.after.push(line);
            }
        } else if import.variables.assigned.contains(name) && route.vars.iter().all(|(set, _)| set != name) {
            // nginx logs a variable that nothing has set as empty, not as `-`.
            route.vars.push((name.into(), format!("${name}")));
        }
    }
}

fn read<'a>(directive: &'a Directive, words: &[&'a str], route: &Route<'_, 'a>) -> Option<Log<'a>> {
    let import = route.import;
    let name = words.get(1).copied().unwrap_or("combined");
    let (format, escape) = match import.http.children("log_format").into_iter().find(|format| format.args[0] == name) {
        Some(format) => {
            let escape = format.args[1].strip_prefix("escape=");
            if !lists("default json none", escape.unwrap_or("default")) {
                import.report.refuse(format, "`escape` must be default, json or none");
            }
            let text = format.args[1 + escape.iter().len()..].concat();
            (import.text(&text, format, route.scope), escape.unwrap_or("default"))
        }
        None if name == "combined" => (Text::parse(COMBINED), "default"),
        None => {
            import.report.refuse(directive, format!("there is no log_format `{name}`"));
            return None;
        }
    };
    let mut condition = None;
    for word in words.iter().skip(2) {
        match word.strip_prefix("if=") {
            Some(value) => condition = Some(value).filter(|value| !is_always_true(value, route)),
            None if lists("buffer=* flush=*", word) => {}
            None => import.report.refuse(directive, format!("`{word}` cannot be reproduced")),
        }
    }
    let topic = match words[0].strip_prefix("syslog:") {
        _ if words[0] == "/dev/null" => return None,
        Some(options) => syslog_topic(options, directive, import),
        None => file_topic(words[0], directive, import),
    };
    Some(Log { directive, topic, format, escape, condition })
}

fn is_always_true(word: &str, route: &Route) -> bool {
    let name = variable_name(word);
    let is_set = route.vars.iter().any(|(set, value)| *set == name && value == "1");
    is_set && route.steps.is_empty() && !route.import.is_in_scripts(&name)
}

fn file_topic(written: &str, directive: &Directive, import: &Import) -> String {
    if written.contains(['$', '{']) {
        import.report.refuse(directive, "a path with variables cannot be reproduced");
    }
    let is_stdout = lists("/dev/stdout /proc/self/fd/1 /dev/fd/1", written);
    let path = if is_stdout { "-".into() } else { import.path(written) };
    if directive.name == "http" {
        import.report.note(directive, format!("where no `access_log` is named, lines go to {path}"));
    }
    if let Some(user) = import.main.children("user").pop().filter(|_| !is_stdout) {
        import.report.note(user, "logs are opened as this user, and not as root, so let it write to their folders");
    }
    let (destinations, file) = (&mut import.sinks.borrow_mut().destinations, Destination::File(path));
    let stem = Path::new(written).file_stem().unwrap_or_default().to_string_lossy();
    let fresh = fresh_name(&stem, |name| destinations.values().any(|topics| topics.contains(name)));
    destinations.entry(file).or_insert([fresh].into()).first().cloned().unwrap_or_default()
}

/// The topic is the tag that the receiver sees.
fn syslog_topic(options: &str, directive: &Directive, import: &Import) -> String {
    let option = |name: &str| options.split(',').find_map(|option| option.strip_prefix(name)?.strip_prefix('='));
    let (server, tag) = (option("server").unwrap_or_default(), option("tag").unwrap_or("nginx"));
    let address = match server.rsplit_once(':') {
        Some(("unix", _)) => server.into(),
        Some((_, port)) if !port.ends_with(']') => format!("tcp:{server}"),
        _ => format!("tcp:{server}:514"),
    };
    let what =
        format!("nginx sends datagrams, and the gateway a stream with its own priority: {address} must take one");
    import.report.note(directive, what);
    let (destinations, syslog) = (&mut import.sinks.borrow_mut().destinations, Destination::Syslog(address));
    if destinations.iter().any(|(other, topics)| *other != syslog && topics.contains(tag)) {
        import.report.refuse(directive, format!("another log is called `{tag}` too; give this one a tag of its own"));
    }
    destinations.entry(syslog).or_default().insert(tag.into());
    tag.into()
}

impl Sinks {
    /// Which topics scripts send to in Kafka, and its brokers, only the scripts know as they run.
    pub fn write_script_topics(&mut self, lua: &mut Table, import: &Import) {
        self.has_kafka = import.scripts.contains("resty.kafka.producer");
        if !self.has_kafka {
            return lua.list("topics", &Vec::from_iter(&self.emitted));
        }
        let what = format!(
            "scripts send to Kafka. Set KAFKA_BROKERS and KAFKA_TOPIC (a name, or a pattern such as app_*), or write \
             them into [lua] and [sink.kafka]. Create the topic {REJECTED_TOPIC}, which keeps messages for any other"
        );
        import.report.note(import.http, what);
        let logs: String = self.emitted.iter().map(|topic| format!(", {}", string(topic))).collect();
        lua.raw("topics", format!("[{KAFKA_TOPIC}{logs}]"));
        lua.text("rejected_topic", REJECTED_TOPIC);
    }

    pub fn tables(self) -> Vec<Table> {
        let (mut tables, mut names) = (Vec::new(), BTreeSet::from(["kafka".to_owned()]));
        let mut rejected = IndexMap::<PathBuf, Vec<String>>::new();
        for (destination, topics) in self.destinations {
            let topics = Vec::from_iter(topics);
            let (kind, key, value, wanted) = match &destination {
                Destination::File(path) => ("file", "path", path, topics[0].as_str()),
                Destination::Syslog(address) => ("syslog", "address", address, "syslog"),
            };
            let name = fresh_name(wanted, |name| names.contains(name));
            let mut sink = Table::new(format!("[sink.{name}]"));
            sink.text("type", kind);
            sink.text(key, value);
            sink.list("topics", &topics);
            if let Some(folder) = destination.folder() {
                sink.raw("takes_rejected", false);
                let kept = rejected.entry(folder.join(REJECTED_FILE)).or_default();
                kept.extend(topics.iter().map(|topic| Topic::rejected_name(topic)));
            }
            names.insert(name);
            tables.push(sink);
        }
        for (path, topics) in rejected {
            let name = fresh_name("rejected", |name| names.contains(name));
            let mut sink = Table::new(format!("[sink.{name}]")).about("Keeps the requests whose scripts have failed.");
            sink.text("type", "file");
            sink.text("path", &path.to_string_lossy());
            sink.list("topics", &topics);
            names.insert(name);
            tables.push(sink);
        }
        if self.has_kafka {
            let mut sink = Table::new("[sink.kafka]").about("The broker list that scripts give a producer is ignored.");
            sink.text("type", "kafka");
            sink.raw("brokers", "\"${KAFKA_BROKERS}\"");
            sink.raw("topics", KAFKA_TOPIC);
            tables.push(sink);
        }
        tables
    }
}
