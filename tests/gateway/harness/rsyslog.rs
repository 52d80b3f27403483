//! Debian's real rsyslogd, listening on a unix socket and writing `TOPIC RECORD` lines to a file.

use std::os::unix::net::UnixStream;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::process::Process;
use super::{Signal, Tail, wait_until};

pub struct Rsyslog {
    // Declared before the folder, so that it is dropped while its log still exists.
    process: Process,
    pub output: Tail,
    folder: TempDir,
}

impl Rsyslog {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        let config = format!(
            r#"
            global(workDirectory="{folder}" processInternalMessages="on")
            module(load="imptcp")
            input(type="imptcp" path="{folder}/rsyslog.sock" unlink="on" ruleset="beacons")
            template(name="line" type="string" string="%syslogtag:F,58:1% %msg%\n")
            ruleset(name="beacons") {{
                action(type="omfile" file="{folder}/output" template="line")
            }}
            action(type="omfile" file="{folder}/rsyslogd.log")
            "#,
            folder = folder.path().display()
        );
        fs::write(path("rsyslog.conf"), config).unwrap();

        let mut command = Command::new("rsyslogd");
        // Debian keeps it off an ordinary user's path.
        command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
        command.args(["-n", "-iNONE", "-f"]).arg(path("rsyslog.conf"));
        let mut process = Process::spawn("rsyslogd", &mut command, folder.path());
        wait_until("rsyslogd to listen", || {
            assert!(process.is_running(), "rsyslogd exited as it started");
            UnixStream::connect(path("rsyslog.sock")).is_ok()
        });
        Self { process, output: Tail::new(path("output")), folder }
    }

    /// The keys of a sink that sends every topic here.
    pub fn sink(&self) -> String {
        format!("type = 'syslog'\naddress = 'unix:{}/rsyslog.sock'\n", self.folder.path().display())
    }

    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success());
    }
}
