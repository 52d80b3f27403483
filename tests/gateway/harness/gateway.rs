//! A running gateway, with its config, journal and records in a temporary folder.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::config::{MARKER, RECORD_FILE};
use super::process::{Process, has_ended};
use super::{Config, Connection, Record, Reply, Request, Signal, Tail, tree, wait_for, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_beacongate");
pub const CONFIG_FILE: &str = "gateway.toml";

pub fn beacongate() -> Command {
    Command::new(BINARY)
}

/// Where the gateway listens, or nothing while it is down. A restart takes new ports, and load follows it there.
pub(super) type Whereabouts = Arc<Mutex<Option<SocketAddr>>>;

pub struct Gateway {
    // Declared before the folder, so that it is dropped while its log still exists.
    pub process: Process,
    pub(super) address: Whereabouts,
    admin: SocketAddr,
    config: Config,
    tail: Tail,
    folder: TempDir,
}

impl Gateway {
    pub fn start() -> Self {
        Config::new().start()
    }

    /// Starts from `text`, a variant of `config.text()`.
    pub fn start_from(text: &str, config: Config) -> Self {
        Self::start_in(TempDir::new().unwrap(), text, config)
    }

    pub(super) fn start_in(folder: TempDir, text: &str, config: Config) -> Self {
        fs::write(folder.path().join(CONFIG_FILE), text).unwrap();
        let (process, address, admin) = launch(&config, folder.path());
        let tail = Tail::new(folder.path().join(RECORD_FILE));
        Self { process, address: Arc::new(Mutex::new(Some(address))), admin, config, tail, folder }
    }

    /// Starts again on the same folders, after `stop` or `kill`.
    pub fn restart(&mut self) {
        assert!(!self.process.is_running(), "the gateway is still running");
        let address;
        (self.process, address, self.admin) = launch(&self.config, self.folder.path());
        *self.address.lock().unwrap() = Some(address);
    }

    /// Sends TERM and checks that the gateway ends well.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "{status}");
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = self.process.wait();
        *self.address.lock().unwrap() = None;
        status
    }

    pub fn kill(&mut self) {
        self.process.kill();
        *self.address.lock().unwrap() = None;
    }

    /// Replaces the config file, for the next reload or restart.
    pub fn configure(&self, text: &str) {
        fs::write(self.path(CONFIG_FILE), text).unwrap();
    }

    /// Sends `signal`, and waits until the new server is the only one.
    #[track_caller]
    pub fn reload_with(&mut self, signal: Signal) {
        let (drains, failures) = (self.logged("the old server has exited"), self.logged("reload failed"));
        self.process.signal(signal);
        wait_until("the reload to end", || {
            assert_eq!(self.logged("reload failed"), failures, "the reload failed");
            self.logged("the old server has exited") > drains
        });
    }

    #[track_caller]
    pub fn reload(&mut self) {
        self.reload_with(Signal::HUP);
    }

    /// Asks for a reload that must fail, and returns what was logged meanwhile.
    #[track_caller]
    pub fn fail_to_reload(&mut self) -> String {
        let start = self.process.log().len();
        self.process.signal(Signal::HUP);
        wait_until("the reload to fail", || {
            let log = self.process.log().split_off(start);
            assert!(!log.contains("reloaded"), "the reload succeeded");
            log.contains("reload failed") && log.ends_with('\n')
        });
        self.process.log().split_off(start)
    }

    /// The master's child, once exactly one is alive.
    #[track_caller]
    pub fn server(&self) -> Pid {
        let alive = || self.process.family().into_iter().filter(|&pid| !has_ended(pid)).collect::<Vec<_>>();
        wait_for("one server", || <[Pid; 2]>::try_from(alive()).ok())[1]
    }

    /// `kill -9` of the server alone. Returns once the master has noticed.
    #[track_caller]
    pub fn kill_server(&self) {
        let restarts = self.logged("restarting in");
        kill_process(self.server(), Signal::KILL).unwrap();
        wait_until("the master to notice", || self.logged("restarting in") > restarts);
    }

    /// The lines of this run's log that hold `text`.
    pub fn log_lines(&self, text: &str) -> Vec<String> {
        self.process.settle_log();
        self.process.log().lines().filter(|line| line.contains(text)).map(String::from).collect()
    }

    pub fn logged(&self, text: &str) -> usize {
        self.log_lines(text).len()
    }

    /// `beacongate replay` with this gateway's config, to one of its sinks.
    pub fn replay(&self, sink: &str) -> Command {
        let mut command = beacongate();
        command.args(["replay", "--sink", sink, "--config"]).arg(self.path(CONFIG_FILE));
        command
    }

    /// The files under a folder, at any depth.
    pub fn files(&self, relative: &str) -> Vec<PathBuf> {
        tree(&self.path(relative)).into_iter().filter(|path| path.is_file()).collect()
    }

    pub fn segments(&self, relative: &str) -> Vec<PathBuf> {
        let is_segment = |path: &PathBuf| {
            let in_stream = path.parent().unwrap().file_name().unwrap().to_string_lossy().starts_with("stream-");
            in_stream && path.extension().is_some_and(|extension| extension == "segment")
        };
        self.files(relative).into_iter().filter(is_segment).collect()
    }

    /// The lines that have been set aside from a sink.
    pub fn set_aside(&self, sink: &str) -> Vec<String> {
        self.files(&format!("spill/aside/{sink}")).into_iter().flat_map(|path| Tail::new(path).lines()).collect()
    }

    /// A path relative to the config file.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address.lock().unwrap().expect("a running gateway"))
    }

    #[track_caller]
    pub fn connect(&self) -> Connection {
        let address = *self.address.lock().unwrap();
        Connection::open(address.expect("a running gateway")).unwrap()
    }

    /// Sends one request on a new connection.
    #[track_caller]
    pub fn send(&self, request: &Request) -> Reply {
        self.connect().send(request)
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.admin
    }

    #[track_caller]
    pub fn admin(&self, path: &str) -> Reply {
        Connection::open(self.admin).unwrap().send(&Request::get(path).host(&self.admin.to_string()))
    }

    /// Sends a beacon, checks that it gets the GIF, and returns its records.
    #[track_caller]
    pub fn accept(&mut self, request: &Request) -> Vec<Record> {
        self.send(request).assert_gif();
        self.records()
    }

    #[track_caller]
    pub fn accept_one(&mut self, request: &Request) -> Record {
        self.send(request).assert_gif();
        self.record()
    }

    /// All the records of the requests answered since the last call, in order.
    ///
    /// One worker's records keep their order, so a marker request proves that no more are on their way.
    #[track_caller]
    pub fn records(&mut self) -> Vec<Record> {
        assert_eq!(self.config.workers, 1, "the records of several workers have no order: use `tail`");
        self.send(&Request::get(&format!("/{MARKER}"))).assert_gif();
        let mut records = Vec::new();
        wait_until("the marker record", || {
            records.extend(self.tail.records());
            records.pop_if(|record| record["topic"] == MARKER).is_some()
        });
        records
    }

    /// As `records`, where there must be exactly one.
    #[track_caller]
    pub fn record(&mut self) -> Record {
        let mut records = self.records();
        assert_eq!(records.len(), 1, "{records:#?}");
        records.remove(0)
    }

    #[track_caller]
    pub fn assert_no_records(&mut self) {
        let records = self.records();
        assert!(records.is_empty(), "{} unexpected record(s), the first: {:?}", records.len(), records[0]);
    }

    /// The file of all records.
    pub fn tail(&mut self) -> &mut Tail {
        &mut self.tail
    }

    /// The value of a series, named without `beacongate_`. One that is not exposed yet is 0.
    pub fn metric(&self, series: &str) -> u64 {
        let prefix = format!("beacongate_{series} ");
        let text = self.admin("/metrics").text();
        text.lines().find_map(|line| line.strip_prefix(&prefix)).map_or(0, |value| value.parse().unwrap())
    }

    /// Waits for a counter, which may move just after the reply, to reach exactly `expected`.
    #[track_caller]
    pub fn assert_metric(&self, series: &str, expected: u64) {
        let what = format!("{series} to reach {expected}");
        let value = wait_for(&what, || Some(self.metric(series)).filter(|&value| value >= expected));
        assert_eq!(value, expected, "{series}");
    }

    #[track_caller]
    pub fn assert_refusals(&self, reason: &str, expected: u64) {
        self.assert_metric(&format!("requests_refused_total{{reason=\"{reason}\"}}"), expected);
    }
}

fn launch(config: &Config, folder: &Path) -> (Process, SocketAddr, SocketAddr) {
    let mut command = Command::new(&config.program);
    command.args(["serve", "--config"]).arg(folder.join(CONFIG_FILE)).envs(config.env.clone());
    let mut process = Process::spawn("gateway", &mut command, folder);
    wait_until("the gateway to be ready", || {
        assert!(process.is_running(), "the gateway exited as it started");
        process.log().contains(" ready\n")
    });
    let log = process.log();
    let address = |admin: bool| {
        let lines = log.lines().filter(|line| line.contains("admin listening on ") == admin);
        let mut addresses = lines.filter_map(|line| line.split_once("listening on ")?.1.split(' ').next());
        addresses.next().expect("an address in the log").parse().unwrap()
    };
    (process, address(false), address(true))
}
