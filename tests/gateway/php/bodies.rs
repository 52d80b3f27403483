//! Request bodies on their way to a script.

use super::{md5, noise};
use crate::harness::{Config, Form, Request, Site};

const MIB: usize = 1 << 20;

fn site() -> Site {
    let code = "echo $_SERVER['CONTENT_LENGTH'], ' ', md5_file('php://input');";
    Site::with_workers(1).pool("ini = { post_max_size = '64M', upload_max_filesize = '64M' }").script("sum.php", code)
}

#[test]
#[ignore = "needs php-cgi"]
fn bodies_arrive_whole_with_their_true_length_whether_chunked_or_not() {
    let gateway = site().start();
    let worker = gateway.worker();
    // Around the size of a FastCGI record, and the size that is kept in memory.
    for length in [1, 65_535, 65_536, 131_072, 131_073, 3 * MIB] {
        let body = noise(length);
        for request in [Request::post("/sum.php", &body), Request::post("/sum.php", &body).chunked()] {
            assert_eq!(gateway.send(&request).ok(), format!("{length} {}", md5(&body)));
        }
    }
    assert_eq!(gateway.worker(), worker);
}

#[test]
#[ignore = "needs php-cgi"]
fn a_body_of_64_mib_passes_without_being_held_in_memory_and_a_larger_one_is_refused() {
    let gateway = site().start();
    let (before, body) = (gateway.process.peak_memory(), noise(64 * MIB));
    assert_eq!(gateway.send(&Request::post("/sum.php", &body)).ok(), format!("{} {}", body.len(), md5(&body)));
    let growth = gateway.process.peak_memory() - before;
    assert!(growth < 32 * MIB, "the gateway grew by {growth} bytes");

    let too_long = Request::new("POST", "/sum.php").header("Content-Length", (64 * MIB + 1).to_string());
    gateway.send(&too_long).assert_refused(413, "max_body");
}

#[test]
#[ignore = "needs php-cgi"]
fn a_large_upload_becomes_a_file_for_the_script() {
    let gateway = site().script("upload.php", "echo $_POST['title'], md5_file($_FILES['photo']['tmp_name']);").start();
    let photo = noise(5 * MIB);
    let request = Form::default().file("photo", "a.jpg", &photo).field("title", "Sea ").post("/upload.php");
    assert_eq!(gateway.send(&request.chunked()).ok(), format!("Sea {}", md5(&photo)));
}

#[test]
#[ignore = "needs php-cgi"]
fn a_slow_upload_takes_no_worker() {
    let (gateway, body) = (site().start(), noise(MIB));
    let mut uploader = gateway.connect();
    uploader.start_upload(&Request::post("/sum.php", &body));
    uploader.write(&body[..MIB - 1]);
    gateway.worker();
    assert_eq!(gateway.pool_figure("accepted conn"), 1);
    uploader.write(&body[MIB - 1..]);
    assert_eq!(uploader.reply().ok(), format!("{MIB} {}", md5(&body)));
}

#[test]
#[ignore = "needs php-cgi"]
fn a_script_may_ignore_its_body_or_print_a_lot_before_it_reads_it() {
    let gateway = site().script("late.php", "send(str_repeat('x', 2000000)); echo md5_file('php://input');").start();
    let body = noise(2 * MIB);
    let put = |target| {
        let head = Request::new("PUT", target).header("Content-Length", body.len().to_string()).head();
        let mut connection = gateway.connect();
        connection.write(&[head, body.clone()].concat());
        connection.reply()
    };
    put("/pid.php").pid();
    assert!(put("/late.php").ok() == "x".repeat(2_000_000) + &md5(&body));
    assert_eq!(gateway.send(&Request::post("/sum.php", "a")).ok(), format!("1 {}", md5(b"a")));
}

#[test]
#[ignore = "needs php-cgi"]
fn an_upload_beyond_max_temp_files_gets_503_and_gives_its_room_back() {
    let gateway = site().on(Config::new().server("max_temp_files = '1MiB'")).start();
    gateway.send(&Request::post("/sum.php", noise(MIB + 1))).assert_refused(503, "max_temp_files");
    gateway.send(&Request::post("/sum.php", noise(MIB))).ok();
}

#[test]
#[ignore = "needs php-cgi"]
fn a_form_beyond_post_max_size_is_phps_to_refuse_and_spoils_no_later_request() {
    let site = Site::with_workers(1).pool("ini = { post_max_size = '1K' }");
    let gateway = site.script("count.php", "echo count($_POST);").start();
    for (length, count) in [(50_000, "0"), (2 * MIB, "0"), (10, "1")] {
        let form = Form::default().field("a", &"x".repeat(length));
        assert_eq!(gateway.send(&form.post("/count.php")).ok(), count);
    }
    assert_eq!(gateway.logged("exceeds the limit"), 2);
}
