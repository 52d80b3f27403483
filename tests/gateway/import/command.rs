//! What `import` reads, writes, says and refuses.

use std::fs;

use tempfile::TempDir;

use crate::harness::beacongate;

struct Outcome {
    code: Option<i32>,
    said: String,
    /// With `DIR` for the folder.
    written: Option<String>,
}

fn import(files: &[(&str, &str)], more: &[&str]) -> Outcome {
    let folder = TempDir::new().unwrap();
    let top = folder.path().to_str().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("DIR", top)).unwrap();
    }
    let arguments = ["import", "--nginx", files[0].0, "--output", "out.toml"];
    let output = beacongate().args(arguments).args(more).current_dir(&folder).output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap().replace(top, "DIR");
    let written = fs::read_to_string(folder.path().join("out.toml")).ok().map(|text| text.replace(top, "DIR"));
    Outcome { code: output.status.code(), said, written }
}

impl Outcome {
    #[track_caller]
    fn assert_wrote(&self, parts: &[&str]) {
        assert_eq!(self.code, Some(0), "{}", self.said);
        let written = self.written.as_ref().unwrap();
        parts.iter().for_each(|part| assert!(written.contains(part), "{part:?} is not in:\n{written}"));
    }

    #[track_caller]
    fn assert_refused(&self, parts: &[&str]) {
        assert_eq!((self.code, &self.written), (Some(1), &None), "{}", self.said);
        parts.iter().for_each(|part| assert!(self.said.contains(part), "{part:?} is not in:\n{}", self.said));
    }
}

const SERVER: &str = "server { listen 127.0.0.1:8080; access_log off; return 204; }";

#[test]
fn an_existing_file_is_never_overwritten() {
    let outcome = import(&[("nginx.conf", SERVER), ("out.toml", "mine")], &[]);
    assert_eq!((outcome.code, outcome.written.as_deref()), (Some(1), Some("mine")));
    assert!(outcome.said.contains("out.toml as a new file"), "{}", outcome.said);
}

#[test]
fn every_refusal_names_its_file_and_line_and_nothing_is_written() {
    let site = "server {
        server_name ~^a;
        auth_basic closed;
        location ~ ^/(?=a)b { }
        location /a { return 200 $ssl_cipher; }
        location /b { proxy_pass http://$arg_to; }
        location /c { if (-x /bin/sh) { return 204; } }
        location /d { expires; }
        location /e { fastcgi_pass 127.0.0.1:9000; fastcgi_param SCRIPT_FILENAME $request_filename; }
    }";
    let outcome = import(&[("nginx.conf", "http { include sites/*; }\nstream { }"), ("sites/a", site)], &[]);
    let names = ["server_name", "auth_basic", "location", "return", "proxy_pass", "if", "expires", "fastcgi_pass"];
    for (line, name) in (2..).zip(names) {
        outcome.assert_refused(&[&format!("DIR/sites/a:{line}: {name}: "), "DIR/nginx.conf:2: stream: "]);
    }
}

#[test]
fn a_broken_config_is_refused_with_its_cause() {
    for (text, cause) in [
        ("http {\nserver {", "nginx.conf:2: the file ends before a `}`"),
        ("http {\ngzip on }", "nginx.conf:2: a `;` is missing"),
        ("user 'a;", "nginx.conf:1: a quote is not closed"),
        ("init_by_lua_block { '}", "nginx.conf:1: this block of Lua is not closed"),
        ("\ninclude absent;", "nginx.conf:2: include: cannot read DIR/absent"),
        ("include *.conf;", "nginx.conf:1: include: files include each other in a circle"),
        (&"a {".repeat(100_000), "nested too deeply"),
        ("map $a $b { } map $b $a { } server { return 200 $a; }", "map: it depends on itself"),
        ("server { if () { } if ( { } }", "if: this condition cannot be reproduced"),
        ("events { }", "has no `server` block"),
    ] {
        import(&[("nginx.conf", text)], &[]).assert_refused(&[cause]);
    }
}

#[test]
fn a_dump_is_read_without_its_files_and_keeps_their_lines() {
    let dump = |site: &str| {
        format!(
            "2020/01/02 03:04:05 [info] 1#1: a module says this\n\
             nginx: the configuration file /absent/conf/nginx.conf syntax is ok\n\
             # configuration file /absent/conf/nginx.conf:\nhttp {{ sendfile on; include sites/*.conf; }}\n\n\
             # configuration file /absent/conf/sites/a.conf:\n\n{site}\n"
        )
    };
    let outcome = import(&[("dump", &dump("server { root www; }"))], &[]);
    outcome.assert_wrote(&["root = \"/absent/www\"", "here: sendfile"]);
    assert!(outcome.said.contains("`beacongate check` fails here"), "{}", outcome.said);
    import(&[("dump", &dump("server { root www; }"))], &["--prefix", "/srv"]).assert_wrote(&["root = \"/srv/www\""]);
    import(&[("dump", &dump("server { ssi on; }"))], &[]).assert_refused(&["/absent/conf/sites/a.conf:2: ssi: "]);
}

#[test]
fn text_of_the_config_stays_text() {
    let config = r#"server { access_log off; location "/a\n[admin]" { return 200 "${host}name'''"; } }"#;
    let outcome = import(&[("nginx.conf", config)], &[]);
    outcome.assert_wrote(&["$${host}name'''"]);
    assert!(outcome.said.contains("is valid"), "{}", outcome.said);
    assert!(!outcome.written.unwrap().contains("\n[admin]"));
}

#[test]
fn syslog_and_kafka_get_sinks() {
    let config = r#"server { access_log syslog:server=127.0.0.1,tag=hits;
        location / { content_by_lua_block { require "sender" } } } lua_package_path "DIR/?.lua";"#;
    import(&[("nginx.conf", config), ("sender.lua", "require 'resty.kafka.producer'")], &[]).assert_wrote(&[
        "type = \"syslog\"\naddress = \"tcp:127.0.0.1:514\"\ntopics = \"hits\"",
        "type = \"kafka\"\nbrokers = \"${KAFKA_BROKERS}\"",
    ]);
}

#[test]
fn a_pool_is_found_by_its_address_and_what_it_cannot_keep_is_refused() {
    let site = r"server { root DIR; location ~ \.php$ {
        fastcgi_param SCRIPT_FILENAME $document_root$fastcgi_script_name; fastcgi_pass localhost:9001; } }";
    let with = |more: &str| {
        let pools = format!("[a]\nlisten = 9000\nchroot = /a\n[b]\nlisten = 9001\npm.max_children = 3\n{more}");
        let main = "[global]\ninclude = DIR/fpm/pool.d/*.conf";
        let files = [("nginx.conf", site), ("fpm/main", main), ("fpm/php.ini", ""), ("fpm/pool.d/all.conf", &pools)];
        import(&files, &["--php-fpm", "fpm/main"])
    };
    with("request_terminate_timeout = 120\nphp_flag[display_errors] = Off").assert_wrote(&[
        "[php.b]\nroot = \"DIR\"\nphp_ini = \"DIR/fpm/php.ini\"\nmax_children = 3\nrequest_terminate_timeout = \"2m\"",
        "ini = { display_errors = \"0\" }",
    ]);
    with("chroot = /b").assert_refused(&["DIR/fpm/pool.d/all.conf:7: chroot: "]);
}
