//! An HTTP server that keeps the lines of the POSTs that it accepts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

/// The status and any headers for a body. `None` closes the connection.
type Judge = Box<dyn FnMut(&str) -> Option<String> + Send>;

#[derive(Default)]
pub struct Received {
    pub lines: Vec<String>,
    /// Of every request: its time, its head in lower case, and the length of its lines.
    pub requests: Vec<(Instant, String, usize)>,
    judge: Option<Judge>,
}

pub struct Webhook {
    pub address: SocketAddr,
    pub received: Arc<Mutex<Received>>,
}

impl Webhook {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hook = Self { address: listener.local_addr().unwrap(), received: Arc::default() };
        let received = hook.received.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (mut stream, received) = (BufReader::new(stream), received.clone());
                thread::spawn(move || while serve(&mut stream, &received).is_some() {});
            }
        });
        hook
    }

    pub fn sink(&self, keys: &str) -> String {
        format!("type = 'http'\nurl = 'http://{}/in'\n{keys}", self.address)
    }

    pub fn answer(&self, judge: impl FnMut(&str) -> Option<String> + Send + 'static) {
        self.received.lock().unwrap().judge = Some(Box::new(judge));
    }

    pub fn set_up(&self, is_up: bool) {
        self.answer(move |_| is_up.then(|| "200 OK".into()));
    }

    /// Those that have come since the last call.
    pub fn lines(&self) -> Vec<String> {
        std::mem::take(&mut self.received.lock().unwrap().lines)
    }
}

fn serve(stream: &mut BufReader<TcpStream>, received: &Mutex<Received>) -> Option<()> {
    let head: Vec<_> = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let head = head.join("\n").to_ascii_lowercase();
    let mut body = vec![0; head.lines().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?];
    stream.read_exact(&mut body).ok()?;
    let mut text = String::new();
    match head.contains("content-encoding: gzip") {
        true => flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut text).unwrap(),
        false => (&body[..]).read_to_string(&mut text).unwrap(),
    };
    let mut received = received.lock().unwrap();
    received.requests.push((Instant::now(), head, text.len()));
    let answer = received.judge.as_mut().map_or(Some("200 OK".into()), |judge| judge(&text))?;
    if answer.starts_with('2') {
        received.lines.extend(text.lines().map(String::from));
    }
    stream.get_mut().write_all(format!("HTTP/1.1 {answer}\r\nContent-Length: 0\r\n\r\n").as_bytes()).ok()
}
