//! Starts resident workers: each is a php-cli of its own, with pipes for its stdin and stdout.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use nix::unistd::User;
use rustix::process::Signal;

use super::ini::line;
use super::process::send;
use super::stack::Offsets;
use super::{Plan, WorkerScript};
use crate::php::pool::Pid;

/// Waits in the call from which `Offsets` learns.
const PROBE: &str = "<?php function parked() { echo '.'; fgets(STDIN); } parked();";
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Launcher {
    plan: Plan,
    script: WorkerScript,
    offsets: Option<Offsets>,
}

impl Launcher {
    pub fn new(plan: Plan, script: WorkerScript) -> Self {
        Self { offsets: learn_offsets(&plan), plan, script }
    }

    pub fn trace(&self, pid: Pid) -> Vec<String> {
        self.offsets.as_ref().map_or(Vec::new(), |offsets| offsets.trace(pid, self.plan.trace_depth))
    }

    /// Does not wait for the app to boot. The descriptors are those that `Report::Spawned` lists.
    pub fn spawn(&self) -> anyhow::Result<(Pid, Vec<OwnedFd>)> {
        let mut child = self.command().spawn().with_context(|| format!("cannot run {}", self.plan.binary.display()))?;
        let pid = child.id() as Pid;
        let open = |path: String| {
            let file = File::open(&path).with_context(|| format!("cannot open {path}"));
            file.map(OwnedFd::from).inspect_err(|_| send(pid, Signal::KILL))
        };
        let (input, output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let (children, memory) =
            (open(format!("/proc/{pid}/task/{pid}/children"))?, open(format!("/proc/{pid}/statm"))?);
        Ok((pid, vec![input.into(), children, output.into(), memory]))
    }

    #[allow(unsafe_code)]
    fn command(&self) -> Command {
        let (plan, mut command) = (&self.plan, Command::new(&self.plan.binary));
        command.env_clear();
        if let Ok(Some(user)) = User::from_uid(plan.credentials.user.into())
            && !user.uid.is_root()
        {
            command.env("USER", user.name).env("HOME", user.dir);
        }
        command.envs(&plan.env).env("RR_MODE", "http").env("RR_RELAY", "pipes");
        command.current_dir(&self.script.folder);
        command.args(plan.php_ini.iter().flat_map(|path| ["-c".as_ref(), path.as_os_str()]));
        for (name, value) in plan.ini.iter().chain(&plan.admin_ini) {
            command.arg("-d").arg(definition(name, value));
        }
        // An error on stdout would break a frame.
        command.args(["-d", "display_errors=stderr"]).arg(&self.script.file);
        // On a socket, an idle worker would give up at `default_socket_timeout`.
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let prepare = || {
            // So that whatever the app starts stays among its children.
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
            io::Result::Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: the closure makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        command
    }
}

/// An ini line as `-d` takes it. PHP would put quotes around a value that starts with a sign, so none does.
fn definition(name: &str, value: &str) -> String {
    let line = line(name, value);
    let value = line.split_once('=').map_or("", |(_, value)| value.trim());
    let lead = match value.bytes().next() {
        Some(b'$') => "\"\"",
        Some(b'-' | b'~' | b'(' | b'!') => "0|",
        _ => "",
    };
    format!("{name}={lead}{value}")
}

fn learn_offsets(plan: &Plan) -> Option<Offsets> {
    let mut script = tempfile::NamedTempFile::new().ok()?;
    script.write_all(PROBE.as_bytes()).ok()?;
    let (mut ours, theirs) = UnixStream::pair().ok()?;
    ours.set_read_timeout(Some(PROBE_TIMEOUT)).ok()?;
    let mut command = Command::new(&plan.binary);
    command.env_clear().arg("-n").arg(script.path()).stdin(Stdio::piped()).stdout(OwnedFd::from(theirs));
    let mut probe = command.spawn().ok()?;
    drop(command);
    let offsets = ours.read_exact(&mut [0]).ok().and_then(|()| Offsets::learn(probe.id() as Pid, script.path()));
    let _ = (probe.kill(), probe.wait());
    offsets
}
