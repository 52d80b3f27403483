//! How many workers a pool has, and for how long.

use std::collections::HashSet;
use std::thread;

use crate::harness::{Config, Gateway, Request, Site, has_ended, wait_until};

/// By the system's list of processes, and by the status page.
#[track_caller]
fn wait_for_workers(gateway: &Gateway, count: usize) {
    wait_until(&format!("{count} workers and a fork server"), || {
        gateway.php_processes().len() == count + 1 && gateway.pool_figure("total processes") == count as u64
    });
}

#[test]
#[ignore = "needs php-cgi"]
fn with_max_requests_of_three_the_fourth_request_has_a_new_worker() {
    let gateway = Site::with_workers(1).pool("max_requests = 3").start();
    let pids = [(); 7].map(|()| gateway.worker());
    assert_eq!(pids.chunk_by(|a, b| a == b).map(<[_]>::len).collect::<Vec<_>>(), [3, 3, 1]);
    assert!(has_ended(pids[0]) && has_ended(pids[3]));
    assert_eq!(gateway.log_lines("php www"), [""; 0]);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_dynamic_pool_grows_to_max_children_and_shrinks_to_its_spares() {
    let keys = "pm = 'dynamic'\nmax_children = 4\nstart_servers = 1\nmin_spare_servers = 1\nmax_spare_servers = 2";
    let gateway = Site::new().pool(keys).start();
    assert_eq!(gateway.php_processes().len(), 1 + 1);
    let mut busy = vec![gateway.hold("a")];
    // The spare is started before anyone asks for it.
    wait_for_workers(&gateway, 2);
    busy.extend(["b", "c", "d"].map(|name| gateway.hold(name)));
    busy.push(gateway.enqueue("/pid.php"));
    gateway.wait_for_figure("max children reached", 1);
    wait_for_workers(&gateway, 4);

    ["a", "b", "c", "d"].iter().for_each(|name| gateway.open_gate(name));
    assert_eq!(busy.iter_mut().map(|connection| connection.reply().pid()).collect::<HashSet<_>>().len(), 4);
    wait_for_workers(&gateway, 2);
}

#[test]
#[ignore = "needs php-cgi"]
fn an_ondemand_pool_starts_empty_and_ends_its_idle_workers() {
    let gateway = Site::new().pool("pm = 'ondemand'\nmax_children = 3\nprocess_idle_timeout = '500ms'").start();
    assert_eq!(gateway.php_processes(), []);
    let mut busy = Vec::new();
    for name in ["a", "b", "c"] {
        busy.push(gateway.hold(name));
        wait_for_workers(&gateway, busy.len());
    }
    busy.push(gateway.enqueue("/pid.php"));
    gateway.wait_for_figure("max children reached", 1);
    wait_for_workers(&gateway, 3);

    ["a", "b", "c"].iter().for_each(|name| gateway.open_gate(name));
    assert!(busy.iter_mut().all(|connection| connection.reply().status == 200));
    wait_for_workers(&gateway, 0);
    gateway.worker();
}

#[test]
#[ignore = "needs php-cgi"]
fn under_load_from_several_threads_and_constant_renewal_each_client_gets_its_own_reply() {
    let site = Site::with_workers(3).on(Config::new().workers(2)).pool("max_requests = 20");
    let gateway = site.script("echo.php", "echo $_GET['id'], file_get_contents('php://input');").start();
    thread::scope(|scope| {
        for client in 0..8 {
            let mut connection = gateway.connect();
            scope.spawn(move || {
                for turn in 0..150 {
                    let reply = connection.send(&Request::post(&format!("/echo.php?id={client}"), format!(":{turn}")));
                    assert_eq!(reply.ok(), format!("{client}:{turn}"));
                }
            });
        }
    });
    assert_eq!(gateway.pool_figure("accepted conn"), 1200);
    assert_eq!(gateway.log_lines("php www"), [""; 0]);
    wait_for_workers(&gateway, 3);
}

#[test]
#[ignore = "needs php-cgi"]
fn forked_workers_do_not_share_their_random_numbers() {
    let code = "echo mt_rand(), ' ', rand(), ' ', @lcg_value(), ' ', session_create_id();";
    let gateway = Site::with_workers(1).pool("max_requests = 1").script("dice.php", code).start();
    let throws = [(); 3].map(|()| gateway.get("/dice.php").ok()).join(" ");
    assert_eq!(throws.split(' ').collect::<HashSet<_>>().len(), 12, "{throws}");
}

#[test]
#[ignore = "needs php-cgi"]
fn where_php_cannot_fork_each_worker_is_started_on_its_own() {
    let site = Site::with_workers(2).pool("max_requests = 1\nadmin_ini = { disable_classes = 'FFI' }");
    let mut gateway = site.start();
    gateway.wait_for_log("OPcache of its own");
    assert_eq!(gateway.php_processes().len(), 2);
    assert_eq!(HashSet::from([(); 4].map(|()| gateway.worker())).len(), 4);
    gateway.wait_for_figure("idle processes", 2);
    let processes = gateway.php_processes();
    gateway.stop();
    assert!(processes.into_iter().all(has_ended));
}
