//! Scripts that fail or hang, and PHP processes that die.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use rustix::process::kill_process;

use crate::harness::{Config, Request, Signal, Site, has_ended, wait_until};

#[test]
#[ignore = "needs php-cgi"]
fn shutdown_functions_run_and_the_worker_survives_however_a_script_ends() {
    let code = "register_shutdown_function(fn () => print 'shut down');
        $end = match ($_GET['how']) {
            'exception' => fn () => throw new Exception('nobody catches this'),
            'fatal' => fn () => str_repeat('x', 1 << 30),
            'exit' => fn () => exit(3),
        };
        $_GET['fiber'] ? (new Fiber($end))->start() : $end();
        echo 'went on';";
    let gateway = Site::with_workers(1).pool("ini = { memory_limit = '32M' }").script("end.php", code).start();
    let worker = gateway.worker();
    for (how, status) in [("exception", 500), ("fatal", 500), ("exit", 200)] {
        for fiber in [0, 1] {
            let reply = gateway.get(&format!("/end.php?how={how}&fiber={fiber}"));
            assert_eq!(
                (reply.status, &*reply.text(), gateway.worker()),
                (status, "shut down", worker),
                "{how} {fiber}"
            );
        }
    }
    assert_eq!(["nobody catches this", "Allowed memory size"].map(|text| gateway.logged(text)), [2, 2]);
}

#[test]
#[ignore = "needs php-cgi"]
fn what_php_says_goes_to_the_log_as_text_and_not_to_the_client() {
    let code = r#"echo $unset, 'page'; error_log("a \e[31m b"); file_put_contents('php://stderr', "on fd 2\n");"#;
    let gateway = Site::with_workers(1).script("noisy.php", code).start();
    assert_eq!(gateway.get("/noisy.php").ok(), "page");
    let warning = gateway.wait_for_log("Undefined variable $unset");
    assert!(warning.contains("php www") && warning.contains("noisy.php on line 1"), "{warning}");
    assert!(!gateway.wait_for_log("[31m b").contains('\x1b'));
    gateway.wait_for_log("on fd 2");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_of_five_seconds_under_a_limit_of_three_gets_502_and_the_next_request_works() {
    let site = Site::with_workers(1).pool("request_terminate_timeout = '3s'");
    let gateway = site.script("long.php", "sleep(5); echo 'done';").start();
    let (worker, start) = (gateway.worker(), Instant::now());
    assert_eq!(gateway.get("/long.php").status, 502);
    assert!(start.elapsed() >= Duration::from_secs(3));
    assert!(gateway.wait_for_log("request_terminate_timeout").contains("/long.php"));
    assert!(gateway.worker() != worker && has_ended(worker));
}

#[test]
#[ignore = "needs php-cgi"]
fn a_crashed_worker_costs_one_request_and_the_log_gives_the_cause() {
    let gateway = Site::with_workers(1).script("crash.php", "gate($_GET['name']);").start();
    // The second is how the kernel ends a process when memory runs out.
    for (signal, name) in [(Signal::SEGV, "SIGSEGV"), (Signal::KILL, "SIGKILL")] {
        let mut victim = gateway.ask(&Request::get(&format!("/crash.php?name={name}")));
        let worker = gateway.wait_for_mark(name);
        let waiting = [(); 3].map(|()| gateway.enqueue("/pid.php"));
        kill_process(worker, signal).unwrap();
        assert_eq!(victim.reply().status, 502);
        assert!(waiting.into_iter().all(|mut client| client.reply().pid() != worker));
        assert!(gateway.log_lines(name).iter().any(|line| line.contains("/crash.php")), "{name} is not logged");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_crash_is_noticed_although_a_program_of_the_script_keeps_the_socket_open() {
    let code = "exec('sleep 100 > /dev/null 2>&1 &'); posix_kill(getmypid(), 9);";
    let gateway = Site::with_workers(1).script("crash.php", code).start();
    assert_eq!(gateway.get("/crash.php").status, 502);
    gateway.worker();
}

#[test]
#[ignore = "needs php-cgi"]
fn a_reply_that_a_crash_cuts_short_does_not_look_complete() {
    let gateway =
        Site::with_workers(1).script("cut.php", "send('start'); usleep(50000); posix_kill(getmypid(), 9);").start();
    assert!(gateway.connect().try_send(&Request::get("/cut.php")).is_err());
}

#[test]
#[ignore = "needs php-cgi"]
fn workers_that_die_while_idle_cost_no_request() {
    let gateway = Site::with_workers(5).start();
    let fork_server = gateway.fork_server();
    let workers: Vec<_> = gateway.php_processes().into_iter().filter(|&pid| pid != fork_server).collect();
    // The stopped warden cannot report the deaths, so the request is offered each dead worker in turn.
    let warden = gateway.warden();
    kill_process(warden, Signal::STOP).unwrap();
    workers.iter().for_each(|&pid| kill_process(pid, Signal::KILL).unwrap());
    wait_until("the workers to end", || workers.iter().copied().all(has_ended));
    let mut client = gateway.ask(&Request::get("/pid.php"));
    wait_until("the request to wait or fail", || client.has_news() || gateway.pool_figure("listen queue") == 1);
    kill_process(warden, Signal::CONT).unwrap();
    client.reply().pid();
    gateway.wait_for_figure("idle processes", 5);
    assert_eq!(gateway.logged("SIGKILL"), 5);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_dead_fork_server_is_replaced_and_its_workers_finish_their_requests() {
    let gateway = Site::with_workers(2).start();
    let (mut running, old, fork_server) = (gateway.hold("running"), gateway.php_processes(), gateway.fork_server());
    kill_process(fork_server, Signal::KILL).unwrap();
    gateway.wait_for_log("the fork server ended");
    gateway.worker();
    gateway.open_gate("running");
    running.reply().pid();
    wait_until("the old workers to end", || old.iter().copied().all(has_ended));
    gateway.wait_for_figure("idle processes", 2);
    assert_ne!(gateway.fork_server(), fork_server);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_dead_warden_is_replaced_and_leaves_nothing_behind() {
    let gateway = Site::with_workers(2).start();
    let (mut running, old, folder) = (gateway.hold("running"), gateway.php_processes(), gateway.pool_folder());
    kill_process(gateway.warden(), Signal::KILL).unwrap();
    assert_eq!(running.reply().status, 502);
    wait_until("the old processes to end", || old.iter().copied().all(has_ended));
    gateway.wait_for_figure("idle processes", 2);
    gateway.worker();
    assert!(!folder.exists());
}

#[test]
#[ignore = "needs php-cgi"]
fn a_php_that_no_longer_starts_is_tried_with_growing_pauses_until_it_does() {
    let site = Site::with_workers(1).pool("binary = './php'");
    let (broken, program) = (site.path("broken"), site.path("php"));
    let wrapper = format!(
        "#!/bin/sh\n[ -e {0} ] || exec /usr/bin/php-cgi \"$@\"\ndate +%s%3N >> {0}\nexit 1\n",
        broken.display()
    );
    fs::write(&program, wrapper).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let gateway = site.start();
    fs::write(&broken, "").unwrap();
    kill_process(gateway.fork_server(), Signal::KILL).unwrap();

    let tries = || fs::read_to_string(&broken).unwrap().lines().map(|line| line.parse().unwrap()).collect::<Vec<u64>>();
    wait_until("a pause of a second", || tries().windows(2).any(|pair| pair[1] - pair[0] >= 1000));
    assert!((2..=8).contains(&tries().len()), "{:?}", tries());
    assert!(gateway.wait_for_log("cannot start a worker").contains("exit status: 1"));
    gateway.send(&Request::pixel("{}")).assert_gif();
    fs::remove_file(&broken).unwrap();
    gateway.worker();
}

#[test]
#[ignore = "needs php-cgi"]
fn a_beacon_that_is_sent_on_to_a_script_which_flushes_and_dies_is_recorded() {
    let code = "echo str_repeat('x', 9000); flush(); usleep(200000); posix_kill(getmypid(), 9);";
    let beacon = Config::new().beacon("lua.access = 'ngx.exec([[/dies.php]])'");
    let mut gateway = Site::with_workers(1).on(beacon).script("dies.php", code).start();
    gateway.connect().assert_breaks_off_after_200(&Request::pixel(r#"{"a":1}"#));
    assert_eq!(gateway.record().source("event"), r#"{"a":1}"#);
}
