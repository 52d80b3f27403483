//! A pool's environment and ini values, and settings that cannot work.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use serde_json::json;

use crate::harness::{Config, Fpm, Nginx, Request, Site, beacongate, own_user};

/// Runs a command that must fail, and returns what it says.
#[track_caller]
pub(super) fn complaint(command: &str, site: Site) -> String {
    fs::write(site.path("site.toml"), site.config().text()).unwrap();
    // No program is on this path.
    let output =
        beacongate().args([command, "--config"]).arg(site.path("site.toml")).env("PATH", site.path("marks")).output();
    let output = output.unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_missing_php_cgi_is_an_error_that_names_the_package() {
    for command in ["check", "serve"] {
        let message = complaint(command, Site::new());
        assert!(message.contains("install the package php-cgi"), "{message}");
    }
}

#[test]
fn a_program_that_is_not_php_cgi_stops_the_start() {
    let message = complaint("serve", Site::new().pool("binary = '/bin/true'"));
    assert!(message.contains("not a working php-cgi"), "{message}");
}

#[test]
fn a_setting_that_cannot_work_is_named() {
    let settings = [
        "max_children = 0",
        "min_spare_servers = 9",
        "front_controller = 'none.php'",
        "front_controller_only = true",
        "no_exec = ['../up']",
        "ping_path = 'ping'",
        "user = 'no-such-user'",
        "group = 'no-such-group'",
        "php_ini = 'none.ini'",
        "ini = { 'a=b' = 1 }",
    ];
    for setting in settings {
        let site = if setting.starts_with("user") { Site::new().without_user() } else { Site::new() };
        let message = complaint("check", site.pool("binary = '/bin/true'").pool(setting));
        assert!(message.contains(setting.split(' ').next().unwrap()), "{setting}: {message}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn each_pool_has_its_own_environment_and_ini_values_and_none_has_the_gateways() {
    let code = "echo json_encode([getenv('SHOP'), getenv('SECRET'), ini_get('precision'), ini_get('user_agent'),
        error_reporting() === (E_ALL & ~E_NOTICE), (bool) ini_get('ignore_user_abort')]);";
    let other = "root = 'www'\nenv = { SHOP = 'two' }\nini = { precision = 7, user_agent = 'b' }";
    let config = Config::new()
        .env("SECRET", "of the gateway")
        .route("prefix = '/other/'\ncontent = 'php'\npool = 'other'")
        .table("[php.other]", &(own_user() + other));
    let ini = r#"ini = { precision = 5, user_agent = 'a "b"; $${HOME} \ =', error_reporting = 'E_ALL & ~E_NOTICE', ignore_user_abort = true }"#;
    let site = Site::with_workers(1).on(config).pool("env = { SHOP = 'one' }").pool(ini);
    let gateway = site.script("show.php", code).script("other/show.php", code).start();
    assert_eq!(gateway.get("/show.php").json(), json!(["one", false, "5", r#"a "b"; ${HOME} \ ="#, true, true]));
    assert_eq!(gateway.get("/other/show.php").json(), json!(["two", false, "7", "b", false, false]));
}

#[test]
#[ignore = "needs php-cgi"]
fn admin_values_are_locked_against_ini_set_and_user_ini_also_when_the_root_is_a_link() {
    let code = "$before = [ini_get('memory_limit'), ini_get('precision')];
        ini_set('memory_limit', '1G');
        ini_set('precision', '9');
        echo json_encode([...$before, ini_get('memory_limit'), ini_get('precision')]);";
    for root in ["www", "current"] {
        let gateway = Site::with_workers(1)
            .pool("ini = { precision = 5 }\nadmin_ini = { memory_limit = '77M' }")
            .link("../current", "www")
            .root(root)
            .script("show.php", code)
            .script("own/show.php", code)
            .file("own/.user.ini", "memory_limit = 2G\nprecision = 6")
            .start();
        assert_eq!(gateway.get("/show.php").json(), json!(["77M", "5", "77M", "9"]), "{root}");
        assert_eq!(gateway.get("/own/show.php").json(), json!(["77M", "6", "77M", "9"]), "{root}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_hardened_pool_works_with_opcache_and_without() {
    let code = "echo json_encode([@file_get_contents('/etc/hostname'), function_exists('exec')]); fastcgi_finish_request(); echo 'x';";
    for opcache in [true, false] {
        let site = Site::with_workers(1).script("show.php", code);
        let ini = format!(
            "[php.www.admin_ini]\nopen_basedir = '{}'\ndisable_functions = 'exec,system,posix_kill,pcntl_exec'\n\
             allow_url_fopen = false\n'opcache.enable' = {opcache}",
            site.path("").display()
        );
        assert_eq!(site.pool(&ini).start().get("/show.php").json(), json!([false, false]), "OPcache: {opcache}");
    }
}

#[test]
#[ignore = "needs php-cgi"]
fn a_pool_adds_to_the_functions_and_classes_that_php_ini_disables() {
    let code = "echo json_encode([
        array_values(array_filter(['exec', 'system', 'passthru', 'popen', 'pcntl_fork'], 'function_exists')),
        array_values(array_filter(['SplStack', 'SplQueue', 'SplMinHeap', 'SplMaxHeap'], 'get_class_methods')),
    ]);";
    let ini = "ini = { disable_functions = 'system', disable_classes = 'SplQueue' }\n";
    let admin_ini = "admin_ini = { disable_functions = 'passthru', disable_classes = 'SplMinHeap' }\n";
    let emptied = "admin_ini = { disable_functions = '', disable_classes = '' }";
    for (keys, left) in [
        (ini, json!([["passthru", "popen"], ["SplMinHeap", "SplMaxHeap"]])),
        (admin_ini, json!([["system", "popen"], ["SplQueue", "SplMaxHeap"]])),
        (&[ini, admin_ini].concat(), json!([["popen"], ["SplMaxHeap"]])),
        (emptied, json!([["system", "passthru", "popen"], ["SplQueue", "SplMinHeap", "SplMaxHeap"]])),
    ] {
        let site = Site::with_workers(1).file("../php.ini", "disable_functions = exec\ndisable_classes = SplStack");
        let gateway = site.pool("php_ini = 'php.ini'").pool(keys).script("left.php", code).start();
        assert_eq!(gateway.get("/left.php").json(), left, "{keys}");
    }
}

#[test]
#[ignore = "needs php-cgi, nginx and php-fpm"]
fn as_under_php_fpm_scripts_have_neither_pcntl_nor_ffi() {
    let code = "try { FFI::cdef('int fork(void);'); } catch (FFI\\Exception $error) { echo 'no FFI'; }
        echo json_encode(preg_grep('/^pcntl_/', get_defined_functions()['internal'])), (int) function_exists('pcntl_fork');";
    let (site, fpm) = (Site::with_workers(1).script("has.php", code), Fpm::start(""));
    let nginx = Nginx::with_php(&site.path("www"), &fpm);
    assert_eq!(nginx.send(&Request::get("/has.php")).ok(), "no FFI[]0");
    let gateway = site.pool("admin_ini = { 'ffi.enable' = false }").start();
    assert_eq!(gateway.get("/has.php").ok(), "no FFI[]0");
    assert_eq!(gateway.logged("OPcache of its own"), 0);
    assert_eq!(Site::with_workers(1).script("has.php", code).start().get("/has.php").ok(), "no FFI[]0");
}

#[test]
#[ignore = "needs php-cgi"]
fn the_fastcgi_socket_is_in_a_private_folder() {
    let gateway = Site::with_workers(1).start();
    let folder = gateway.pool_folder();
    assert!(folder.join("pool.sock").metadata().unwrap().file_type().is_socket());
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
#[ignore = "needs php-cgi"]
fn workers_may_use_huge_pages_though_the_gateway_does_not() {
    let gateway = Site::with_workers(1).script("a.php", "readfile('/proc/self/status');").start();
    assert!(gateway.get("/a.php").ok().contains("THP_enabled:\t1\n"));
}
