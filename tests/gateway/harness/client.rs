//! A raw HTTP/1.1 client. It sends exactly the bytes that it is given, which a real client would mend or refuse.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use super::{PATIENCE, percent};

#[derive(Clone)]
pub struct Request {
    method: String,
    target: String,
    version: &'static str,
    host: String,
    headers: Vec<u8>,
    body: Option<Vec<u8>>,
    chunked: bool,
}

impl Request {
    pub fn new(method: &str, target: &str) -> Self {
        Self {
            method: method.into(),
            target: target.into(),
            version: "HTTP/1.1",
            host: "dig.example.com".into(),
            headers: Vec::new(),
            body: None,
            chunked: false,
        }
    }

    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    pub fn post(target: &str, body: impl AsRef<[u8]>) -> Self {
        Self { body: Some(body.as_ref().into()), ..Self::new("POST", target) }
    }

    pub fn pixel(event: impl AsRef<[u8]>) -> Self {
        Self::get(&format!("/t.gif?d={}", percent(event)))
    }

    pub fn batch(body: impl AsRef<[u8]>) -> Self {
        Self::post("/batch", body)
    }

    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.headers.extend([name.as_bytes(), b": ", value.as_ref(), b"\r\n"].concat());
        self
    }

    pub fn host(self, host: &str) -> Self {
        Self { host: host.into(), ..self }
    }

    pub fn http_1_0(self) -> Self {
        Self { version: "HTTP/1.0", ..self }
    }

    pub fn chunked(self) -> Self {
        Self { chunked: true, ..self }
    }

    pub fn head(&self) -> Vec<u8> {
        let Self { method, target, version, host, .. } = self;
        let framing = match &self.body {
            Some(_) if self.chunked => "Transfer-Encoding: chunked\r\n".into(),
            Some(body) => format!("Content-Length: {}\r\n", body.len()),
            None => String::new(),
        };
        let start = format!("{method} {target} {version}\r\nHost: {host}\r\n{framing}");
        [start.as_bytes(), &self.headers, b"\r\n"].concat()
    }

    /// The body as it goes on the wire.
    pub fn body(&self) -> Vec<u8> {
        let body = self.body.as_deref().unwrap_or_default();
        if !self.chunked {
            return body.into();
        }
        // The first chunk is one byte, so that even gzip's two magic bytes are split.
        let (first, rest) = body.split_at(body.len().min(1));
        let chunks = first.chunks(1).chain(rest.chunks(4096)).chain([&[][..]]);
        chunks.flat_map(|chunk| [format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat()).collect()
    }

    pub fn bytes(&self) -> Vec<u8> {
        [self.head(), self.body()].concat()
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn headers(&self, name: &str) -> Vec<&str> {
        self.headers.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value).collect()
    }

    /// A header that may come at most once.
    #[track_caller]
    pub fn header(&self, name: &str) -> Option<&str> {
        let values = self.headers(name);
        assert!(values.len() <= 1, "{name} is repeated: {values:?}");
        values.first().copied()
    }

    /// Whether a comma-separated header has `item` among its values.
    pub fn lists(&self, name: &str, item: &str) -> bool {
        self.headers(name).iter().flat_map(|value| value.split(',')).any(|each| each.trim().eq_ignore_ascii_case(item))
    }

    pub fn cookie(&self, name: &str) -> Option<cookie::Cookie<'_>> {
        let cookies = self.headers("Set-Cookie").into_iter();
        cookies.map(|text| cookie::Cookie::parse(text).unwrap()).find(|cookie| cookie.name() == name)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn assert_gif(&self) {
        assert_eq!(self.status, 200, "{}", self.text());
        assert_eq!(self.header("Content-Type"), Some("image/gif"));
        assert_eq!(self.header("Content-Length"), Some("43"));
        assert!(self.body.starts_with(b"GIF89a\x01\0\x01\0") && self.body.ends_with(b";"), "{:?}", self.body);
    }

    /// Checks that this is a refusal that names the setting behind it.
    #[track_caller]
    pub fn assert_refused(&self, status: u16, setting: &str) {
        assert_eq!(self.status, status, "{}", self.text());
        assert!(self.text().contains(setting), "the refusal does not name {setting}: {:?}", self.text());
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub fn open(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn try_send(&mut self, request: &Request) -> io::Result<Reply> {
        // A refusal may close the connection before the request is all sent. The reply is what counts.
        let _ = self.try_write(&request.bytes());
        self.read_reply(request.method == "HEAD")
    }

    #[track_caller]
    pub fn send(&mut self, request: &Request) -> Reply {
        self.try_send(request).expect("a reply")
    }

    /// Sends the head and waits for `100 Continue`, which shows that the gateway is waiting for the body.
    #[track_caller]
    pub fn start_upload(&mut self, request: &Request) {
        self.write(&request.clone().header("Expect", "100-continue").head());
        assert_eq!(self.reply().status, 100);
    }

    pub fn try_write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.try_write(bytes).expect("an open connection");
    }

    pub fn finish_writing(&mut self) {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        self.read_reply(false).expect("a reply")
    }

    /// Whether the gateway has sent anything unread, or closed the connection.
    pub fn has_news(&mut self) -> bool {
        self.0.get_ref().set_nonblocking(true).unwrap();
        let quiet = self.0.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.0.get_ref().set_nonblocking(false).unwrap();
        !quiet
    }

    /// Waits for the gateway to close the connection, and checks that it sends nothing first.
    #[track_caller]
    pub fn assert_closes_silently(&mut self) {
        let mut rest = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut rest) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
        }
        assert_eq!(String::from_utf8_lossy(&rest), "");
    }

    /// Checks for a head that says 200, and a chunked body that never ends.
    #[track_caller]
    pub fn assert_breaks_off_after_200(&mut self, request: &Request) {
        self.write(&request.bytes());
        assert_eq!(self.read_reply(true).unwrap().status, 200);
        assert!(self.read_chunks().is_err(), "the reply is complete");
    }

    fn read_reply(&mut self, head_only: bool) -> io::Result<Reply> {
        let status_line = self.read_line()?;
        let status = status_line.strip_prefix("HTTP/1.").and_then(|rest| rest.get(2..5)?.parse().ok());
        let status = status.unwrap_or_else(|| panic!("not a status line: {status_line:?}"));
        let mut reply = Reply { status, headers: Vec::new(), body: Vec::new() };
        while let Some((name, value)) = self.read_line()?.split_once(':') {
            reply.headers.push((name.into(), value.trim().into()));
        }
        if head_only || matches!(status, 100..200 | 204 | 304) {
            return Ok(reply);
        }
        if reply.lists("Transfer-Encoding", "chunked") {
            reply.body = self.read_chunks()?;
        } else if let Some(length) = reply.header("Content-Length") {
            reply.body = self.read_bytes(length.parse().unwrap())?;
        } else {
            self.0.read_to_end(&mut reply.body)?;
        }
        Ok(reply)
    }

    fn read_chunks(&mut self) -> io::Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            let length = usize::from_str_radix(&self.read_line()?, 16).unwrap();
            body.extend(self.read_bytes(length)?);
            assert_eq!(self.read_line()?, "");
            if length == 0 {
                return Ok(body);
            }
        }
    }

    fn read_bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    fn read_line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        let line = line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into())
    }
}
