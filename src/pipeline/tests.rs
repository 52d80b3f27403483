//! How the pipeline ends a request whose handler panics, hangs or streams. No built-in content does those.

use std::rc::Rc;
use std::time::Duration;

use hyper::header::CONTENT_LENGTH;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::{LocalSet, spawn_local, yield_now};

use super::*;
use crate::journal::{self, Cursor, Journal, Subscription};
use crate::request::{Buffers, Link, Proxies};

async fn handle(exchange: &mut Exchange) -> Result<(), Refusal> {
    exchange.choose_route()?;
    for step in String::from_utf8(exchange.request.path.clone()).unwrap().split('/') {
        match step {
            "panic" => panic!("a handler's bug"),
            "hang" => std::future::pending().await,
            "sized" => exchange.reply.set(CONTENT_LENGTH, "5"),
            "print" => {
                exchange.reply.body = "hello".into();
                output::flush(exchange).await?;
            }
            "flood" => loop {
                exchange.reply.body = "hello".into();
                output::flush(exchange).await?;
            },
            _ => {}
        }
    }
    Ok(())
}

struct Rig {
    worker: &'static Worker,
    cursor: Cursor,
    _folder: tempfile::TempDir,
}

impl Rig {
    fn run(test: impl AsyncFnOnce(Self)) {
        let folder = tempfile::tempdir().unwrap();
        let settings = journal::Settings {
            memory_dir: folder.path().into(),
            spill_dir: folder.path().join("spill"),
            ..Default::default()
        };
        let sinks = vec![Subscription { sink: "all".into(), topics: Vec::new() }];
        let (journal, mut writers) = Journal::open(settings, 1, sinks).unwrap();
        let (writer, cursor) = (writers.remove(0), journal.new_cursors().next().unwrap());
        let settings: RouteSettings = toml::from_str("prefix = '/'\ncontent = 'gif'\ntopic = 'access'").unwrap();
        let mut program = crate::lua::Program::new(Default::default(), folder.path()).unwrap();
        let disk = crate::content::Disk::new(folder.path(), &crate::os::Credentials::current());
        let shared =
            Shared { pools: &Default::default(), sources: &Default::default(), sites: &Sites::default(), disk: &disk };
        let route = settings.build("", &shared, &mut program).unwrap();
        let gateway = Gateway {
            enricher: crate::enrich::Enricher::open(&Default::default(), "".as_ref()).unwrap(),
            router: Router::new(vec![route], Sites::default()),
            identity: Default::default(),
            privacy: Default::default(),
            proxies: Proxies { trusted: Vec::new(), header: hyper::header::FORWARDED },
            send_timeout: Duration::from_secs(30),
            body_timeout: Duration::from_secs(30),
            underscores_in_headers: false,
            script_failures: None,
            program,
        };
        let worker = Box::leak(Box::new(Worker::new(Box::leak(Box::new(gateway)), writer, Buffers::new(1 << 20, 1))));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let test = test(Self { worker, cursor, _folder: folder });
        LocalSet::new()
            .block_on(&runtime, async { tokio::time::timeout(Duration::from_secs(30), test).await })
            .unwrap();
    }

    async fn send(&self, path: &str) -> DuplexStream {
        let (mut client, server) = tokio::io::duplex(4096);
        let (worker, end) = (self.worker, |port| ([127, 0, 0, 1], port).into());
        let link = Rc::new(Link::new(end(1), end(2), worker.buffers.clone()));
        let service = service_fn(move |request| {
            life::run(
                Exchange::new(worker, Request::new(request, Default::default(), link.clone(), &worker.gateway.proxies)),
                handle,
            )
        });
        spawn_local(http1::Builder::new().serve_connection(TokioIo::new(server), service));
        client.write_all(format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n").as_bytes()).await.unwrap();
        client
    }

    async fn get(&self, path: &str) -> String {
        let mut reply = String::new();
        self.send(path).await.read_to_string(&mut reply).await.unwrap();
        reply
    }

    async fn until_in_flight(&self, requests: usize) {
        while self.worker.in_flight.get() != requests {
            yield_now().await;
        }
    }

    fn logged(&mut self, field: &str) -> Vec<Value> {
        let mut values = Vec::new();
        let take = |entry: journal::Entry| {
            values.push(serde_json::from_slice::<Value>(entry.payload).unwrap()[field].take());
            true
        };
        self.cursor.read(take).unwrap();
        values
    }
}

#[test]
fn a_panic_costs_its_request_a_500_and_is_logged_and_the_worker_serves_on() {
    Rig::run(async |mut rig| {
        assert!(rig.get("/panic").await.starts_with("HTTP/1.1 500"));
        assert!(rig.get("/fine").await.starts_with("HTTP/1.1 200"));
        assert_eq!(rig.logged("status"), [500, 200]);
    });
}

#[test]
fn the_log_phase_runs_once_when_the_client_hangs_up() {
    for path in ["/hang", "/flood"] {
        Rig::run(async |mut rig| {
            let client = rig.send(path).await;
            rig.until_in_flight(1).await;
            assert!(rig.logged("status").is_empty());
            drop(client);
            rig.until_in_flight(0).await;
            assert_eq!(rig.logged("status"), [499]);
        });
    }
}

#[test]
fn a_streamed_reply_arrives_whole_and_is_logged_with_its_size() {
    Rig::run(async |mut rig| {
        let reply = rig.get("/print/print/print/print").await;
        assert!(reply.ends_with(&format!("\r\n\r\n{}0\r\n\r\n", "5\r\nhello\r\n".repeat(4))), "{reply}");
        assert_eq!(rig.logged("bytes"), [20]);
    });
}

#[test]
fn a_failure_never_looks_like_a_complete_reply() {
    Rig::run(async |mut rig| {
        assert!(!rig.get("/print/panic").await.ends_with("0\r\n\r\n"));
        assert!(rig.get("/sized/print/panic").await.starts_with("HTTP/1.1 500"));
        assert_eq!(rig.logged("path"), ["/print/panic", "/sized/print/panic"]);
    });
}
