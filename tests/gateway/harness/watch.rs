//! The admin listener's tail, and a reload that stays open to be watched.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Connection, Gateway, PATIENCE, Request, Signal, wait_until};

/// A reload whose old server cannot exit, because an upload to it is unfinished.
pub struct Overlap {
    upload: Connection,
    request: Request,
    exits: usize,
}

impl Gateway {
    /// Returns once the new server answers on the admin listener. The upload is a batch with this body.
    pub fn begin_overlap(&mut self, body: &str) -> Overlap {
        let (mut upload, request) = (self.connect(), Request::batch(body));
        upload.start_upload(&request);
        let (exits, old) = (self.logged("the old server has exited"), self.admin("/status.json").json()["pid"].take());
        self.process.signal(Signal::HUP);
        wait_until("the new server", || self.admin("/status.json").json()["pid"] != old);
        Overlap { upload, request, exits }
    }
}

impl Overlap {
    /// Has the old server take the upload, and waits for it to exit.
    pub fn finish(mut self, gateway: &Gateway) {
        self.upload.write(&self.request.body());
        self.upload.reply().assert_gif();
        drop(self.upload);
        wait_until("the old server to exit", || gateway.logged("the old server has exited") > self.exits);
    }
}

/// The first `count` refusals that the tail shows, the recent ones included.
pub fn refusals(gateway: &Gateway, count: usize) -> Vec<Value> {
    let mut viewer = TcpStream::connect(gateway.admin_address()).unwrap();
    viewer.set_read_timeout(Some(PATIENCE)).unwrap();
    viewer.write_all(b"GET /tail?kind=refused&recent=100 HTTP/1.0\r\n\r\n").unwrap();
    let items = BufReader::new(viewer).lines().filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    items.filter_map(|item| serde_json::from_str(item["text"].as_str()?).ok()).take(count).collect()
}
