//! The keys of `[lua]` that bear on its libraries.

use std::fs;

use tempfile::TempDir;

use super::peers::Peers;
use crate::harness::{Config, Request, gzip};

#[test]
fn a_stream_that_passes_max_inflated_inside_pcall_is_logged_and_counted() {
    let content = "lua.content = 'ngx.print((pcall(require([[zlib]]).inflate(), ngx.req.get_body_data())))'";
    let config = Config::new().route(&format!("path = '/inflate'\ncontent = 'lua'\n{content}"));
    let gateway = config.table("[lua]", "max_inflated = 1000").start();
    for (body, inflates) in
        [(gzip("x".repeat(1000)), "true"), (b"not gzip".into(), "false"), (gzip("x".repeat(1001)), "false")]
    {
        assert_eq!(gateway.send(&Request::post("/inflate", body)).text(), inflates);
    }
    gateway.assert_metric("lua_inflated_too_large_total", 1);
    assert_eq!(gateway.logged("stopped at lua.max_inflated, 1000 bytes"), 1);
}

#[test]
fn a_trusted_certificate_that_is_none_stops_a_reload() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("roots.pem"), "no PEM").unwrap();
    let mut gateway = Config::new().start_in(folder);
    gateway.configure(&Config::new().table("[lua]", "init = ''\ntrusted_certificate = 'roots.pem'").text());
    assert!(gateway.fail_to_reload().contains("lua.trusted_certificate"));
}

#[test]
#[ignore = "needs openssl"]
fn without_a_trusted_certificate_the_systems_roots_are_trusted() {
    let peers = Peers::start(false, true);
    let content = format!(
        "local peers = {}
        for _, port in ipairs {{ peers.tls, peers.stranger }} do
            ngx.say((ngx.socket.connect('127.0.0.1', port):sslhandshake(false, 'peer.test', true)))
        end",
        peers.table
    );
    let config = Config::new().env("SSL_CERT_FILE", peers.authority.as_ref().unwrap().to_str().unwrap());
    let gateway = config.route(&format!("path = '/tls'\ncontent = 'lua'\nlua.content = '''{content}'''")).start();
    assert_eq!(gateway.send(&Request::get("/tls")).text(), "true\nnil\n");
}
