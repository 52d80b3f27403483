//! Debian's real nginx on a free port: with its Lua module, or in front of php-fpm.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::fpm::launch;
use super::{Connection, Fpm, Process, Reply, Request};

pub struct Nginx {
    // Declared before the folder, so that it is dropped while its log still exists.
    pub process: Process,
    pub address: SocketAddr,
    pub folder: TempDir,
}

impl Nginx {
    /// Takes the directives of the `http` block and of its one `server`.
    pub fn with_lua(http: &str, server: &str) -> Self {
        Self::start(&modules(&["ndk_http", "ngx_http_lua"]), &format!("error_log stderr warn; {http}"), server)
    }

    /// The usual set-up for a site with a front controller, on Debian's own snippet for PHP.
    pub fn with_php(root: &Path, fpm: &Fpm) -> Self {
        Self::with_php_and(root, fpm, "")
    }

    /// `more` are further directives for the `server`, in which php-fpm is the upstream `php`.
    pub fn with_php_and(root: &Path, fpm: &Fpm, more: &str) -> Self {
        let server = format!(
            r"server_name dig.example.com;
            root {root};
            {more}
            index index.php index.html;
            location / {{ try_files $uri $uri/ /index.php$is_args$args; }}
            location ~ /\.(?!well-known/) {{ return 404; }}
            location ~ \.php(/|$) {{
                include /etc/nginx/snippets/fastcgi-php.conf;
                fastcgi_pass php;
            }}",
            root = root.display(),
        );
        let http = format!(
            "include /etc/nginx/mime.types; client_max_body_size 64m; absolute_redirect off;
            upstream php {{ server unix:{}; }}",
            fpm.socket().display()
        );
        Self::start("", &http, &server)
    }

    /// Takes all of the `http` block, in which `@PORT@` stands for the port. The folder is nginx's prefix.
    pub fn with_http(folder: TempDir, http: &str) -> Self {
        Self::launch(folder, |folder, address| {
            Self::write_config(folder, &http.replace("@PORT@", &address.port().to_string()));
        })
    }

    /// The files that `with_http` runs on.
    pub fn write_config(folder: &Path, http: &str) {
        write(
            folder,
            &format!(
                "worker_processes 1; {}",
                modules(&["ndk_http", "ngx_http_lua", "ngx_http_echo", "ngx_http_set_misc"])
            ),
            http,
        );
    }

    fn start(main: &str, http: &str, server: &str) -> Self {
        Self::launch(TempDir::new().unwrap(), |folder, address| {
            write(folder, main, &format!("access_log off; {http}\n server {{ listen {address}; {server} }}"));
        })
    }

    fn launch(folder: TempDir, configure: impl Fn(&Path, SocketAddr)) -> Self {
        let (process, address) = launch("nginx", folder.path(), |address| {
            configure(folder.path(), address);
            let mut command = Command::new("/usr/sbin/nginx");
            command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path());
            command
        });
        Self { process, address, folder }
    }

    pub fn connect(&self) -> Connection {
        Connection::open(self.address).unwrap()
    }

    #[track_caller]
    pub fn send(&self, request: &Request) -> Reply {
        self.connect().send(request)
    }
}

fn modules(names: &[&str]) -> String {
    names.iter().map(|name| format!("load_module /usr/lib/nginx/modules/{name}_module.so;")).collect()
}

fn write(folder: &Path, main: &str, http: &str) {
    // Debian's snippet includes this by a path relative to the config.
    fs::copy("/etc/nginx/fastcgi.conf", folder.join("fastcgi.conf")).unwrap();
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|of| format!("{of}_temp_path {of};"));
    // Otherwise root's workers could not enter the test's folders.
    let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
    let config = format!(
        "{main} daemon off; {user} pid nginx.pid; error_log stderr notice; events {{}} http {{ {} {http}\n}}",
        temp_paths.concat()
    );
    fs::write(folder.join("nginx.conf"), config).unwrap();
}
