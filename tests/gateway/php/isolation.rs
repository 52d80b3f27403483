//! Whatever a script does with its worker's connection, it stays out of other requests.

use std::fs;
use std::thread;

use rustix::process::kill_process;

use crate::harness::{Gateway, Request, Signal, Site, has_ended, wait_until};

/// Finds the kept connection, which is the socket that the worker opened after its listener.
const PRELUDE: &str = "$libc = FFI::cdef('int fork(void); int setsid(void); void _exit(int); int kill(int, int);
        int waitpid(int, int *, int); long write(int, const char *, unsigned long);');
    $is_socket = fn ($fd) => str_starts_with((string) @readlink('/proc/' . getmypid() . '/fd/' . $fd), 'socket:');
    $fd = array_values(array_filter(range(3, 63), $is_socket))[1];";

/// One worker that is forked, and one that is started on its own.
fn sites(code: &str) -> [Site; 2] {
    ["", "disable_functions = 'stream_socket_client', "].map(|more| {
        Site::with_workers(1)
            .pool(&format!("ini = {{ {more}'ffi.enable' = true }}"))
            .script("odd.php", &format!("{PRELUDE} {code}"))
            .script("visit.php", "setcookie('id', $_GET['id']); echo $_GET['id'], file_get_contents('php://input');")
    })
}

#[track_caller]
fn assert_own_replies(gateway: &Gateway, visitor: &str) {
    for turn in 0..20 {
        let id = format!("{visitor}{turn}");
        let reply = gateway.send(&Request::post(&format!("/visit.php?id={id}"), "secret"));
        assert_eq!((reply.ok(), reply.header("Set-Cookie")), (format!("{id}secret"), Some(&*format!("id={id}"))));
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_fork_that_outlives_its_request_answers_no_other() {
    let detach = "$libc->setsid(); if ($libc->fork() > 0) $libc->_exit(0);";
    for (in_child, in_parent) in [("", ""), (detach, "$libc->waitpid($child, null, 0);")] {
        let code = format!(
            "if (($child = $libc->fork()) === 0) {{
                {in_child} gate('child'); ignore_user_abort(true); setcookie('id', 'child'); send('child');
            }} else {{
                {in_parent} echo 'parent';
            }}
            register_shutdown_function(fn () => mark($child ? 'parent' : 'written'));"
        );
        for (site, shares_listener) in sites(&code).into_iter().zip([true, false]) {
            let gateway = site.start();
            assert_eq!(gateway.get("/odd.php").ok(), "parent");
            let child = gateway.wait_for_mark("child");
            assert_own_replies(&gateway, "before");
            gateway.open_gate("child");
            gateway.wait_for_mark("written");
            thread::scope(|scope| {
                for visitor in ["a", "b", "c"] {
                    scope.spawn(|| assert_own_replies(&gateway, visitor));
                }
            });
            assert!(gateway.wait_for_log("left a process behind").contains("/odd.php"));
            // It has become a worker that nobody uses, and is killed if it answers in a new one's place.
            if shares_listener {
                wait_until("the fork to end", || gateway.get("/odd.php").status == 200 && has_ended(child));
            } else {
                // Nothing connects to its listener again, so it runs on like any program that a script has left.
                kill_process(child, Signal::KILL).unwrap();
            }
        }
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_fork_that_answers_first_is_not_heard() {
    let code = "if (($child = $libc->fork()) === 0) { setcookie('id', 'child'); send('child'); mark('child'); exit; }
        gate('parent');
        $libc->kill($child, 9);
        $libc->waitpid($child, null, 0);
        echo 'parent';";
    for site in sites(code) {
        let gateway = site.start();
        let mut client = gateway.ask(&Request::get("/odd.php"));
        gateway.wait_for_mark("child");
        gateway.open_gate("parent");
        let reply = client.reply();
        assert_eq!((&*reply.ok(), reply.header("Set-Cookie")), ("parent", None));
        assert_own_replies(&gateway, "a");
        assert!(gateway.wait_for_log("wrote to its connection").contains("/odd.php"));
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_program_that_a_script_leaves_running_reads_no_later_request() {
    for start in ["exec(\"($command) &\");", "$process = proc_open($command, [], $pipes);"] {
        let code = format!(
            "$command = \"exec >/dev/null 2>&1; cat <&$fd >../overheard; touch ../ended\"; {start} echo 'started';"
        );
        for site in sites(&code) {
            let gateway = site.start();
            assert_eq!(gateway.get("/odd.php").ok(), "started");
            assert_own_replies(&gateway, "a");
            wait_until("the program to run to its end", || gateway.path("ended").exists());
            let overheard = String::from_utf8_lossy(&fs::read(gateway.path("overheard")).unwrap()).into_owned();
            assert!(!overheard.contains("visit.php") && !overheard.contains("secret"), "{overheard:?}");
            assert!(gateway.wait_for_log("left a process behind").contains("/odd.php"));
        }
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_program_that_has_ended_costs_no_worker() {
    for site in sites("echo shell_exec('echo a | cat');") {
        let gateway = site.start();
        let worker = gateway.worker();
        assert_eq!((&*gateway.get("/odd.php").ok(), gateway.worker()), ("a\n", worker));
        assert_eq!(gateway.logged("is replaced"), 0);
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_that_fakes_the_end_of_its_reply_fails_alone() {
    let code =
        r#"send('first'); $libc->write($fd, "\1\3\0\1\0\10\0\0\0\0\0\0\0\0\0\0", 16); gate('faked'); echo 'rest';"#;
    let [site, _] = sites(code);
    let gateway = site.start();
    let reply = gateway.connect().try_send(&Request::get("/odd.php"));
    assert!(reply.is_err() || reply.is_ok_and(|reply| reply.status == 502));
    gateway.open_gate("faked");
    assert_own_replies(&gateway, "a");
    gateway.wait_for_log("not to this request");
}

#[test]
#[ignore = "needs php-cgi and php-cli"]
fn a_program_that_a_script_runs_has_neither_the_pools_ini_nor_its_socket_for_stdin() {
    let code = r#"echo shell_exec('PATH=/usr/bin:/bin; readlink /proc/self/fd/0; cat && php -r "echo ini_get(\'precision\'),
        (int) function_exists(\'pcntl_fork\'), (int) extension_loaded(\'ffi\');"');"#;
    for site in sites(code) {
        let gateway = site.pool("admin_ini = { precision = 5 }").start();
        assert_eq!(gateway.get("/odd.php").ok(), "/dev/null\n1411");
    }
}
