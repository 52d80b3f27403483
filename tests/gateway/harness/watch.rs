//! The admin listener's tail.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Gateway, PATIENCE};

/// The first `count` refusals that the tail shows, the recent ones included.
pub fn refusals(gateway: &Gateway, count: usize) -> Vec<Value> {
    let mut viewer = TcpStream::connect(gateway.admin_address()).unwrap();
    viewer.set_read_timeout(Some(PATIENCE)).unwrap();
    viewer.write_all(b"GET /tail?kind=refused&recent=100 HTTP/1.0\r\n\r\n").unwrap();
    let items = BufReader::new(viewer).lines().filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    items.filter_map(|item| serde_json::from_str(item["text"].as_str()?).ok()).take(count).collect()
}
