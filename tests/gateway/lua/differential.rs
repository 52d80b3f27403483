//! Runs the scripts in `tests/lua` on nginx and on the gateway, and compares the status, headers and body.

use std::io::ErrorKind;

use super::cases::{Area, Case};
use super::peers::Peers;
use crate::harness::{Connection, Request};

/// What `tests/lua/probe.lua` puts before an error that a call raised or returned.
const ERROR_MARK: &str = "<error>";

#[derive(PartialEq)]
struct Answer {
    /// 0 if the reply was cut off.
    status: u16,
    headers: Vec<(String, String)>,
    /// With the notes after it.
    body: String,
}

impl Answer {
    fn get(case: &Case, connect: impl Fn() -> Connection) -> Self {
        let (status, mut headers, mut body) = match connect().try_send(&case.request()) {
            Ok(reply) => (reply.status, reply.headers, reply.body),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("no answer to: {}", case.name),
            Err(_) => Default::default(),
        };
        if case.notes > 0 {
            body.extend(connect().send(&Request::get(&format!("/notes?count={}", case.notes))).body);
        }
        headers.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        headers.retain(|(name, _)| match name.as_str() {
            "server" | "date" | "connection" => false,
            "content-length" | "transfer-encoding" => case.framing,
            _ => true,
        });
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        Self { status, headers, body: body.into_iter().map(char::from).collect() }
    }

    fn text(&self) -> String {
        let headers: String = self.headers.iter().map(|(name, value)| format!(" [{name}: {value}]")).collect();
        format!("{}{headers} {}", self.status, self.body.trim_end())
    }
}

/// Checks that nginx did what the case is about, so that a mistake in a script cannot pass as agreement.
fn check_intent(case: &Case, answer: &Answer, log: &str) -> Result<(), String> {
    let (status, errors) = (case.status.unwrap_or(200), answer.body.matches(ERROR_MARK).count());
    let has_aborted = log.contains(" aborted: ") || log.contains("failed to run ");
    if (answer.status, errors, has_aborted) == (status, case.errors, case.aborts) {
        return Ok(());
    }
    Err(format!("nginx gave {errors} error(s), not as the case intends: {}\n{log}", answer.text()))
}

fn compare(mut theirs: Answer, mut ours: Answer) -> Result<(), String> {
    // Each server has its own error pages, with their own headers.
    if let Some((_, notes)) = theirs.body.split_once("</center>\r\n</body>\r\n</html>\r\n") {
        theirs.body = notes.into();
        ours.body.drain(..ours.body.len().saturating_sub(theirs.body.len()));
        for answer in [&mut theirs, &mut ours] {
            answer.headers.retain(|(name, _)| name != "content-type" && name != "cache-control");
        }
    }
    if theirs == ours {
        return Ok(());
    }
    let (theirs, ours) = (theirs.text(), ours.text());
    let lines = theirs.lines().chain(["(the end)"]).zip(ours.lines().chain(["(the end)"]));
    let differences = lines.filter(|(theirs, ours)| theirs != ours).take(5);
    Err(differences.map(|(theirs, ours)| format!("  nginx: {theirs}\ngateway: {ours}\n")).collect())
}

fn run(name: &str) {
    let area = Area::read(name);
    let peers = Peers::start(area.redis, area.tls);
    let (nginx, gateway) = (area.start_nginx(&peers), area.start_gateway(&peers));
    let check = |case: &Case| {
        let ours = Answer::get(case, || gateway.connect());
        if let Some(expected) = &case.expect {
            let holds = ours.status == case.status.unwrap_or(200) && ours.body.trim_end() == expected.trim_end();
            return if holds { Ok(()) } else { Err(format!(" wanted: {expected}\ngateway: {}", ours.text())) };
        }
        let start = nginx.process.log().len();
        let theirs = Answer::get(case, || nginx.connect());
        // One more request, so that nginx has logged all that it will of this one.
        nginx.connect().send(&Request::get("/notes?count=0"));
        check_intent(case, &theirs, &nginx.process.log()[start..])?;
        compare(theirs, ours)
    };
    let cases = area.cases();
    let failures: Vec<_> =
        cases.iter().filter_map(|case| check(case).err().map(|why| format!("# {}\n{why}\n", case.name))).collect();
    // The differences say more than the servers' logs, which a panic would print.
    drop((nginx, gateway));
    println!("{name}: {} cases, {} with a stated result", cases.len(), cases.iter().flat_map(|c| &c.expect).count());
    assert!(!cases.is_empty() && failures.is_empty(), "{} failed:\n{}", failures.len(), failures.concat());
}

macro_rules! areas {
    ($($test:ident: $file:literal,)*) => {$(
        #[test]
        #[ignore = "needs nginx with its Lua module, redis-server and openssl"]
        fn $test() {
            run($file);
        }
    )*};
}

areas! {
    text_and_time_functions_match_nginx: "text",
    regular_expressions_match_nginx: "re",
    variables_match_nginx: "var",
    the_request_api_matches_nginx: "req",
    output_and_reply_headers_match_nginx: "output",
    exits_and_redirects_match_nginx: "control",
    subrequests_match_nginx: "capture",
    phases_and_filters_match_nginx: "phases",
    shared_dictionaries_match_nginx: "shared",
    threads_coroutines_and_timers_match_nginx: "threads",
    cosockets_match_nginx: "sockets",
    cosockets_over_tls_match_nginx: "tls",
    semaphores_match_nginx: "semaphore",
    cjson_matches_the_c_module: "cjson",
    built_in_modules_match_debians: "modules",
    generated_inputs_give_what_they_give_on_nginx: "generated",
    debians_redis_client_works_as_on_nginx: "redis",
}
