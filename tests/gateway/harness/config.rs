//! Builds a config file. Each method adds lines of TOML to one part of it.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{BINARY, Gateway};

/// The file that the sink `harness` writes every topic to.
pub(super) const RECORD_FILE: &str = "records.jsonl";
/// The path and the topic of the route that tells the harness where a test's records end.
pub(super) const MARKER: &str = "harness-marker";

/// By default: one worker, free ports, `/t.gif` and `/batch` on the topic `beacon`, and a file of all records.
#[derive(Clone)]
pub struct Config {
    pub(super) workers: usize,
    pub(super) env: Vec<(String, String)>,
    pub(super) program: PathBuf,
    record_file: bool,
    topic: String,
    server: String,
    identity: String,
    journal: String,
    beacon: String,
    tables: String,
}

impl Config {
    pub fn new() -> Self {
        Self {
            workers: 1,
            env: Vec::new(),
            program: BINARY.into(),
            record_file: true,
            topic: "beacon".into(),
            server: String::new(),
            identity: String::new(),
            journal: String::new(),
            beacon: String::new(),
            tables: String::new(),
        }
    }

    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Starts the gateway by another path.
    pub fn program(self, program: &Path) -> Self {
        Self { program: program.into(), ..self }
    }

    /// Names the topic of `/t.gif` and `/batch`.
    pub fn topic(self, topic: &str) -> Self {
        Self { topic: topic.into(), ..self }
    }

    /// Leaves the test's own sinks as the only ones.
    pub fn without_record_file(self) -> Self {
        Self { record_file: false, ..self }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn server(self, keys: &str) -> Self {
        Self { server: format!("{}{keys}\n", self.server), ..self }
    }

    pub fn identity(self, keys: &str) -> Self {
        Self { identity: format!("{}{keys}\n", self.identity), ..self }
    }

    pub fn journal(self, keys: &str) -> Self {
        Self { journal: format!("{}{keys}\n", self.journal), ..self }
    }

    /// Adds keys to the route of `/t.gif` and `/batch`.
    pub fn beacon(self, keys: &str) -> Self {
        Self { beacon: format!("{}{keys}\n", self.beacon), ..self }
    }

    pub fn route(self, keys: &str) -> Self {
        self.table("[[route]]", keys)
    }

    pub fn sink(self, name: &str, keys: &str) -> Self {
        self.table(&format!("[sink.{name}]"), keys)
    }

    pub fn table(self, header: &str, keys: &str) -> Self {
        Self { tables: format!("{}\n{header}\n{keys}\n", self.tables), ..self }
    }

    pub fn text(&self) -> String {
        let mut whole = self.clone();
        if self.record_file {
            whole = whole
                .route(&format!("path = '/{MARKER}'\ncontent = 'gif'\ntopic = '{MARKER}'"))
                .sink("harness", &format!("type = 'file'\npath = '{RECORD_FILE}'"));
        }
        let Self { workers, server, identity, journal, topic, beacon, tables, .. } = whole;
        format!(
            "[server]\nlisten = '127.0.0.1:0'\nworkers = {workers}\n{server}\n\
             [admin]\nlisten = '127.0.0.1:0'\n\n\
             [identity]\n{identity}\n\
             [journal]\nmemory_dir = 'memory'\nspill_dir = 'spill'\n{journal}\n\
             [[route]]\npath = ['/t.gif', '/batch']\ncontent = 'beacon'\ntopic = '{topic}'\n{beacon}{tables}"
        )
    }

    /// What `check` says of a config that it must refuse.
    #[track_caller]
    pub fn complaint(&self) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.text()).unwrap();
        let output = super::beacongate().args(["check", "--config"]).arg(file.path()).output().unwrap();
        assert!(!output.status.success(), "it is valid:\n{}", self.text());
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn start(self) -> Gateway {
        Gateway::start_from(&self.text(), self)
    }

    /// Starts in a folder that the test has prepared.
    pub fn start_in(self, folder: TempDir) -> Gateway {
        Gateway::start_in(folder, &self.text(), self)
    }
}
