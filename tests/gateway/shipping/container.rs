//! The image's entry script and configs, in namespaces that confine them as the Kubernetes example does.

use std::fs;

use regex::Regex;

use super::checkout;

fn shipped(name: &str) -> String {
    fs::read_to_string(checkout("deploy/container").join(name)).unwrap()
}

/// What the pattern's group matches in a shipped file.
#[track_caller]
fn found(name: &str, pattern: &str) -> String {
    Regex::new(pattern).unwrap().captures(&shipped(name)).expect(pattern)[1].into()
}

fn in_example(pattern: &str) -> String {
    found("kubernetes.yaml", pattern)
}

#[test]
fn the_examples_grace_period_outlasts_its_stop_and_its_volumes_hold_its_limits() {
    let number = |key: &str| in_example(&format!(r#"{key}"?(\d+)"#)).parse::<u64>().unwrap();
    let stop = number("stop_delay = ") + number("drain_timeout = ") + number("DRAIN_TIMEOUT, value: ") + 20;
    assert!(number("terminationGracePeriodSeconds: ") > stop);
    assert!(number("sizeLimit: ") > number("memory_limit = "));
    assert!(number("storage: ") > 2 * number("spill_limit = "));
}

mod as_root {
    use std::net::SocketAddr;
    use std::os::unix::fs::symlink;
    use std::path::PathBuf;

    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::DefaultProducerContext;
    use rustix::process::kill_process;
    use tempfile::TempDir;

    use super::*;
    use crate::harness::{
        Connection, Ledger, Load, Process, Request, Signal, Tail, Topic, Traffic, status, wait_until,
    };
    use crate::shipping::{edited, free_addresses, open_folder, package, program, unpack};

    /// Takes the journal's size, the user and the group, and then the command. The volumes belong to root, and the
    /// spill's is open to the group, as `fsGroup` leaves it.
    const CONFINE: &str = r#"
        set -e
        size=$1 user=$2 group=$3 && shift 3
        chgrp "$group" volume && chmod 2775 volume
        mount --bind root root
        mount --bind -o ro /usr root/usr
        mount --bind volume root/var/lib/beacongate
        mount --bind /dev/null root/dev/null
        mount -t tmpfs -o "size=$size" tmpfs root/dev/shm
        mount -t proc proc root/proc
        mount -o remount,bind,ro root
        exec chroot root setpriv --reuid "$user" --regid "$group" --clear-groups --no-new-privs --bounding-set -all "$@"
    "#;

    struct Image {
        address: SocketAddr,
        admin: SocketAddr,
        folder: TempDir,
    }

    impl Image {
        fn new() -> Self {
            let (folder, [address, admin]) = (open_folder(), free_addresses());
            let image = Self { address, admin, folder };
            for name in "usr proc tmp dev/shm etc/beacongate var/lib/beacongate ../volume".split(' ') {
                fs::create_dir_all(image.inside(name)).unwrap();
            }
            for name in ["bin", "lib", "lib64"] {
                symlink(format!("usr/{name}"), image.inside(name)).unwrap();
            }
            fs::write(image.inside("dev/null"), "").unwrap();
            let release = found("Containerfile", r"(?m)^COPY --from=build /release /(.+)");
            unpack(&package(image.folder.path(), &[]), &image.inside(&release));
            image
        }

        fn inside(&self, path: &str) -> PathBuf {
            self.folder.path().join("root").join(path)
        }

        /// Installs a config, with its listeners on free ports of loopback.
        fn configure(&self, text: &str, admin: &str) {
            let text = edited(text, &[(admin, &self.admin.to_string()), ("0.0.0.0:8080", &self.address.to_string())]);
            fs::write(self.inside(&found("Containerfile", r"beacongate.toml /(etc/.+)")), text).unwrap();
        }

        fn run(&self, arguments: &[&str]) -> Process {
            let mut command = program("unshare");
            command.args(["--mount", "--pid", "--kill-child", "sh", "-c", CONFINE, "sh"]);
            command.arg(in_example(r"sizeLimit: (\d+M)i")).args(found("Containerfile", r"(?m)^USER (.+)").split(':'));
            command.args([
                "env",
                "--default-signal",
                "--ignore-environment",
                &found("Containerfile", r"(?m)^ENV (.+)"),
            ]);
            command.arg(format!("BEACONGATE_DRAIN_TIMEOUT={}", in_example(r"DRAIN_TIMEOUT, value: (\w+)")));
            command.arg(format!("{}=secret", in_example(r"name: (\w+)\s+valueFrom")));
            command.arg(found("Containerfile", r#"(?m)^ENTRYPOINT \["(.+)"\]"#)).args(arguments);
            Process::spawn("container", command.current_dir(self.folder.path()), self.folder.path())
        }

        fn start(&self) -> Process {
            let mut container = self.run(&[]);
            wait_until("the gateway to be ready", || {
                assert!(container.is_running(), "the container exited as it started");
                container.log().contains(" ready\n")
            });
            container
        }
    }

    /// Signals the container's first process alone, as an engine does.
    fn signal(container: &Process, signal: Signal) {
        kill_process(container.family()[1], signal).unwrap();
    }

    /// The example's container, which has been sent TERM with Kafka down, and is now draining.
    fn draining(image: &Image) -> (Process, MockCluster<'static, DefaultProducerContext>, Ledger) {
        let kafka = MockCluster::new(1).unwrap();
        kafka.create_topic("beacon", 3, 1).unwrap();
        kafka.broker_down(1).unwrap();
        let config = in_example(r"(?s)beacongate.toml: \|\n(.+?)\n---");
        image.configure(&edited(&config, &[("kafka:9092", &kafka.bootstrap_servers())]), "0.0.0.0:8081");
        let container = image.start();
        for probe in ["startup", "liveness", "readiness"] {
            let path = in_example(&format!(r"{probe}Probe:\s+httpGet: \{{path: ([^,]+), port: admin"));
            assert_eq!(Connection::open(image.admin).unwrap().send(&Request::get(&path)).status, 200);
        }
        let ledger = Load::at(image.address, Traffic::of(500)).finish();
        ledger.assert_all_accepted();
        signal(&container, Signal::TERM);
        wait_until("the drain", || container.log().contains("of records wait for sink kafka"));
        (container, kafka, ledger)
    }

    #[test]
    #[ignore = "needs root"]
    fn the_images_config_serves_reloads_and_stops_unprivileged_on_a_read_only_root() {
        let image = Image::new();
        image.configure(&shipped("beacongate.toml"), "127.0.0.1:8081");
        let mut container = image.start();
        let first = container.family()[1];
        assert!(status(first, "NSpid").unwrap().ends_with("\t1"));
        assert!(status(first, "Uid").unwrap().split('\t').all(|user| user != "0"));

        signal(&container, Signal::HUP);
        wait_until("the reload", || container.log().contains("the old server has exited"));
        Connection::open(image.address).unwrap().send(&Request::pixel(r#"{"id":7}"#)).assert_gif();
        signal(&container, Signal::TERM);
        assert!(container.wait().success() && container.log().contains("drained: nothing is left"));
        assert_eq!(Tail::new(image.folder.path().join("container.out")).next_records(1)[0]["event"]["id"], 7);

        assert!(image.run(&["check", "--config", "/etc/beacongate/beacongate.toml"]).wait().success());
        fs::write(image.inside("etc/beacongate/beacongate.toml"), "misspelt = 1").unwrap();
        let mut failed = image.run(&[]);
        assert_eq!((failed.wait().code(), failed.log().matches("beacongate: ").count()), (Some(1), 1));
    }

    #[test]
    #[ignore = "needs root"]
    fn the_examples_stop_waits_for_kafka_and_delivers_the_backlog() {
        let image = Image::new();
        let (mut container, kafka, ledger) = draining(&image);
        kafka.broker_up(1).unwrap();
        assert!(container.wait().success());
        let mut topic = Topic::open(&kafka.bootstrap_servers(), "beacon");
        assert_eq!(ledger.wait_for_all(|| topic.lines()), 0);
    }

    #[test]
    #[ignore = "needs root"]
    fn a_second_term_ends_the_drain_with_1_and_the_next_container_delivers_the_volume() {
        let image = Image::new();
        let (mut container, kafka, ledger) = draining(&image);
        signal(&container, Signal::TERM);
        assert_eq!(container.wait().code(), Some(1));

        kafka.broker_up(1).unwrap();
        let _next = image.start();
        let mut topic = Topic::open(&kafka.bootstrap_servers(), "beacon");
        assert_eq!(ledger.wait_for_all(|| topic.lines()), 0);
    }
}
