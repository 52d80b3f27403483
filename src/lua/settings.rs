//! `[lua]` and `[route.lua]`, and the program that they make together.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::dict::Dict;
use super::topics::Topics;
use crate::record::{Topic, TopicPattern};
use crate::units::{self, Invalid, KIB, MIB};

/// What `;;` stands for: where Debian and LuaRocks put modules.
const SYSTEM_PATH: &str = "/usr/local/share/lua/5.1/?.lua;/usr/local/share/lua/5.1/?/init.lua;\
    /usr/share/lua/5.1/?.lua;/usr/share/lua/5.1/?/init.lua";

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = r#"expected Lua code, or { file = "x.lua" }"#)]
pub enum Code {
    Inline(String),
    File { file: PathBuf },
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error = 4,
    Warn,
    Notice,
    Info,
    Debug,
}

/// `[lua]`
#[derive(Deserialize, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[default("?.lua")]
    pub(super) package_path: String,
    pub(super) package_cpath: String,
    init: Option<Code>,
    init_worker: Option<Code>,
    shared_dicts: BTreeMap<String, ByteSize>,
    #[serde(deserialize_with = "units::one_or_list")]
    pub topics: Vec<TopicPattern>,
    #[default(256)]
    max_topics: usize,
    /// The config fills it in if it follows from `topics`.
    pub rejected_topic: Option<Topic>,
    #[default(LogLevel::Warn)]
    pub(super) log_level: LogLevel,
    #[serde(deserialize_with = "units::size")]
    #[default(256 * MIB)]
    pub(super) max_memory: usize,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(1))]
    pub(super) max_run_time: Duration,
    #[serde(deserialize_with = "units::duration")]
    #[default(Duration::from_secs(120))]
    pub(super) handler_timeout: Duration,
    #[serde(deserialize_with = "units::size")]
    #[default(8 * MIB)]
    pub(super) max_inflated: usize,
    #[default(1024)]
    pub(super) max_pending_timers: usize,
    #[default(256)]
    pub(super) max_running_timers: usize,
    pub(super) trusted_certificate: Option<PathBuf>,
}

/// `[route.lua]`
pub type WrittenHandlers = Handlers<Option<Code>>;

/// In the order of `phases` in `lua-compat/gateway/current.lua`.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Init = 1,
    InitWorker,
    Rewrite,
    Access,
    Content,
    HeaderFilter,
    BodyFilter,
    Log,
    Timer,
}

#[derive(Clone, Copy)]
pub struct Handler {
    pub phase: Phase,
    /// Its place among the program's chunks, from 1.
    pub(super) chunk: usize,
}

/// A route's script for each phase, if it has one.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Handlers<T = Option<Handler>> {
    pub rewrite: T,
    pub access: T,
    pub content: T,
    pub header_filter: T,
    pub body_filter: T,
    pub log: T,
}

impl Handlers {
    pub fn any(&self) -> bool {
        [self.rewrite, self.access, self.content, self.header_filter, self.body_filter, self.log]
            .iter()
            .any(Option::is_some)
    }
}

pub(super) struct Chunk {
    pub name: String,
    pub source: Vec<u8>,
}

/// All the Lua of a config, and what its workers share.
pub struct Program {
    pub settings: Settings,
    /// As in nginx, a variable that one route declares can be set on any.
    pub variables: BTreeSet<String>,
    pub(super) folder: PathBuf,
    pub(super) chunks: Vec<Chunk>,
    pub(super) startup: Vec<Handler>,
    pub(super) dicts: Vec<(String, Dict)>,
    pub(super) topics: Topics,
}

impl Program {
    pub fn new(mut settings: Settings, folder: &Path) -> Result<Self, Invalid> {
        Invalid::unless(settings.max_memory >= 4 * MIB, "max_memory", "must be at least 4MiB")?;
        Invalid::unless(!settings.max_run_time.is_zero(), "max_run_time", "must be more than zero")?;
        let system_cpath =
            format!("/usr/local/lib/lua/5.1/?.so;/usr/lib/{}-linux-gnu/lua/5.1/?.so", std::env::consts::ARCH);
        settings.package_path = search_path(&settings.package_path, SYSTEM_PATH, folder);
        settings.package_cpath = search_path(&settings.package_cpath, &system_cpath, folder);
        if let Some(path) = &mut settings.trusted_certificate {
            *path = folder.join(&path);
            Invalid::unless(path.is_file(), "trusted_certificate", format!("{} is not a file", path.display()))?;
        }
        Invalid::unless(settings.max_topics > 0, "max_topics", "must be more than zero")?;
        let topics = Topics::new(&settings.topics, settings.max_topics);
        let mut dicts = Vec::new();
        for (name, size) in &settings.shared_dicts {
            let is_in_range = (8 * KIB..=65_536 * MIB).contains(&(size.as_u64() as usize));
            Invalid::unless(is_in_range, &format!("shared_dicts.{name}"), "must be at least 8KiB, and at most 64GiB")?;
            dicts.push((name.clone(), Dict::new(size.as_u64() as usize)));
        }
        let (init, init_worker) = (settings.init.take(), settings.init_worker.take());
        let (variables, folder) = (BTreeSet::new(), folder.into());
        let mut program = Self { settings, variables, folder, chunks: Vec::new(), startup: Vec::new(), dicts, topics };
        for (code, phase, key) in [(init, Phase::Init, "init"), (init_worker, Phase::InitWorker, "init_worker")] {
            let handler = program.add(code, phase, "lua", key)?;
            program.startup.extend(handler);
        }
        Ok(program)
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// Where what scripts could not send is kept. Present whenever the config shows that they may send.
    pub fn rejected_topic(&self) -> Option<&Topic> {
        self.settings.rejected_topic.as_ref()
    }

    /// `table` is where they stand in the config, which is how errors name inline code.
    pub fn add_handlers(&mut self, written: WrittenHandlers, table: &str) -> Result<Handlers, Invalid> {
        Ok(Handlers {
            rewrite: self.add(written.rewrite, Phase::Rewrite, table, "rewrite")?,
            access: self.add(written.access, Phase::Access, table, "access")?,
            content: self.add(written.content, Phase::Content, table, "content")?,
            header_filter: self.add(written.header_filter, Phase::HeaderFilter, table, "header_filter")?,
            body_filter: self.add(written.body_filter, Phase::BodyFilter, table, "body_filter")?,
            log: self.add(written.log, Phase::Log, table, "log")?,
        })
    }

    fn add(&mut self, code: Option<Code>, phase: Phase, table: &str, key: &str) -> Result<Option<Handler>, Invalid> {
        let chunk = match code {
            None => return Ok(None),
            Some(Code::Inline(source)) => Chunk { name: format!("={table}.{key}"), source: source.into() },
            Some(Code::File { file }) => {
                let path = self.folder.join(file);
                let source =
                    fs::read(&path).map_err(|error| Invalid::new(key, format!("{}: {error}", path.display())))?;
                Chunk { name: format!("@{}", path.display()), source }
            }
        };
        let compiler = mlua::Lua::new();
        match compiler.load(&chunk.source).set_name(&chunk.name).into_function() {
            Err(mlua::Error::SyntaxError { message, .. }) => return Err(Invalid::new(key, message)),
            compiled => compiled.map_err(|error| Invalid::new(key, error))?,
        };
        self.chunks.push(chunk);
        Ok(Some(Handler { phase, chunk: self.chunks.len() }))
    }

    /// Compiles the modules that handlers `require` by a literal name, and theirs in turn, without running any.
    /// If one of them names the Kafka producer, there must be a topic for what it sends.
    pub fn check_modules(&self) -> Result<(), Invalid> {
        let require = regex::bytes::Regex::new(r#"\brequire\s*\(?\s*["']([\w./-]+)["']"#).expect("a valid regex");
        let producer = regex::bytes::Regex::new(r#"["'\[]resty[./]kafka[./]producer["'\]]"#).expect("a valid regex");
        let has_topic = !self.settings.topics.is_empty() || self.rejected_topic().is_some();
        let (compiler, mut seen) = (mlua::Lua::new(), BTreeSet::new());
        let mut sources: Vec<_> = self.chunks.iter().map(|chunk| chunk.source.clone()).collect();
        while let Some(source) = sources.pop() {
            Invalid::unless(
                has_topic || !producer.is_match(&source),
                "lua.topics",
                "a script loads resty.kafka.producer, so list the topics that it sends to, or set lua.rejected_topic \
                 to keep all its messages there",
            )?;
            for name in require.captures_iter(&source).map(|found| String::from_utf8_lossy(&found[1]).into_owned()) {
                let paths =
                    self.settings.package_path.split(';').map(|path| path.replace('?', &name.replace('.', "/")));
                let found = paths.filter_map(|path| Some((fs::read(&path).ok()?, path))).next();
                let Some((module, path)) = found.filter(|_| seen.insert(name)) else { continue };
                if let Err(mlua::Error::SyntaxError { message, .. }) =
                    compiler.load(&module).set_name(format!("@{path}")).into_function()
                {
                    return Err(Invalid::new("lua.package_path", message));
                }
                sources.push(module);
            }
        }
        Ok(())
    }
}

fn search_path(written: &str, system: &str, folder: &Path) -> String {
    let written = written.replace(";;", &format!(";{system};")).replace("$prefix/", "").replace("$prefix", "");
    let templates = written.split(';').map(str::trim).filter(|template| !template.is_empty());
    templates.map(|template| folder.join(template).to_string_lossy().into_owned()).collect::<Vec<_>>().join(";")
}
