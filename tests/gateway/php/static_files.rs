//! Files below a pool's root that are not scripts.

use super::noise;
use crate::harness::{Request, Site};

#[test]
#[ignore = "needs php-cgi"]
fn a_file_is_sent_whole_with_its_type_and_takes_no_worker() {
    let files =
        [("a.css", "text/css", 10), ("a.png", "image/png", 3_000_000), ("a.unknown", "application/octet-stream", 0)];
    let gateway = files.iter().fold(Site::with_workers(1), |site, file| site.file(file.0, noise(file.2))).start();
    let (_busy, mut connection) = (gateway.hold("busy"), gateway.connect());
    for (name, kind, length) in files {
        for method in ["HEAD", "GET"] {
            let reply = connection.send(&Request::new(method, &format!("/{name}?v=1")));
            assert_eq!((reply.status, reply.header("Content-Type")), (200, Some(kind)));
            assert_eq!(reply.header("Content-Length"), Some(&*length.to_string()));
            assert!(method == "HEAD" || reply.body == noise(length));
        }
    }
    assert_eq!(connection.send(&Request::post("/a.css", "x")).status, 405);
}

#[test]
#[ignore = "needs php-cgi"]
fn ranges_are_served() {
    let gateway = Site::with_workers(1).route("gzip = true").file("a.txt", "0123456789".repeat(100)).start();
    let ask = |range| Request::get("/a.txt").header("Range", range).header("Accept-Encoding", "gzip");
    for (range, given, text) in
        [("bytes=2-4", "2-4", "234"), ("bytes=997-", "997-999", "789"), ("bytes=-2", "998-999", "89")]
    {
        let reply = gateway.send(&ask(range));
        assert_eq!((reply.status, &*reply.text()), (206, text));
        assert_eq!(reply.header("Content-Range"), Some(&*format!("bytes {given}/1000")));
    }
    let beyond = gateway.send(&ask("bytes=1000-"));
    assert_eq!((beyond.status, beyond.header("Content-Range")), (416, Some("bytes */1000")));
}

#[test]
#[ignore = "needs php-cgi"]
fn validators_hold_until_the_file_changes() {
    let gateway = Site::with_workers(1).file("a.txt", "old text").start();
    let first = gateway.get("/a.txt");
    let (tag, time) = (first.header("ETag").unwrap(), first.header("Last-Modified").unwrap());
    let with = |name, value| Request::get("/a.txt").header(name, value);
    let resume = |validator| with("If-Range", validator).header("Range", "bytes=4-");
    let requests = [with("If-None-Match", tag), with("If-Modified-Since", time), resume(tag), resume(time)];
    assert_eq!(requests.each_ref().map(|request| gateway.send(request).status), [304, 304, 206, 206]);

    std::fs::write(gateway.path("www/a.txt"), "new text").unwrap();
    assert_eq!(requests.each_ref().map(|request| gateway.send(request).text()), ["new text"; 4]);
}
