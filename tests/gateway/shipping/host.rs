//! A stand-in for a production host: a scratch prefix with a supervisord, an rsyslog and a Kafka of its own.
//!
//! Its programs share a mount namespace in which /etc is a copy and /var/log is empty, so a user made there is gone
//! with the test.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

use super::{attempt, free_addresses, open_folder, program, run};
use crate::harness::{Connection, Process, Request, Signal, Tail, wait_for, wait_until};

const SUPERVISORD: &str = "etc/supervisor/supervisord.conf";
const FOLDERS: &str =
    "etc/supervisor/conf.d etc/rsyslog.d etc/tmpfiles.d etc/logrotate.d run var/log var/spool/rsyslog private";

pub struct Host {
    supervisord: Process,
    /// Only a far end for rsyslog's queues. The tests read rsyslog's backup file.
    kafka: MockCluster<'static, DefaultProducerContext>,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    folder: TempDir,
}

impl Host {
    pub fn start() -> Self {
        let folder = open_folder();
        FOLDERS.split(' ').for_each(|name| fs::create_dir_all(folder.path().join(name)).unwrap());
        let prefix = folder.path().display();
        let rsyslog = format!(
            "global(workDirectory=\"{prefix}/var/spool/rsyslog\" processInternalMessages=\"on\")\n\
             include(file=\"{prefix}/etc/rsyslog.d/*.conf\" mode=\"optional\")\n\
             action(type=\"omfile\" file=\"{prefix}/var/log/syslog\")\n"
        );
        fs::write(folder.path().join("etc/rsyslog.conf"), rsyslog).unwrap();
        let supervisord = format!(
            "[supervisord]\nnodaemon=true\nuser=root\nlogfile=/dev/stderr\nlogfile_maxbytes=0\n\
             pidfile={prefix}/run/supervisord.pid\nchildlogdir={prefix}/var/log\n\
             [unix_http_server]\nfile={prefix}/run/supervisor.sock\n\
             [supervisorctl]\nserverurl=unix://{prefix}/run/supervisor.sock\n\
             [rpcinterface:supervisor]\n\
             supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n\
             [program:rsyslog]\ncommand=rsyslogd -n -iNONE -f {prefix}/etc/rsyslog.conf\nautostart=false\n\
             stopwaitsecs=60\n\
             [include]\nfiles={prefix}/etc/supervisor/conf.d/*.conf\n"
        );
        fs::write(folder.path().join(SUPERVISORD), supervisord).unwrap();

        let script = "mount -t tmpfs -o mode=700 tmpfs private && cp -a /etc private && mount --bind private/etc /etc \
                      && mount -t tmpfs tmpfs /var/log && exec supervisord --configuration \"$0\"";
        let mut command = program("unshare");
        command.args(["--mount", "sh", "-c", script]).arg(folder.path().join(SUPERVISORD)).current_dir(folder.path());
        let mut supervisord = Process::spawn("supervisord", &mut command, folder.path());
        wait_until("supervisord to start", || {
            assert!(supervisord.is_running(), "this test needs supervisord, and root with the right to mount");
            supervisord.log().contains("supervisord started")
        });
        let kafka = MockCluster::new(1).unwrap();
        kafka.create_topic("beacon", 3, 1).unwrap();
        let [address, admin] = free_addresses();
        Self { supervisord, kafka, address, admin, folder }
    }

    pub fn prefix(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.prefix().join(relative)
    }

    pub fn brokers(&self) -> String {
        self.kafka.bootstrap_servers()
    }

    /// A program that runs on this host.
    pub fn command(&self, name: &str) -> Command {
        let mut command = program("nsenter");
        command.arg("--mount").arg(format!("--target={}", self.supervisord.family()[0].as_raw_pid())).arg(name);
        command
    }

    pub fn supervisorctl(&self, arguments: &str) -> Vec<String> {
        let start = ["supervisorctl".into(), format!("--configuration={}", self.path(SUPERVISORD).display())];
        start.into_iter().chain(arguments.split(' ').map(String::from)).collect()
    }

    #[track_caller]
    pub fn control(&self, arguments: &str) -> String {
        run(program("env").args(self.supervisorctl(arguments)))
    }

    #[track_caller]
    pub fn pid(&self, name: &str) -> Pid {
        Pid::from_raw(self.control(&format!("pid {name}")).trim().parse().unwrap()).unwrap()
    }

    /// The gateway's master and rsyslog, neither of which an upgrade may restart.
    #[track_caller]
    pub fn daemons(&self) -> [Pid; 2] {
        [self.pid("beacongate"), self.pid("rsyslog")]
    }

    /// Waits until the release of this version is ready, and returns its server's pid.
    #[track_caller]
    pub fn wait_for_release(&self, version: &str) -> u64 {
        let binary = self.path(&format!("opt/beacongate/releases/{version}/bin/beacongate"));
        wait_for(&format!("release {version} to be ready"), || {
            let request = Request::get("/status.json").host(&self.admin.to_string());
            let reply = Connection::open(self.admin).ok()?.try_send(&request).ok()?;
            let status: Value = serde_json::from_str(&reply.text()).unwrap();
            (status["ready"] == true && status["binary"] == binary.to_str()?).then(|| status["pid"].as_u64().unwrap())
        })
    }

    pub fn backup(&self) -> Tail {
        Tail::new(self.path("var/log/beacongate/backup.jsonl"))
    }

    pub fn gateway_log(&self) -> String {
        fs::read_to_string(self.path("var/log/beacongate/gateway.log")).unwrap_or_default()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the gateway's log ----\n{}", self.gateway_log());
        }
        // In order, so that the gateway does not wait for its sink, and no server is left without its master.
        attempt(program("env").args(self.supervisorctl("stop beacongate")));
        if self.supervisord.is_running() {
            self.supervisord.signal(Signal::TERM);
            self.supervisord.wait();
        }
    }
}
