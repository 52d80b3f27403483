//! A real application: Debian's DokuWiki, with its settings and data in the test's folder.

use std::collections::BTreeMap;
use std::fs;

use regex::Regex;

use super::{md5, noise};
use crate::harness::{Form, Gateway, Reply, Request, Site, percent};

/// Keeps cookies.
struct Visitor<'a>(&'a Gateway, BTreeMap<String, String>);

impl Visitor<'_> {
    fn send(&mut self, request: Request) -> Reply {
        let cookies: Vec<_> = self.1.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let reply = self.0.send(&request.header("Cookie", cookies.join("; ")));
        for cookie in reply.headers("Set-Cookie").into_iter().map(|text| cookie::Cookie::parse(text).unwrap()) {
            self.1.insert(cookie.name().into(), cookie.value().into());
        }
        reply
    }

    /// Posts a form, and follows the redirect that must answer it.
    #[track_caller]
    fn submit(&mut self, fields: &[(&str, &str)]) -> String {
        let body: Vec<_> = fields.iter().map(|(name, value)| format!("{name}={}", percent(value))).collect();
        let request = Request::post("/doku.php", body.join("&"));
        let reply = self.send(request.header("Content-Type", "application/x-www-form-urlencoded"));
        assert_eq!(reply.status, 302, "{}", reply.text());
        let target = reply.header("Location").unwrap().strip_prefix("http://dig.example.com").unwrap();
        self.send(Request::get(target.split('#').next().unwrap())).ok()
    }
}

#[track_caller]
fn hidden_field(page: &str, name: &str) -> String {
    Regex::new(&format!(r#"name="{name}" value="([^"]*)""#)).unwrap().captures(page).expect(name)[1].into()
}

fn start_wiki() -> Gateway {
    let site = Site::with_workers(2).root("/usr/share/dokuwiki").route("gzip = true");
    let (settings, data) = (site.path("settings"), site.path("data"));
    for folder in "pages attic media media_attic meta media_meta cache index locks tmp log".split(' ') {
        fs::create_dir_all(data.join(folder)).unwrap();
    }
    let local = format!(
        "<?php $conf['savedir'] = '{}'; $conf['useacl'] = 1; $conf['userewrite'] = 2;
         $conf['dnslookups'] = 0; $conf['updatecheck'] = 0;",
        data.display()
    );
    // Debian links the templates and plugins in from /var/lib.
    site.pool(&format!("follow_symlinks = true\nini = {{ auto_prepend_file = '{}/place.php' }}", settings.display()))
        .file("../settings/place.php", "<?php define('DOKU_CONF', __DIR__ . '/');")
        .file("../settings/local.php", local)
        .file("../settings/acl.auth.php", "* @ALL 1\n* @user 8\n")
        .file("../settings/users.auth.php", format!("editor:{}:Test Editor:editor@example.com:user\n", md5(b"s3cret")))
        .start()
}

#[test]
#[ignore = "needs php-cgi and dokuwiki"]
fn a_user_logs_in_edits_a_page_and_uploads_a_file() {
    let gateway = start_wiki();
    let mut editor = Visitor(&gateway, BTreeMap::new());
    let login = editor.send(Request::get("/doku.php/notes?do=login")).ok();
    assert!(!login.contains("Test Editor"));
    let page = editor.submit(&[("id", "notes"), ("do", "login"), ("u", "editor"), ("p", "s3cret")]);
    assert!(page.contains("Test Editor"), "{page}");

    let form = editor.send(Request::get("/doku.php/notes?do=edit")).ok();
    let (token, check) = (hidden_field(&form, "sectok"), hidden_field(&form, "changecheck"));
    let text = "Some **bold** words, 中文 too.";
    editor.submit(&[
        ("id", "notes"),
        ("sectok", &token),
        ("changecheck", &check),
        ("wikitext", text),
        ("do[save]", "1"),
    ]);
    assert!(gateway.get("/doku.php/notes").ok().contains("Some <strong>bold</strong> words, 中文 too."));
    assert_eq!(fs::read_to_string(gateway.path("data/pages/notes.txt")).unwrap(), text);

    let file = noise(700_000);
    let upload = Form::default().field("sectok", &token).field("ns", "").file("upload", "report.pdf", &file);
    editor.send(upload.post("/lib/exe/mediamanager.php")).ok();
    let download = gateway.get("/lib/exe/fetch.php/report.pdf");
    assert!(download.status == 200 && download.body == file, "{}", download.status);

    for (target, kind) in [("/lib/exe/css.php", "text/css"), ("/lib/tpl/dokuwiki/images/logo.png", "image/png")] {
        let reply = gateway.get(target);
        assert!(reply.status == 200 && reply.header("Content-Type").unwrap().starts_with(kind), "{target}");
    }
    assert_eq!(gateway.get("/.htaccess").status, 404);
}
