//! Debian's real Laravel answers alike behind nginx + php-fpm, in a classic pool and in a resident one.

use std::fs;
use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use super::{md5, noise};
use crate::harness::{Form, Fpm, Gateway, Nginx, Reply, Request, Site, copy_tree};

struct Servers {
    nginx: Nginx,
    gateways: [Gateway; 2],
    _fpm: Fpm,
    _app: TempDir,
}

type Send<'a> = &'a dyn Fn(&Request) -> Reply;

impl Servers {
    fn start() -> Self {
        let app = TempDir::new().unwrap();
        copy_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/php"), app.path());
        fs::create_dir(app.path().join("laravel/storage")).unwrap();
        let (root, fpm) = (app.path().join("laravel/public"), Fpm::start(""));
        let worker = format!("worker = {:?}", app.path().join("laravel/worker.php"));
        let gateways = ["front_controller = 'index.php'", &worker]
            .map(|mode| Site::with_workers(1).root(&root).pool(mode).start());
        Self { nginx: Nginx::with_php(&root, &fpm), gateways, _fpm: fpm, _app: app }
    }

    /// Plays a visit on each server, checks that the replies agree, and returns nginx's.
    #[track_caller]
    fn agree(&self, visit: impl Fn(Send) -> Vec<Reply>) -> Vec<Reply> {
        let outline = |reply: &Reply| {
            let headers =
                ["Content-Type", "Location", "Cache-Control"].map(|name| reply.header(name).map(String::from));
            (reply.status, headers, reply.headers("Set-Cookie").len(), reply.text())
        };
        let expected = visit(&|request| self.nginx.send(request));
        for (gateway, mode) in self.gateways.iter().zip(["classic", "resident"]) {
            let got: Vec<_> = visit(&|request| gateway.send(request)).iter().map(outline).collect();
            assert_eq!(got, expected.iter().map(outline).collect::<Vec<_>>(), "{mode}");
        }
        expected
    }
}

fn form(target: &str, body: &str) -> Request {
    Request::post(target, body).header("Content-Type", "application/x-www-form-urlencoded")
}

#[test]
#[ignore = "needs php-laravel-framework, php-cli, php-cgi, php-fpm and nginx"]
fn forms_uploads_streams_and_errors_are_the_same_in_both_modes() {
    let content = noise(300_000);
    let requests = [
        form("/input?page=2", "user[name]=+J%C3%BCrgen+&tags[]=a&tags[]=b&empty="),
        Form::default().file("files[]", "a b.bin", &content).file("files[]", "empty", b"").post("/upload"),
        Request::get("/stream"),
        Request::get("/fail").header("Accept", "application/json"),
        Request::get("/hello/w%C3%B6rld"),
        Request::get("/none").header("Accept", "application/json"),
        Request::post("/input", r#"{"a":[1,{"b":null}]}"#).header("Content-Type", "application/json"),
        form("/input", "_method=PUT&a=1"),
        Form::default().field("a[b]", "1").field("c", "two\r\nlines").post("/input"),
    ];
    let replies = Servers::start().agree(|send| requests.iter().map(send).collect());
    assert_eq!(
        replies[0].json()[2],
        json!({"user": {"name": "Jürgen"}, "tags": ["a", "b"], "empty": null, "page": "2"})
    );
    assert_eq!(replies[1].json()[0], json!(["a b.bin", "application/octet-stream", 300_000, md5(&content)]));
    assert_eq!(replies[2].ok(), "line 1\nline 2\nline 3\n");
    assert_eq!([3, 4, 5].map(|index| replies[index].status), [500, 200, 404]);
}

#[test]
#[ignore = "needs php-laravel-framework, php-cli, php-cgi, php-fpm and nginx"]
fn sessions_and_redirects_are_the_same_in_both_modes_and_keep_users_apart() {
    let replies = Servers::start().agree(|send| {
        let mut replies = vec![send(&form("/login", "user=first")), send(&form("/login", "user=second"))];
        for login in [0, 1, 0] {
            let cookie = replies[login].cookie("session").unwrap().stripped().to_string();
            replies.push(send(&Request::get("/me").header("Cookie", cookie)));
        }
        replies.push(send(&Request::get("/me")));
        replies
    });
    assert_eq!((replies[0].status, replies[0].header("Location")), (302, Some("http://dig.example.com/me")));
    let seen: Vec<_> = replies[2..].iter().map(Reply::json).collect();
    let welcomed = |user| json!({"user": user, "notice": "Welcome"});
    assert_eq!(seen, [welcomed("first"), welcomed("second"), json!({"user": "first"}), json!([])]);
}
