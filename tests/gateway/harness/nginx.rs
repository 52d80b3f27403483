//! Debian's real nginx with its Lua module, as one process on a free port.

use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{Connection, Process, wait_for};

pub struct Nginx {
    // Declared before the folder, so that it is dropped while its log still exists.
    pub process: Process,
    address: SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    /// Takes the directives of the `http` block and of its one `server`.
    pub fn start(http: &str, server: &str) -> Self {
        wait_for("nginx to get a port", || Self::try_start(http, server))
    }

    /// nginx cannot choose a port, and another test may take the one that was free a moment ago.
    fn try_start(http: &str, server: &str) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|of| format!("{of}_temp_path {of};"));
        let config = format!(
            "load_module /usr/lib/nginx/modules/ndk_http_module.so;
             load_module /usr/lib/nginx/modules/ngx_http_lua_module.so;
             daemon off; master_process off; pid nginx.pid; error_log stderr warn;
             events {{}}
             http {{ access_log off; {} {http}\n server {{ listen {address}; {server} }} }}",
            temp_paths.concat()
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("nginx");
        // Debian keeps it off an ordinary user's path.
        command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_default()));
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
        let mut process = Process::spawn("nginx", &mut command, folder.path());
        let is_listening = wait_for("nginx to listen", || {
            if process.log().contains("Address already in use") {
                return Some(false);
            }
            assert!(process.is_running(), "nginx exited as it started");
            folder.path().join("nginx.pid").exists().then_some(true)
        });
        is_listening.then_some(Self { process, address, _folder: folder })
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address).unwrap()
    }
}
