//! Installs and upgrades a gateway that runs as a user of its own, by hand and with the playbook.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::host::Host;
use super::{attempt, checkout, config_of, edited, free_addresses, open_folder, package, program, rooted, run, unpack};
use crate::harness::{
    Config, Connection, Load, Process, Request, Tail, Traffic, beacongate, event_id, status, tree, wait_until,
};

#[track_caller]
fn assert_runs_as(host: &Host, user: &str) {
    let uid = run(host.command("id").args(["-u", user]));
    assert_ne!(uid.trim(), "0");
    assert_eq!(status(host.pid("beacongate"), "Uid").unwrap(), [uid.trim(); 4].join("\t"));
}

/// When each file and folder was last changed.
fn stamps(top: &Path) -> Vec<(String, SystemTime)> {
    let stamp = |path: &Path| (path.display().to_string(), path.symlink_metadata().unwrap().modified().unwrap());
    tree(top).iter().map(|path| stamp(path)).collect()
}

#[test]
#[ignore = "needs root, supervisord, rsyslog, systemd-tmpfiles and logrotate"]
fn a_tarball_runs_under_supervisord_and_is_upgraded_under_load_with_nothing_lost() {
    let host = Host::start();
    let (releases, current) = (host.path("opt/beacongate/releases"), host.path("opt/beacongate/current"));
    for version in ["1", "2"] {
        unpack(&package(&host.path("dist"), &["--version", version]), &releases.join(version));
    }
    symlink("releases/1", &current).unwrap();
    let untouched = stamps(&releases);

    let install = |source: &str, dest: &str, edits: &[(&str, &str)]| {
        let text = fs::read_to_string(current.join("deploy").join(source)).unwrap();
        fs::write(host.path(dest), edited(&rooted(&text, host.prefix()), edits)).unwrap();
    };
    install("tmpfiles/beacongate.conf", "etc/tmpfiles.d/beacongate.conf", &[]);
    install("rsyslog/beacongate.conf", "etc/rsyslog.d/beacongate.conf", &[("127.0.0.1:9092", &host.brokers())]);
    install("supervisord/beacongate.conf", "etc/supervisor/conf.d/beacongate.conf", &[]);
    let reopen = host.supervisorctl("signal HUP rsyslog").join(" ");
    install("logrotate/beacongate", "etc/logrotate.d/beacongate", &[("/usr/lib/rsyslog/rsyslog-rotate", &reopen)]);
    let sink = ("#[sink.rsyslog]\n#type = \"syslog\"\n#address", "[sink.rsyslog]\ntype = \"syslog\"\naddress");
    let config = edited(&rooted(&config_of(&current, host.address, host.admin), host.prefix()), &[sink]);
    fs::create_dir(host.path("etc/beacongate")).unwrap();
    fs::write(host.path("etc/beacongate/beacongate.toml"), config).unwrap();
    run(host.command("useradd").args(["--system", "beacongate"]));
    run(host.command("systemd-tmpfiles").arg("--create").arg(host.path("etc/tmpfiles.d/beacongate.conf")));
    host.control("start rsyslog");
    host.control("update");
    host.wait_for_release("1");
    assert_runs_as(&host, "beacongate");

    let (daemons, load) = (host.daemons(), Load::at(host.address, Traffic::steady()));
    load.wait_for_more(2000);
    symlink("releases/2", current.with_extension("new")).unwrap();
    fs::rename(current.with_extension("new"), &current).unwrap();
    host.control("signal HUP beacongate");
    host.wait_for_release("2");
    wait_until("the old server to exit", || host.gateway_log().contains("the old server has exited"));
    let mut logrotate = host.command("logrotate");
    run(logrotate.args(["--force", "--state=/dev/null"]).arg(host.path("etc/logrotate.d/beacongate")));
    wait_until("rsyslog to start a new file", || !host.backup().lines().is_empty());
    load.wait_for_more(2000);
    let ledger = load.stop();
    assert_eq!(host.daemons(), daemons);
    host.control("stop beacongate");

    ledger.assert_all_accepted();
    let (mut rotated, mut backup) = (Tail::new(host.path("var/log/beacongate/backup.jsonl.1")), host.backup());
    assert_eq!(ledger.wait_for_all(|| [rotated.lines(), backup.lines()].concat()), 0);
    assert!(host.gateway_log().ends_with(" stopped\n"), "the stop was not a clean one");
    assert_eq!(stamps(&releases), untouched);
}

#[test]
#[ignore = "needs root"]
fn run_sh_needs_no_home_and_refuses_a_state_folder_that_is_another_users() {
    let folder = open_folder();
    let (release, [address, admin]) = (folder.path().join("release"), free_addresses());
    unpack(&package(folder.path(), &[]), &release);
    fs::write(release.join("beacongate.toml"), config_of(&release, address, admin)).unwrap();
    let start = |first: &str| {
        let script = format!(
            "mount -t tmpfs tmpfs /var/tmp && mount -t tmpfs tmpfs /dev/shm && {first} && \
             exec setpriv --reuid=54321 --regid=54321 --clear-groups env -i \"$0\""
        );
        let mut command = program("unshare");
        command.args(["--mount", "sh", "-c", &script]).arg(release.join("run.sh"));
        Process::spawn("gateway", &mut command, folder.path())
    };

    let mut refused = start("mkdir -m 777 /var/tmp/beacongate-54321");
    assert!(!refused.wait().success() && refused.log().contains("is not this user's folder"));

    let mut gateway = start("cd /root");
    wait_until("the gateway to be ready", || gateway.log().contains(" ready\n") || !gateway.is_running());
    Connection::open(address).unwrap().send(&Request::pixel("{}")).assert_gif();
    let records = format!("/proc/{}/root/var/tmp/beacongate-54321/records", gateway.family()[0].as_raw_pid());
    wait_until("the record", || tree(Path::new(&records)).into_iter().any(|file| Tail::new(file).lines().len() == 1));
}

/// Runs the playbook, and returns whether it succeeded and what it printed.
fn play(host: &Host, tarball: &Path, more: Value) -> (bool, String) {
    let variables = json!({
        "ansible_connection": "local",
        "ansible_python_interpreter": "/usr/bin/python3",
        "beacongate_prefix": host.prefix(),
        "beacongate_packages": [],
        "beacongate_user": "beacongate-trial",
        "beacongate_rsyslog_restart": host.supervisorctl("restart rsyslog"),
        "beacongate_kafka_brokers": [host.brokers()],
        "beacongate_listen": [host.address],
        "beacongate_admin_listen": host.admin,
        "beacongate_stop_delay": 0,
    });
    let inventory = json!({ "beacongate": { "hosts": { "localhost": variables } } });
    fs::write(host.path("inventory.json"), inventory.to_string()).unwrap();
    let mut command = host.command("ansible-playbook");
    command.arg(checkout("ansible/playbook.yml")).arg("--inventory").arg(host.path("inventory.json"));
    command.args(["-e", &json!({ "beacongate_tarball": tarball }).to_string(), "-e", &more.to_string()]);
    command.env("ANSIBLE_HOME", host.path("ansible")).env("ANSIBLE_REMOTE_TMP", host.path("ansible/remote"));
    attempt(command.env("ANSIBLE_PIPELINING", "1").env("ANSIBLE_NOCOLOR", "1"))
}

#[track_caller]
fn assert_play((succeeded, output): (bool, String), should_succeed: bool, text: &str) {
    assert!(succeeded == should_succeed && output.contains(text), "expected {text:?} in:\n{output}");
}

/// Light enough to last through several plays.
fn trickle(host: &Host) -> Load {
    let load = Load::at(host.address, Traffic { clients: 2, pause: Duration::from_millis(50), ..Traffic::default() });
    load.wait_for_more(1);
    load
}

#[track_caller]
fn assert_nothing_lost(host: &Host, load: Load) {
    load.wait_for_more(100);
    let (ledger, mut backup) = (load.stop(), host.backup());
    ledger.assert_all_accepted();
    assert_eq!(ledger.wait_for_all(|| backup.lines()), 0);
}

#[test]
#[ignore = "needs root, Ansible, supervisord and rsyslog"]
fn the_playbook_installs_changes_nothing_the_second_time_and_upgrades_by_reload() {
    let host = Host::start();
    let [first, second] = ["1", "2"].map(|version| package(&host.path("dist"), &["--version", version]));
    let token = json!({ "beacongate_admin_token": r#"a"quoted\token"# });
    assert_play(play(&host, &first, json!({})), true, "failed=0");
    assert_runs_as(&host, "beacongate-trial");
    assert_eq!(host.path("etc/beacongate/beacongate.toml").metadata().unwrap().mode() & 0o777, 0o640);
    let (before, server, load) = (host.daemons(), host.wait_for_release("1"), trickle(&host));

    assert_play(play(&host, &first, json!({})), true, "changed=0");
    assert_eq!(host.wait_for_release("1"), server);

    // With a new token, only the new server answers the play.
    assert_play(play(&host, &second, token), true, "rescued=0");
    let mut ask = host.command(host.path("opt/beacongate/current/bin/beacongate").to_str().unwrap());
    let answer = run(ask.args(["status", "--json", "--config"]).arg(host.path("etc/beacongate/beacongate.toml")));
    assert!(answer.contains("/releases/2/bin/beacongate"), "{answer}");
    assert_eq!(host.daemons(), before);
    assert_nothing_lost(&host, load);
}

#[test]
#[ignore = "needs root, Ansible, supervisord and rsyslog"]
fn the_playbook_leaves_the_old_release_serving_when_the_new_one_is_bad() {
    let host = Host::start();
    let [first, second] = ["1", "2"].map(|version| package(&host.path("dist"), &["--version", version]));
    assert_play(play(&host, &first, json!({})), true, "failed=0");
    let installed = || {
        let config = fs::read_to_string(host.path("etc/beacongate/beacongate.toml")).unwrap();
        (host.pid("beacongate"), fs::read_link(host.path("opt/beacongate/current")).unwrap(), config)
    };
    let (before, server, load) = (installed(), host.wait_for_release("1"), trickle(&host));

    let misspelt = json!({ "beacongate_extra_config": "[identity]\nvisitor_cooky = 'id'" });
    assert_play(play(&host, &second, misspelt), false, "visitor_cooky");
    assert_eq!((installed(), host.wait_for_release("1")), (before.clone(), server));

    // `check` cannot know that a port is taken.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let clash =
        json!({ "beacongate_listen": [host.address, taken.local_addr().unwrap()], "beacongate_ready_tries": 2 });
    assert_play(play(&host, &second, clash), false, "Rolled back to 1.");
    assert!(host.gateway_log().contains("reload failed: cannot listen on"));
    host.wait_for_release("1");
    assert_eq!(installed(), before);
    assert!(!host.path("opt/beacongate/rollback").exists());

    fs::write(host.path("opt/beacongate/releases/2/tarball.sha256"), "another build's").unwrap();
    assert_play(play(&host, &second, json!({})), false, "failed_when_result");
    assert_eq!(installed(), before);
    assert_nothing_lost(&host, load);
}

/// A release whose file for rsyslog leaves the size of a message at rsyslog's default.
fn package_with_no_limit(host: &Host, version: &str) -> PathBuf {
    let tarball = package(&host.path("dist"), &["--version", version]);
    let script = r#"mkdir edit && tar -xf "$0" -C edit && sed -i '/^global(/d' edit/*/deploy/rsyslog/beacongate.conf &&
                    tar -czf "$0" -C edit "${0%.tar.gz}" && sha256sum "$0" >"$0.sha256""#;
    run(program("sh").args(["-c", script]).arg(tarball.file_name().unwrap()).current_dir(host.path("dist")));
    tarball
}

#[test]
#[ignore = "needs root, Ansible, supervisord and rsyslog"]
fn the_playbook_truncates_no_large_event_as_it_raises_the_limit_rolls_back_or_downgrades() {
    let host = Host::start();
    let (old, new) = (package_with_no_limit(&host, "1"), package(&host.path("dist"), &["--version", "2"]));
    assert_play(play(&host, &old, json!({})), true, "failed=0");
    // Both limits go back to their defaults, as on a host where they were never raised.
    let unset = ["etc/rsyslog.d/beacongate.conf", "etc/beacongate/beacongate.toml"].map(|file| host.path(file));
    run(program("sed").args(["-i", "/^global(/d; /^max_message_size/d"]).args(unset));
    host.control("restart rsyslog beacongate");
    host.wait_for_release("1");
    let traffic = Traffic { clients: 1, batch_size: 1, padding: 20_000, ..Traffic::default() };
    let load = Load::at(host.address, Traffic { pause: Duration::from_millis(100), ..traffic });

    assert_play(play(&host, &new, json!({})), true, "rescued=0");
    assert_play(play(&host, &old, json!({})), true, "rescued=0");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let clash =
        json!({ "beacongate_listen": [host.address, taken.local_addr().unwrap()], "beacongate_ready_tries": 2 });
    assert_play(play(&host, &new, clash), false, "Rolled back to 1.");
    load.wait_for_more(10);
    let ledger = load.stop();
    ledger.assert_all_accepted();
    let event = json!({ "id": u32::MAX, "text": "x".repeat(64 << 10) }).to_string();
    Connection::open(host.address).unwrap().send(&Request::batch(&event)).assert_gif();
    host.control("stop beacongate");
    assert!(host.backup().lines().iter().any(|line| line.contains(&event)), "the last event is not there whole");

    // This joins what went in parts before the limit was raised, and fails on a line that was cut.
    fs::write(host.path("replay.toml"), Config::new().text()).unwrap();
    let mut replay = beacongate();
    replay.args(["replay", "--sink", "harness", "--config"]).arg(host.path("replay.toml"));
    run(replay.arg(host.path("var/log/beacongate/backup.jsonl")));
    let whole = Tail::new(host.path("records.jsonl")).lines();
    ledger.assert_delivered(whole.iter().map(|line| event_id(line)).filter(|&id| id != u64::from(u32::MAX)));
}

#[test]
#[ignore = "needs root, Ansible, supervisord and rsyslog"]
fn the_playbook_stops_at_a_setting_of_the_hosts_that_rsyslog_would_prefer_to_the_releases() {
    let host = Host::start();
    fs::write(host.path("etc/rsyslog.d/00-site.conf"), "global(\n  MaxMessageSize = \"16k\"\n)\n").unwrap();
    assert_play(play(&host, &package(&host.path("dist"), &[]), json!({})), false, "00-site.conf");
    assert!(!host.path("opt/beacongate/current").exists());
}
