//! Debian's real php-fpm, which the built-in pool is held against.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Process, wait_for};

/// Neither php-fpm nor nginx can report a port that the system chose, so one is picked, and another if that was taken since.
pub(super) fn launch(
    name: &'static str,
    folder: &Path,
    mut command: impl FnMut(SocketAddr) -> Command,
) -> (Process, SocketAddr) {
    loop {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let mut process = Process::spawn(name, &mut command(address), folder);
        let is_up = wait_for(&format!("{name} to listen"), || {
            let is_ready = ["ready to handle connections", "start worker process"].map(|t| process.log().contains(t));
            if is_ready.contains(&true) { Some(true) } else { (!process.is_running()).then_some(false) }
        });
        if is_up {
            return (process, address);
        }
        assert!(process.log().contains("already in use"), "{name} exited as it started");
    }
}

/// Two pools of one worker, one on a unix socket and one on TCP, with `/status` and `/ping`.
pub struct Fpm {
    // Declared before the folder, so that it is dropped while its log still exists.
    pub process: Process,
    pub address: SocketAddr,
    folder: TempDir,
}

impl Fpm {
    /// `settings` are more lines for each pool.
    pub fn start(settings: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let programs = fs::read_dir("/usr/sbin").unwrap().map(|entry| entry.unwrap().path());
        let program = programs.filter(|path| path.to_string_lossy().starts_with("/usr/sbin/php-fpm")).max();
        let (file, socket) = (folder.path().join("php-fpm.conf"), folder.path().join("fpm.sock"));
        let (process, address) = launch("php-fpm", folder.path(), |address| {
            let pool =
                format!("pm = static\npm.max_children = 1\npm.status_path = /status\nping.path = /ping\n{settings}");
            let config = format!(
                "[global]\nerror_log = /dev/null\n\
                 [www]\nlisten = {}\nlisten.mode = 0666\n{pool}\n[tcp]\nlisten = {address}\n{pool}\n",
                socket.display()
            );
            fs::write(&file, config).unwrap();
            let mut command = Command::new(program.as_ref().expect("php-fpm is installed"));
            command.args(["--nodaemonize", "--force-stderr", "--allow-to-run-as-root", "--fpm-config"]).arg(&file);
            command
        });
        UnixStream::connect(socket).unwrap();
        Self { process, address, folder }
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("fpm.sock")
    }
}
