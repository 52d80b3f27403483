//! Debian's real php-fpm and nginx, which the built-in pool is held against.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Connection, Process, Reply, Request, wait_for};

/// Neither program can report a port that the system chose, so one is picked, and another if that was taken since.
fn launch(name: &'static str, folder: &Path, mut command: impl FnMut(SocketAddr) -> Command) -> (Process, SocketAddr) {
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

/// The usual set-up for a site with a front controller, on Debian's own snippet for PHP.
pub struct Nginx {
    _process: Process,
    address: SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    pub fn start(root: &Path, fpm: &Fpm) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("nginx.conf");
        // The snippet includes this by a path relative to the config.
        fs::copy("/etc/nginx/fastcgi.conf", folder.path().join("fastcgi.conf")).unwrap();
        let (process, address) = launch("nginx", folder.path(), |address| {
            let config = format!(
                r#"
                daemon off;
                # As root, the workers could not otherwise enter the test's folders. For others it is ignored.
                user root;
                pid nginx.pid;
                error_log stderr notice;
                events {{}}
                http {{
                    include /etc/nginx/mime.types;
                    access_log off;
                    client_body_temp_path body;
                    fastcgi_temp_path fastcgi;
                    proxy_temp_path proxy;
                    scgi_temp_path scgi;
                    uwsgi_temp_path uwsgi;
                    client_max_body_size 64m;
                    absolute_redirect off;
                    server {{
                        listen {address};
                        server_name dig.example.com;
                        root {root};
                        index index.php index.html;
                        location / {{ try_files $uri $uri/ /index.php$is_args$args; }}
                        location ~ /\.(?!well-known/) {{ return 404; }}
                        location ~ \.php(/|$) {{
                            include /etc/nginx/snippets/fastcgi-php.conf;
                            fastcgi_pass unix:{socket};
                        }}
                    }}
                }}
                "#,
                root = root.display(),
                socket = fpm.socket().display()
            );
            fs::write(&file, config).unwrap();
            let mut command = Command::new("/usr/sbin/nginx");
            command.args(["-e", "stderr", "-p"]).arg(folder.path()).arg("-c").arg(&file);
            command
        });
        Self { _process: process, address, _folder: folder }
    }

    #[track_caller]
    pub fn send(&self, request: &Request) -> Reply {
        Connection::open(self.address).unwrap().send(request)
    }
}
