//! A real MinIO with the bucket `events`, which anyone may read.

use std::io::Read;
use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use super::{Config, Connection, Process, Request, own_address, wait_until};

pub const CREDENTIALS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "test-key-id"), ("AWS_SECRET_ACCESS_KEY", "test-secret-key")];

pub struct Minio {
    // Declared before the folder, so that it is dropped while its log still exists.
    process: Process,
    address: SocketAddr,
    folder: TempDir,
}

impl Minio {
    pub fn start() -> Self {
        let (folder, address) = (TempDir::new().unwrap(), own_address());
        let minio = Self { process: launch(&folder, address), address, folder };
        minio.put("", "");
        minio.let_anyone_write("nothing");
        minio
    }

    /// A request with no signature may then write where this pattern matches.
    pub fn let_anyone_write(&self, pattern: &str) {
        let allow = |action: &str, resource: &str| serde_json::json!({"Effect": "Allow", "Principal": "*", "Action": action, "Resource": format!("arn:aws:s3:::events{resource}")});
        let rules =
            [allow("s3:ListBucket", ""), allow("s3:GetObject", "/*"), allow("s3:PutObject", &format!("/{pattern}"))];
        self.put("?policy=", &serde_json::json!({"Version": "2012-10-17", "Statement": rules}).to_string());
    }

    fn put(&self, query: &str, body: &str) {
        let options = "--silent --fail-with-body --noproxy * -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
        let mut curl = Command::new("curl");
        curl.args(options.split(' ')).args([
            "--user",
            &CREDENTIALS.map(|(_, value)| value).join(":"),
            "--data-raw",
            body,
        ]);
        let output = curl.arg(format!("http://{}/events{query}", self.address)).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    pub fn restart(&mut self) {
        self.process = launch(&self.folder, self.address);
    }

    /// Adds the sink `lake`, with credentials, so that the gateway never looks for a role.
    pub fn sink(&self, config: Config, keys: &str) -> Config {
        let config = CREDENTIALS.iter().fold(config, |config, (name, value)| config.env(name, value));
        let url = if keys.contains("url =") { "" } else { "url = 's3://events/{topic}/{date}/'" };
        config.sink("lake", &format!("type = 's3'\nendpoint = 'http://{}'\n{url}\n{keys}", self.address))
    }

    fn get(&self, target: &str) -> Vec<u8> {
        let reply = Connection::open(self.address).unwrap().send(&Request::get(target).host("localhost"));
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.body
    }

    pub fn keys(&self) -> Vec<String> {
        let mut keys = Vec::<String>::new();
        loop {
            let after = keys.last().map_or(String::new(), |key| format!("&start-after={key}"));
            let page = String::from_utf8(self.get(&format!("/events?list-type=2{after}"))).unwrap();
            keys.extend(page.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0.into()));
            if !page.contains("<IsTruncated>true") {
                return keys;
            }
        }
    }

    pub fn object(&self, key: &str) -> Vec<u8> {
        self.get(&format!("/events/{key}"))
    }

    /// Of all objects whose key starts so.
    pub fn lines(&self, start: &str) -> Vec<String> {
        let mut text = String::new();
        for key in self.keys().iter().filter(|key| key.starts_with(start)) {
            let bytes = &self.object(key)[..];
            match key.rsplit('.').next() {
                Some("gz") => flate2::read::MultiGzDecoder::new(bytes).read_to_string(&mut text).unwrap(),
                _ => zstd::Decoder::new(bytes).unwrap().read_to_string(&mut text).unwrap(),
            };
        }
        text.lines().map(String::from).collect()
    }
}

fn launch(folder: &TempDir, address: SocketAddr) -> Process {
    let mut command = Command::new(std::env::var("MINIO").expect("tests/run sets MINIO"));
    command.args(["server", "--quiet", "--address", &address.to_string(), "--certs-dir", "certs", "data"]);
    command.env("MINIO_ROOT_USER", CREDENTIALS[0].1).env("MINIO_ROOT_PASSWORD", CREDENTIALS[1].1);
    command.env("MINIO_UPDATE", "off").env("MINIO_BROWSER", "off").env("HOME", folder.path()).current_dir(folder);
    let process = Process::spawn("minio", &mut command, folder.path());
    let ready = Request::get("/minio/health/cluster");
    wait_until("MinIO to be ready", || {
        Connection::open(address).and_then(|mut open| open.try_send(&ready)).is_ok_and(|reply| reply.status == 200)
    });
    process
}
