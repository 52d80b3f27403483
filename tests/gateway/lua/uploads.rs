//! Scripts in front of PHP, whose large bodies wait in a file.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Config, Request, own_user};

#[test]
#[ignore = "needs php-cgi"]
fn a_script_reads_a_body_that_is_in_a_file_and_php_still_gets_it() {
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("www")).unwrap();
    fs::write(folder.path().join("www/sum.php"), "<?php echo md5(file_get_contents('php://input'));").unwrap();
    let route = "prefix = '/'\ncontent = 'php'\npool = 'www'\n\
                 lua.access = 'ngx.req.read_body() ngx.ctx.sum = ngx.md5(ngx.req.get_body_data())'\n\
                 lua.header_filter = 'ngx.header.sum = ngx.ctx.sum'";
    let gateway = Config::new().route(route).table("[php.www]", &(own_user() + "root = 'www'")).start_in(folder);

    let reply = gateway.send(&Request::post("/sum.php", "0123456789".repeat(50_000)));

    assert_eq!(reply.status, 200, "{}", reply.text());
    assert_eq!((reply.text().as_str(), reply.header("Sum")), (SUM, Some(SUM)));
}

const SUM: &str = "609a85cd4d5f8894e9bb58a7d7441347";
