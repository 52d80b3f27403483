//! A child process that never outlives its test, and whose log is shown when the test fails.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use super::{wait_for, wait_until};

pub struct Process {
    name: &'static str,
    child: Child,
    log: PathBuf,
    /// Where this run begins in a log that earlier runs also wrote to.
    log_start: usize,
}

impl Process {
    /// Appends the process's output to `NAME.out` and `NAME.log` in `folder`.
    pub fn spawn(name: &'static str, command: &mut Command, folder: &Path) -> Self {
        let append = |path: &Path| File::options().create(true).append(true).open(path).unwrap();
        let log = folder.join(format!("{name}.log"));
        let stderr = append(&log);
        let log_start = stderr.metadata().unwrap().len() as usize;
        command.stdin(Stdio::null()).stdout(append(&log.with_extension("out"))).stderr(stderr);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, log, log_start }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.log_start..]).into()
    }

    /// A gateway's log is written by threads of its own, which sleep once they have written all that was logged.
    pub fn settle_log(&self) {
        let threads = |pid: Pid| fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid())).into_iter().flatten();
        let is_writing = |thread: fs::DirEntry| {
            let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
            stat.contains("(log) R") || stat.contains("(log) D")
        };
        let family = self.family();
        wait_until("the log to be written", || !family.iter().copied().flat_map(threads).flatten().any(is_writing));
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// The process itself, then its children.
    pub fn family(&self) -> Vec<Pid> {
        let own = Pid::from_child(&self.child);
        let parent = Some(own.as_raw_pid().to_string());
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        [own].into_iter().chain(all.filter_map(Pid::from_raw).filter(|&pid| status(pid, "PPid") == parent)).collect()
    }

    /// The most memory that any one of the family has held, in bytes.
    pub fn peak_memory(&self) -> usize {
        let peak = |pid| status(pid, "VmHWM")?.strip_suffix(" kB")?.parse::<usize>().ok();
        self.family().into_iter().filter_map(peak).max().unwrap() * 1024
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once a process is reaped, its pid may be another's.
        assert!(self.is_running(), "{} has exited", self.name);
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.name), || self.child.try_wait().unwrap())
    }

    /// `kill -9` of the process and its children. Returns once their locks and sockets are released.
    pub fn kill(&mut self) {
        if !self.is_running() {
            return;
        }
        // Stopped first, so that it cannot start a child that the list misses.
        let _ = kill_process(Pid::from_child(&self.child), Signal::STOP);
        let family = self.family();
        for &pid in &family {
            let _ = kill_process(pid, Signal::KILL);
        }
        self.child.wait().unwrap();
        wait_until("the killed children to end", || family[1..].iter().copied().all(has_ended));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = fs::read(&self.log).unwrap_or_default();
            eprintln!("---- the log of {} ----\n{}", self.name, String::from_utf8_lossy(&log[self.log_start..]));
        }
    }
}

/// An orphan stays a zombie where nothing reaps it, as in a container. Its last thread closes its files.
pub fn has_ended(pid: Pid) -> bool {
    status(pid, "State").is_none_or(|state| state.starts_with('Z')) && status(pid, "Threads").is_none_or(|n| n == "1")
}

/// A field of `/proc/PID/status`.
pub fn status(pid: Pid, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
}
