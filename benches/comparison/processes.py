"""Starts programs on one core or the other, and reads what they have used."""

import contextlib
import glob
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from . import Invalid

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[:1], CORES[1:2]
# For two workers. The second is the load's only if there is no third.
SERVER_PAIR = SERVER_CORE + (CORES[2:3] or LOAD_CORE)


@contextlib.contextmanager
def scratch(parent: str) -> Iterator[Path]:
    """A folder whose logs are shown if anything fails."""
    with tempfile.TemporaryDirectory(dir=parent, prefix="beacongate-bench-") as name:
        Path(name).chmod(0o755)
        try:
            yield Path(name)
        except Exception:
            for log in sorted(Path(name).glob("*.log")):
                if lines := log.read_text(errors="replace").splitlines()[-20:]:
                    print(f"---- {log.name} ----", *lines, sep="\n", file=sys.stderr)
            raise


@contextlib.contextmanager
def running(command: list[str], cores: list[int], folder: Path) -> Iterator[int]:
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *command]
    with (folder / f"{Path(command[0]).name}.stderr.log").open("ab") as log:
        process = subprocess.Popen(pinned, stdout=log, stderr=log, cwd=folder)
    try:
        yield process.pid
    finally:
        process.terminate()
        try:
            process.wait(40)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def output(command: list[str], timeout: float, given: bytes = b"") -> bytes:
    done = subprocess.run(command, input=given, capture_output=True, check=False, timeout=timeout)
    if done.returncode:
        raise Invalid((done.stderr or done.stdout).decode(errors="replace").strip() or f"{command[0]} failed")
    return done.stdout


def wait_until(what: str, is_so: Callable[[], bool], seconds: float = 10) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise Invalid(f"waited {seconds} s for {what}")
        time.sleep(0.05)


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def has_ended(pid: int) -> bool:
    """Of a child that has not been waited for."""
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def family(pid: int) -> Iterator[int]:
    yield pid
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        for child in Path(listing).read_text().split():
            yield from family(int(child))


def cpu_seconds(roots: list[int]) -> float:
    stats = [Path(f"/proc/{pid}/stat").read_text() for root in roots for pid in family(root)]
    ticks = sum(int(field) for stat in stats for field in stat.rsplit(")", 1)[1].split()[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mib(roots: list[int], field: str) -> float:
    statuses = [Path(f"/proc/{pid}/status").read_text() for root in roots for pid in family(root)]
    return sum(int(kib) for status in statuses for kib in re.findall(rf"{field}:\s+(\d+)", status)) / 1024
