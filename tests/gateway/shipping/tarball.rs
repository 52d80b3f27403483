//! What a tarball holds, and `run.sh` with no service manager.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use regex::Regex;
use tempfile::TempDir;

use super::{attempt, checkout, config_of, free_addresses, package, program, rooted, run, unpack};
use crate::harness::{BINARY, Connection, Process, Request, Signal, Tail, beacongate, tree, wait_until};

fn shipped(relative: &str) -> String {
    fs::read_to_string(checkout("deploy").join(relative)).unwrap()
}

#[test]
fn a_tarball_has_one_top_folder_a_checksum_and_the_same_bytes_each_time() {
    let folder = TempDir::new().unwrap();
    let tarball = package(folder.path(), &[]);
    let top = format!("beacongate-{}-linux-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    assert_eq!(tarball, folder.path().join(format!("{top}.tar.gz")));
    run(program("sha256sum").args(["--check", &format!("{top}.tar.gz.sha256")]).current_dir(folder.path()));

    let listing = run(program("tar").arg("-tf").arg(&tarball));
    let names: Vec<_> = listing.lines().map(|name| name.strip_prefix(&format!("{top}/")).expect(name)).collect();
    let wanted = "bin/beacongate run.sh beacongate.toml LICENSE docs/operations.md lua-compat/examples/enrich.lua \
                  deploy/systemd/beacongate.service deploy/prometheus/alerts.yml";
    wanted.split(' ').for_each(|name| assert!(names.contains(&name), "no {name} in {names:?}"));

    assert!(fs::read(package(&folder.path().join("again"), &[])).unwrap() == fs::read(tarball).unwrap());
}

#[test]
fn packaging_refuses_a_version_that_is_a_path_and_a_binary_that_is_another_program() {
    let folder = TempDir::new().unwrap();
    for (binary, version, message) in [(BINARY, "../1", "a version is made of"), ("/bin/true", "1", "not beacongate")] {
        let mut command = Command::new(checkout("deploy/package"));
        command.args(["--binary", binary, "--version", version, "--output"]).arg(folder.path());
        let (succeeded, output) = attempt(&mut command);
        assert!(!succeeded && output.contains(message), "{output}");
    }
    assert_eq!(tree(folder.path()), Vec::<PathBuf>::new());
}

#[test]
fn run_sh_works_through_a_link_from_any_folder_and_keeps_state_outside_the_release() {
    let folder = TempDir::new().unwrap();
    let (release, [address, admin]) = (folder.path().join("a release"), free_addresses());
    unpack(&package(folder.path(), &[]), &release);
    fs::write(release.join("beacongate.toml"), config_of(&release, address, admin)).unwrap();
    symlink("a release/run.sh", folder.path().join("start")).unwrap();
    let files = tree(&release);

    let mut command = Command::new(folder.path().join("start"));
    command.current_dir(folder.path()).env("BEACONGATE_STATE", "state").env("BEACONGATE_MEMORY", "memory");
    let mut gateway = Process::spawn("gateway", &mut command, folder.path());
    wait_until("the gateway to be ready", || gateway.log().contains(" ready\n") || !gateway.is_running());
    Connection::open(address).unwrap().send(&Request::pixel(r#"{"id":7}"#)).assert_gif();
    gateway.signal(Signal::TERM);
    assert!(gateway.wait().success());

    let records = Tail::new(tree(&folder.path().join("state/records")).remove(0)).records();
    assert_eq!(records[0]["event"]["id"], 7);
    assert_eq!(tree(&release), files);
    let mut refused = Process::spawn("gateway", command.args(["--config", "absent.toml"]), folder.path());
    assert!(!refused.wait().success() && refused.log().contains("cannot read absent.toml"));
}

#[test]
#[ignore = "needs php-cgi"]
fn the_shipped_config_is_valid_with_every_commented_setting_turned_on() {
    let folder = TempDir::new().unwrap();
    let [broker] = free_addresses();
    let config = Regex::new(r"(?m)^#(\S)").unwrap().replace_all(&shipped("beacongate.toml"), "$1").into_owned();
    let config = rooted(&config, folder.path()).replace("127.0.0.1:9092", &broker.to_string());
    assert!(config.contains("\n[php.www]\n"));
    // The service has a user of its own, but the tests may run as root.
    let config = config.replace("\n[php.www]\n", &format!("\n[php.www]\n{}", crate::harness::own_user()));
    fs::create_dir_all(folder.path().join("srv/www/public")).unwrap();
    fs::write(folder.path().join("srv/www/public/index.php"), "").unwrap();
    fs::write(folder.path().join("all.toml"), config).unwrap();
    let mut check = beacongate();
    check.args(["check", "--config", "all.toml"]).current_dir(folder.path());
    run(check.env("BEACONGATE_STATE", "state").env("BEACONGATE_MEMORY", "memory"));
}

#[test]
fn each_service_waits_longer_for_a_stop_than_the_shipped_config_may_take() {
    let seconds = |file: &str, key: &str| -> u64 {
        Regex::new(&format!(r#"(?m)^#?{key} ?= ?"?(\d+)s?"?$"#)).unwrap().captures(&shipped(file)).unwrap()[1]
            .parse()
            .unwrap()
    };
    let longest = seconds("beacongate.toml", "stop_delay") + seconds("beacongate.toml", "drain_timeout") + 10;
    assert!(seconds("supervisord/beacongate.conf", "stopwaitsecs") > longest);
    assert!(seconds("systemd/beacongate.service", "TimeoutStopSec") > longest);
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_with_the_unit_and_rates_it_well_confined() {
    let folder = TempDir::new().unwrap();
    let release = folder.path().join("opt/beacongate/current");
    fs::create_dir_all(release.join("bin")).unwrap();
    symlink(checkout("deploy/run.sh"), release.join("run.sh")).unwrap();
    symlink(BINARY, release.join("bin/beacongate")).unwrap();
    let unit = folder.path().join("beacongate.service");
    fs::write(&unit, rooted(&shipped("systemd/beacongate.service"), folder.path())).unwrap();
    // It only warns of a misspelt key.
    let output = run(program("systemd-analyze").args(["verify", "--man=no"]).arg(&unit));
    assert!(!output.contains("beacongate"), "{output}");
    run(program("systemd-analyze").args(["security", "--offline=true", "--threshold=25"]).arg(&unit));
}
