"""One run of one server: it is started, put under load, and held to its answers."""

import contextlib
import json
import os
import time
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from . import BENCHES, Figures, Invalid, processes, servers
from .delivery import Sink, check_delivery
from .servers import Setup
from .traffic import HEADERS, Load, raw_request

WRK_REPORT = """done = function(s, l)
    local e = s.errors
    local failed = e.connect + e.read + e.write + e.timeout
    io.write(string.format('RESULT %d %d %d %d\\n', s.requests, e.status, failed, l:percentile(99)))
end
"""
WRK_TURNS = """local all, last = {{}}, 0
init = function()
    for n = 1, {count} do all[n] = wrk.format(nil, nil, nil, io.open('{folder}/' .. n .. '.gz', 'rb'):read('*a')) end
end
request = function()
    last = last % #all + 1
    return all[last]
end
"""

Sender = Callable[[int], tuple[int, Figures]]
"""Sends for so many seconds. Returns how many requests were answered, and its figures."""


class Trial:
    def __init__(self, gateway: str, load: Load, folder: Path, stack: contextlib.ExitStack) -> None:
        self.gateway, self.load, self.folder, self.stack = gateway, load, folder, stack
        [self.port] = processes.free_ports(1)
        self.target = load.target if gateway else load.peer_target or load.target
        self.records_events = bool(load.events) and not self.target.startswith("/empty.gif")
        self.servers: list[int] = []
        """The processes that are measured, with their children."""
        self.answered = self.unanswered = 0

    def serve(self, setup: Setup) -> None:
        script = self.folder / "www/hello.php"
        script.parent.mkdir()
        script.write_text("<?php echo 'hello ', $_SERVER['REQUEST_URI'];")
        os.utime(script, (0, 1e9))  # OPcache skips files written in the last 2 s
        for command in servers.commands(self.gateway, setup, self.folder, self.port):
            self.servers.append(self.stack.enter_context(processes.running(command, setup.cores, self.folder)))
        processes.wait_until("the server to listen", lambda: processes.is_listening(self.port))
        time.sleep(0.3)
        self.check_reply()

    def fetch(self, target: str, body: bytes = b"") -> tuple[bytes, str]:
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{target}", body or None, HEADERS)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10) as reply:
            return reply.read(), reply.headers.get("Set-Cookie", "")

    def check_reply(self) -> None:
        body, cookie = self.fetch(self.target, self.load.body)
        right = body.startswith(b"GIF89a") and len(body) == 43 if self.load.events else body == b"hello /hello.php"
        right = right and (not self.records_events or "ssid=" in cookie)
        if not (body == self.load.reply if self.load.reply else right):
            raise Invalid(f"wrong reply: {body[:60]!r}, cookie {cookie!r}")
        self.answered += 1

    def wrk(self, seconds: int) -> tuple[int, Figures]:
        """Sends as fast as the server answers. Returns how many requests that was."""
        load, script = self.load, WRK_REPORT
        if load.body:
            for number, each in enumerate((load, *load.others), 1):
                (self.folder / f"{number}.gz").write_bytes(each.body)
            script += "wrk.method = 'POST'; wrk.headers['Content-Encoding'] = 'gzip'\n"
            script += WRK_TURNS.format(count=1 + len(load.others), folder=self.folder)
        (self.folder / "load.lua").write_text(script)
        headers = HEADERS if load.keep_alive else HEADERS | {"Connection": "close"}
        command = ["wrk", "-t1", f"-c{load.connections}", f"-d{seconds}s", "-s", str(self.folder / "load.lua")]
        command += [word for name, value in headers.items() for word in ("-H", f"{name}: {value}")]
        report = processes.output([*command, f"http://127.0.0.1:{self.port}{self.target}"], seconds + 30)
        requests, refused, failed, p99_us = map(int, report.rsplit(b"RESULT", 1)[1].split())
        if refused:
            raise Invalid(f"{refused} of {requests} replies were errors; a sink that falls far behind causes 503s")
        if failed or not requests:
            raise Invalid(f"{failed} of {requests} requests failed")
        self.answered += requests
        self.unanswered += load.connections
        return requests, {"per_second": requests / seconds, "p99_ms": p99_us / 1000}

    def pace(self, rate: int, seconds: int) -> Figures:
        """Sends at a fixed rate, however the server answers."""
        program = self.folder / "pace"
        if not program.exists():
            processes.output(["cc", "-O2", "-o", str(program), str(BENCHES / "pace.c")], 60)
        command = [str(word) for word in (program, self.port, rate, seconds, self.load.connections)]
        figures: Figures = json.loads(
            processes.output(command, seconds + 30, raw_request(self.target, self.port, self.load.body))
        )
        self.answered += rate * seconds
        return figures

    def check_delivery(self, sink: Sink | None) -> None:
        if sink and self.records_events:
            check_delivery(self.load, sink, self.answered, self.unanswered)

    def saturate(self, sink: Sink | None, seconds: int, send: Sender | None = None) -> Figures:
        """The cost of a request at full load, with its delivery. The default sender is wrk."""
        before = self.cpu_seconds()
        requests, figures = (send or self.wrk)(seconds)
        self.check_delivery(sink)
        return {"cpu_us": (self.cpu_seconds() - before) * 1e6 / requests, **figures, "peak_mib": self.peak_mib()}

    def events_answered(self) -> int:
        return self.answered * len(self.load.events)

    def cpu_seconds(self) -> float:
        return processes.cpu_seconds(self.servers)

    def peak_mib(self) -> float:
        return processes.memory_mib(self.servers, "VmHWM")


@contextlib.contextmanager
def trial(gateway: str, load: Load) -> Iterator[Trial]:
    """Of the gateway binary, or of the peer where `gateway` is empty."""
    with processes.scratch("/dev/shm") as folder, contextlib.ExitStack() as stack:
        yield Trial(gateway, load, folder, stack)
