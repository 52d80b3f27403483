"""Run the same loads against beacongate and its peers, in turns, and print the ratios.

The server under test (with its children) is pinned to one core; the load and the sink share another.
The figure to quote is the server's CPU time per request: it holds even when the load is the bottleneck.
A run counts only if every reply was 2xx, every event reached the sink once, and a sampled reply and the
last records are right. Figures are medians over the rounds, and MiB is peak resident memory.

The Lua peer is Debian's nginx with OpenResty's module; the PHP peer is stock nginx + php-fpm, which opens
a FastCGI connection per request. Missing Debian packages are installed, through sudo if need be.
The whole set takes about 20 minutes after the build, and needs 2 GiB free in /dev/shm and 1 GiB in /var/tmp.
"""

import argparse
import http.client
import json
import os
import resource
import signal
import subprocess
import sys

from . import Figures, Invalid, Json, processes, report, tools
from .runs import Side
from .workloads import WORKLOADS

FAULTS = (Invalid, OSError, http.client.HTTPException, subprocess.SubprocessError)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def arguments() -> argparse.Namespace:
    listing = "workloads:\n" + "\n".join(f"  {name:11} {workload.about}" for name, workload in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gateway", metavar="BIN", help="a release build of beacongate (default: run deploy/build)")
    parser.add_argument("--beside", metavar="BIN", help="another build of beacongate, to take the peer's place")
    parser.add_argument("--seconds", type=positive, default=3, help="of load in a round (default: 3)")
    parser.add_argument("--rounds", type=positive, help="default: 5 for the first five workloads and `segment`, else 3")
    parser.add_argument("--rate", type=positive, default=30_000, help="requests/s for `latency` (default: 30000)")
    parser.add_argument("--json", action="store_true", help="one line per workload, which benches/chart reads")
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help="default: all")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    for path in (args.gateway, args.beside):
        if path is not None and not (os.path.isfile(path) and os.access(path, os.X_OK)):
            parser.error(f"{path} is not a program")
    if len(processes.CORES) < 2:
        parser.error("the comparison needs two cores")
    return args


def compare(name: str, gateway: str, args: argparse.Namespace) -> Json:
    """The sides take turns at going first. A side that fails in any round gets no figures."""
    workload = WORKLOADS[name]
    peer = os.path.abspath(args.beside) if args.beside else ""
    binaries = ({"peer": peer} if peer or workload.has_peer else {}) | {"gateway": gateway}
    rounds: dict[str, list[Figures]] = {side: [] for side in binaries}
    failures: dict[str, str] = {}
    try:
        with workload.prepare() as measure:
            for number in range((args.rounds or workload.rounds) if workload.repeats else 1):
                sides = [side for side in binaries if side not in failures]
                for side in reversed(sides) if number % 2 else sides:
                    try:
                        rounds[side].append(measure(Side(binaries[side], args.seconds, args.rate)))
                    except FAULTS as fault:
                        failures[side] = str(fault)
    except FAULTS as fault:
        failures = dict.fromkeys(binaries, str(fault))
    return report.summary(name, rounds, failures) | ({"beside": peer} if peer else {})


def main() -> int:
    args = arguments()
    tools.install()
    gateway = os.path.abspath(args.gateway or tools.build_gateway())
    os.sched_setaffinity(0, processes.LOAD_CORE)
    # The servers inherit it, and `idle` needs it at both ends.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 20_000), most_files))
    # Unwinding stops the servers and removes their folders.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    status = 0
    for name in args.names or WORKLOADS:
        row = compare(name, gateway, args)
        print(json.dumps(row) if args.json else "\n".join(report.lines(row)), flush=True)
        status |= "failures" in row
    return status
