//! The gateway's own log, when stderr takes it and when it does not.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{
    BINARY, CONFIG_FILE, Config, Connection, Outlet, Process, Reply, Request, Signal, Site, wait_for, wait_until,
};

/// `/run` runs the request's body as Lua.
fn scripted() -> Config {
    let route =
        "path = '/run'\ncontent = 'lua'\nlua.content = 'assert(loadstring(ngx.req.get_body_data(), [[=sent]]))()'";
    Config::new().route(route).table("[lua]", "log_level = 'notice'\nmax_run_time = '60s'")
}

/// A gateway whose stderr is a file or a named pipe of the test's choosing, read only when the test asks.
struct Redirected {
    process: Process,
    address: SocketAddr,
    admin: SocketAddr,
    stderr: File,
    folder: TempDir,
}

impl Redirected {
    fn start(config: &str, path: &Path) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(CONFIG_FILE), config).unwrap();
        let mut stderr = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" serve --config "$1" 2>>"$2""#, BINARY, CONFIG_FILE]).arg(path);
        let process = Process::spawn("gateway", command.current_dir(folder.path()), folder.path());
        let log = read_until(&mut stderr, " ready\n");
        let address = |role: &str| {
            let pattern = Regex::new(&format!(r"INFO {role}listening on (\S+)")).unwrap();
            pattern.captures(&log).unwrap()[1].parse().unwrap()
        };
        Self { process, address: address(""), admin: address("admin "), stderr, folder }
    }

    fn with_a_full_pipe(config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let pipe = folder.path().join("stderr");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let mut gateway = Self::start(config, &pipe);
        while gateway.stderr.write(b"\n").is_ok() {}
        gateway
    }

    #[track_caller]
    fn send(&self, request: &Request) -> Reply {
        Connection::open(self.address).unwrap().send(request)
    }

    #[track_caller]
    fn run(&self, code: &str) {
        assert_eq!(self.send(&Request::post("/run", format!("{code} ngx.print('done')"))).text(), "done");
    }

    fn admin(&self, path: &str) -> Option<String> {
        let request = Request::get(path).host(&self.admin.to_string());
        Some(Connection::open(self.admin).ok()?.try_send(&request).ok()?.text())
    }

    fn dropped(&self) -> usize {
        let metrics = self.admin("/metrics").unwrap();
        metrics.lines().find_map(|line| line.strip_prefix("beacongate_log_dropped_total ")).unwrap().parse().unwrap()
    }

    #[track_caller]
    fn server_other_than(&self, old: Option<Pid>) -> Pid {
        wait_for("another server", || {
            let status: Value = serde_json::from_str(&self.admin("/status.json")?).unwrap();
            Pid::from_raw(status["pid"].as_i64()? as i32).filter(|&pid| Some(pid) != old)
        })
    }

    /// Every server logs a line, so each ends with a write that has not returned.
    fn reload_twice_and_crash(&mut self) {
        let mut server = self.server_other_than(None);
        for is_crash in [false, false, true] {
            self.run("ngx.log(ngx.ERR, 'a line')");
            self.send(&Request::pixel("{}")).assert_gif();
            if is_crash {
                kill_process(server, Signal::KILL).unwrap();
            } else {
                self.process.signal(Signal::HUP);
            }
            server = self.server_other_than(Some(server));
        }
        self.send(&Request::pixel("{}")).assert_gif();
    }
}

#[track_caller]
fn read_until(stderr: &mut File, text: &str) -> String {
    let mut log = Vec::new();
    wait_until(&format!("{text:?} in the log"), || {
        let _ = stderr.read_to_end(&mut log);
        log.ends_with(b"\n") && String::from_utf8_lossy(&log).contains(text)
    });
    String::from_utf8(log).unwrap()
}

#[test]
fn with_a_full_pipe_scripts_pixels_and_a_sink_that_fails_and_recovers_go_on() {
    let mut outlet = Outlet::down();
    let mut gateway = Redirected::with_a_full_pipe(&scripted().sink("out", &outlet.sink()).text());
    gateway.run("ngx.log(ngx.ERR, 'by log') print('by print') io.stderr:write('by ', 'io', '\\n')");
    assert_eq!(gateway.send(&Request::post("/run", "error('by error')")).status, 500);
    gateway.send(&Request::pixel("{}")).assert_gif();
    outlet.set_up(true);
    outlet.tail.next_records(1);

    let log = read_until(&mut gateway.stderr, "delivering again");
    for text in ["by log", "by print", "by io", "by error"] {
        assert_eq!(log.matches(text).count(), 1, "{text} in {}", log.trim());
    }
    assert_eq!(gateway.dropped(), 0);
}

#[test]
fn lines_that_do_not_fit_are_counted_and_the_log_says_how_many_once_it_moves() {
    const LINES: usize = 20_000;
    let mut gateway = Redirected::with_a_full_pipe(&scripted().text());
    gateway.run(&format!("for _ = 1, {LINES} do ngx.log(ngx.ERR, ('x'):rep(1000), ' end') end"));
    let dropped = gateway.dropped();
    assert!((LINES - dropped) * 1000 <= 4 << 20, "only {dropped} were dropped");

    let (notice, mut log) = (Regex::new(r"(\d+) lines? of the log").unwrap(), String::new());
    let said = |log: &str| notice.captures_iter(log).map(|found| found[1].parse::<usize>().unwrap()).sum::<usize>();
    while said(&log) < dropped {
        log += &read_until(&mut gateway.stderr, " of the log");
    }
    assert_eq!((said(&log), log.matches("x end\n").count()), (dropped, LINES - dropped));
    gateway.run("print('afterwards')");
    assert_eq!(read_until(&mut gateway.stderr, "afterwards").lines().count(), 1);
    assert_eq!(gateway.dropped(), dropped);
}

#[test]
fn with_a_full_pipe_reloads_a_restart_and_a_stop_work() {
    let mut gateway = Redirected::with_a_full_pipe(&scripted().text());
    gateway.reload_twice_and_crash();
    gateway.process.signal(Signal::TERM);
    assert!(gateway.process.wait().success());
}

#[test]
#[ignore = "needs php-cgi"]
fn with_a_full_pipe_a_php_pool_logs_errors_and_replaces_a_worker() {
    let site = Site::with_workers(1)
        .script("noisy.php", "file_put_contents('php://stderr', str_repeat(\"a line\\n\", 50000)); echo getmypid();");
    let root = site.path("www");
    let site = site.root(root);
    let gateway = Redirected::with_a_full_pipe(&site.config().text());
    let first = gateway.send(&Request::get("/noisy.php")).pid();
    kill_process(first, Signal::KILL).unwrap();
    wait_until("another worker", || {
        let reply = gateway.send(&Request::get("/noisy.php"));
        reply.status == 200 && reply.pid() != first
    });
}

#[test]
fn a_slow_reader_gets_every_line_of_a_gateway_that_is_stopping() {
    let mut gateway = Redirected::with_a_full_pipe(&scripted().text());
    gateway.run("for n = 1, 10000 do print('line ', n, ' end') end");
    let mut log = read_until(&mut gateway.stderr, "line 1 end");
    gateway.process.signal(Signal::TERM);
    log += &read_until(&mut gateway.stderr, " stopped\n");
    let numbers = Regex::new(r"line (\d+) end\n").unwrap();
    assert!(numbers.captures_iter(&log).map(|found| found[1].parse::<u32>().unwrap()).eq(1..=10_000));
    assert!(gateway.process.wait().success());
}

#[test]
fn a_server_that_fails_to_start_still_logs_all_that_it_had_to_say() {
    let mut gateway = Config::new().start();
    let init =
        "init = 'for n = 1, 10000 do ngx.log(ngx.ERR, n, [[ lines]]) end error([[no good]])'\nmax_run_time = '60s'";
    gateway.configure(&Config::new().table("[lua]", init).text());
    assert_eq!(gateway.fail_to_reload().matches(" lines\n").count(), 10_000);
}

mod as_root {
    use super::*;
    use crate::harness::tree;

    /// An ext4 in a file. While it is frozen, a write to it blocks, and no signal ends the thread that made it.
    struct Disk(TempDir);

    impl Disk {
        fn mount() -> Self {
            let disk = Self(TempDir::new().unwrap());
            let script = "truncate -s 16M image && mkfs.ext4 -q image && mkdir top && mount -o loop image top";
            assert!(disk.shell(script), "this test needs root with the right to mount a loop device");
            disk
        }

        fn shell(&self, script: &str) -> bool {
            let script = format!("PATH=$PATH:/usr/sbin; {script}");
            Command::new("sh").args(["-c", &script]).current_dir(self.0.path()).status().unwrap().success()
        }

        fn freeze(&self) -> Frozen<'_> {
            assert!(self.shell("fsfreeze --freeze top"));
            Frozen(self)
        }
    }

    impl Drop for Disk {
        fn drop(&mut self) {
            self.shell("umount --lazy top");
        }
    }

    struct Frozen<'a>(&'a Disk);

    impl Drop for Frozen<'_> {
        fn drop(&mut self) {
            self.0.shell("fsfreeze --unfreeze top");
        }
    }

    #[test]
    #[ignore = "needs root, and a loop device"]
    fn with_a_hung_disk_reloads_and_a_restart_work_and_a_stop_frees_the_port_and_the_folders() {
        let (disk, mut outlet) = (Disk::mount(), Outlet::down());
        let file = disk.0.path().join("top/gateway.log");
        fs::write(&file, "").unwrap();
        let mut gateway = Redirected::start(&scripted().sink("out", &outlet.sink()).text(), &file);
        let frozen = disk.freeze();
        gateway.reload_twice_and_crash();
        // Three of these were in the streams of servers that cannot be reaped yet.
        outlet.set_up(true);
        outlet.tail.next_records(4);

        gateway.run("ngx.log(ngx.ERR, 'a line')");
        gateway.process.signal(Signal::TERM);
        let memory = gateway.folder.path().join("memory");
        wait_until("the master to let go of its folders", || File::open(&memory).unwrap().try_lock().is_ok());
        assert!(Connection::open(gateway.address).is_err());
        assert!(tree(&memory).iter().all(|path| path.extension().is_none_or(|ending| ending != "segment")));
        drop(frozen);
        assert!(gateway.process.wait().success());
    }
}
