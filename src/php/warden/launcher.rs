//! Starts PHP workers, each with one connection that it keeps.
//!
//! Separately started php-cgi processes share no OPcache, so workers are forked from one that runs
//! `fork-server.php`. Where PHP cannot fork, each is started on its own.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytes::BytesMut;
use nix::errno::Errno;
use nix::unistd::User;
use rustix::net::sockopt::{Timeout, set_socket_passcred, set_socket_timeout};
use rustix::process::Signal;
use socket2::{Domain, SockAddr, Type};
use tempfile::TempPath;

use super::Plan;
use super::process::{ending, send};
use super::stack::Offsets;
use super::workspace::{Abilities, FORK_SERVER, PROBE, Workspace};
use crate::php::fastcgi::{self, Opening, Record, RequestId};
use crate::php::pool::Pid;
use crate::php::socket;

const TIMEOUT: Duration = Duration::from_secs(20);
const LIFE_CHECK: Duration = Duration::from_millis(20);
const POOL_SOCKET: &str = "pool.sock";

pub struct Worker {
    pub pid: Pid,
    pub connection: UnixStream,
    /// The kernel's list of its children. It is opened here, because `/proc` may be closed to the server's user.
    pub children: File,
}

pub struct Launcher {
    plan: Plan,
    workspace: Workspace,
    /// Absent where PHP cannot fork.
    fork_listener: Option<UnixListener>,
    fork_server: Option<(Pid, BufReader<UnixStream>)>,
    offsets: Option<Offsets>,
}

impl Launcher {
    pub fn new(plan: Plan, finish_signal: &str) -> anyhow::Result<Self> {
        let workspace = Workspace::create(&plan).context("cannot create the pool's private folder")?;
        let mut launcher = Self { plan, workspace, fork_listener: None, fork_server: None, offsets: None };
        let abilities = launcher.probe().with_context(|| format!("cannot run {}", launcher.plan.binary.display()))?;
        launcher.workspace.adapt(&launcher.plan, &abilities, finish_signal)?;
        if abilities.can_fork {
            let listener = UnixListener::bind(launcher.workspace.file("fork.sock"))?;
            set_socket_timeout(&listener, Timeout::Recv, Some(TIMEOUT))?;
            launcher.fork_listener = Some(listener);
        } else {
            eprintln!("PHP cannot fork without its FFI extension, so each worker has an OPcache of its own");
        }
        Ok(launcher)
    }

    fn command(&self, ini_folder: &Path) -> Command {
        let mut command = Command::new(&self.plan.binary);
        // The leading colon keeps the system's own folder of ini files.
        let mut scanned = OsString::from(self.plan.env.get("PHP_INI_SCAN_DIR").map_or("", String::as_str));
        scanned.extend([":".as_ref(), ini_folder.as_os_str()]);
        // The environment shows in `$_SERVER`, so the gateway's own stays out of it.
        command.env_clear();
        // As php-fpm does. Programs that scripts run look for their settings there.
        if let Ok(Some(user)) = User::from_uid(self.plan.credentials.user.into())
            && !user.uid.is_root()
        {
            command.env("USER", user.name).env("HOME", user.dir);
        }
        command.envs(&self.plan.env).env("PHP_INI_SCAN_DIR", scanned).current_dir("/");
        command.env("PHP_FCGI_MAX_REQUESTS", "0").env_remove("PHP_FCGI_CHILDREN");
        command.args(self.plan.php_ini.iter().flat_map(|path| ["-c".as_ref(), path.as_os_str()]));
        command
    }

    fn probe(&mut self) -> anyhow::Result<Abilities> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(TIMEOUT))?;
        let mut command = self.command(self.workspace.path());
        command.arg(self.workspace.file(PROBE)).stdin(Stdio::piped()).stdout(OwnedFd::from(theirs));
        let mut probe = command.spawn()?;
        drop(command);
        let mut lines = BufReader::new(ours).lines().map_while(Result::ok);
        let mut said = Vec::new();
        let abilities = lines.find_map(|line| serde_json::from_str(&line).map_err(|_| said.push(line)).ok());
        if abilities.is_some() {
            self.offsets = Offsets::learn(probe.id() as Pid, &self.workspace.file(PROBE));
        }
        let _ = (probe.kill(), probe.wait());
        ensure!(
            said.iter().any(|line| line.to_lowercase().starts_with("content-type")),
            "it is not a working php-cgi: {}",
            said.join(" ")
        );
        abilities.with_context(|| format!("PHP says: {}", said.join(" ")))
    }

    pub fn fork_server(&self) -> Option<Pid> {
        self.fork_server.as_ref().map(|(pid, _)| *pid)
    }

    /// Returns whether `exited` was the fork server. The next worker brings a new one.
    pub fn forget_fork_server(&mut self, exited: Pid) -> bool {
        self.fork_server.take_if(|(pid, _)| *pid == exited).is_some()
    }

    pub fn trace(&self, pid: Pid) -> Vec<String> {
        self.offsets.as_ref().map_or(Vec::new(), |offsets| offsets.trace(pid, self.plan.trace_depth))
    }

    pub fn spawn(&mut self) -> anyhow::Result<Worker> {
        let (pid, _ini_link) = match self.fork_listener {
            Some(_) => (self.fork()?, None),
            None => self.start_php(true).map(|(pid, ini_link)| (pid, Some(ini_link)))?,
        };
        let worker = self.claim(pid).and_then(|connection| {
            let path = format!("/proc/{pid}/task/{pid}/children");
            let children = File::open(&path).with_context(|| format!("cannot open {path} (CONFIG_PROC_CHILDREN)"))?;
            Ok(Worker { pid, connection, children })
        });
        worker.inspect_err(|_| send(pid, Signal::KILL))
    }

    /// PHP binds the socket itself. One that it was given would be its stdin, and that of every program a script runs.
    /// The link to the ini file must be kept until PHP has answered.
    #[allow(unsafe_code)]
    fn start_php(&self, is_worker: bool) -> io::Result<(Pid, TempPath)> {
        let (ini_link, socket) = (self.workspace.ini_link()?, self.workspace.file(POOL_SOCKET));
        let _ = fs::remove_file(&socket);
        let mut command = self.command(&ini_link);
        command.arg("-b").arg(socket).stdin(Stdio::null()).stdout(io::stderr());
        if is_worker {
            let prepare = || {
                // As `fork-server.php` does for the workers that it forks.
                rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
                Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
            };
            // SAFETY: the closure makes only system calls, and allocates nothing.
            unsafe { command.pre_exec(prepare) };
        }
        command.spawn().map(|child| (child.id() as Pid, ini_link))
    }

    fn fork(&mut self) -> anyhow::Result<Pid> {
        if self.fork_server.is_none() {
            let (pid, _ini_link) = self.start_php(false)?;
            let orders = self.run_fork_script(pid).inspect_err(|_| send(pid, Signal::KILL));
            self.fork_server = Some((pid, BufReader::new(orders.context("the fork server did not start")?)));
        }
        let (server, orders) = self.fork_server.as_mut().expect("just started");
        let mut answer = String::new();
        let asked = orders.get_mut().write_all(b"fork\n").and_then(|()| orders.read_line(&mut answer));
        match answer.split_whitespace().map_while(|pid| pid.parse().ok()).collect::<Vec<Pid>>()[..] {
            [middle, worker] => {
                (middle > 0).then(|| send(middle, Signal::KILL));
                ensure!(worker > 0, "the system refuses to fork");
                Ok(worker)
            }
            _ => {
                send(*server, Signal::KILL);
                bail!("the fork server does not answer ({asked:?})")
            }
        }
    }

    fn run_fork_script(&self, pid: Pid) -> anyhow::Result<UnixStream> {
        let mut connection = self.claim(pid)?;
        connection.set_nonblocking(false)?;
        connection.write_all(&self.request(RequestId::random(), FORK_SERVER))?;
        let (orders, _) = self.fork_listener.as_ref().expect("PHP can fork").accept()?;
        orders.set_read_timeout(Some(TIMEOUT))?;
        // `connection` closes here. Left open, each new worker would wait on it.
        Ok(orders)
    }

    /// Connects to the worker `pid`. All others are on kept connections, so only it should be accepting.
    fn claim(&self, pid: Pid) -> anyhow::Result<UnixStream> {
        let (deadline, mut closed) = (Instant::now() + TIMEOUT, 0);
        while closed < 16 && Instant::now() < deadline {
            let connection = self.connect(pid, deadline)?;
            match self.greet(&connection, pid)? {
                Some(answering) if answering == pid => {
                    connection.set_nonblocking(true)?;
                    return Ok(connection);
                }
                // A worker that has lost its connection and is on its way out, or a fork of one.
                Some(stray) => send(stray, Signal::KILL),
                None => closed += 1,
            }
        }
        bail!("PHP closes its connections")
    }

    /// Waits for a PHP that has just been started to listen.
    fn connect(&self, pid: Pid, deadline: Instant) -> anyhow::Result<UnixStream> {
        let address = SockAddr::unix(self.workspace.file(POOL_SOCKET))?;
        loop {
            let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
            // Workers that die before they accept can fill the backlog, and then `connect` blocks.
            socket.set_write_timeout(Some(LIFE_CHECK))?;
            let Err(error) = socket.connect(&address) else { return Ok(OwnedFd::from(socket).into()) };
            if let Some(ending) = ending(pid) {
                bail!("PHP {ending}");
            }
            ensure!(Instant::now() < deadline, "PHP does not listen: {error}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Asks for a script that does not exist, because PHP drops a connection that stays silent for 5 s.
    /// Returns the pid that answered. `SO_PASSCRED` stays on, so that the server can tell who writes.
    fn greet(&self, mut connection: &UnixStream, expected: Pid) -> anyhow::Result<Option<Pid>> {
        let (deadline, id) = (Instant::now() + TIMEOUT, RequestId::random());
        connection.set_read_timeout(Some(LIFE_CHECK))?;
        set_socket_passcred(connection, true)?;
        connection.write_all(&self.request(id, "none"))?;
        let (mut received, mut pid) = (BytesMut::new(), None);
        loop {
            while let Some(record) = fastcgi::take_record(&mut received, id) {
                if matches!(record, Record::End | Record::Invalid) {
                    return Ok(pid);
                }
            }
            let mut part = [0; 1024];
            let (length, sender) = match socket::receive(connection, &mut part) {
                // The fork server holds the listener too, so a worker that dies as it starts closes nothing.
                Err(Errno::EINTR | Errno::EAGAIN) => match ending(expected) {
                    Some(ending) => bail!("PHP {ending}"),
                    None if Instant::now() >= deadline => bail!("PHP does not answer"),
                    None => continue,
                },
                Ok((0, _)) | Err(Errno::ECONNRESET) => return Ok(None),
                read => read?,
            };
            pid = sender.or(pid);
            received.extend_from_slice(&part[..length]);
        }
    }

    fn request(&self, id: RequestId, script: &str) -> Vec<u8> {
        let mut opening = Opening::new(id, true);
        opening.param("REQUEST_METHOD", "GET");
        opening.param("SCRIPT_FILENAME", self.workspace.file(script).as_os_str().as_bytes());
        let mut bytes = opening.finish().expect("a path fits a record");
        fastcgi::append_body(&mut bytes, id, b"", true);
        bytes
    }
}
