//! A real Apache Kafka broker: in KRaft mode, on loopback.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, thread};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::kafka::PARTITIONS;
use super::{PATIENCE, Topic, wait_until};

/// The one account, for SASL PLAIN and SCRAM alike.
pub const USER: &str = "gateway";
pub const PASSWORD: &str = "only-for-tests";

/// A quick start matters more than peak speed.
const JAVA_OPTIONS: [&str; 6] = [
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
];

/// Runs its arguments until it reads a line, which stops them gracefully, or until its input closes, which kills
/// them and removes the folder. The input closes however the tests end, and a static is never dropped.
const KEEPER: &str = r#"
    trap '' INT
    "$@" & broker=$!
    if read -r _; then kill -TERM $broker; wait $broker; exit 0; fi
    kill -KILL $broker; wait $broker; rm -rf "$0"
"#;

pub struct Broker {
    keeper: Child,
    /// Plain, TLS, SASL over TLS, and the controller's. Bound but not listening, they stay ours over a restart.
    ports: [Socket; 4],
    folder: TempDir,
}

impl Broker {
    /// The broker of all the tests that do not stop it. Each uses topics of its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(Broker::start);
        &SHARED
    }

    pub fn start() -> Self {
        let broker = Self::launch(1, None);
        broker.wait_until_ready();
        broker
    }

    /// The brokers 1, 2 and 3. The first is the controller too.
    pub fn cluster() -> [Self; 3] {
        let first = Self::launch(1, None);
        let [second, third] = [2, 3].map(|id| Self::launch(id, Some(&first)));
        let cluster = [first, second, third];
        cluster.iter().for_each(Self::wait_until_ready);
        cluster
    }

    fn launch(id: u32, controller: Option<&Self>) -> Self {
        let (folder, ports) = (TempDir::new().unwrap(), [(); 4].map(|()| reserve_port()));
        make_certificate(folder.path());
        fs::write(folder.path().join("server.properties"), properties(id, &ports, controller)).unwrap();
        let mut format = Command::new("java");
        format.args(java_arguments(folder.path(), "kafka.tools.StorageTool"));
        format.args(["format", "--config", "server.properties", "--cluster-id", "YmVhY29uZ2F0ZS10ZXN0cw"]);
        for bits in [256, 512] {
            format.arg("--add-scram").arg(format!("SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"));
        }
        run(format.current_dir(&folder));
        Self { keeper: launch(folder.path()), ports, folder }
    }

    /// Stops it with TERM.
    pub fn stop(&mut self) {
        std::io::Write::write_all(self.keeper.stdin.as_mut().unwrap(), b"\n").unwrap();
        wait_until("Kafka to exit", || self.keeper.try_wait().unwrap().is_some());
    }

    pub fn restart(&mut self) {
        assert!(self.keeper.try_wait().unwrap().is_some(), "Kafka is still running");
        self.keeper = launch(self.folder.path());
        self.wait_until_ready();
    }

    pub fn address(&self) -> String {
        address(&self.ports[0])
    }

    pub fn tls_address(&self) -> String {
        address(&self.ports[1])
    }

    pub fn sasl_address(&self) -> String {
        address(&self.ports[2])
    }

    /// The self-signed certificate of the TLS and SASL listeners.
    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("certificate.pem")
    }

    pub fn create(&self, topic: &str) -> Topic {
        self.create_with(topic, &[])
    }

    pub fn create_with(&self, topic: &str, settings: &[(&str, &str)]) -> Topic {
        self.create_on(topic, &[&[1], &[1], &[1]], settings)
    }

    /// `replicas` lists the brokers of each partition, its leader first.
    pub fn create_on(&self, topic: &str, replicas: &[&[i32]; 3], settings: &[(&str, &str)]) -> Topic {
        let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", self.address()).create().unwrap();
        let replicas = TopicReplication::Variable(replicas);
        let new = NewTopic { config: settings.into(), ..NewTopic::new(topic, PARTITIONS, replicas) };
        let options = AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(admin.create_topics([&new], &options)).unwrap(), [Ok(topic.into())]);
        Topic::open(&self.address(), topic)
    }

    /// The attributes and producer id of the first batch in each of a topic's partitions, as the broker stored it.
    pub fn stored_batches(&self, topic: &str) -> Vec<(u16, i64)> {
        let first = |partition| {
            let log = fs::read(self.folder.path().join(format!("data/{topic}-{partition}/{:020}.log", 0))).unwrap();
            let head = log.first_chunk::<51>()?;
            Some((u16::from_be_bytes([head[21], head[22]]), i64::from_be_bytes(*head.last_chunk()?)))
        };
        (0..PARTITIONS).filter_map(first).collect()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("kafka.log")).unwrap_or_default()
    }

    fn wait_until_ready(&self) {
        wait_until("Kafka to start", || {
            let log = self.log();
            assert!(!log.contains("Exiting Kafka"), "Kafka exited as it started");
            log.contains("Kafka Server started")
        });
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the log of Kafka ----\n{}", self.log());
        }
        // Waiting closes the keeper's input first.
        let _ = self.keeper.wait();
    }
}

fn reserve_port() -> Socket {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    socket
}

fn address(port: &Socket) -> String {
    port.local_addr().unwrap().as_socket().unwrap().to_string()
}

#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
}

fn make_certificate(folder: &Path) {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=broker \
                     -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem";
    run(Command::new("openssl").args(arguments.split(' ')).current_dir(folder));
    let both = ["key.pem", "certificate.pem"].map(|name| fs::read(folder.join(name)).unwrap());
    fs::write(folder.join("keystore.pem"), both.concat()).unwrap();
}

fn properties(id: u32, ports: &[Socket; 4], controller: Option<&Broker>) -> String {
    let [plain, tls, sasl, own] = ports.each_ref().map(address);
    let (role, listener, controller) = match controller {
        None => (",controller", format!(",CONTROLLER://{own}"), own),
        Some(controller) => ("", String::new(), address(&controller.ports[3])),
    };
    let security = "org.apache.kafka.common.security";
    format!(
        r#"
        process.roles=broker{role}
        node.id={id}
        log.dirs=data
        controller.quorum.voters=1@{controller}
        controller.listener.names=CONTROLLER
        listeners=PLAINTEXT://{plain},SSL://{tls},SASL_SSL://{sasl}{listener}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
        ssl.keystore.type=PEM
        ssl.keystore.location=keystore.pem
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
        listener.name.sasl_ssl.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";
        listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={security}.scram.ScramLoginModule required;
        listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
        auto.create.topics.enable=false
        offsets.topic.replication.factor=1
        offsets.topic.num.partitions=1
        log.cleaner.dedupe.buffer.size=2097152
        num.network.threads=1
        num.io.threads=2
        broker.heartbeat.interval.ms=200
        "#
    )
}

fn java_arguments(folder: &Path, class: &str) -> Vec<String> {
    let jars = env::var("KAFKA_JARS").expect("KAFKA_JARS, which tests/run sets once it has fetched Kafka");
    let rest = [
        // Compression libraries unpack themselves there, and a killed broker does not clean up.
        format!("-Djava.io.tmpdir={}", folder.display()),
        "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info".into(),
        "-cp".into(),
        format!("{jars}/*"),
        class.into(),
    ];
    JAVA_OPTIONS.map(String::from).into_iter().chain(rest).collect()
}

fn launch(folder: &Path) -> Child {
    let log = fs::File::create(folder.join("kafka.log")).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", KEEPER]).arg(folder).arg("java").args(java_arguments(folder, "kafka.Kafka"));
    command.arg("server.properties").current_dir(folder);
    command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
}
