//! A headless Chromium with a fresh profile and one tab in use, through tests/browser/driver.js.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::{env, thread};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Gateway, PATIENCE, Process, wait_for, wait_until};

/// It reaches only `127.0.0.1` and `*.shop.localhost`. A page that asks for any other host fails its test.
pub struct Browser {
    socket: BufReader<UnixStream>,
    driver: Process,
    _folder: TempDir,
}

/// A request that a page made. What it sends while it closes may be missed.
#[derive(Debug, Deserialize)]
pub struct Fetch {
    pub method: String,
    pub url: String,
    /// `fetch`, `ping` (a `sendBeacon`), `image` and so on.
    pub kind: String,
    pub gzipped: bool,
    pub status: Option<u16>,
    pub failure: Option<String>,
}

impl Browser {
    pub fn start() -> Self {
        let modules = env::var("BROWSER_MODULES").expect("BROWSER_MODULES, which tests/run sets");
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("driver.sock");
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let mut command = Command::new("node");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser/driver.js")).arg(path);
        command.env("NODE_PATH", modules).env("TMPDIR", folder.path());
        let mut driver = Process::spawn("browser", &mut command, folder.path());
        let (socket, _) = wait_for("the browser's driver", || {
            assert!(driver.is_running(), "the driver exited as it started");
            listener.accept().ok()
        });
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket: BufReader::new(socket), driver, _folder: folder }
    }

    #[track_caller]
    fn call<T: DeserializeOwned>(&mut self, command: Value) -> T {
        writeln!(self.socket.get_mut(), "{command}").unwrap();
        let mut line = String::new();
        self.socket.read_line(&mut line).unwrap_or_else(|error| panic!("{command}: {error}"));
        let mut answer: Value = serde_json::from_str(&line).expect("an answer from the driver");
        assert!(answer["error"].is_null(), "{command}: {}", answer["error"]);
        serde_json::from_value(answer["value"].take()).unwrap()
    }

    /// Serves `html` at every path of a site, beside `/node_modules/`, and returns the site's origin.
    pub fn serve(&mut self, html: &str) -> String {
        self.call(json!(["serve", html]))
    }

    /// Loads a page, in a new tab if none is open.
    #[track_caller]
    pub fn open(&mut self, url: &str) {
        self.call(json!(["open", url]))
    }

    /// Loads a page in a new tab, and leaves the last one running.
    #[track_caller]
    pub fn open_another(&mut self, url: &str) {
        self.call(json!(["openAnother", url]))
    }

    pub fn set_width(&mut self, pixels: u32) {
        self.call(json!(["setWidth", pixels]))
    }

    #[track_caller]
    pub fn close_tab(&mut self) {
        self.call(json!(["closeTab"]))
    }

    /// Runs JavaScript in the page, and returns its last value, awaited.
    #[track_caller]
    pub fn evaluate(&mut self, code: &str) -> Value {
        self.call(json!(["evaluate", code]))
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        wait_until(condition, || self.evaluate(condition) == true);
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.call(json!(["click", selector]))
    }

    #[track_caller]
    pub fn fill(&mut self, selector: &str, text: &str) {
        self.call(json!(["fill", selector, text]))
    }

    pub fn press(&mut self, key: &str) {
        self.call(json!(["press", key]))
    }

    pub fn set_offline(&mut self, is_offline: bool) {
        self.call(json!(["setOffline", is_offline]))
    }

    /// Forgets the cookies, and gives the open tab another user agent.
    pub fn become_stranger(&mut self, agent: &str) {
        self.call(json!(["becomeStranger", agent]))
    }

    pub fn requests(&mut self) -> Vec<Fetch> {
        self.call(json!(["seen", "requests"]))
    }

    /// Uncaught errors, and the console's errors and warnings, which include failed requests.
    pub fn complaints(&mut self) -> Vec<String> {
        self.call(json!(["seen", "complaints"]))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            return;
        }
        let strays: Vec<String> = self.call(json!(["seen", "strays"]));
        self.socket.get_ref().shutdown(Shutdown::Write).unwrap();
        self.driver.wait();
        assert!(strays.is_empty(), "a page asked for another host: {strays:?}");
    }
}

impl Gateway {
    /// Where a browser finds it: on the site of [`Browser::serve`], but on another host and port.
    pub fn browser_origin(&self) -> String {
        format!("http://dig.shop.localhost:{}", self.address.lock().unwrap().unwrap().port())
    }
}
