//! Runs the configs in `tests/import` on nginx, and what is imported from them on the gateway.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use tempfile::TempDir;

use crate::harness::{Connection, Fpm, Nginx, Process, Reply, Request, Signal, beacongate, copy_tree, tree, wait_for};

const POOL: &str = "env[POOL] = $pool\nphp_admin_value[memory_limit] = 77M\nphp_value[precision] = 9 ; digits\n";
const UPSTREAM: &str = r#"location / { default_type text/plain; content_by_lua_block {
    ngx.req.read_body()
    ngx.header["X-Internal"] = "yes"
    ngx.say(ngx.var.request_method, " ", ngx.var.request_uri, " ", ngx.req.get_body_data())
    for name in ("host cookie x_real_ip x_forwarded_for x_forwarded_proto"):gmatch("%S+") do
        ngx.say(name, ": ", ngx.var["http_" .. name])
    end
} }"#;

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/import").join(name)
}

fn prepare(config: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    // A gateway that runs as root sends only what `nobody` could read.
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
    copy_tree(&source("files"), folder.path());
    fs::create_dir(folder.path().join("logs")).unwrap();
    if config.contains("ssl_certificate") {
        let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=example.com \
            -keyout key.pem -out cert.pem";
        let made = Command::new("openssl").args(arguments.split(' ')).current_dir(&folder).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    folder
}

/// A site's `listen` has to name its port, so one is picked, and another if that was taken since.
fn start_imported(folder: &Path, http: &str, fpm: Option<&Path>) -> (Process, u16) {
    loop {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let (input, output) = (folder.join("nginx.conf"), folder.join(format!("{port}.toml")));
        Nginx::write_config(folder, &http.replace("@PORT@", &port.to_string()));
        let mut import = beacongate();
        import.args(["import", "--nginx"]).arg(input).arg("--output").arg(&output);
        let imported = import.args(fpm.iter().flat_map(|file| ["--php-fpm".as_ref(), *file])).output().unwrap();
        let said = [imported.stdout, imported.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
        let text = fs::read_to_string(&output).unwrap_or_default();
        assert!(said.contains("is valid"), "{said}\n{text}");
        fs::write(&output, text + "\n[journal]\nmemory_dir = 'memory'\nspill_dir = 'spill'\n").unwrap();

        let mut gateway = Process::spawn("gateway", beacongate().args(["serve", "--config"]).arg(output), folder);
        let is_up = wait_for("the gateway to listen", || {
            if gateway.log().contains(" ready\n") { Some(true) } else { (!gateway.is_running()).then_some(false) }
        });
        if is_up {
            return (gateway, port);
        }
        assert!(gateway.log().contains("already in use"), "the gateway exited as it started");
    }
}

/// `case` is what follows the status on a `#>` line.
fn send(case: &str, port: u16) -> Option<Reply> {
    let (start, fields) = case.split_once(" | ").unwrap_or((case, ""));
    let (method, target) = start.split_once(' ').unwrap();
    let mut fields: BTreeMap<_, _> = fields.split(" | ").filter_map(|field| field.split_once(": ")).collect();
    let (to, host) = (fields.remove("to").unwrap_or("127.0.0.1"), fields.remove("Host").unwrap_or("dig.example.com"));
    if to.starts_with("https://") {
        let arguments = ["-sk", "--noproxy", "*", "-H", &format!("Host: {host}"), "-w", "%{stderr}%{http_code}"];
        let got = Command::new("curl").args(arguments).arg(format!("{to}:{port}{target}")).output().unwrap();
        let status = String::from_utf8(got.stderr).unwrap().parse().unwrap();
        return Some(Reply { status, headers: Vec::new(), body: got.stdout });
    }
    let request = fields.remove("body").map_or(Request::new(method, target), |body| Request::post(target, body));
    let request = fields.into_iter().fold(request.host(host), |request, (name, value)| request.header(name, value));
    Connection::open(SocketAddr::new(to.parse().unwrap(), port)).unwrap().try_send(&request).ok()
}

/// A reply without what `docs/import.md` lists as differing.
fn describe(reply: Option<Reply>, port: u16) -> String {
    let Some(mut reply) = reply else { return "0 ".into() };
    if reply.lists("Content-Encoding", "gzip") {
        let packed = std::mem::take(&mut reply.body);
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut reply.body).unwrap();
    }
    let text = reply.text();
    let is_refusal = reply.status >= 400 && reply.lists("Cache-Control", "no-store");
    let is_status_page =
        is_refusal || text.contains("<center>nginx") || text.starts_with(&format!("{} ", reply.status));
    let is_gif = text.starts_with("GIF89a");
    let mut lines = Vec::new();
    for (name, value) in &reply.headers {
        let name = name.to_ascii_lowercase();
        let value = match name.as_str() {
            "server" | "date" | "connection" | "content-length" | "transfer-encoding" | "etag" | "last-modified" => {
                continue;
            }
            "accept-ranges" | "vary" | "allow" => continue,
            "content-type" | "cache-control" if is_status_page => continue,
            "expires" if value.contains(" 1970 ") || value.contains(" 2037 ") => value.clone(),
            "expires" => "by the clock".into(),
            "location" => value.replace(&format!("http://dig.example.com:{port}"), ""),
            _ => value.clone(),
        };
        lines.push((name, value));
    }
    lines.sort_by(|a, b| a.0.cmp(&b.0));
    let body = if is_status_page || is_gif { "" } else { &text };
    format!("{} {lines:?} {body:?} {is_gif}", reply.status)
}

/// Without times, and without the sizes of pages that each server words for itself.
fn logs(folder: &Path) -> BTreeMap<String, Vec<String>> {
    let (time, size) =
        (Regex::new(r"\[\d\d/[^]]+\]").unwrap(), Regex::new(r#"(" [345]\d\d|long.*" 200) \d+"#).unwrap());
    let lines = |path: &PathBuf| {
        let text = fs::read_to_string(path).unwrap();
        text.lines().map(|line| size.replace(&time.replace(line, "[time]"), "$1").into_owned()).collect()
    };
    tree(&folder.join("logs"))
        .iter()
        .map(|path| (path.file_name().unwrap().display().to_string(), lines(path)))
        .collect()
}

fn run(name: &str, imports_pool: bool) {
    let mut http = fs::read_to_string(source(name)).unwrap();
    let upstream = http.contains("@UPSTREAM@").then(|| Nginx::with_lua("", UPSTREAM));
    let fpm = http.contains("@FPM@").then(|| Fpm::start(POOL));
    if let Some(upstream) = &upstream {
        http = http.replace("@UPSTREAM@", &upstream.address.to_string());
    }
    let (theirs, ours) = (prepare(&http), prepare(&http));
    let pool_file = ours.path().join("pool.conf");
    if let Some(fpm) = &fpm {
        let (socket, user) = (fpm.socket().display().to_string(), rustix::process::geteuid().as_raw());
        let pool = format!("[www]\nlisten = {socket}\nuser = {user}\npm = static\npm.max_children = 1\n{POOL}");
        fs::write(&pool_file, pool).unwrap();
        http = http.replace("@FPM@", &socket);
    }
    let mut nginx = Nginx::with_http(theirs, &http);
    let (mut gateway, port) = start_imported(ours.path(), &http, imports_pool.then_some(&pool_file));

    let cases: Vec<_> = http.lines().filter_map(|line| line.strip_prefix("#> ")?.split_once(' ')).collect();
    let ask = |port| Vec::from_iter(cases.iter().map(|(_, case)| describe(send(case, port), port)));
    let expected = ask(nginx.address.port());
    // An imported pool has to do without php-fpm.
    let _kept = fpm.filter(|_| !imports_pool);
    let mut differences = String::new();
    for (((status, case), expected), got) in cases.iter().zip(expected).zip(ask(port)) {
        if got != expected || !expected.starts_with(&format!("{status} ")) {
            differences += &format!("{status} {case}\n    nginx: {expected}\n  gateway: {got}\n");
        }
    }
    // Each writes all its lines before it ends.
    for (process, signal) in [(&mut nginx.process, Signal::QUIT), (&mut gateway, Signal::TERM)] {
        process.signal(signal);
        process.wait();
    }
    let (expected, mut got) = (logs(nginx.folder.path()), logs(ours.path()));
    assert_eq!(got.remove("rejected.jsonl").unwrap_or_default(), [""; 0], "a script has failed");
    assert!(expected.values().all(|lines| !lines.is_empty()));
    assert!(got.keys().eq(expected.keys()), "{differences}{expected:#?}{got:#?}");
    for (expected, got) in expected.values().zip(got.values()) {
        let end = ["(the end)".to_owned()];
        let mut pairs = expected.iter().chain(&end).zip(got.iter().chain(&end));
        if let Some((expected, got)) = pairs.find(|(expected, got)| expected != got) {
            differences += &format!("a log\n    nginx: {expected}\n  gateway: {got}\n");
        }
    }
    assert!(!cases.is_empty() && differences.is_empty(), "{differences}");
}

#[test]
fn a_script_that_fails_leaves_only_log_lines_in_the_access_log() {
    let folder = prepare("");
    let http = r#"log_format short "$uri $status"; server { listen 127.0.0.1:@PORT@; access_log logs/a.log short;
        location /one { empty_gif; log_by_lua_block { error("broken") } }
        location /two { access_log logs/a.log short if=$arg_a; empty_gif; log_by_lua_block { error("broken") } } }"#;
    let (mut gateway, port) = start_imported(folder.path(), http, None);
    for case in ["GET /one?a=1", "GET /two?a=1"] {
        assert_eq!(send(case, port).unwrap().status, 200);
    }
    gateway.signal(Signal::TERM);
    gateway.wait();
    let logs = logs(folder.path());
    assert!(
        logs["a.log"].contains(&"/one 200".into()) && logs["a.log"].iter().all(|line| line.ends_with(" 200")),
        "{logs:?}"
    );
    assert_eq!(logs["rejected.jsonl"].iter().filter(|line| line.contains("script_error")).count(), 2, "{logs:?}");
}

macro_rules! configs {
    ($($test:ident: $file:literal, $imports_pool:literal;)*) => {$(
        #[test]
        #[ignore = "needs nginx with its Lua, echo and set-misc modules, php-fpm, php-cgi, openssl and curl"]
        fn $test() {
            run($file, $imports_pool);
        }
    )*};
}

configs! {
    a_pixel_that_logs_by_subrequest_matches_nginx: "pixel.conf", false;
    a_static_site_matches_nginx: "static.conf", false;
    locations_are_chosen_as_in_nginx: "locations.conf", false;
    servers_are_chosen_by_listener_and_name_as_in_nginx: "servers.conf", false;
    headers_and_limits_are_inherited_as_in_nginx: "headers.conf", false;
    access_rules_act_when_and_how_they_do_in_nginx: "access.conf", false;
    rewrites_and_conditions_match_nginx: "rewrites.conf", false;
    maps_and_conditional_logs_match_nginx: "maps.conf", false;
    scripts_run_in_the_phases_that_they_have_in_nginx: "scripts.conf", false;
    error_pages_match_nginx: "errors.conf", false;
    upstreams_get_what_nginx_sends_them: "proxy.conf", false;
    a_php_site_with_its_pool_imported_matches_nginx: "php.conf", true;
    a_php_site_that_keeps_php_fpm_matches_nginx: "php.conf", false;
}
