//! Writes to stderr: directly for a short command, and through the queue for a process that must never wait.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::panic::{self, PanicHookInfo};
use std::sync::OnceLock;
use std::thread;

use super::queue::Queue;
use super::writer;

static QUEUE: OnceLock<&Queue> = OnceLock::new();

/// Each write must be whole lines.
pub struct Stderr;

impl Stderr {
    pub fn line(text: &str) {
        let _ = Self.write_all(format!("{text}\n").as_bytes());
    }
}

impl Write for Stderr {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some(queue) if writer::is_this_thread() => queue.push_unbounded(lines),
            Some(queue) => queue.push(lines),
            None => io::stderr().write_all(lines)?,
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From its start no thread waits for stderr. Dropping it waits for the lines that are left, unless stderr is stuck.
pub struct Queued(&'static Queue);

impl Queued {
    pub fn start() -> io::Result<Self> {
        let queue = &*Box::leak(Box::new(Queue::new()));
        writer::start(queue)?;
        let _ = QUEUE.set(queue);
        panic::set_hook(Box::new(|panic| log_panic(panic, queue)));
        Ok(Self(queue))
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.flush();
    }
}

fn log_panic(panic: &PanicHookInfo, queue: &Queue) {
    let backtrace = Backtrace::capture();
    let trace = if backtrace.status() == BacktraceStatus::Captured { format!("\n{backtrace}") } else { String::new() };
    Stderr::line(&format!("thread '{}' {panic}{trace}", thread::current().name().unwrap_or("<unnamed>")));
    // Rust's message for a panic that cannot unwind. The process aborts next, which would lose the queued cause.
    if panic.payload_as_str().is_some_and(|message| message.starts_with("panic in a ")) {
        queue.flush();
    }
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::io::{BufRead, BufReader, Read};
    use std::process::{Child, Command, Stdio};
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    /// The queue and the hook are the process's, so the calling test runs again in one of its own. `None` there.
    fn run_apart() -> Option<Child> {
        const MARK: &str = "BEACONGATE_TEST_APART";
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(MARK, "1");
        env::var_os(MARK).is_none().then(|| command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn log_of(mut child: Child) -> String {
        let mut log = String::new();
        child.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        child.wait().unwrap();
        log
    }

    #[test]
    fn a_panic_does_not_wait_for_a_full_pipe() {
        let Some(mut child) = run_apart() else {
            let _queued = Queued::start().unwrap();
            let (unwound, has_unwound) = mpsc::channel();
            thread::spawn(move || unwound.send(panic::catch_unwind(|| panic!("{}", "long ".repeat(100_000))).is_err()));
            return println!("unwound: {:?}", has_unwound.recv_timeout(Duration::from_secs(30)));
        };
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        let outcome = output.find(|line| line.contains("unwound")).unwrap();
        assert_eq!(log_of(child).matches("long ").count(), 100_000);
        assert!(outcome.ends_with("Ok(true)"), "{outcome}");
    }

    #[test]
    fn a_panic_that_aborts_leaves_its_cause_in_the_log() {
        extern "C" fn callback() {
            (0..10_000).for_each(|_| Stderr::line("an earlier line"));
            panic!("the cause");
        }
        let Some(child) = run_apart() else {
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable).unwrap();
            let _queued = Queued::start().unwrap();
            return callback();
        };
        assert!(log_of(child).contains("the cause"));
    }
}
