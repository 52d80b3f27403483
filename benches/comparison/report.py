"""Sums up a workload's rounds, and puts them into words."""

import statistics
from collections.abc import Iterator

from . import Figures, Json

SIDES = ("peer", "gateway")
COLUMNS = {
    "cpu_us": "{:8.1f} µs CPU/request",
    "event_cpu_us": "{:8.2f} µs CPU/event  ",
    "per_second": "{:8.0f} requests/s",
    "events_per_second": "{:8.0f} events/s  ",
    "p99_ms": " p99 {:6.2f} ms",
    "peak_mib": "{:6.0f} MiB",
    "idle_kib": " {:.1f} KiB per idle connection",
}
# Each is printed if the side has the figure that it is listed under.
DETAILS = {
    "p50_ms": "p50 {p50_ms:.2f} ms, p99.9 {p999_ms:.2f} ms; p99 of the wait to be sent {unsent_p99_ms:.2f} ms",
    "intake_per_second": "peak intake is {intake_per_second:.0f} events/s; {spilled_mib:.0f} MiB had spilled",
    "segment_ratio": "{segment_ratio:.2f}x a native batch ({native_us:.0f} µs); enriched, {enriched_ratio:.2f}x",
    "core_share": "it took {core_share:.0%} of its core, and {stop_seconds:.1f} s to deliver the rest and stop",
    "early_requests": "after {early_requests:7.0f} requests: {early_held_kib:.0f} KiB held, {early_live_kib:.0f} live",
    "late_requests": "after {late_requests:7.0f} requests: {late_held_kib:.0f} KiB held, {late_live_kib:.0f} live",
}


def summary(name: str, rounds: dict[str, list[Figures]], failures: dict[str, str]) -> Json:
    row: Json = {"workload": name}
    for side, runs in rounds.items():
        if side not in failures:
            row[side] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    cost = "cpu_us" if "cpu_us" in row.get("peer", {}) else "event_cpu_us"
    if all(cost in row.get(side, {}) for side in SIDES):
        ratios = [peer[cost] / ours[cost] for peer, ours in zip(rounds["peer"], rounds["gateway"], strict=True)]
        row |= {"ratio": statistics.median(ratios), "lowest": min(ratios), "highest": max(ratios)}
    return row | ({"failures": failures} if failures else {})


def caveats(figures: Figures) -> Iterator[str]:
    if figures.get("server_busy", 1) < 0.9:
        sink = f"; the sink took {figures['sink_busy']:.0%} of the other" if "sink_busy" in figures else ""
        yield f"its core was only {figures['server_busy']:.0%} busy, so the server did not set this rate{sink}"
    if figures.get("sink_behind", 0) > 0.1:
        yield "{sink_behind:.0%} of the answered events had yet to reach the sink as the load ended".format(**figures)


def lines(row: Json) -> Iterator[str]:
    name = f"{row['workload']:11}"
    for side in SIDES:
        if figures := row.get(side):
            yield f"{name} {side:8} " + " ".join(form.format(figures[k]) for k, form in COLUMNS.items() if k in figures)
            details = [form.format(**figures) for key, form in DETAILS.items() if key in figures]
            yield from (f"{name} {side:8} {text}" for text in [*details, *caveats(figures)])
    for side, reason in row.get("failures", {}).items():
        yield f"{name} {side:8} FAILED: {reason}"
    if "ratio" in row:
        other = "the other build" if "beside" in row else "the peer"
        yield (
            f"{name} the gateway does {row['ratio']:.2f}x {other}'s work per CPU second "
            f"(rounds: {row['lowest']:.2f} to {row['highest']:.2f})"
        )
