//! Reading the config, and what `check` says about one that is wrong.

use std::fs;
use std::process::Output;

use tempfile::TempDir;

use crate::harness::{CONFIG_FILE, Config, Gateway, Request, beacongate};

const UNSET: &str = "BEACONGATE_TEST_UNSET";

fn run(command: &str, text: &str) -> (Output, TempDir) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("site.toml");
    fs::write(&file, text).unwrap();
    (beacongate().args([command, "--config"]).arg(file).env_remove(UNSET).output().unwrap(), folder)
}

/// Checks for exit 1 and a message with the file, the line that is marked `# here`, and each of `words`.
#[track_caller]
fn assert_blames(command: &str, text: &str, words: &[&str]) {
    let (output, _folder) = run(command, text);
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{text}\n{message}");
    let line = 1 + text.lines().position(|line| line.ends_with("# here")).unwrap();
    let named = message.split_once("site.toml:").and_then(|(_, rest)| rest.split(|c: char| !c.is_numeric()).next());
    assert_eq!(named, Some(&*line.to_string()), "{text}\n{message}");
    for word in words {
        assert!(message.contains(word), "{word} is not in: {message}");
    }
}

#[track_caller]
fn assert_invalid(config: Config, key: &str) {
    assert_blames("check", &config.text(), &[key]);
}

#[test]
fn a_good_config_passes_and_nothing_is_created() {
    let (output, folder) = run("check", &Config::new().text());
    assert!(output.status.success(), "{output:?}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn an_unknown_key_is_an_error_in_any_table() {
    assert_invalid(Config::new().server("wokers = 2 # here"), "wokers");
    assert_invalid(Config::new().identity("cookie_name = 'a' # here"), "cookie_name");
    assert_invalid(Config::new().journal("memory_size = '1MiB' # here"), "memory_size");
    assert_blames("check", &Config::new().beacon("max_bytes = 1 # here").text(), &["max_bytes", "has no such key"]);
    assert_invalid(Config::new().sink("a", "type = 'file'\npath = 'a'\nrotate = true # here"), "rotate");
    assert_invalid(Config::new().table("[sinks] # here", ""), "sinks");
}

#[test]
fn a_property_that_librdkafka_does_not_know_is_an_error() {
    let keys = "type = 'kafka'\nbrokers = '127.0.0.1:1'\nproperties = { 'linger.millis' = '5' } # here";
    assert_invalid(Config::new().sink("kafka", keys), "linger.millis");
}

#[test]
fn a_value_of_the_wrong_form_is_an_error() {
    assert_invalid(Config::new().server("drain_timeout = 'soon' # here"), "drain_timeout");
    assert_invalid(Config::new().server("trusted_proxies = ['10.0.0.0/33'] # here"), "trusted_proxies");
    assert_invalid(Config::new().identity("timezone = 'Mars/Olympus' # here"), "timezone");
    assert_invalid(Config::new().beacon("max_body = 'big' # here"), "max_body");
    assert_invalid(Config::new().beacon("rejected_topic = 'a b' # here"), "rejected_topic");
    assert_invalid(Config::new().route("regex = '(' # here\ncontent = 'gif'"), "regex");
    assert_invalid(Config::new().route("path = '/a'\ncontent = 'jpeg' # here"), "content");
    assert_invalid(Config::new().sink("a", "type = 'syslog'\naddress = 'udp:127.0.0.1:514' # here"), "address");
}

#[test]
fn a_missing_key_is_blamed_on_what_needs_it() {
    assert_invalid(Config::new().route("path = '/a'\ncontent = 'beacon' # here"), "topic");
    assert_invalid(Config::new().table("[sink.a] # here", "type = 'syslog'"), "address");
}

#[test]
fn same_site_none_needs_secure() {
    assert_blames("check", &Config::new().identity("same_site = 'none' # here").text(), &["same_site", "secure"]);
}

#[test]
fn a_topic_that_no_sink_takes_is_an_error() {
    let config = Config::new().without_record_file().sink("a", "type = 'file'\npath = 'a'\ntopics = ['beacon']");
    let route = config.clone().route("path = '/a'\ncontent = 'beacon'\ntopic = 'orphan' # here");
    assert_blames("check", &route.text(), &["topic", "orphan"]);
    let map = config.beacon("topic_field = 'evt'\ntopic_map = { '7' = 'orphan' } # here");
    assert_blames("check", &map.text(), &["topic_map", "orphan"]);
}

#[test]
fn broken_toml_is_blamed_on_its_line() {
    assert_blames("check", &Config::new().server("backlog = = 1 # here").text(), &[]);
}

#[test]
fn a_missing_file_is_named() {
    let folder = TempDir::new().unwrap();
    let output = beacongate().args(["check", "--config"]).arg(folder.path().join("absent.toml")).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("absent.toml"), "{output:?}");
}

#[test]
fn serve_refuses_a_bad_config_as_check_does() {
    assert_blames("serve", &Config::new().server("drain_timeout = 'soon' # here").text(), &["drain_timeout"]);
}

#[test]
fn an_unset_variable_is_an_error() {
    let config = Config::new().identity(&format!("domain = '${{{UNSET}}}' # here"));
    assert_blames("check", &config.text(), &["domain", UNSET]);
}

#[test]
fn variables_are_read_from_the_environment_and_never_parsed_as_toml() {
    let value = "it's \"quoted\"\n${AGAIN} \\";
    let gateway = Config::new()
        .env("GREETING", value)
        .route(&format!("# ${{{UNSET}}}\npath = '/a'\ncontent = 'return'\nbody = '<${{GREETING}}> $${{GREETING}} $5'"))
        .start();
    assert_eq!(gateway.send(&Request::get("/a")).text(), format!("<{value}> ${{GREETING}} $5"));
}

#[test]
fn a_bom_and_crlf_are_read_the_same() {
    let windows = |config: &Config| format!("\u{feff}{}", config.text().replace('\n', "\r\n"));
    let config = Config::new();
    assert_eq!(Gateway::start_from(&windows(&config), config).accept_one(&Request::pixel("{}"))["topic"], "beacon");
    assert_blames("check", &windows(&Config::new().beacon("max_bytes = 1 # here")), &["max_bytes"]);
}

#[test]
fn a_character_pasted_from_a_page_is_named() {
    for (line, name) in [
        ("backlog =\u{a0}1", "U+00A0"),
        ("\u{a0}backlog = 1", "U+00A0"),
        ("backlog\u{200b} = 1", "U+200B"),
        ("backlog = 1\u{3000}", "U+3000"),
        ("user = “a”", "U+201C"),
        ("user = \"a”", "U+201D"),
        ("user = ‘a’", "U+2018"),
        ("backlog ＝ 1", "U+FF1D"),
    ] {
        assert_invalid(Config::new().server(&format!("{line} # here")), name);
    }
    let (output, _folder) = run("check", &Config::new().server("backlog = = 1 # “a”").text());
    assert!(!output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("U+"), "{output:?}");
}

#[test]
fn utf_16_with_a_bom_is_read_the_same_and_bytes_that_are_no_text_are_blamed_on_their_line() {
    let mut gateway = Gateway::start();
    for (body, order) in [("Jón", u16::to_le_bytes as fn(u16) -> [u8; 2]), ("访客", u16::to_be_bytes)] {
        let text = Config::new().route(&format!("path = '/a'\ncontent = 'return'\nbody = '{body}'")).text();
        let bytes: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(order).collect();
        fs::write(gateway.path(CONFIG_FILE), bytes).unwrap();
        gateway.reload();
        assert_eq!(gateway.send(&Request::get("/a")).text(), body);
    }
    fs::write(gateway.path(CONFIG_FILE), b"[server]\n# J\xf3n\n").unwrap();
    assert!(gateway.fail_to_reload().contains(":2: this is not valid UTF-8"));
}

#[test]
fn a_number_or_a_boolean_may_come_from_the_environment_and_text_stays_text() {
    let config = (Config::new().env("TWO", "2\n").env("YES", "true").env("STATUS", "202").env("DIGITS", "123"))
        .server("backlog = '${DIGITS}'\nhttp2 = '${YES}'")
        .identity("http_only = '${YES}'\nvisitor_cookie = '${DIGITS}'")
        .beacon("max_events = '${TWO}'\ngzip = '${YES}'")
        .route("path = '/a'\ncontent = 'return'\nstatus = '${STATUS}'\nbody = '${DIGITS}'")
        .route("prefix = '/s'\ncontent = 'beacon'\ndialect = 'segment'\ntopic = '${YES}'\nwrite_keys = ['${DIGITS}']")
        .sink("a", "type = 'syslog'\naddress = 'unix:a'\nhostname = '${DIGITS}'\nmax_message_size = '${DIGITS}00'");
    let gateway = Gateway::start_from(&config.text().replace("workers = 1", "workers = '${TWO}'"), config);
    let reply = gateway.send(&Request::get("/a"));
    assert_eq!((reply.status, &*reply.text()), (202, "123"));
    assert_eq!(gateway.send(&Request::batch("[{},{}]")).cookie("123").unwrap().http_only(), Some(true));
    gateway.send(&Request::batch("[{},{},{}]")).assert_refused(413, "max_events");
    for (key, status) in [("123", 200), ("124", 401)] {
        let batch = format!(r#"{{"writeKey":"{key}","batch":[{{}}]}}"#);
        assert_eq!(gateway.send(&Request::post("/s/v1/batch", batch)).status, status);
    }
}

#[test]
fn text_that_spells_no_number_or_is_not_from_the_environment_is_no_number() {
    assert_invalid(Config::new().server("backlog = '${PATH}' # here"), "backlog");
    assert_invalid(Config::new().server("backlog = '1' # here"), "backlog");
}
