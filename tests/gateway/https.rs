//! TLS, HTTP/2 and IPv6, with curl and h2load as the clients.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::harness::{Config, Gateway, PATIENCE, Record, gzip, wait_until};

fn make_certificate(folder: &Path, name: &str) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost \
        -addext subjectAltName=IP:127.0.0.1";
    let mut openssl = Command::new("openssl");
    openssl.args(request.split_whitespace()).args(["-out", &format!("{name}.pem"), "-keyout", &format!("{name}.key")]);
    assert!(openssl.current_dir(folder).output().unwrap().status.success());
}

pub fn start(config: Config) -> Gateway {
    let folder = TempDir::new().unwrap();
    make_certificate(folder.path(), "site");
    config.server("tls = { listen = '127.0.0.1:0', certificate = 'site.pem', key = 'site.key' }").start_in(folder)
}

pub fn address(gateway: &Gateway, role: &str) -> String {
    gateway.log_lines(&format!("INFO {role}listening on "))[0].rsplit(' ').next().unwrap().into()
}

fn url(gateway: &Gateway, scheme: &str, target: &str) -> String {
    format!("{scheme}://{}{target}", address(gateway, if scheme == "https" { "TLS " } else { "" }))
}

/// The body, then the version and the status.
fn curl(gateway: &Gateway, options: &str, url: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--cacert", "site.pem", "--write-out", " %{http_version} %{http_code}"]);
    let output = curl.args(options.split_whitespace()).arg(url).current_dir(gateway.path("")).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into()
}

const WAYS: [(&str, &str, &str); 5] = [
    ("http", "--http1.1", "1.1"),
    ("http", "--http2-prior-knowledge", "2"),
    ("https", "--http1.1", "1.1"),
    ("https", "--http2", "2"),
    ("https", "--http2 --tls-max 1.2", "2"),
];

#[test]
#[ignore = "needs curl and openssl"]
fn every_protocol_carries_batches_cookies_limits_and_streamed_replies() {
    let script =
        "for _ = 1, 300 do ngx.print(('x'):rep(10000)) ngx.flush() end ngx.print(ngx.var.scheme, ngx.var.http_host)";
    let mut gateway =
        start(Config::new().route(&format!("path = '/lua'\ncontent = 'lua'\nlua.content = \"{script}\"")));
    fs::write(gateway.path("batch.gz"), gzip("[{},{}]")).unwrap();
    fs::write(gateway.path("large"), format!("[{}{{}}]", " ".repeat(900_000))).unwrap();
    fs::write(gateway.path("huge"), vec![b' '; 2_000_000]).unwrap();
    for (scheme, options, version) in WAYS {
        let send =
            |more: &str, target: &str| curl(&gateway, &format!("{options} {more}"), &url(&gateway, scheme, target));
        for body in ["batch.gz", "large"] {
            let reply = send(&format!("-b a=1 -b uuid=known --data-binary @{body}"), "/batch");
            assert!(reply.starts_with("GIF89a") && reply.ends_with(&format!(" {version} 200")), "{options}: {reply}");
        }
        let refusal = send("--data-binary @huge", "/batch");
        assert!(refusal.ends_with(" 413"), "{options}: {refusal}");
        let expected = format!("{} {version} 200", url(&gateway, scheme, "").replace("://", ""));
        assert_eq!(send("", "/lua").split_at_checked(3_000_000).map(|(_, end)| end), Some(&*expected), "{options}");
        let records = gateway.records();
        assert_eq!(
            records.iter().map(|r| [r.text("uuid"), r.text("host")]).collect::<Vec<_>>(),
            [["known", "127.0.0.1"]; 3]
        );
    }
}

/// Starts h2load. The function that it returns waits for the count of 200s, all others being a failure.
fn h2load(options: &str, url: &str) -> impl FnOnce() -> usize + use<> {
    let child = Command::new("h2load").args(options.split(' ')).arg(url).stdout(Stdio::piped()).spawn().unwrap();
    || {
        let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        let codes = report.split_once("status codes: ").expect(&report).1;
        assert!(codes.contains("2xx, 0 3xx, 0 4xx, 0 5xx"), "{report}");
        codes.split(' ').next().unwrap().parse().unwrap()
    }
}

#[test]
#[ignore = "needs h2load and openssl"]
fn under_h2load_the_delivered_count_is_the_count_of_200s() {
    let mut gateway = start(Config::new());
    for (scheme, options) in [("http", "--h1"), ("http", "-m20"), ("https", "--h1"), ("https", "-m20")] {
        let answered = h2load(&format!("-n3000 -c10 {options}"), &url(&gateway, scheme, "/t.gif?d=%7B%7D"))();
        assert_eq!((answered, gateway.tail().next_lines(3000).len()), (3000, 3000), "{scheme} {options}");
        gateway.assert_no_records();
    }
}

#[test]
#[ignore = "needs h2load and openssl"]
fn a_stop_sends_goaway_and_every_stream_that_began_is_answered_and_delivered() {
    let mut gateway = start(Config::new());
    let answered = h2load("-n10000000 -c4 -m10", &url(&gateway, "https", "/t.gif"));
    wait_until("load", || gateway.metric("events_accepted_total") > 1000);
    gateway.stop();
    assert_eq!(answered(), gateway.tail().lines().len());
}

#[test]
#[ignore = "needs curl and openssl"]
fn a_reload_renews_the_certificate_unless_its_key_does_not_match() {
    let mut gateway = start(Config::new());
    make_certificate(&gateway.path(""), "new");
    let url = url(&gateway, "https", "/t.gif");
    let trusts = |gateway: &Gateway, name: &str| curl(gateway, &format!("--cacert {name}"), &url).ends_with(" 200");
    fs::copy(gateway.path("site.pem"), gateway.path("old.pem")).unwrap();
    assert!(!trusts(&gateway, "new.pem"));
    gateway.assert_refusals("tls_failed", 1);

    fs::copy(gateway.path("new.pem"), gateway.path("site.pem")).unwrap();
    assert!(gateway.fail_to_reload().contains("server.tls.key: does not go with the certificate"));
    assert!(trusts(&gateway, "old.pem"));
    fs::copy(gateway.path("new.key"), gateway.path("site.key")).unwrap();
    gateway.reload();
    assert!(trusts(&gateway, "new.pem"));
}

#[test]
#[ignore = "needs openssl"]
fn a_handshake_that_stalls_is_closed() {
    let gateway = start(Config::new().server("head_timeout = '300ms'"));
    let mut client = TcpStream::connect(address(&gateway, "TLS ")).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.write_all(&[22, 3, 1, 1]).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs curl, and IPv6 on loopback"]
fn an_ipv6_listener_records_its_clients() {
    let config = Config::new();
    let mut gateway = Gateway::start_from(&config.text().replacen("'127.0.0.1:0'", "'[::1]:0'", 1), config);
    assert!(curl(&gateway, "--globoff", &url(&gateway, "http", "/t.gif")).ends_with(" 200"));
    let record = Record::parse(&gateway.tail().next_lines(1)[0]);
    assert_eq!([record.text("ip"), record.text("host")], ["::1", "[::1]"]);
}

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
/// `POST /batch`, in HPACK.
pub const BATCH: &[u8] = b"\x83\x86\x04\x06/batch\x01\x01a";
pub const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Opens so many POSTs to `/batch` and follows each with `then`. Returns the first frame of the `awaited` kind.
fn open_streams(gateway: &Gateway, count: u32, then: impl Fn(u32) -> Vec<u8>, awaited: u8) -> Option<Vec<u8>> {
    let mut client = TcpStream::connect(address(gateway, "")).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut bytes = [PREFACE, &frame(SETTINGS, 0, 0, b"")].concat();
    for stream in (1..2 * count).step_by(2) {
        bytes.extend([frame(HEADERS, 4, stream, BATCH), then(stream)].concat());
    }
    client.write_all(&bytes).unwrap();
    loop {
        let mut head = [0; 9];
        if let Err(error) = client.read_exact(&mut head) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the connection stayed open");
            return None;
        }
        let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
        client.read_exact(&mut payload).unwrap();
        if head[3] == awaited {
            return Some([&head[5..], &payload].concat());
        }
    }
}

#[test]
fn http2_streams_and_resets_are_bounded() {
    const REFUSED_STREAM: u8 = 7;
    const ENHANCE_YOUR_CALM: u8 = 11;
    let mut gateway = Config::new().server("max_streams = 4").start();
    let refusal = open_streams(&gateway, 5, |_| Vec::new(), RST_STREAM);
    assert_eq!(refusal.unwrap(), [0, 0, 0, 9, 0, 0, 0, REFUSED_STREAM]);
    // The close may overtake the GOAWAY.
    let farewell = open_streams(&gateway, 1000, |stream| frame(RST_STREAM, 0, stream, &[0, 0, 0, 8]), GOAWAY);
    assert!(farewell.as_ref().is_none_or(|frame| frame[11] == ENHANCE_YOUR_CALM), "{farewell:?}");
    gateway.assert_no_records();
}

#[test]
fn a_script_decides_even_if_its_http2_client_has_left() {
    let script = "ngx.log(ngx.ERR, [[begun]]) ngx.sleep(0.3) require([[beacongate]]).set([[seen]], true)";
    let mut gateway = Config::new().beacon(&format!("lua.access = '{script}'")).start();
    let mut client = TcpStream::connect(address(&gateway, "")).unwrap();
    client.write_all(&[PREFACE, &frame(SETTINGS, 0, 0, b""), &frame(HEADERS, 5, 1, BATCH)].concat()).unwrap();
    wait_until("the script to begin", || gateway.logged("begun") == 1);
    client.write_all(&frame(RST_STREAM, 0, 1, &[0, 0, 0, 8])).unwrap();
    assert_eq!(gateway.tail().next_records(1)[0]["extra"]["seen"], true);
}
