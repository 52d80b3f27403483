//! What takes root to set up: small file systems that fill, and `server.user`. `tests/run` goes by this module's name.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::harness::{Config, Gateway, Load, Outlet, Request, Signal, Tail, Traffic, status, tree, wait_until};

/// A tmpfs of 2 MiB, far below the journal's limits.
struct SmallVolume(TempDir);

impl SmallVolume {
    fn mount() -> Self {
        let folder = TempDir::new().unwrap();
        let mut mount = Command::new("mount");
        let output =
            mount.args(["-t", "tmpfs", "-o", "size=2m,mode=700", "tmpfs"]).arg(folder.path()).output().unwrap();
        assert!(output.status.success(), "this test needs root with the right to mount: {output:?}");
        Self(folder)
    }

    /// Starts a gateway that has this volume as its folder `name`.
    fn serve(&self, name: &str, config: Config) -> Gateway {
        let folder = TempDir::new().unwrap();
        symlink(self.0.path(), folder.path().join(name)).unwrap();
        config.without_record_file().start_in(folder)
    }

    /// Takes all the room that is left, as another program might.
    fn fill(&self) {
        let error = fs::write(self.0.path().join("ballast"), vec![1; 3 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn free(&self) {
        fs::remove_file(self.0.path().join("ballast")).unwrap();
    }
}

impl Drop for SmallVolume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.0.path()).status();
    }
}

/// Waits for 503s, lets `mend` make room, and checks that the same server then delivers all that it accepted.
#[track_caller]
fn assert_refuses_and_recovers(gateway: &Gateway, outlet: &mut Outlet, mend: impl FnOnce(&Outlet)) {
    let (server, load) = (gateway.server(), Load::start(gateway, Traffic::steady()));
    load.wait_for_refusals(100);
    mend(outlet);
    load.wait_for_more(2000);
    let ledger = load.stop();
    assert!(ledger.failures.is_empty() && ledger.refusals.iter().all(|&status| status == 503));
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
    assert_eq!(gateway.server(), server);
}

#[test]
#[ignore = "needs root"]
fn a_full_tmpfs_gives_503_until_there_is_room() {
    let (volume, mut outlet) = (SmallVolume::mount(), Outlet::up());
    let gateway = volume.serve("memory", Config::new().journal("memory_limit = '1MiB'").sink("out", &outlet.sink()));
    volume.fill();
    // More than the segments that the server has by now can hold.
    let large = Request::batch(format!(r#"{{"id":1000000,"text":"{}"}}"#, "x".repeat(300_000)));
    assert_eq!(gateway.send(&large).status, 503);
    wait_until("readiness to fail", || {
        gateway.send(&large).status == 503 && gateway.admin("/readyz").text() == "memory_dir takes no more\n"
    });
    assert_refuses_and_recovers(&gateway, &mut outlet, |_| volume.free());
    assert!(gateway.logged("No space left") > 0, "the log does not give the cause");
}

#[test]
#[ignore = "needs root"]
fn shared_dictionaries_get_only_the_room_that_the_journal_leaves_and_work_on_a_full_tmpfs() {
    let (volume, outlet) = (SmallVolume::mount(), Outlet::up());
    let config = |dicts: &str| {
        let fill = "lua.content = 'ngx.print((ngx.shared.a:set(1, ([[x]]):rep(5e5))))'";
        let config = Config::new().journal("memory_limit = '1MiB'").sink("out", &outlet.sink()).without_record_file();
        let config = config.route(&format!("path = '/fill'\ncontent = 'lua'\n{fill}"));
        config.table("[lua]", &format!("shared_dicts = {{ {dicts} }}"))
    };
    let mut gateway = volume.serve("memory", config("a = '600KiB'"));
    gateway.configure(&config("a = '600KiB', b = '600KiB'").text());
    assert!(gateway.fail_to_reload().contains("beside journal.memory_limit"));
    volume.fill();
    gateway.configure(&config("a = '600KiB', b = '8KiB'").text());
    assert!(gateway.fail_to_reload().contains("beside journal.memory_limit"));
    assert_eq!(gateway.send(&Request::get("/fill")).text(), "true");
}

#[test]
#[ignore = "needs root"]
fn a_tmpfs_smaller_than_memory_limit_and_a_full_spill_give_503_until_the_sink_is_back() {
    let (volume, mut outlet) = (SmallVolume::mount(), Outlet::down());
    let config = Config::new().journal("memory_limit = '4MiB'\nspill_limit = '4KiB'").sink("out", &outlet.sink());
    let gateway = volume.serve("memory", config);
    assert_refuses_and_recovers(&gateway, &mut outlet, |outlet| outlet.set_up(true));
    assert!(gateway.logged("less than memory_limit") > 0, "the log does not give the cause");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_under_spill_dir_gives_503_until_the_sink_is_back() {
    let (volume, mut outlet) = (SmallVolume::mount(), Outlet::down());
    let config = Config::new().journal("memory_limit = '1MiB'").sink("out", &outlet.sink());
    let gateway = volume.serve("spill", config);
    assert_refuses_and_recovers(&gateway, &mut outlet, |outlet| outlet.set_up(true));
    assert!(gateway.logged("No space left") > 0, "the log does not give the cause");
}

#[test]
#[ignore = "needs root"]
fn a_stop_with_the_disk_full_keeps_the_records_in_memory_dir() {
    let (volume, mut outlet) = (SmallVolume::mount(), Outlet::down());
    let mut gateway = volume.serve("spill", Config::new().sink("out", &outlet.sink()));
    let ledger = Load::start(&gateway, Traffic::of(2000)).finish();
    volume.fill();
    gateway.process.signal(Signal::TERM);
    gateway.wait();
    assert!(gateway.logged("No space left") > 0, "the log does not give the cause");

    outlet.set_up(true);
    gateway.restart();
    assert_eq!(ledger.wait_for_all(|| outlet.lines()), 0);
}

#[test]
#[ignore = "needs root"]
fn a_file_sinks_disk_that_fills_in_mid_write_gets_no_torn_or_doubled_line() {
    let volume = SmallVolume::mount();
    fs::write(volume.0.path().join("ballast"), vec![1; 3 << 19]).unwrap();
    let gateway = volume.serve("out", Config::new().sink("files", "type = 'file'\npath = 'out/{topic}.jsonl'"));
    let ledger = Load::start(&gateway, Traffic::of(3000)).finish();
    wait_until("the cause in the log", || gateway.logged("No space left") > 0);
    volume.free();
    let mut file = Tail::new(gateway.path("out/beacon.jsonl"));
    gateway.assert_metric("sink_delivered_total{sink=\"files\"}", 3000);
    assert_eq!(ledger.wait_for_all(|| file.lines()), 0);
}

#[test]
#[ignore = "needs root"]
fn with_server_user_every_server_drops_root_and_owns_its_files() {
    assert!(Uid::effective().is_root(), "this test needs root");
    let nobody = User::from_name("nobody").unwrap().unwrap();
    let folder = TempDir::new().unwrap();
    // The record file is written here.
    fs::set_permissions(folder.path(), Permissions::from_mode(0o777)).unwrap();
    let mut gateway = Config::new().server("user = 'nobody'").start_in(folder);
    let assert_unprivileged = |gateway: &mut Gateway| {
        gateway.send(&Request::pixel("{}")).assert_gif();
        let ids = |field| status(gateway.server(), field).unwrap();
        assert_eq!(ids("Uid"), vec![nobody.uid.to_string(); 4].join("\t"));
        assert_eq!(ids("Gid"), vec![nobody.gid.to_string(); 4].join("\t"));
        assert!(ids("Groups").split(' ').all(|group| group != "0"));
        assert_eq!(ids("CapEff"), "0".repeat(16));
        wait_until("the record", || !gateway.tail().lines().is_empty());
    };

    assert_unprivileged(&mut gateway);
    assert_eq!(status(gateway.process.family()[0], "Uid").unwrap(), "0\t0\t0\t0");
    gateway.reload();
    assert_unprivileged(&mut gateway);
    gateway.kill_server();
    assert_unprivileged(&mut gateway);

    gateway.configure(&Config::new().text());
    assert!(gateway.fail_to_reload().contains("user"));
    gateway.kill();
    let tops = ["memory", "spill", "records.jsonl"].map(|name| gateway.path(name));
    for path in tops.iter().flat_map(|top| tree(top)).chain(tops.clone()) {
        assert_eq!(path.metadata().unwrap().uid(), nobody.uid.as_raw(), "{}", path.display());
    }
}
