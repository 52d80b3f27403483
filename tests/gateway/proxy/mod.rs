//! `content = "proxy"`, mostly before an upstream that each test plays by hand.

mod failures;
mod requests;
mod streams;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::harness::{Config, Gateway, PATIENCE, wait_for};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

struct Upstream(TcpListener);

impl Upstream {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    #[track_caller]
    fn accept(&self) -> Peer {
        let (stream, _) = wait_for("the gateway to connect", || self.0.accept().ok());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Peer(BufReader::new(stream))
    }

    fn has_caller(&self) -> bool {
        self.0.accept().is_ok()
    }

    /// A gateway that passes all below `/` here.
    fn behind(&self, keys: &str) -> Gateway {
        proxying(Config::new(), &format!("upstream = '{}'\n{keys}", self.url())).start()
    }
}

fn proxying(config: Config, keys: &str) -> Config {
    config.route(&format!("prefix = '/'\ncontent = 'proxy'\n{keys}"))
}

/// The upstream's end of a connection.
struct Peer(BufReader<TcpStream>);

impl Peer {
    /// The request line, then the headers.
    #[track_caller]
    fn head(&mut self) -> Vec<String> {
        self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
    }

    #[track_caller]
    fn read(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    fn write(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Returns the request's head.
    #[track_caller]
    fn answer(&mut self, reply: &str) -> Vec<String> {
        let head = self.head();
        self.write(reply);
        head
    }
}
