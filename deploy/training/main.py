"""The command line, and the training from start to stop."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from . import Failure, http1, http2
from .gateway import Gateway
from .peers import Syslog, Upstream, serving
from .traffic import Traffic

# With the Debian package of each.
PROGRAMS = {"curl": "curl", "openssl": "openssl", "php-cgi": "php-cgi"}


def check_programs() -> None:
    for program, package in PROGRAMS.items():
        if not shutil.which(program):
            raise Failure(f"{program} is missing, and the training needs it: on Debian, install {package}")
    if b"HTTP2" not in subprocess.run(["curl", "--version"], check=False, capture_output=True).stdout:
        raise Failure("this curl has no HTTP/2, and the training needs it")


def send_round(traffic: Traffic, gateway: Gateway) -> None:
    """Some of the traffic by every way in."""
    plain, secure, certificate = gateway.plain_port, gateway.tls_port, gateway.certificate
    # Load balancers keep their connections.
    http1.send(plain, traffic.waves(connections=48, each=9))
    http1.send(plain, traffic.waves(connections=2, each=20))
    http1.send(secure, traffic.waves(connections=6, each=10), certificate)
    # Old proxies and mail programs do not.
    for _ in range(8):
        http1.send(plain, traffic.waves(connections=8, each=1))
    http1.send(secure, traffic.waves(connections=6, each=1), certificate)
    # Browsers come for a moment, and a CDN stays.
    for count in (1, 4, 90):
        http2.send(secure, traffic.requests(count), certificate, gateway.folder)


def check_records(sink: str, arrived: Counter[str], expected: Counter[str]) -> None:
    if arrived != expected:
        raise Failure(f"the {sink} sink got {dict(arrived)}, not {dict(expected)}")


def train(binary: Path, rounds: int, folder: Path) -> None:
    traffic = Traffic()
    with serving(Syslog(folder / "syslog.sock")) as syslog, serving(Upstream()) as upstream:
        gateway = Gateway(binary, folder, upstream.server_port)
        with gateway.running():
            for _ in range(rounds):
                send_round(traffic, gateway)
            gateway.wait_for(lambda: syslog.records().total() >= traffic.records.total(), "the records to arrive")
            gateway.stop()
            check_records("syslog", syslog.records(), traffic.records)
            check_records("file", gateway.filed_records(), traffic.records_to_file())
    print(f"trained on {traffic.sent} requests, which made {traffic.records.total()} records")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="deploy/train", description="Runs a gateway on loopback under varied traffic."
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("binary", nargs="?", type=Path, help="the gateway to run")
    what.add_argument("--check", action="store_true", help="only look for the programs that the training needs")
    parser.add_argument("--rounds", type=int, default=50, help="of about 700 requests each; default: 50")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    # Unwinds, so that the gateway is stopped and its folder removed.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("deploy/train: terminated"))
    try:
        check_programs()
        if not options.check:
            with tempfile.TemporaryDirectory(prefix="beacongate-training-") as folder:
                train(options.binary.absolute(), options.rounds, Path(folder))
    except (Failure, OSError) as error:
        sys.exit(f"deploy/train: {error}")
