"""Pixels as browsers send them: over TLS, a few to a connection.

The load is h2load, which never resumes a session. It cannot replace a connection that it has finished with, so it is
run again and again, each time for one volley of connections.
"""

import contextlib
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import Figures, Invalid, processes, traffic
from .counter import counter
from .runs import Side
from .servers import Setup
from .trial import Trial, trial

CIPHER, GROUP = "TLS_AES_128_GCM_SHA256", "X25519"
NEW_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
GATEWAY = """[server.tls]
listen = "127.0.0.1:{port}"
certificate = "{keys}/certificate.pem"
key = "{keys}/key.pem"

[identity]"""
# Like the gateway, it issues tickets. A session cache beside them would only add to its work.
PEER = """listen 127.0.0.1:{port} ssl http2 deferred;
        ssl_certificate {keys}/certificate.pem;
        ssl_certificate_key {keys}/key.pem;
        ssl_protocols TLSv1.2 TLSv1.3;
        ssl_session_tickets on;
        ssl_buffer_size 4k;
        location = /empty.gif"""


@dataclass(frozen=True)
class Visit:
    """What one connection carries."""

    protocol: str
    """As ALPN names it."""
    pixels: int
    at_once: int = 1


@contextlib.contextmanager
def with_certificate(visit: Visit) -> Iterator[Callable[[Side], Figures]]:
    with processes.scratch("/dev/shm") as keys:
        files = ["-keyout", f"{keys}/key.pem", "-out", f"{keys}/certificate.pem"]
        processes.output([*NEW_CERTIFICATE.split(), *files], 30)
        yield partial(measure, visit, keys)


def measure(visit: Visit, keys: Path, side: Side) -> Figures:
    with trial(side.gateway, traffic.pixel()) as run:
        port = next(port for port in processes.free_ports(2) if port != run.port)
        setup = Setup(
            gateway={"[identity]": GATEWAY.format(port=port, keys=keys)},
            peer={"location = /empty.gif": PEER.format(port=port, keys=keys)},
        )
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(setup)
        figures = run.saturate(sink, side.seconds, partial(volleys, run, visit, port))
        return figures | {"server_busy": figures["cpu_us"] * figures["per_second"] / 1e6}


def volleys(run: Trial, visit: Visit, port: int, seconds: int) -> tuple[int, Figures]:
    waits: list[int] = []
    start = time.monotonic()
    while (elapsed := time.monotonic() - start) < seconds:
        waits += volley(run, visit, port)
    run.answered += len(waits)
    return len(waits), {"per_second": len(waits) / elapsed, "p99_ms": sorted(waits)[len(waits) * 99 // 100] / 1000}


def volley(run: Trial, visit: Visit, port: int) -> list[int]:
    """Returns each request's µs from being sent to being answered, which leaves out its handshake."""
    requests, timings = run.load.connections * visit.pixels, run.folder / "timings.tsv"
    timings.unlink(missing_ok=True)  # h2load appends
    command = ["h2load", f"-c{run.load.connections}", f"-n{requests}", f"-m{visit.at_once}", f"--log-file={timings}"]
    command += [f"--npn-list={visit.protocol}", f"--tls13-ciphers={CIPHER}", f"--groups={GROUP}"]
    command += [word for name, value in traffic.HEADERS.items() for word in ("-H", f"{name}: {value}")]
    report = processes.output([*command, f"https://127.0.0.1:{port}{run.target}"], 30).decode()
    expected = [
        "TLS Protocol: TLSv1.3",
        f"Cipher: {CIPHER}",
        f"Server Temp Key: {GROUP}",
        f"Application protocol: {visit.protocol}",
        f"{requests} succeeded",
        f"status codes: {requests} 2xx",
        f"({43 * requests}) data",
    ]
    if missing := [text for text in expected if text not in report]:
        counts = re.findall("^(?:requests|status codes): .*", report, re.MULTILINE)
        raise Invalid("; ".join([f"h2load did not report {missing[0]!r}", *counts]))
    return [int(line.split()[2]) for line in timings.read_text().splitlines()]
