//! The gateway parses a form for a resident worker as PHP itself does for a classic script.

use rand::prelude::*;
use serde_json::Value;

use super::site;
use crate::harness::{Config, Form, Request, Site, percent};

const NAME_PARTS: &[&str] = &[
    "a",
    "a",
    "b",
    "a.b",
    " ",
    "[",
    "]",
    "[]",
    "[]",
    "[a]",
    "[b]",
    "[0]",
    "[7]",
    "[07]",
    "[-3]",
    "[ ]",
    "[ a]",
    "1",
    "é",
    "[9223372036854775807]",
    "_",
    "%",
    "+",
];
const VALUES: &[&str] = &["", "1", "a b", "a=b&c", "ü", "\r\n", "%zz", "--"];

/// Says what PHP has made of the form, in the shape in which a worker is told.
const CLASSIC: &str = r"
    function files(array $entry): array {
        if (!is_array($entry['name'])) return [$entry['name'], $entry['type'], $entry['size'], $entry['error']];
        $inner = fn ($key) => files(array_map(fn ($facts) => $facts[$key], $entry));
        return array_combine(array_keys($entry['name']), array_map($inner, array_keys($entry['name'])));
    }
    echo json_encode([serialize($_POST), serialize(array_map('files', $_FILES))]);";

fn name(random: &mut StdRng) -> String {
    (0..random.random_range(1..5)).map(|_| *NAME_PARTS.choose(random).unwrap()).collect()
}

fn encoded(random: &mut StdRng) -> Request {
    let field = |random: &mut StdRng| match (name(random), *VALUES.choose(random).unwrap()) {
        (name, _) if random.random_bool(0.1) => name,
        (name, value) if random.random_bool(0.5) => format!("{name}={value}"),
        (name, value) => format!("{}={}", percent(name), percent(value)),
    };
    let fields: Vec<_> = (0..random.random_range(1..8)).map(|_| field(random)).collect();
    Request::post("/form.php", fields.join("&")).header("Content-Type", "application/x-www-form-urlencoded")
}

fn multipart(random: &mut StdRng) -> Request {
    let mut form = Form::default();
    for _ in 0..random.random_range(1..6) {
        form = form.field(&name(random), VALUES.choose(random).unwrap());
    }
    for name in ["f", "g[]", "g[]", "h[a][]", "h[b]", "i.j"].sample(random, 3) {
        let file_name = ["a.txt", "", "in/folder.txt", "ü; b.txt"].choose(random).unwrap();
        form = form.file(name, file_name, VALUES.choose(random).unwrap().as_bytes());
    }
    form.post("/form.php")
}

#[test]
#[ignore = "needs php-cli and php-cgi"]
fn seeded_forms_give_the_arrays_that_php_gives() {
    let (resident, classic) = (site().start(), Site::with_workers(1).script("form.php", CLASSIC).start());
    let (mut ours, mut phps, mut random) = (resident.connect(), classic.connect(), StdRng::seed_from_u64(15));
    for round in 0..1500 {
        let request = if round % 3 == 0 { multipart(&mut random) } else { encoded(&mut random) };
        let [ours, phps]: [Value; 2] = [&mut ours, &mut phps].map(|connection| connection.send(&request).json());
        assert_eq!(ours, phps, "{}", request.body().escape_ascii());
    }
}

#[test]
#[ignore = "needs php-cli and php-cgi"]
fn odd_multipart_bodies_give_the_arrays_that_php_gives() {
    let (resident, classic) = (site().start(), Site::with_workers(1).script("form.php", CLASSIC).start());
    let part =
        |about: &str, content: &str| format!("--=_1\r\ncontent-disposition: form-data; {about}\r\n\r\n{content}\r\n");
    let (field, long) = (part("name=a", "1"), "-\r\n-".repeat(200_000));
    for body in [
        format!("{field}--=_1--"),
        format!("{}\r\n{field}--=_1--\r\nafter", "preamble".repeat(50_000)),
        format!("{field}{}--=_1--\n", part("name='f'; filename=\"C:\\in\\a \\\"b\\\".txt\"", "x"))
            .replace("\r\n", "\n"),
        format!("{}{}--=_1--", part("filename=\"a;name=b\";\r\n name=\"f\"", &long), part("name=b", &long)),
        format!("{}{}--=_1--", part("name=MAX_FILE_SIZE", "3"), part("name=f; filename=a", "1234")),
        format!("{field}{}", part("name=f; filename=a", "cut off")),
        long.clone(),
    ] {
        let request = Request::post("/form.php", &body).header("Content-Type", "multipart/form-data; boundary==_1");
        assert!(resident.send(&request).json() == classic.send(&request).json(), "{body:.300}");
    }
    let latin_1 = b"--x\nContent-Disposition: form-data; name=f; filename=\"caf\xe9\"\n\nab\n--x--";
    let seen =
        resident.send(&Request::post("/", latin_1).header("Content-Type", "multipart/form-data; boundary=x")).json();
    assert_eq!((&seen["uploads"]["f"]["name"], &seen["uploads"]["f"]["size"]), (&"caf\u{fffd}".into(), &2.into()));
}

#[test]
#[ignore = "needs php-cli"]
fn a_form_may_reach_its_limits_but_not_pass_them() {
    let config = Config::new().server("max_temp_files = '1MiB'");
    let gateway = site().on(config).pool("ini = { max_input_vars = 3, max_file_uploads = 2 }").start();
    let encoded =
        |body: String| Request::post("/pid.php", body).header("Content-Type", "application/x-www-form-urlencoded");
    let files = |count, size| {
        (0..count).fold(Form::default(), |form, _| form.file("f[]", "a", &vec![0; size])).post("/pid.php")
    };
    let worker = gateway.send(&encoded("a[]=1&".repeat(3))).pid();
    assert_eq!(gateway.send(&files(2, 1)).pid(), worker);
    gateway.send(&encoded("a[]=1&".repeat(4))).assert_refused(413, "max_input_vars");
    gateway.send(&files(3, 1)).assert_refused(413, "max_file_uploads");
    gateway.send(&encoded(format!("a={}", "\u{1}".repeat(900_000)))).assert_refused(413, "binary data");
    gateway.send(&files(1, 600_000)).assert_refused(503, "max_temp_files");
    assert_eq!(gateway.send(&files(1, 400_000)).pid(), worker);
}
