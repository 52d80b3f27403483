//! What `deploy/` and `ansible/` ship, under the real programs that they are written for.

mod alerts;
mod as_root;
mod container;
mod host;
mod rotation;
mod tarball;
mod training;

use std::env;
use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::BINARY;

fn checkout(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// A folder that other users can enter.
fn open_folder() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir().unwrap()
}

/// Addresses that are free now, for configs that must name their ports.
fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    [(); N].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|listener| listener.local_addr().unwrap())
}

/// A system program. Debian keeps some off an ordinary user's path.
fn program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap())).env("LC_ALL", "C.UTF-8");
    command
}

/// Whether the command succeeded, and all that it printed.
#[track_caller]
fn attempt(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    (output.status.success(), String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into())
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let (succeeded, output) = attempt(command);
    assert!(succeeded, "{command:?} failed:\n{output}");
    output
}

/// Packages the binary under test, and returns the tarball's path.
fn package(folder: &Path, arguments: &[&str]) -> PathBuf {
    let mut command = Command::new(checkout("deploy/package"));
    // Outside a git checkout, the files would bear the time of the packaging.
    command.env("SOURCE_DATE_EPOCH", "1700000000");
    let output = run(command.current_dir("/").args(["--binary", BINARY, "--output"]).arg(folder).args(arguments));
    output.lines().last().unwrap().into()
}

fn unpack(tarball: &Path, release: &Path) {
    fs::create_dir_all(release).unwrap();
    run(program("tar").args(["--extract", "--strip-components=1", "--file"]).arg(tarball).arg("-C").arg(release));
}

/// A shipped file's text with its paths moved below `prefix`.
fn rooted(text: &str, prefix: &Path) -> String {
    let paths = regex::Regex::new(r"(?m)(^|[^\w/])(/(opt|etc|run|var|srv)/)").unwrap();
    paths.replace_all(text, format!("${{1}}{}${{2}}", prefix.display())).into()
}

/// Replaces text that must be there.
#[track_caller]
fn edited(text: &str, edits: &[(&str, &str)]) -> String {
    edits.iter().fold(text.into(), |text: String, (old, new)| {
        assert!(text.contains(old), "no {old:?} in {text}");
        text.replace(old, new)
    })
}

/// A release's config on other ports.
fn config_of(release: &Path, address: SocketAddr, admin: SocketAddr) -> String {
    let text = fs::read_to_string(release.join("beacongate.toml")).unwrap();
    edited(&text, &[("\"127.0.0.1:8080\"", &format!("'{address}'")), ("\"127.0.0.1:8081\"", &format!("'{admin}'"))])
}
