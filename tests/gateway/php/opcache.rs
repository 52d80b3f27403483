//! The OPcache that a pool's workers share.

use std::fs;

use serde_json::json;

use crate::harness::{Gateway, Request, Site, wait_until};

/// Runs `target` once in each of the two workers.
fn in_both(gateway: &Gateway, target: &str, round: &str) -> [String; 2] {
    let names = ["a", "b"].map(|name| format!("{round}-{name}"));
    let clients = names.each_ref().map(|name| gateway.ask(&Request::get(&format!("{target}?{name}"))));
    assert_ne!(gateway.wait_for_mark(&names[0]), gateway.wait_for_mark(&names[1]));
    names.iter().for_each(|name| gateway.open_gate(name));
    clients.map(|mut client| client.reply().ok())
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_that_one_worker_compiled_is_a_hit_in_another() {
    let code = "$hits = opcache_get_status()['scripts'][__FILE__]['hits'];
        if (isset($_GET['wait'])) gate('compiled');
        echo json_encode([$hits, getmypid()]);";
    let gateway = Site::with_workers(2).script("hits.php", code).start();
    let mut first = gateway.ask(&Request::get("/hits.php?wait"));
    let compiler = gateway.wait_for_mark("compiled").as_raw_pid();
    let second = gateway.get("/hits.php").json();
    assert!(second[0] == 1 && second[1] != compiler, "{second}");
    gateway.open_gate("compiled");
    assert_eq!(first.reply().json(), json!([0, compiler]));
}

#[test]
#[ignore = "needs php-cgi"]
fn opcache_reset_reaches_every_worker_and_caching_resumes() {
    let gateway = Site::with_workers(2)
        .pool("ini = { 'opcache.validate_timestamps' = 0, 'opcache.file_update_protection' = 0 }")
        .script("version.php", "gate($_SERVER['QUERY_STRING']); echo 'old';")
        .script("reset.php", "echo json_encode(opcache_reset());")
        .script("resets.php", "echo opcache_get_status()['opcache_statistics']['manual_restarts'];")
        .script(
            "finish.php",
            "echo json_encode(opcache_is_script_cached(__DIR__ . '/version.php')); fastcgi_finish_request();",
        )
        .start();
    assert_eq!(in_both(&gateway, "/version.php", "first"), ["old", "old"]);
    let file = gateway.path("www/version.php");
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("'old'", "'new'")).unwrap();
    assert_eq!(in_both(&gateway, "/version.php", "stale"), ["old", "old"]);

    assert_eq!(gateway.get("/reset.php").json(), true);
    wait_until("the reset to be carried out", || gateway.get("/resets.php").ok() == "1");
    assert_eq!(in_both(&gateway, "/version.php", "fresh"), ["new", "new"]);
    assert_eq!(gateway.get("/finish.php").json(), true);
}

#[test]
#[ignore = "needs php-cgi"]
fn workers_forked_after_a_reset_share_the_new_cache() {
    let gateway = Site::with_workers(1)
        .pool("max_requests = 1")
        .script("reset.php", "opcache_reset();")
        .script("hits.php", "echo opcache_get_status()['scripts'][__FILE__]['hits']; fastcgi_finish_request();")
        .start();
    for _ in 0..2 {
        assert_eq!([(); 3].map(|()| gateway.get("/hits.php").ok()), ["0", "1", "2"]);
        gateway.get("/reset.php").ok();
    }
}
