//! Sends the same requests to the gateway and to nginx with php-fpm, on one root, and compares what comes back.

use serde_json::{Map, Value, json};

use super::noise;
use crate::harness::{Config, Form, Fpm, Gateway, Nginx, Reply, Request, Site};

const DUMP: &str = "array_walk($_FILES, function (&$file) { $file['tmp_name'] = md5_file($file['tmp_name']); });
    header('Content-Type: application/json');
    echo json_encode(['server' => $_SERVER, 'get' => $_GET, 'post' => $_POST, 'cookie' => $_COOKIE, 'files' => $_FILES,
        'input' => md5_file('php://input'), 'folder' => getcwd()], JSON_INVALID_UTF8_SUBSTITUTE);";

/// These differ from one request or server to the next, so they need only be there.
const VARYING: &[&str] = &["REQUEST_TIME", "REQUEST_TIME_FLOAT", "REMOTE_PORT", "SERVER_PORT", "SERVER_SOFTWARE"];
/// docs/php.md lists these differences.
const ONLY_OURS: &[&str] = &["BEACONGATE_REQUEST_ID"];
const HEADERS: &[&str] = &[
    "Content-Type",
    "Location",
    "Set-Cookie",
    "Cache-Control",
    "Expires",
    "Pragma",
    "WWW-Authenticate",
    "Content-Disposition",
    "Content-Range",
    "X-Accel-Buffering",
    "X-Own",
    "Status",
];

struct Pair {
    gateway: Gateway,
    nginx: Nginx,
    _fpm: Fpm,
}

impl Pair {
    fn start(site: Site) -> Self {
        Self::start_with(site, "", "")
    }

    /// With more directives for nginx's `server`, and more lines for php-fpm's pool.
    fn start_with(site: Site, server: &str, pool: &str) -> Self {
        let site = ["index.php", "dump.php", "blog/index.php", "a b/é.php"]
            .iter()
            .fold(site, |site, name| site.script(name, DUMP));
        let fpm = Fpm::start(pool);
        let nginx = Nginx::with_php_and(&site.path("www"), &fpm, server);
        Self { gateway: site.pool("front_controller = 'index.php'").start(), nginx, _fpm: fpm }
    }

    /// Checks that both answer with `status`, and alike.
    #[track_caller]
    fn assert_alike(&self, status: u16, request: &Request) {
        let head = String::from_utf8_lossy(&request.head()).into_owned();
        let (ours, theirs) = (self.gateway.send(request), self.nginx.send(request));
        assert_eq!((ours.status, theirs.status), (status, status), "{head}");
        if theirs.text().contains("<center>nginx") {
            // A page of nginx's own.
            return assert_eq!(ours.header("Location"), theirs.header("Location"), "{head}");
        }
        let (ours, mut theirs) = (facts(&ours, ONLY_OURS), facts(&theirs, &[]));
        // Debian's snippet passes an empty one where there is none.
        theirs.retain(|name, value| name != "PATH_INFO" || value != "");
        // nginx passes on the framing of a body that it has already taken apart.
        if theirs.remove("HTTP_TRANSFER_ENCODING").is_some() {
            theirs.insert("HTTP_CONTENT_LENGTH".into(), theirs["CONTENT_LENGTH"].clone());
        }
        let differing = ours.keys().chain(theirs.keys()).filter(|&name| ours.get(name) != theirs.get(name));
        let differences: Vec<_> = differing.map(|name| (name, ours.get(name), theirs.get(name))).collect();
        assert!(differences.is_empty(), "{head}(name, ours, theirs): {differences:?}");
    }
}

/// The headers and the body. A dump is taken apart, so that a difference is named.
fn facts(reply: &Reply, own_variables: &[&str]) -> Map<String, Value> {
    let mut facts =
        serde_json::from_slice(&reply.body).unwrap_or_else(|_| Map::from_iter([("body".into(), json!(reply.body))]));
    if let Some(Value::Object(mut variables)) = facts.remove("server") {
        own_variables.iter().for_each(|&name| assert!(variables.remove(name).is_some(), "no {name}"));
        VARYING.iter().for_each(|&name| *variables.get_mut(name).expect(name) = Value::Null);
        facts.extend(variables);
    }
    facts.extend(HEADERS.iter().map(|&name| (name.into(), json!(reply.headers(name)))));
    facts
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn forms_uploads_and_headers_look_the_same_to_a_script() {
    let pair = Pair::start(Site::with_workers(1));
    let form =
        |body: &str| Request::post("/dump.php?q=1", body).header("Content-Type", "application/x-www-form-urlencoded");
    let upload = |length| {
        Form::default().field("a[]", "1").field("a[]", "é").file("f", "x y.bin", &noise(length)).post("/dump.php")
    };
    let requests = [
        Request::get("/dump.php?a=1&b[]=2&b[]=%C3%A9&c=x+y&d.e=%zz&&="),
        Request::get("/dump.php?"),
        Request::get("/dump.php?-s"),
        Request::get("/dump.php").http_1_0(),
        Request::get("/dump.php").header("Cookie", "a=1; b=x%20y").header("X-Empty", "").header("X-Bytes", b"\xff\xfe"),
        Request::get("/dump.php").header("Authorization", "Basic YW5uOnMzY3JldA=="),
        Request::get("/dump.php").header("Authorization", "Bearer token").header("X_Under", "1"),
        Request::new("HEAD", "/dump.php"),
        Request::new("DELETE", "/dump.php/7"),
        Request::new("OPTIONS", "/dump.php"),
        Request::new("PROPFIND", "/dump.php/dav/"),
        form("a=1&b[x]=%26&c=%E4%B8%AD"),
        form(""),
        form(&format!("long={}", "x".repeat(300_000))),
        Request::post("/dump.php", r#"{"a":1}"#).header("Content-Type", "application/json"),
        Request::post("/dump.php", noise(200_000)),
        upload(10),
        upload(1_500_000),
        form("a=1&b=2").chunked(),
        upload(300_000).chunked(),
    ];
    requests.iter().for_each(|request| pair.assert_alike(200, request));
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn odd_paths_lead_to_the_same_place() {
    let site =
        Site::with_workers(1).script("uploads/evil.jpg", DUMP).file(".env", "").file("docs/index.html", "manual");
    let pair = Pair::start(site.file("blog/.git/config", "").file("a.css", "p {}").file(".well-known/a.txt", "known"));
    let cases: [(u16, &[&str]); 5] = [
        (200, &["/", "/?a=1", "/blog/", "/shop/item/7?a=1&b=2", "/shop/caf%C3%A9", "/a%20b/%C3%A9.php", "/dump.phpx"]),
        (200, &["/dump.php/", "/dump.php/a/b.php?c", "/dump.php/a%20b/%3F/%25", "/dump.php/a+b;c", "/%64ump.php"]),
        (200, &["//dump.php", "/blog/../dump.php", "/./dump.php", "/docs/", "/a.css", "/.well-known/a.txt"]),
        (404, &["/none.php", "/none.php/a", "/uploads/evil.jpg/x.php", "/.env", "/blog/.git/config"]),
        (400, &["/../dump.php", "/%2e%2e/dump.php", "/dump.php%00.jpg"]),
    ];
    for (status, targets) in cases {
        targets.iter().for_each(|target| pair.assert_alike(status, &Request::get(target)));
    }
    pair.assert_alike(301, &Request::get("/blog?a=1"));
    pair.assert_alike(405, &Request::post("/a.css", "x"));
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn redirects_errors_and_headers_come_back_the_same() {
    let scripts = [
        (302, "header('Location: /there?a=1');"),
        (301, "header('Location: https://example.com/', true, 301); echo 'moved';"),
        (303, "http_response_code(303); header('Location: next.php');"),
        (404, "header('HTTP/1.1 404 Gone Fishing'); echo 'own page';"),
        (401, "header('WWW-Authenticate: Basic realm=\"a\"');"),
        (204, "http_response_code(204);"),
        (304, "http_response_code(304);"),
        (500, "throw new Exception();"),
        (500, "this is not PHP"),
        (200, "setcookie('a', 'x y', ['path' => '/', 'httponly' => true]); setcookie('b', '2');"),
        (
            200,
            "header('X-Own: 1'); header('X-Own: 2', false); header('Content-Type: image/png'); echo \"\\0\\xff\\r\\n\\r\\n\";",
        ),
        (200, "foreach (range(1, 50) as $i) send(str_repeat($i, 3000));"),
        (200, "header('no-cache'); echo 'page';"),
        (200, "header('X(a): 1'); echo 'page';"),
        (200, "header('Content-Length: '); echo 'page';"),
        (200, "header(\"X-Odd: a\\x01b\\x7f\"); echo 'page';"),
        (200, "header('X-Accel-Buffering: no'); echo 'page';"),
        (
            200,
            "echo (int) str_contains($_SERVER['SERVER_SOFTWARE'], 'nginx'); // WordPress's test for clean permalinks",
        ),
        (200, "echo 'early'; fastcgi_finish_request(); echo 'late';"),
        (302, "header('Location: /done'); fastcgi_finish_request(); echo 'late';"),
    ];
    let numbered = || scripts.iter().enumerate();
    let pair = Pair::start(
        numbered().fold(Site::with_workers(1), |site, (i, (_, code))| site.script(&format!("{i}.php"), code)),
    );
    numbered().for_each(|(i, &(status, _))| pair.assert_alike(status, &Request::get(&format!("/{i}.php"))));
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn a_session_lives_and_ends_the_same() {
    let code = "session_start(['save_path' => dirname(__DIR__) . '/marks']);
        $_SESSION['visits'] = ($_SESSION['visits'] ?? 0) + 1;
        echo $_SESSION['visits'];
        if (isset($_GET['end'])) session_destroy();";
    let pair = Pair::start(Site::with_workers(1).script("visit.php", code));
    let visit = |send: &dyn Fn(&Request) -> Reply| {
        let first = send(&Request::get("/visit.php"));
        let id = first.cookie("PHPSESSID").unwrap().value().to_owned();
        let later = ["/visit.php", "/visit.php?end", "/visit.php"]
            .map(|target| send(&Request::get(target).header("Cookie", format!("PHPSESSID={id}"))));
        let replies: Vec<_> = [first].into_iter().chain(later).collect();
        assert_eq!(replies.iter().map(Reply::ok).collect::<Vec<_>>(), ["1", "2", "3", "1"]);
        json!(replies.iter().map(|reply| facts(reply, &[])).collect::<Vec<_>>()).to_string().replace(&id, "ID")
    };
    assert_eq!(visit(&|request| pair.gateway.send(request)), visit(&|request| pair.nginx.send(request)));
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn a_dot_that_names_no_file_reaches_the_script() {
    // Outranks the rule that hides every path with a dot step.
    let server = r"location ~ ^/dump\.php/ { include /etc/nginx/snippets/fastcgi-php.conf; fastcgi_pass php; }
        location ~ ^/(wiki|realm)/ { try_files $uri /index.php$is_args$args; }";
    let pair = Pair::start_with(Site::with_workers(1), server, "");
    for target in ["/dump.php/dav/.gitignore", "/wiki/.NET", "/realm/.well-known/x"] {
        pair.assert_alike(200, &Request::get(target));
    }
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn linked_storage_and_assets_with_php_in_their_names_are_sent() {
    let site = Site::with_workers(1).file("../storage/a.css", "p {}").link("storage", "../storage");
    let pair = Pair::start(site.file("jquery.inc.css", "a {}").file("logo.php.png", "image"));
    for target in ["/storage/a.css", "/jquery.inc.css", "/logo.php.png"] {
        pair.assert_alike(200, &Request::get(target));
    }
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn trace_and_connect_reach_no_script() {
    let pair = Pair::start(Site::with_workers(1));
    for method in ["TRACE", "CONNECT"] {
        pair.assert_alike(405, &Request::new(method, "/dump.php"));
    }
    assert!(pair.gateway.send(&Request::new("TRACE", "/")).lists("Allow", "GET"));
    assert_eq!(pair.gateway.pool_figure("accepted conn"), 0);
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn expressions_in_ini_values_are_evaluated() {
    for (table, kind) in [("ini", "php_value"), ("admin_ini", "php_admin_value")] {
        for level in ["E_ALL & ~8192", "32767 ^ (8 | E_WARNING)"] {
            let site = Site::with_workers(1).pool(&format!("{table} = {{ error_reporting = '{level}' }}"));
            let site = site.script("level.php", "echo 'level ', error_reporting();");
            let pair = Pair::start_with(site, "", &format!("{kind}[error_reporting] = {level}"));
            pair.assert_alike(200, &Request::get("/level.php"));
        }
    }
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn x_accel_redirect_has_the_internal_route_answer() {
    let code =
        "header('X-Accel-Redirect: ' . $_GET['to']); header('Content-Type: application/pdf'); header('X-Own: 1');
        header('Content-Disposition: attachment'); header('Cache-Control: private'); setcookie('a', '1');
        setcookie('b', '2'); header('Content-Length: 4'); http_response_code(201); echo 'lost';";
    let route = "prefix = '/files/'\ncontent = 'static'\nalias = 'private'\ninternal = true";
    let site = Site::with_workers(1).on(Config::new().route(route)).file("../private/a b.bin", noise(100_000));
    let site = site
        .script("get.php", code)
        .script("next.php", "echo $_SERVER['REQUEST_METHOD'], ' ', $_SERVER['QUERY_STRING'];");
    let server = format!("location /files/ {{ internal; alias {}/; }}", site.path("private").display());
    let pair = Pair::start_with(site, &server, "");
    let target = "/get.php?to=/files/a%2520b.bin";
    pair.assert_alike(200, &Request::get(target));
    pair.assert_alike(200, &Request::new("HEAD", target));
    pair.assert_alike(200, &Request::post(target, noise(2_000_000)));
    pair.assert_alike(206, &Request::get(target).header("Range", "bytes=70000-70009"));
    assert_eq!(pair.gateway.send(&Request::post("/get.php?to=/next.php?a=1", "x")).ok(), "GET a=1");
    for target in ["/files/a%20b.bin", "/get.php?to=/files/none", "/get.php?to=/files/../next.php"] {
        pair.assert_alike(404, &Request::get(target));
    }
}

#[test]
#[ignore = "needs php-cgi, php-fpm and nginx"]
fn a_silent_script_costs_its_client_a_504() {
    let site = Site::with_workers(1).pool("read_timeout = '500ms'");
    let pair = Pair::start_with(site, "fastcgi_read_timeout 500ms;", "");
    pair.assert_alike(504, &Request::get("/hold.php?silent"));
    pair.gateway.open_gate("silent");
}
