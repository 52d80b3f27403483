//! Several workers look to scripts as nginx's do: forked after one `init`, and then each on its own.

use std::collections::BTreeSet;
use std::fs;

use crate::harness::{Config, Gateway, Request, wait_until};

const WORKERS: usize = 3;

const PRELUDE: &str = r#"
    folder, ffi = ngx.config.prefix(), require "ffi"
    ffi.cdef "int RAND_bytes(char *, int);"
    local C = ffi.C
    function random_bytes()
        local bytes = ffi.new "char[16]"
        assert(C.RAND_bytes(bytes, 16) == 1)
        return ngx.md5(ffi.string(bytes, 16))
    end
"#;

/// Each worker evaluates `values` in `init_worker`. Returns them, by worker.
fn start(keys: &str, init: &str, values: &str) -> (Gateway, Vec<Vec<String>>) {
    let lua = format!(
        "shared_dicts = {{ store = '1MiB', seen = '1MiB' }}\n{keys}\ninit = '''{PRELUDE}{init}\n'''\n\
         init_worker = '''ngx.shared.seen:rpush('all', table.concat({{ {values} }}, '|'))'''"
    );
    let content = "for line in function() return ngx.shared.seen:lpop([[all]]) end do ngx.say(line) end";
    let config = Config::new().workers(WORKERS).table("[lua]", &lua);
    let gateway = config.route(&format!("path = '/seen'\ncontent = 'lua'\nlua.content = '{content}'")).start();
    let seen = gateway.send(&Request::get("/seen")).text();
    let seen: Vec<_> = seen.lines().map(|line| line.split('|').map(String::from).collect()).collect();
    assert_eq!(seen.len(), WORKERS);
    (gateway, seen)
}

/// For each value, how many different ones the workers have.
fn variety(seen: &[Vec<String>]) -> Vec<usize> {
    (0..seen[0].len()).map(|at| seen.iter().map(|values| &values[at]).collect::<BTreeSet<_>>().len()).collect()
}

fn read(gateway: &Gateway, name: &str) -> String {
    fs::read_to_string(gateway.path(name)).unwrap()
}

#[test]
fn each_worker_has_its_own_pid_and_init_runs_as_the_master() {
    let init = "process = require 'ngx.process' in_init = process.type() .. ngx.worker.id() .. ngx.worker.pid()";
    let values =
        "ngx.worker.pid(), in_init, process.type(), process.get_master_pid(), table.concat(ngx.worker.pids(), ' ')";
    let (gateway, seen) = start("", init, values);
    assert_eq!(variety(&seen)[..4], [WORKERS, 1, 1, 1]);
    let (master, server) = (gateway.process.family()[0].as_raw_nonzero(), gateway.server().as_raw_nonzero());
    let pids = seen.iter().map(|values| values[0].as_str()).collect::<Vec<_>>().join(" ");
    assert_eq!(seen[WORKERS - 1][1..], [format!("master0{server}"), "worker".into(), master.to_string(), pids]);
}

#[test]
fn random_values_and_clocks_agree_in_init_and_a_reload_draws_new_ones() {
    let init = r#"
        local device = io.open("/dev/urandom", "rb")
        made = { random_bytes(), ngx.md5(device:read(16)), io.lines("/proc/sys/kernel/random/uuid")() }
        made[4] = io.popen("cat /proc/sys/kernel/random/uuid"):read()
        math.randomseed(ngx.now() * 1000 + ngx.worker.pid() + os.time() + os.clock())
        made[5] = math.random()
        math.randomseed()
        made[6] = math.random()
        device:close()"#;
    let (mut gateway, seen) = start("", init, "unpack(made)");
    assert_eq!(variety(&seen), [1; 6]);
    gateway.reload();
    let later = gateway.send(&Request::get("/seen")).text();
    assert!(later.lines().count() == WORKERS && seen[0].iter().all(|value| !later.contains(value)), "{later}");
}

#[test]
fn random_values_differ_again_after_init() {
    let init = "math.randomseed(1) random_bytes() device = io.open('/dev/urandom') device:read(1)";
    let (_gateway, seen) = start("", init, "math.random(), random_bytes(), ngx.md5(assert(device:read(16)))");
    assert_eq!(variety(&seen), [WORKERS; 3]);

    let lua = "init_worker = 'ngx.log(ngx.WARN, [[drew ]], math.random())'";
    let lines = Config::new().workers(WORKERS).table("[lua]", lua).start().log_lines("drew ");
    assert_eq!(lines.iter().map(|line| line.rsplit(' ').next()).collect::<BTreeSet<_>>().len(), WORKERS);
}

#[test]
fn the_side_effects_of_init_happen_once_and_every_worker_sees_their_results() {
    let init = r#"
        local store = ngx.shared.store
        got = { store:incr("starts", 1, 0), tostring(store:add("lock", 1)), 0 }
        for name, step in pairs { a = 1, b = 2, c = 3, d = 4, e = 5, f = 6 } do
            assert(store:incr(name, step, 0) == step)
        end
        store:rpush("queue", "job")
        assert(io.open(folder .. "appended", "a")):write("a line", "\n"):close()
        assert(os.execute("echo ran >>" .. folder .. "executed"))
        local name = os.tmpname()
        io.open(name, "w"):write("1\n2\n"):close()
        for line in io.lines(name) do got[3] = got[3] + line end
        assert(os.remove(name))
        assert(not io.open(name))
        ngx.log(ngx.WARN, "starting with ", tostring({}))
        require("ngx.errlog").raw_log(ngx.ERR, "a raw line")"#;
    let values = "ngx.shared.store:get('starts'), ngx.shared.store:llen('queue'), unpack(got)";
    let (gateway, seen) = start("", init, values);
    assert_eq!(seen, [["1", "1", "1", "true", "3"]; WORKERS]);
    assert_eq!([read(&gateway, "appended"), read(&gateway, "executed")], ["a line\n", "ran\n"]);
    assert_eq!([gateway.logged("starting with"), gateway.logged("lua: a raw line")], [1, 1]);
}

#[test]
fn a_file_that_init_leaves_open_works_in_every_worker() {
    let init = r#"
        log = io.open(folder .. "written", "w"):write("init\n")
        io.open(folder .. "table", "w"):write("first\nsecond\n"):close()
        rows = io.open(folder .. "table")
        rows:read()
        pipe = io.popen("cat >>" .. folder .. "piped", "w")"#;
    let writes = "tostring(log:write(ngx.worker.id()):flush()), tostring(pipe:write('x'):flush())";
    let (gateway, seen) = start("", init, &format!("rows:read(), {writes}"));
    assert_eq!(seen, [["second", "true", "true"]; WORKERS]);
    assert_eq!(read(&gateway, "written"), "init\n012");
    wait_until("the pipes", || fs::read(gateway.path("piped")).is_ok_and(|bytes| bytes == b"xxx"));
}

#[test]
fn an_init_that_reads_more_than_max_memory_runs_in_each_worker_and_says_so() {
    let init = "local zeros = io.open '/dev/zero' for _ = 1, 500 do zeros:read(10000) end zeros:close()
        count = ngx.shared.store:incr('starts', 1, 0)";
    let (gateway, seen) = start("max_memory = '4MiB'", init, "count");
    assert_eq!(seen, [["1"], ["2"], ["3"]]);
    assert_eq!(gateway.logged("each worker repeats its side effects"), 1);
}
