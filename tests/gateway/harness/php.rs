//! A PHP site behind a gateway, and what can be seen of its pool from outside.

use std::fs::{self, File, Permissions};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::{Config, Connection, Gateway, PATIENCE, Reply, Request, has_ended, status, wait_for, wait_until};

/// The pool `www` on the route `/`, with the status page `/status`. Scripts can call what `gate.php` defines.
pub struct Site {
    folder: TempDir,
    config: Config,
    root: PathBuf,
    route: String,
    pool: String,
    /// The line that names the pool's user, if any.
    user: String,
}

/// The line that has a pool run as whoever runs the tests, who may be root.
pub fn own_user() -> String {
    format!("user = '{}'\n", rustix::process::geteuid().as_raw())
}

impl Site {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("gate.php"), include_str!("gate.php")).unwrap();
        fs::create_dir(folder.path().join("marks")).unwrap();
        // Some pools run as another user.
        for path in [folder.path(), &folder.path().join("marks")] {
            fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
        }
        let (route, pool) = (String::new(), String::new());
        Self { folder, config: Config::new(), root: "www".into(), route, pool, user: own_user() }
            .script("pid.php", "echo getmypid();")
            .script("hold.php", "gate($_SERVER['QUERY_STRING']); echo getmypid();")
            .script("server.php", "echo json_encode($_SERVER);")
            .script("ini.php", "echo php_ini_scanned_files();")
    }

    /// With a static pool.
    pub fn with_workers(count: usize) -> Self {
        Self::new().pool(&format!("pm = 'static'\nmax_children = {count}"))
    }

    /// With a pool that runs `tests/php/worker/app.php`, and does not boot while the file `crashing` exists.
    pub fn resident(self) -> Self {
        fs::write(self.path("Worker.php"), include_str!("../../php/worker/Worker.php")).unwrap();
        fs::write(self.path("app.php"), include_str!("../../php/worker/app.php")).unwrap();
        let code = "<?php require 'gate.php'; require 'Worker.php';
            if (file_exists('crashing')) throw new Exception('a planned crash');
            if (file_exists('slow')) gate('booting');
            require 'app.php';";
        fs::write(self.path("worker.php"), code).unwrap();
        self.pool("worker = 'worker.php'")
    }

    /// A path relative to the config file.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// `name` is relative to `www`.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path("www").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = File::create(path).unwrap();
        file.write_all(content.as_ref()).unwrap();
        // OPcache leaves out a file that has only just changed.
        file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
        self
    }

    /// The lines of `code` keep their numbers.
    pub fn script(self, name: &str, code: &str) -> Self {
        let text = format!("<?php require_once '{}'; {code}", self.path("gate.php").display());
        self.file(name, text)
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        symlink(target, self.path("www").join(name)).unwrap();
        self
    }

    pub fn root(self, root: impl AsRef<Path>) -> Self {
        Self { root: root.as_ref().into(), ..self }
    }

    pub fn pool(self, keys: &str) -> Self {
        Self { pool: format!("{}{keys}\n", self.pool), ..self }
    }

    pub fn user(self, name: &str) -> Self {
        Self { user: format!("user = '{name}'\n"), ..self }
    }

    pub fn without_user(self) -> Self {
        Self { user: String::new(), ..self }
    }

    pub fn route(self, keys: &str) -> Self {
        Self { route: format!("{}{keys}\n", self.route), ..self }
    }

    pub fn on(self, config: Config) -> Self {
        Self { config, ..self }
    }

    pub fn config(&self) -> Config {
        let route = format!("prefix = '/'\ncontent = 'php'\npool = 'www'\n{}", self.route);
        let pool = format!("root = '{}'\nstatus_path = '/status'\n{}{}", self.root.display(), self.user, self.pool);
        self.config.clone().route(&route).table("[php.www]", &pool)
    }

    pub fn start(self) -> Gateway {
        self.config().start_in(self.folder)
    }
}

impl Gateway {
    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.send(&Request::get(target))
    }

    /// The pid of the worker that serves the next request.
    #[track_caller]
    pub fn worker(&self) -> Pid {
        self.get("/pid.php").pid()
    }

    /// Sends a request, and leaves its reply to be read later.
    pub fn ask(&self, request: &Request) -> Connection {
        let mut connection = self.connect();
        connection.write(&request.bytes());
        connection
    }

    /// Keeps a worker busy until the gate `name` is opened.
    #[track_caller]
    pub fn hold(&self, name: &str) -> Connection {
        let connection = self.ask(&Request::get(&format!("/hold.php?{name}")));
        self.wait_for_mark(name);
        connection
    }

    /// Sends a request that has to wait, and returns once it is in the queue.
    #[track_caller]
    pub fn enqueue(&self, target: &str) -> Connection {
        let before = self.pool_figure("listen queue");
        let connection = self.ask(&Request::get(target));
        self.wait_for_figure("listen queue", before + 1);
        connection
    }

    /// The worker that has called `mark` or `gate` with this name, if any has.
    pub fn mark(&self, name: &str) -> Option<Pid> {
        Pid::from_raw(fs::read_to_string(self.path("marks").join(name)).ok()?.strip_suffix('\n')?.parse().ok()?)
    }

    #[track_caller]
    pub fn wait_for_mark(&self, name: &str) -> Pid {
        wait_for(&format!("a script to reach `{name}`"), || self.mark(name))
    }

    pub fn open_gate(&self, name: &str) {
        fs::write(self.path(&format!("marks/{name}.open")), "").unwrap();
    }

    #[track_caller]
    pub fn pool_figure(&self, field: &str) -> u64 {
        self.get("/status?json").json()[field].as_u64().expect(field)
    }

    #[track_caller]
    pub fn wait_for_figure(&self, field: &str, expected: u64) {
        wait_until(&format!("`{field}` to be {expected}"), || self.pool_figure(field) == expected);
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log"), || self.log_lines(text).pop())
    }

    /// The warden of the only pool.
    #[track_caller]
    pub fn warden(&self) -> Pid {
        self.only_child("warden")
    }

    /// The file opener of the only pool that has a user of its own.
    #[track_caller]
    pub fn opener(&self) -> Pid {
        self.only_child("opener")
    }

    #[track_caller]
    fn only_child(&self, command: &str) -> Pid {
        let runs_it = |pid: &Pid| {
            let line = fs::read_to_string(format!("/proc/{}/cmdline", pid.as_raw_pid())).unwrap_or_default();
            line.split('\0').nth(1) == Some(command)
        };
        wait_for(&format!("one {command}"), || {
            <[Pid; 1]>::try_from(children(self.server()).into_iter().filter(runs_it).collect::<Vec<_>>()).ok()
        })[0]
    }

    /// The only pool's workers and its fork server, as the system lists them.
    pub fn php_processes(&self) -> Vec<Pid> {
        let is_php = |&pid: &Pid| status(pid, "Name").is_some_and(|name| name.starts_with("php-cgi"));
        children(self.warden()).into_iter().filter(is_php).collect()
    }

    /// The one PHP process that the status page does not list.
    #[track_caller]
    pub fn fork_server(&self) -> Pid {
        wait_for("one fork server", || {
            let page = self.get("/status?json&full").json();
            let workers = page["processes"].as_array().unwrap();
            let mut others = self.php_processes();
            others.retain(|pid| workers.iter().all(|worker| worker["pid"] != pid.as_raw_pid()));
            <[Pid; 1]>::try_from(others).ok()
        })[0]
    }

    /// The folder with the pool's socket.
    pub fn pool_folder(&self) -> PathBuf {
        // The pool's own ini file is read last, through a link in that folder.
        let files = self.get("/ini.php").ok();
        Path::new(files.rsplit(',').next().unwrap().trim()).ancestors().nth(2).unwrap().into()
    }

    /// Sends a request whose reply is to be read bit by bit.
    pub fn download(&self, request: &Request) -> Download {
        let mut stream = TcpStream::connect(self.address.lock().unwrap().unwrap()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        // With HTTP/1.0 the body comes without chunks.
        stream.write_all(&request.clone().http_1_0().bytes()).unwrap();
        let mut download = Download { head: String::new(), stream };
        while !download.head.ends_with("\r\n\r\n") {
            let byte = download.take_text(1);
            download.head += &byte;
        }
        download
    }
}

fn children(parent: Pid) -> Vec<Pid> {
    let parent = Some(parent.as_raw_pid().to_string());
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter_map(Pid::from_raw).filter(|&pid| status(pid, "PPid") == parent && !has_ended(pid)).collect()
}

impl Reply {
    /// The body of a 200.
    #[track_caller]
    pub fn ok(&self) -> String {
        assert_eq!(self.status, 200, "{}", self.text());
        self.text()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.ok()).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }

    #[track_caller]
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.ok().parse().expect("a pid")).unwrap()
    }
}

/// A reply whose head has been read.
pub struct Download {
    pub head: String,
    pub stream: TcpStream,
}

impl Download {
    #[track_caller]
    pub fn take_text(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[track_caller]
    pub fn rest(mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.stream.read_to_end(&mut bytes).unwrap();
        bytes
    }
}

/// A `multipart/form-data` body.
#[derive(Default)]
pub struct Form(Vec<u8>);

impl Form {
    const BOUNDARY: &str = "----between-parts";

    pub fn field(self, name: &str, value: &str) -> Self {
        self.part(&format!("name=\"{name}\""), value.as_bytes())
    }

    pub fn file(self, name: &str, file_name: &str, content: &[u8]) -> Self {
        let about = format!("name=\"{name}\"; filename=\"{file_name}\"\r\nContent-Type: application/octet-stream");
        self.part(&about, content)
    }

    fn part(self, about: &str, content: &[u8]) -> Self {
        let head = format!("--{}\r\nContent-Disposition: form-data; {about}\r\n\r\n", Self::BOUNDARY);
        Self([&self.0, head.as_bytes(), content, b"\r\n"].concat())
    }

    pub fn post(self, target: &str) -> Request {
        Request::post(target, [self.0, format!("--{}--\r\n", Self::BOUNDARY).into()].concat())
            .header("Content-Type", format!("multipart/form-data; boundary={}", Self::BOUNDARY))
    }
}
