"""Whether a sink keeps up with a fixed rate of events, on the core that also takes them in."""

import contextlib
import gzip
import http.server
import os
import re
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from . import BENCHES, Figures, Invalid, processes, traffic
from .runs import Side
from .servers import Setup
from .trial import trial

RATE, BATCH = 100_000, 500
# A sink that has kept up has at most two batches left as the load ends.
LONGEST_STOP = 5
SYSLOG = '"syslog"\naddress = "unix:@SINK@"'
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark"}

FarEnd = tuple[str, Callable[[], int]]
"""A sink's type and keys, and what counts the lines that have arrived."""


def count_lines(compressed: bytes, name: str) -> int:
    # zstdcat would pass plain text through.
    program = "zstd -d" if name.endswith(".zst") else "gzip -d"
    return int(processes.output(["sh", "-c", f"{program} | wc -l"], 120, compressed))


@contextlib.contextmanager
def files(ending: str, disk: Path) -> Iterator[FarEnd]:
    path = disk / f"events.jsonl{ending}"
    yield f'"file"\npath = "{path}"', lambda: count_lines(path.read_bytes(), path.name)


@contextlib.contextmanager
def webhook(_: Path) -> Iterator[FarEnd]:
    counts: list[int] = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self) -> None:
            counts.append(gzip.decompress(self.rfile.read(int(self.headers["Content-Length"]))).count(b"\n"))
            self.wfile.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f'"http"\nurl = "http://127.0.0.1:{server.server_port}"\ncompression = "gzip"', lambda: sum(counts)
        finally:
            server.shutdown()


@contextlib.contextmanager
def bucket(disk: Path) -> Iterator[FarEnd]:
    minio, [port] = (
        processes.output([str(BENCHES.parent / "tests/minio")], 600).decode().strip(),
        processes.free_ports(1),
    )
    url, key = f"http://127.0.0.1:{port}", CREDENTIALS["AWS_ACCESS_KEY_ID"]
    os.environ.update(
        CREDENTIALS, MINIO_ROOT_USER=key, MINIO_ROOT_PASSWORD=key, MINIO_UPDATE="off", MINIO_BROWSER="off"
    )

    def ask(method: str, path: str) -> bytes:
        signed = [
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            f"{key}:{key}",
            "-H",
            "x-amz-content-sha256:UNSIGNED-PAYLOAD",
        ]
        return processes.output(
            ["curl", "-sSf", "--noproxy", "*", "--retry", "9", "--retry-all-errors", *signed, "-X", method, url + path],
            120,
        )

    def count() -> int:
        names = re.findall("<Key>(.*?)</Key>", ask("GET", "/events").decode())
        return sum(count_lines(ask("GET", f"/events/{name}"), name) for name in names)

    with processes.running(
        [minio, "server", "--quiet", "--address", url[7:], "--certs-dir", "certs", "data"], processes.LOAD_CORE, disk
    ):
        ask("PUT", "/events")
        yield f'"s3"\nurl = "s3://events/{{topic}}/{{date}}/"\nendpoint = "{url}"', count


def keep_up(far_end: Callable[[Path], AbstractContextManager[FarEnd]], side: Side) -> Figures:
    """With the journal's default limits, and its spill on disk. Any reply but 200 fails the run."""
    load, seconds = traffic.batch(BATCH), 8 * side.seconds
    with processes.scratch("/var/tmp") as disk, far_end(disk) as (keys, count), trial(side.gateway, load) as run:
        # The load opens all its connections at once, and may need some only much later.
        patient = {"workers = 1": 'workers = 1\nhead_timeout = "1h"'}
        run.serve(Setup(gateway={SYSLOG: keys, "512MiB": "48MiB", "@DIR@/spill": f"{disk}/spill", **patient}))
        before = run.cpu_seconds()
        figures = run.pace(RATE // BATCH, seconds)
        cpu, peak_mib, ended = run.cpu_seconds() - before, run.peak_mib(), time.monotonic()
        [master] = run.servers
        os.kill(master, signal.SIGTERM)
        processes.wait_until("the sink to send its last batch", lambda: processes.has_ended(master), LONGEST_STOP)
        stop_seconds = time.monotonic() - ended
        if (arrived := count()) != run.events_answered():
            raise Invalid(f"{arrived} of {run.events_answered()} events arrived")
        return {
            "event_cpu_us": cpu * 1e6 / (RATE * seconds),
            "events_per_second": figures["per_second"] * BATCH,
            "p99_ms": figures["p99_ms"],
            "peak_mib": peak_mib,
            "core_share": cpu / seconds,
            "stop_seconds": stop_seconds,
        }
