//! Runs `lua-compat/examples/{service,one_gif}` from their own files on nginx and on the gateway, and compares them.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;

use jiff::Timestamp;
use serde_json::value::RawValue;
use tempfile::TempDir;

use crate::harness::{
    Config, Connection, Gateway, PATIENCE, Process, Reply, Request, Tail, copy_tree, gzip, percent, wait_for,
};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lua-compat/examples");
const LISTEN: &str = "127.0.0.1:8080";
const VISITOR: &str = "0123456789abcdef0123456789abcdef";
const SESSION: &str = "fedcba9876543210fedcba9876543210";
const DAY: i64 = 86_400;

/// A copy of an example, served by nginx or by the gateway.
struct Running {
    server: Server,
    /// The next local midnight, in Unix seconds.
    midnight: i64,
    folder: TempDir,
}

enum Server {
    Nginx(Process, SocketAddr),
    Gateway(Box<Gateway>),
}

impl Running {
    /// nginx, then the gateway, in a time zone where midnight is about `minutes_left` away.
    fn both(example: &str, minutes_left: i64) -> [Self; 2] {
        let midnight = (Timestamp::now().as_second() / 60 + minutes_left) * 60;
        let zone = format!("TEST{}:{:02}", midnight % DAY / 3600, midnight % 3600 / 60);
        [start_nginx, start_gateway].map(|start| {
            let folder = TempDir::new().unwrap();
            copy_tree(&Path::new(EXAMPLES).join(example), folder.path());
            Self { server: start(folder.path(), &zone), midnight, folder }
        })
    }

    fn listen(&self) -> UnixListener {
        UnixListener::bind(self.folder.path().join("syslog.sock")).unwrap()
    }

    fn send(&self, request: &Request) -> Reply {
        match &self.server {
            Server::Nginx(_, address) => Connection::open(*address).unwrap().send(request),
            Server::Gateway(gateway) => gateway.send(request),
        }
    }

    fn assert_no_script_failed(&self) {
        let log = match &self.server {
            Server::Nginx(process, _) => process.log(),
            Server::Gateway(gateway) => gateway.process.log(),
        };
        assert!(!log.contains(".lua:"), "{log}");
    }
}

fn read_config(folder: &Path, name: &str) -> String {
    let config = fs::read_to_string(folder.join(name)).unwrap();
    config.replace("/tmp/beacon-syslog.sock", folder.join("syslog.sock").to_str().unwrap())
}

fn start_nginx(folder: &Path, zone: &str) -> Server {
    let config = read_config(folder, "nginx.conf");
    loop {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        fs::write(folder.join("nginx.conf"), config.replace(LISTEN, &address.to_string())).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        // As root, the workers could not enter the test's folders without `user`. For others it is ignored.
        command.args(["-e", "stderr", "-c", "nginx.conf", "-g", "user root;", "-p"]).arg(folder).env("TZ", zone);
        let mut process = Process::spawn("nginx", &mut command, folder);
        let is_up = wait_for("nginx to listen", || {
            let is_up = process.log().contains("start worker process");
            (is_up || !process.is_running()).then_some(is_up)
        });
        if is_up {
            return Server::Nginx(process, address);
        }
        assert!(process.log().contains("already in use"), "nginx exited as it started");
    }
}

fn start_gateway(folder: &Path, zone: &str) -> Server {
    let mut config = read_config(folder, "beacongate.toml");
    for address in [LISTEN, "127.0.0.1:8081"] {
        config = config.replace(address, "127.0.0.1:0");
    }
    // The harness keeps the config in a folder of its own.
    for path in ["lua/?.lua", "visit.lua", "unescape.lua", "visits.log"] {
        config = config.replace(&format!("\"{path}"), &format!("\"{}", folder.join(path).display()));
    }
    config += "[journal]\nmemory_dir = 'memory'\nspill_dir = 'spill'\n";
    Server::Gateway(Box::new(Gateway::start_from(&config, Config::new().env("TZ", zone))))
}

fn accept(syslog: &UnixListener) -> BufReader<UnixStream> {
    syslog.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for("the service to connect", || syslog.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    BufReader::new(stream)
}

/// The stamp, host and record of an octet-counted frame. The harness's reader takes only the gateway's own records.
fn read_frame(link: &mut impl BufRead) -> [String; 3] {
    let mut digits = Vec::new();
    link.read_until(b' ', &mut digits).unwrap();
    let mut message = String::new();
    link.take(String::from_utf8_lossy(&digits).trim_end().parse().unwrap()).read_to_string(&mut message).unwrap();
    let (stamp, rest) = message.strip_prefix("<142>").unwrap().split_at("Mmm dd hh:mm:ss ".len());
    let (host, record) = rest.split_once(" beacon:").unwrap();
    [stamp, host, record].map(String::from)
}

/// Checks that each id which the server made up is well formed, and puts its cookie's name in its place.
fn mask_new_ids(text: &str, reply: &Reply) -> String {
    let cookies = ["uuid", "ssid", "uid"].into_iter().filter_map(|name| reply.cookie(name));
    cookies.filter(|cookie| ![VISITOR, SESSION].contains(&cookie.value())).fold(text.into(), |text, cookie| {
        assert!(cookie.value().len() == 32 && u128::from_str_radix(cookie.value(), 16).is_ok(), "{cookie}");
        text.replace(cookie.value(), &format!("new-{}", cookie.name()))
    })
}

fn describe(reply: &Reply) -> String {
    let headers = ["Content-Type", "Content-Length", "Cache-Control", "Set-Cookie"].map(|name| reply.headers(name));
    mask_new_ids(&format!("{} {headers:?}", reply.status), reply)
}

#[track_caller]
fn assert_recent(time: &str, start: Timestamp) {
    let seconds = time.parse::<f64>().unwrap() as i64;
    assert!((start.as_second()..=Timestamp::now().as_second()).contains(&seconds), "{time}");
}

/// Sends each request, with its count of frames, to both services.
/// Returns what they agree on: the reply, and the records less their time.
fn run_service(requests: &[(Request, usize)]) -> Vec<(Reply, Vec<String>)> {
    let start = Timestamp::now();
    let [theirs, ours] = Running::both("service", 720).map(|running| {
        let (syslog, mut link) = (running.listen(), None);
        let outcomes = requests.iter().map(|(request, count)| {
            let reply = running.send(request);
            assert_eq!(reply.status == 200, *count > 0, "{} {}", reply.status, reply.text());
            let frames = (0..*count).map(|_| {
                let [_, host, record] = read_frame(link.get_or_insert_with(|| accept(&syslog)));
                let fields: HashMap<&str, &RawValue> = serde_json::from_str(&record).unwrap();
                assert_recent(fields["time"].get(), start);
                let fields = ["uuid", "ssid", "ucid", "ip", "agent", "event"].map(|name| fields[name].get());
                ((host, record.len()), mask_new_ids(&fields.join(" "), &reply))
            });
            let frames: (Vec<_>, Vec<_>) = frames.unzip();
            (reply, frames)
        });
        let outcomes: Vec<_> = outcomes.collect();
        running.assert_no_script_failed();
        outcomes
    });
    let agreed = theirs.into_iter().zip(ours).map(|((their_reply, their_frames), (reply, frames))| {
        assert_eq!((describe(&reply), &reply.body), (describe(&their_reply), &their_reply.body));
        assert_eq!(frames, their_frames);
        (reply, frames.1)
    });
    agreed.collect()
}

fn returning(request: Request) -> Request {
    request.header("Cookie", format!("uuid={VISITOR}; ssid={SESSION}"))
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn the_service_sets_cookies_and_frames_pixels_and_batches_as_on_nginx() {
    let event = r#"{"order":9007199254740993,"name":"é \"1.\"","items":[]}"#;
    // More than nginx keeps in memory, so that there the script reads a file.
    let long = format!("{{\"pad\":\"{}\"}}", "x".repeat(4086));
    let outcomes = run_service(&[
        (Request::pixel(event).header("User-Agent", b"a\"\xff"), 1),
        (Request::pixel("{}").header("Cookie", "uuid=\"},; ssid=undefined"), 1),
        (returning(Request::batch(gzip(format!("{event}\r\n\n{{}}\n")))), 2),
        (returning(Request::batch(format!("{long}\n").repeat(8)).chunked()), 8),
    ]);
    let (new, known) =
        (r#""new-uuid" "new-ssid" null "127.0.0.1""#, format!(r#""{VISITOR}" "{SESSION}" null "127.0.0.1" """#));
    assert_eq!(outcomes[0].1, [format!(r#"{new} "a\"%FF" {event}"#)]);
    assert_eq!(outcomes[1].1, [format!(r#"{new} "" {{}}"#)]);
    assert_eq!(outcomes[2].1, [format!("{known} {event}"), format!("{known} {{}}")]);
    assert_eq!(outcomes[3].1, vec![format!("{known} {long}"); 8]);
    assert_ne!(outcomes[0].0.cookie("uuid"), outcomes[1].0.cookie("uuid"));
    outcomes.iter().for_each(|(reply, _)| reply.assert_gif());
    let renewed = [format!("uuid={VISITOR}; Max-Age=34560000"), format!("ssid={SESSION}; Max-Age=1800")];
    assert_eq!(outcomes[2].0.headers("Set-Cookie"), renewed.map(|cookie| cookie + "; Path=/; SameSite=Lax"));
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn the_service_decodes_a_64_bit_user_id_exactly_and_only_from_a_signed_token() {
    let cases = [
        ("AAAAAAAAAADwTxsPZcYaFx-RMba9sOgo", r#""0""#),
        ("ACAAAAAAAAFYO8cRpkimY-CSWUZYs3S4", r#""9007199254740993""#),
        ("__________8c8jY24kONe7uWrnC5j4mt", r#""18446744073709551615""#),
        // Signed with another key.
        ("ACAAAAAAAAFV6y02KqxLqDkkhmZw_YBq", "null"),
        ("!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!!", "null"),
        ("AAAA============================", "null"),
        ("AAAA", "null"),
        ("", "null"),
    ];
    let requests = cases.map(|(token, _)| (Request::pixel("{}").header("Cookie", format!("token={token}")), 1));
    for ((token, user), (_, records)) in cases.iter().zip(run_service(&requests)) {
        assert_eq!(records[0].split(' ').nth(2), Some(*user), "{token}");
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn the_service_refuses_bad_input_whole_and_serves_on() {
    let (packed, deep) = (gzip("{}"), format!("{{\"a\":{}{}}}", "[".repeat(32), "]".repeat(32)));
    let not_objects: [&[u8]; 9] = [
        b"",
        b"[]",
        b"{",
        b"{}\0x",
        b"{\"a\":\"\n\"}",
        b"{\"a\":\"\xff\"}",
        b"{\"a\":NaN}",
        b"{\"a\":1.}",
        deep.as_bytes(),
    ];
    let mut cases = not_objects.map(|text| (Request::pixel(text), 400, "event 1 is not a JSON object")).to_vec();
    cases.extend([
        (Request::get("/t.gif"), 400, "no events"),
        (Request::batch(""), 400, "no events"),
        (Request::get("/batch"), 400, "no events"),
        (Request::batch("{}\n7"), 400, "event 2 is not a JSON object"),
        (Request::batch(&packed[..packed.len() - 1]), 400, "broken gzip"),
        (Request::batch([&packed[..], b"more"].concat()), 400, "broken gzip"),
        (Request::batch(b"\x1f\x8bnot gzip at all"), 400, "broken gzip"),
        (Request::batch(gzip(vec![b'\n'; 10 << 20])), 413, "the batch is too large"),
        (Request::batch("{}\n".repeat(501)), 413, "too many events"),
        (Request::batch(format!("{{\"pad\":\"{}\"}}", "x".repeat(4087))), 413, "event 1 is too large"),
    ]);
    let mut requests: Vec<_> = cases.iter().map(|(request, ..)| (request.clone(), 0)).collect();
    requests.push((Request::pixel(r#"{"last":1}"#), 1));
    let outcomes = run_service(&requests);
    for ((_, status, reason), (reply, _)) in cases.iter().zip(&outcomes) {
        assert_eq!((reply.status, reply.text()), (*status, format!("{reason}\n")));
        assert_eq!(reply.header("Set-Cookie"), None);
    }
    assert!(outcomes[cases.len()].1[0].ends_with(r#" {"last":1}"#), "a refused event was sent");
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn the_service_answers_503_until_syslog_listens_and_ends_its_session_at_midnight() {
    for running in Running::both("service", 20) {
        let refused = running.send(&Request::pixel("{}"));
        assert_eq!((refused.status, refused.header("Set-Cookie")), (503, None));

        let syslog = running.listen();
        let most = running.midnight - Timestamp::now().as_second();
        let reply = running.send(&returning(Request::pixel("{}")));
        let least = running.midnight - Timestamp::now().as_second();
        let seconds = reply.cookie("ssid").unwrap().max_age().unwrap().whole_seconds();
        assert!((least..=most).contains(&seconds), "{seconds} is not in {least}..={most}");
        assert_eq!(&read_frame(&mut accept(&syslog))[0][7..10], "23:");
    }
}

#[test]
#[ignore = "needs nginx with its Lua module"]
fn one_gif_writes_the_lines_that_it_writes_on_nginx() {
    let visit = format!("/1.gif?url={}&title={}&referrer=a+b", percent("https://example.com/?a=1"), percent("é\"\n"));
    let cases = [
        (
            Request::get(&visit).header("User-Agent", "Agent/1"),
            r#"new-uid "https://example.com/?a=1" "\xC3\xA9\x22\x0A" "a b" "Agent/1""#.into(),
        ),
        (
            Request::get("/1.gif?uid=forged&title=%zz%00").header("Cookie", format!("uid={VISITOR}")),
            format!(r#"{VISITOR} "" "%zz\x00" "" "-""#),
        ),
        (Request::get("/1.gif").header("Cookie", "uid=a&url=b"), r#"new-uid "" "" "" "-""#.into()),
    ];
    let start = Timestamp::now();
    let [theirs, ours] = Running::both("one_gif", 720).map(|running| {
        let mut log = Tail::new(running.folder.path().join("visits.log"));
        assert_eq!(running.send(&Request::get("/log?uid=outside")).status, 404);
        assert_eq!(running.send(&Request::post("/1.gif", "x")).status, 405);
        let replies = cases.each_ref().map(|(request, expected)| {
            let reply = running.send(request);
            reply.assert_gif();
            let line = mask_new_ids(&log.next_lines(1)[0], &reply);
            let (time, rest) = line.split_once(' ').unwrap();
            assert_recent(time, start);
            assert_eq!(rest, format!("127.0.0.1 {expected}"));
            describe(&reply)
        });
        running.assert_no_script_failed();
        replies
    });
    assert_eq!(ours, theirs);
    assert!(ours[1].contains(&format!("uid={VISITOR}; Max-Age=34560000")), "{}", ours[1]);
}
