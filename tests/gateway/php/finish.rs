//! `fastcgi_finish_request()`.

use std::io::read_to_string;

use flate2::read::GzDecoder;

use crate::harness::{Request, Site};

const FINISH: &str = "header('X-Early: yes');
    ob_start();
    echo str_repeat('a', $_GET['length']);
    $results = [fastcgi_finish_request(), fastcgi_finish_request()];
    echo str_repeat('late', 100000);
    gate($_GET['length']);
    error_log('after ' . $_GET['length'] . json_encode($results));";

#[test]
#[ignore = "needs php-cgi"]
fn the_reply_ends_at_the_call_and_the_worker_stays_busy_until_the_script_does() {
    for opcache in [1, 0] {
        let site = Site::with_workers(1).pool(&format!("ini = {{ 'opcache.enable' = {opcache} }}"));
        let gateway = site.script("finish.php", FINISH).start();
        for length in [0, 5, 500_000] {
            let reply = gateway.get(&format!("/finish.php?length={length}"));
            assert!(reply.ok() == "a".repeat(length) && reply.header("X-Early") == Some("yes"), "{length}");
            let worker = gateway.wait_for_mark(&length.to_string());
            let mut next = gateway.enqueue("/pid.php");
            gateway.open_gate(&length.to_string());
            assert_eq!(next.reply().pid(), worker);
            gateway.wait_for_log(&format!("after {length}[true,false]"));
        }
        assert_eq!(gateway.logged("php www"), 3);
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn the_sites_own_preload_and_prepend_files_are_still_loaded() {
    for (key, opcache) in [("opcache.preload", 1), ("auto_prepend_file", 1), ("auto_prepend_file", 0)] {
        let site = Site::with_workers(1).file("../own.php", "<?php function own() { return 'own'; }");
        let ini = format!("ini = {{ '{key}' = '{}', 'opcache.enable' = {opcache} }}", site.path("own.php").display());
        let gateway = site.pool(&ini).script("a.php", "echo own(); fastcgi_finish_request(); echo 'late';").start();
        assert_eq!(gateway.get("/a.php").ok(), "own", "{ini}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_reply_in_a_buffer_that_cannot_be_ended_is_still_whole() {
    let code = "echo str_repeat('a', 100000); fastcgi_finish_request(); echo 'late';";
    let site = Site::with_workers(1).pool("ini = { 'zlib.output_compression' = true }");
    let reply = site.script("a.php", code).start().send(&Request::get("/a.php").header("Accept-Encoding", "gzip"));
    let text = read_to_string(GzDecoder::new(&reply.body[..])).unwrap();
    assert!(text == "a".repeat(100_000), "{} bytes", text.len());
}
