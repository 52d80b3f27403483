//! Debian's real rsyslogd, listening on a unix socket.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{Process, Signal, Tail, wait_until};

const SHIPPED: &str = include_str!("../../../deploy/rsyslog/beacongate.conf");

pub struct Rsyslog {
    // Declared before the folder, so that it is dropped while its log still exists.
    pub process: Process,
    pub output: Tail,
    folder: TempDir,
}

impl Rsyslog {
    /// Writes `TOPIC RECORD` lines to `output`.
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let config = format!(
            r#"
            module(load="imptcp")
            input(type="imptcp" path="{folder}/rsyslog.sock" unlink="on" ruleset="beacons")
            template(name="line" type="string" string="%syslogtag:F,58:1% %msg%\n")
            ruleset(name="beacons") {{
                action(type="omfile" file="{folder}/output" template="line")
            }}
            "#,
            folder = folder.path().display()
        );
        Self::start_in(folder, &config, "output")
    }

    /// Runs the shipped config, with only its paths and its broker changed. `output` is the backup file.
    pub fn shipped(brokers: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let mut config = SHIPPED.replace("127.0.0.1:9092", brokers);
        for path in ["/run/beacongate", "/var/spool/rsyslog", "/var/log/beacongate"] {
            config = config.replace(&format!("\"{path}"), &format!("\"{}", folder.path().display()));
        }
        let is_local = |text: &str| Path::new(text).starts_with(folder.path());
        let stray = config.split('"').find(|text| text.starts_with('/') && !is_local(text));
        assert_eq!(stray, None, "the shipped config names a path outside the test's folder");
        Self::start_in(folder, &config, "backup.jsonl")
    }

    fn start_in(folder: TempDir, config: &str, output: &str) -> Self {
        // What a system's own rsyslog.conf has around the files that it includes.
        let whole = format!(
            r#"
            global(workDirectory="{folder}" processInternalMessages="on")
            {config}
            action(type="omfile" file="{folder}/rsyslogd.log")
            "#,
            folder = folder.path().display()
        );
        fs::write(folder.path().join("rsyslog.conf"), whole).unwrap();
        Self { process: launch(folder.path()), output: Tail::new(folder.path().join(output)), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The keys of a sink that sends every topic here.
    pub fn sink(&self) -> String {
        format!("type = 'syslog'\naddress = 'unix:{}'\n", self.path("rsyslog.sock").display())
    }

    /// As `sink`, with the other keys that the shipped gateway config has for it.
    pub fn shipped_sink(&self) -> String {
        let table = include_str!("../../../deploy/beacongate.toml").split_once("#[sink.rsyslog]\n").unwrap().1;
        let keys = table.lines().map_while(|line| line.strip_prefix('#')).collect::<Vec<_>>().join("\n");
        keys.replace("/run/beacongate", self.folder.path().to_str().unwrap()) + "\n"
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success());
    }

    /// Starts again on the same folder, once it has exited.
    pub fn restart(&mut self) {
        assert!(!self.process.is_running(), "rsyslogd is still running");
        self.process = launch(self.folder.path());
    }
}

fn launch(folder: &Path) -> Process {
    let mut command = Command::new("rsyslogd");
    // Debian keeps it off an ordinary user's path.
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
    command.args(["-n", "-iNONE", "-f"]).arg(folder.join("rsyslog.conf"));
    let mut process = Process::spawn("rsyslogd", &mut command, folder);
    wait_until("rsyslogd to listen", || {
        assert!(process.is_running(), "rsyslogd exited as it started");
        UnixStream::connect(folder.join("rsyslog.sock")).is_ok()
    });
    process
}
