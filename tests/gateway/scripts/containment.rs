//! A script that fails costs one request, and a log line that says where.

use std::fs;

use tempfile::TempDir;

use crate::harness::{Config, Request, beacongate, wait_until};

#[test]
fn an_error_anywhere_is_a_500_with_its_place_in_the_log_and_the_log_handler_runs() {
    let config = Config::new().runner("topic = 'ran'\nlua.log = 'require([[beacongate]]).set([[logged]], ngx.status)'");
    let mut gateway = config.table("[lua]", "max_run_time = '200ms'\nhandler_timeout = '1s'").start();
    for (code, logged) in [
        ("\nerror('plain')", "sent.lua:2: plain"),
        ("ngx.say('half') ngx.sleep(0) error('late')", "sent.lua:1: late"),
        ("coroutine.wrap(function() ngx.sleep(0)\nerror('inner') end)()", "sent.lua:2: inner"),
        ("ngx.on_abort(print)", "sent.lua:1: ngx.on_abort is not provided"),
        ("\n\nlocal n = 0 while true do n = n + 1 end", "sent.lua:3: the script ran for longer than max_run_time"),
        ("\nwhile true do pcall(function() while true do end end) end", "sent.lua:2: the script ran for longer"),
        ("local function deep() return 1 + deep() end deep()", "stack overflow"),
        ("while true do ngx.sleep(0.1) end", "handler_timeout"),
    ] {
        assert_eq!(gateway.run(code).status, 500, "{code}");
        assert_eq!(gateway.record()["extra"]["logged"], 500, "{code}");
        assert!(gateway.logged(logged) > 0, "{logged} is not in {}", gateway.process.log());
        assert_eq!(gateway.run("ngx.print('fine')").text(), "fine");
        gateway.record();
    }
}

#[test]
fn a_memory_hog_fails_and_its_memory_is_free_again() {
    let gateway = Config::new().runner("").table("[lua]", "max_memory = '32MiB'\nmax_run_time = '30s'").start();
    for table in ["{}", "ngx.ctx", "{}"] {
        let hog = format!("local t = {table} for i = 1, 1e9 do t[i] = ('x'):rep(1e5) .. i end");
        assert_eq!(gateway.run(&hog).status, 500);
        assert_eq!(gateway.run("ngx.print(#('x'):rep(4e6))").text(), "4000000");
    }
    assert_eq!(gateway.logged("not enough memory"), 3);
}

#[test]
fn a_timer_that_fails_or_never_ends_leaves_the_gateway_serving() {
    let mut gateway = Config::new().runner("").table("[lua]", "max_run_time = '200ms'").start();
    gateway.run("ngx.timer.at(0, function() error('in a timer') end) ngx.timer.at(0, function() while 1 do end end)");
    wait_until("both errors", || gateway.logged("sent.lua:1: in a timer") + gateway.logged("max_run_time") == 2);
    assert_eq!(gateway.run("ngx.print(ngx.timer.running_count())").text(), "0");
    gateway.accept_one(&Request::pixel("{}"));
}

#[test]
fn on_a_beacon_route_the_reply_stays_the_gif_and_the_input_is_kept() {
    for phase in ["rewrite", "access", "content", "header_filter", "body_filter", "log"] {
        let mut gateway = Config::new().handler(phase, "pcall(ngx.print, 'x') error('broken')").start();
        gateway.send(&Request::batch("[{},{}]")).assert_gif();
        let record = gateway.record();
        record.assert_rejected("script_error", "[{},{}]");
        assert_eq!(record["detail"], format!("route[0].lua.{phase}:1: broken"));
    }
}

#[test]
fn a_header_filter_cannot_turn_a_refusal_into_a_success() {
    let gateway = Config::new().beacon("max_body = 4").handler("header_filter", "ngx.status = 200").start();
    assert_eq!(gateway.send(&Request::batch("[{},{}]")).status, 413);
}

#[test]
fn requests_leave_nothing_behind_in_the_lua_heap() {
    let code = "ngx.ctx.big = ngx.req.get_uri_args()
        require('beacongate').events()[1]:set('a', ngx.re.match(ngx.var.args, '[0-9]+')[0])
        ngx.thread.wait(ngx.thread.spawn(ngx.sleep, 0))
        ngx.timer.at(0, function() end)
        if ngx.var.arg_n:sub(-1) == '0' then ngx.thread.spawn(ngx.sleep, 9) ngx.exit(403) end";
    let gateway = Config::new().handler("access", code).runner("").start();
    let mut connection = gateway.connect();
    let mut kib_after = |requests: std::ops::Range<usize>| {
        requests.for_each(|n| drop(connection.send(&Request::get(&format!("/t.gif?n={n}")))));
        let count = "jit.flush() collectgarbage() collectgarbage() ngx.print(collectgarbage('count'))";
        gateway.run(count).text().parse::<f64>().unwrap()
    };
    let (warm, later) = (kib_after(0..1000), kib_after(1000..11_000));
    // The smallest Lua object is 24 bytes.
    assert!(later - warm < 100.0, "{warm} KiB grew to {later}");
}

#[test]
fn check_compiles_every_script_and_the_modules_that_it_requires() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("rules.lua"), "local ok = true\nif ok then").unwrap();
    for (keys, blamed) in [
        ("lua.log = 'x = = 1'", "route[0].lua.log:1:"),
        ("lua.log = { file = 'rules.lua' }", "rules.lua:2:"),
        ("lua.log = { file = 'absent.lua' }", "absent.lua"),
        ("lua.log = 'require [[json]] require \"rules\"'", "rules.lua:2:"),
        ("format = '$remote_adr'", "$remote_adr"),
    ] {
        fs::write(folder.path().join("site.toml"), Config::new().beacon(keys).text()).unwrap();
        let output = beacongate().args(["check", "--config"]).arg(folder.path().join("site.toml")).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(blamed), "{keys}: {message}");
    }
}

#[test]
fn an_init_that_fails_keeps_the_old_server() {
    let mut gateway = Config::new().start();
    gateway.configure(&Config::new().table("[lua]", "init = 'error([[no ${TABLE}]])'").text());
    assert!(gateway.fail_to_reload().contains("lua.init:1: no ${TABLE}"));
    gateway.accept_one(&Request::pixel("{}"));
}

#[test]
fn a_redirect_in_a_loop_or_to_an_unknown_name_is_a_500() {
    let gateway = Config::new().runner("").start();
    for code in ["ngx.exec('/run')", "ngx.exec('@absent')"] {
        assert_eq!(gateway.run(code).status, 500, "{code}");
    }
}

#[test]
fn the_input_that_is_kept_is_what_the_client_sent() {
    for code in ["ngx.req.set_uri_args({}) ngx.req.set_body_data('') error('x')", "ngx.exec('/run')"] {
        let mut gateway = Config::new().handler("access", code).runner("lua.access = 'error([[x]])'").start();
        gateway.accept_one(&Request::get("/t.gif?d=%7B%7D")).assert_rejected("script_error", "d=%7B%7D");
        gateway.accept_one(&Request::batch("[{}]")).assert_rejected("script_error", "[{}]");
    }
}

#[test]
fn a_handler_cannot_succeed_over_a_pending_subrequest() {
    let gateway = Config::new().runner("").start();
    let spawn = "local t = ngx.thread.spawn(ngx.location.capture, '/run', { body = 'ngx.sleep(0.05)' })";
    for ending in ["ngx.exit(200)", "ngx.exec('/t.gif')", "ngx.redirect('/')", "assert(ngx.thread.kill(t))"] {
        assert_eq!(gateway.run(&format!("{spawn} {ending}")).status, 500, "{ending}");
    }
    assert_eq!(gateway.logged("pending subrequests"), 4);
}

#[test]
fn a_reply_that_breaks_off_is_a_reset_for_an_http_1_0_client() {
    let gateway = Config::new().runner("").start();
    let request = Request::post("/run", "ngx.say(('x'):rep(3e5)) ngx.sleep(0.05) error('x')").http_1_0();
    assert_eq!(gateway.connect().try_send(&request).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn a_client_that_asks_to_close_gets_all_of_a_reply_of_any_size_and_then_the_end() {
    let gateway = Config::new().runner("").start();
    for (size, parts) in [(0, 1), (1, 1), (1, 3), (70_000, 1), (70_000, 3), (9_000_000, 1)] {
        let code =
            format!("for part = 1, {parts} do if part > 1 then ngx.flush() end ngx.print(('x'):rep({size})) end");
        let request = || Request::post("/run", &code);
        for request in [request().header("Connection", "close"), request().http_1_0()] {
            let mut connection = gateway.connect();
            let reply = connection.send(&request);
            assert_eq!((reply.status, reply.body.len()), (200, size * parts));
            connection.assert_closes_silently();
        }
    }
}
