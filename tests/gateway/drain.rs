//! `beacongate drain`, whose exit status says whether the machine can go.

use std::fs;
use std::process::Command;

use rustix::process::kill_process;
use tempfile::TempDir;

use crate::harness::{
    BINARY, CONFIG_FILE, Config, Gateway, Ledger, Load, Outlet, Process, Signal, Tail, Traffic, beacongate, has_ended,
    tree, wait_until,
};

/// Far longer than a test waits, so a drain that ends has not ended by its timeout.
const NEVER: &str = "1h";

fn sending_to(outlet: &Outlet) -> Config {
    Config::new().workers(2).journal("memory_limit = '1MiB'").without_record_file().sink("out", &outlet.sink())
}

/// A gateway that has accepted the ledger's events, and that `end` has then ended.
fn ended(config: Config, end: fn(&mut Gateway)) -> (Gateway, Ledger) {
    let mut gateway = config.start();
    let ledger = Load::start(&gateway, Traffic::of(2000)).finish();
    ledger.assert_all_accepted();
    end(&mut gateway);
    (gateway, ledger)
}

fn start_drain(gateway: &Gateway, timeout: &str) -> Process {
    let mut command = beacongate();
    command.args(["drain", "--timeout", timeout, "--config"]).arg(gateway.path(CONFIG_FILE));
    Process::spawn("drain", &mut command, &gateway.path(""))
}

#[track_caller]
fn assert_exit(mut drain: Process, code: i32, message: &str) {
    assert_eq!(drain.wait().code(), Some(code));
    assert!(drain.log().contains(message), "no {message:?}");
}

#[track_caller]
fn assert_drains(gateway: &Gateway) {
    assert_exit(start_drain(gateway, NEVER), 0, "drained: nothing is left");
}

#[track_caller]
fn wait_for_backlog(drain: &Process) {
    wait_until("a line of progress", || drain.log().contains("of records wait for sink"));
}

#[test]
fn it_exits_with_1_while_a_sink_is_down_and_with_0_once_each_record_is_delivered_once() {
    for end in [Gateway::stop, Gateway::kill] {
        let (mut outlet, mut healthy) = (Outlet::down(), Outlet::up());
        let (gateway, ledger) = ended(sending_to(&outlet).sink("healthy", &healthy.sink()), end);
        assert_exit(start_drain(&gateway, "1s"), 1, "sink out: mend");
        assert_eq!(gateway.segments("memory").len(), 0, "a reboot would lose these");

        outlet.set_up(true);
        assert_drains(&gateway);
        assert_eq!(outlet.lines().len(), ledger.acknowledged.len());
        ledger.wait_for_all(|| healthy.whole_lines());
        assert_eq!(gateway.files("spill").len(), 0);
        assert_drains(&gateway);
        assert_eq!(outlet.lines().len(), 0);
    }
}

#[test]
fn it_waits_through_a_hangup_for_a_sink_to_come_back_and_keeps_a_gateway_out_meanwhile() {
    let mut outlet = Outlet::down();
    let (gateway, ledger) = ended(sending_to(&outlet), Gateway::stop);
    let mut drain = start_drain(&gateway, NEVER);
    wait_for_backlog(&drain);
    drain.signal(Signal::HUP);
    let mut serve = beacongate();
    serve.args(["serve", "--config"]).arg(gateway.path(CONFIG_FILE));
    assert_exit(Process::spawn("second", &mut serve, &gateway.path("")), 1, "or by a drain");

    outlet.set_up(true);
    assert_exit(drain, 0, "drained");
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
}

#[test]
fn term_or_int_leaves_the_backlog_on_disk_and_exits_with_1() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut outlet = Outlet::down();
        let (gateway, ledger) = ended(sending_to(&outlet), Gateway::kill);
        let mut drain = start_drain(&gateway, NEVER);
        wait_for_backlog(&drain);
        drain.signal(signal);
        assert_exit(drain, 1, "interrupted");

        fs::remove_dir_all(gateway.path("memory")).unwrap();
        outlet.set_up(true);
        assert_drains(&gateway);
        assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
    }
}

#[test]
fn it_refuses_beside_a_gateway_and_beside_a_server_whose_master_was_killed() {
    let mut gateway = Gateway::start();
    assert_exit(start_drain(&gateway, NEVER), 1, "in use by another gateway");

    let server = gateway.server();
    kill_process(server, Signal::STOP).unwrap();
    gateway.process.signal(Signal::KILL);
    gateway.wait();
    let mut drain = start_drain(&gateway, NEVER);
    drain.wait();
    kill_process(server, Signal::CONT).unwrap();
    assert_exit(drain, 1, "a server whose master has gone");
    wait_until("the server to exit", || has_ended(server));
    assert_drains(&gateway);
}

#[test]
fn records_that_wait_for_one_destination_are_not_taken_for_delivered() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("beacon.jsonl");
    fs::create_dir(&file).unwrap();
    let sink = format!("type = 'file'\npath = '{}/{{topic}}.jsonl'", folder.path().display());
    let (gateway, ledger) = ended(Config::new().without_record_file().sink("out", &sink), Gateway::kill);
    let mut drain = start_drain(&gateway, NEVER);
    wait_for_backlog(&drain);
    wait_until("the records to wait apart", || {
        gateway.segments("memory").is_empty() && gateway.segments("spill").is_empty()
    });
    drain.signal(Signal::TERM);
    assert_exit(drain, 1, "sink out: mend");

    fs::remove_dir(&file).unwrap();
    assert_drains(&gateway);
    let mut tail = Tail::new(file);
    ledger.wait_for_all(|| tail.lines());
}

#[test]
fn a_removed_sinks_backlog_holds_the_machine_until_its_files_are_deleted() {
    let (kept, removed) = (Outlet::up(), Outlet::down());
    let (gateway, ledger) = ended(sending_to(&kept).sink("removed", &removed.sink()), Gateway::stop);
    gateway.configure(&sending_to(&kept).text());
    assert_exit(start_drain(&gateway, NEVER), 1, "aside/removed: replay the files");
    assert_eq!(gateway.set_aside("removed").len(), ledger.acknowledged.len());

    gateway.files("spill/aside").iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_drains(&gateway);
}

#[test]
fn damage_holds_the_machine_and_the_rest_is_delivered() {
    let mut outlet = Outlet::down();
    let (gateway, ledger) = ended(sending_to(&outlet), Gateway::stop);
    let path = gateway.segments("spill").remove(0);
    let mut segment = fs::read(&path).unwrap();
    segment[100] ^= 1;
    fs::write(path, segment).unwrap();
    outlet.set_up(true);
    assert_exit(start_drain(&gateway, NEVER), 1, "damaged records are kept in");
    assert_eq!(outlet.lines().len(), ledger.acknowledged.len() - 1);

    fs::remove_dir_all(gateway.path("spill/damaged")).unwrap();
    assert_drains(&gateway);
}

#[test]
fn a_stream_of_a_later_release_holds_the_machine_and_is_not_waited_for() {
    let outlet = Outlet::down();
    let (gateway, _) = ended(sending_to(&outlet), Gateway::stop);
    let path = gateway.segments("spill").remove(0);
    let mut segment = fs::read(&path).unwrap();
    segment[8..16].copy_from_slice([99_u32.to_le_bytes(), (!99_u32).to_le_bytes()].as_flattened());
    fs::write(&path, &segment).unwrap();
    outlet.set_up(true);
    assert_exit(start_drain(&gateway, NEVER), 1, "run that release's drain");
    assert!(fs::read(path).unwrap() == segment);
}

#[test]
fn a_sink_that_is_down_and_owed_nothing_does_not_hold_the_machine() {
    let outlet = Outlet::up();
    let (gateway, _) = ended(sending_to(&outlet), Gateway::stop);
    outlet.set_up(false);
    assert_drains(&gateway);
}

#[test]
fn it_binds_no_port_and_starts_no_php_script_or_dictionary() {
    let (mut outlet, taken) = (Outlet::down(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (gateway, ledger) = ended(sending_to(&outlet), Gateway::stop);
    let config = sending_to(&outlet).table("[lua]", "init = 'error(1)'\nshared_dicts = { huge = '64GiB' }");
    let config =
        config.table("[php.www]", &format!("root = '.'\nbinary = '/bin/false'\n{}", crate::harness::own_user()));
    let config = config.route("prefix = '/'\ncontent = 'php'\npool = 'www'");
    gateway.configure(&config.text().replacen("127.0.0.1:0", &taken.local_addr().unwrap().to_string(), 1));
    outlet.set_up(true);
    assert_drains(&gateway);
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
}

#[test]
fn with_no_journal_it_says_so_and_makes_none_and_a_timeout_needs_its_unit() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join(CONFIG_FILE), Config::new().text()).unwrap();
    for (timeout, code, message) in [("10m", 0, "there is no journal in"), ("10", 2, "with its unit")] {
        let mut command = beacongate();
        command.args(["drain", "--config", CONFIG_FILE, "--timeout", timeout]).current_dir(folder.path());
        assert_exit(Process::spawn("drain", &mut command, folder.path()), code, message);
    }
    assert!(tree(folder.path()).iter().all(|path| path.is_file()));
}

#[test]
#[ignore = "needs script"]
fn a_terminal_gets_a_progress_bar() {
    let (gateway, _) = ended(sending_to(&Outlet::down()), Gateway::stop);
    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--command",
        &format!(r#""$GATEWAY" drain --config {CONFIG_FILE} --timeout 1s"#),
        "screen",
    ]);
    script.envs([("GATEWAY", BINARY), ("TERM", "xterm"), ("SHELL", "/bin/sh")]).current_dir(gateway.path(""));
    let screen = String::from_utf8(script.output().unwrap().stdout).unwrap();
    assert!(screen.contains("░ 0% "), "{screen}");
}

mod as_root {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

    use nix::unistd::User;
    use regex::Regex;

    use super::*;
    use crate::harness::{Request, copy_tree};

    #[test]
    #[ignore = "needs root"]
    fn root_drains_as_server_user_and_without_that_key_leaves_the_journal_alone() {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        fs::write(folder.path().join("out"), "").unwrap();
        let as_root = Config::new().without_record_file().sink("out", "type = 'file'\npath = 'out/events.jsonl'");
        let as_nobody = as_root.clone().server("user = 'nobody'");
        let mut gateway = as_nobody.clone().start_in(folder);
        gateway.send(&Request::pixel("{}")).assert_gif();
        gateway.stop();
        fs::remove_dir_all(gateway.path("memory")).unwrap();
        fs::remove_file(gateway.path("out")).unwrap();

        gateway.configure(&as_root.text());
        assert_exit(start_drain(&gateway, NEVER), 1, "belongs to another user");
        gateway.configure(&as_nobody.text());
        assert_drains(&gateway);
        assert_eq!(Tail::new(gateway.path("out/events.jsonl")).lines().len(), 1);
        let nobody = User::from_name("nobody").unwrap().unwrap().uid.as_raw();
        for path in ["memory", "spill", "out"].into_iter().flat_map(|top| tree(&gateway.path(top))) {
            assert_eq!(path.metadata().unwrap().uid(), nobody, "{}", path.display());
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn with_default_folders_the_journal_of_another_user_or_config_path_holds_the_machine() {
        let outlet = Outlet::down();
        let (gateway, _) = ended(sending_to(&outlet), Gateway::stop);
        gateway.configure(&sending_to(&outlet).text().replace("memory_dir = 'memory'\nspill_dir = 'spill'", ""));
        let drain = || {
            let script = r#"mkdir -p shm tmp && mount --bind shm /dev/shm && mount --bind tmp /var/tmp && exec "$@""#;
            let mut command = Command::new("unshare");
            command.args(["--mount", "sh", "-c", script, "sh", BINARY, "drain", "--config", CONFIG_FILE]);
            Process::spawn("drain", command.current_dir(gateway.path("")), &gateway.path(""))
        };
        let mut first = drain();
        assert!(first.wait().success());
        let hash = Regex::new(r"beacongate-0-(\w{8})").unwrap().captures(&first.log()).unwrap()[1].to_owned();

        let other = gateway.path(&format!("tmp/beacongate-54321-{hash}"));
        copy_tree(&gateway.path("spill"), &other);
        chown(&other, Some(54321), None).unwrap();
        assert_exit(drain(), 1, "uid 54321 has a journal of this config");
        chown(&other, Some(0), None).unwrap();
        fs::rename(other, gateway.path("tmp/beacongate-0-00000000")).unwrap();
        assert_exit(drain(), 1, "which a config at another path left");
    }
}
