"""The workloads, by name."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import Figures, kafka, laravel, runs, segment, sinks, tls, web
from .runs import Side
from .servers import Setup
from .traffic import Load, batch, pixel

Measure = Callable[[Side], Figures]


@dataclass(frozen=True)
class Workload:
    about: str
    prepare: Callable[[], AbstractContextManager[Measure]]
    """Starts what all its rounds share."""
    rounds: int = 3
    has_peer: bool = True
    repeats: bool = True


def plain(measure: Measure) -> Callable[[], AbstractContextManager[Measure]]:
    return lambda: nullcontext(measure)


def full_load(about: str, load: Load, template: str = "beacon", rounds: int = 5) -> Workload:
    return Workload(about, plain(partial(runs.full_load, load, Setup(template))), rounds)


def over_tls(about: str, visit: tls.Visit) -> Workload:
    return Workload(f"{about}; full TLS 1.3 handshakes, none resumed", partial(tls.with_certificate, visit))


@contextmanager
def with_broker() -> Iterator[Measure]:
    with kafka.broker() as address:
        yield partial(runs.to_kafka, address)


FAR_ENDS: list[tuple[str, str, Callable[[Path], AbstractContextManager[sinks.FarEnd]]]] = [
    ("s3", "MinIO, gzipped", sinks.bucket),
    ("http", "an HTTP server, gzipped", sinks.webhook),
    ("gzip", "a gzipped file", partial(sinks.files, ".gz")),
    ("zstd", "a zstd file", partial(sinks.files, ".zst")),
]

WORKLOADS = {
    "pixel": full_load("one event in a GET, beside OpenResty", pixel()),
    "batch": full_load("50 events in a gzipped POST, beside OpenResty", batch(50)),
    "floor": full_load("the whole pixel job, beside nginx's empty_gif with no log", pixel(peer_path="/empty.gif")),
    "lua": full_load("the peer's own beacon.lua, unchanged, in both", pixel("/lua.gif"), "lua"),
    "php": full_load("a one-line script, beside nginx + php-fpm", Load("/hello.php", [], connections=16), "php"),
    "laravel": Workload("a Laravel app in resident workers, beside nginx + php-fpm", plain(laravel.resident)),
    "static": Workload("a file of 8 KiB, beside nginx with sendfile", plain(web.static)),
    "proxy": Workload("2 KB from an upstream, beside nginx with kept connections", plain(web.proxy)),
    "connect": full_load("a new connection for each pixel", pixel(keep_alive=False), rounds=3),
    "tls": over_tls("HTTP/1.1, 1 pixel a connection", tls.Visit("http/1.1", pixels=1)),
    "http2": over_tls("HTTP/2, 5 pixels at once a connection", tls.Visit("h2", pixels=5, at_once=5)),
    "http2-kept": over_tls("HTTP/2, 500 pixels a connection, 5 at once", tls.Visit("h2", pixels=500, at_once=5)),
    "two-workers": Workload(
        "pixels to two workers on two cores; compare its CPU with pixel's", plain(runs.two_workers)
    ),
    "rsyslog": Workload("pixels through rsyslog to a file; rsyslog is not measured", plain(runs.through_rsyslog)),
    "kafka": Workload("pixels to Kafka, beside OpenResty + rsyslog's omkafka, both measured", with_broker),
    "latency": Workload("pixels at --rate, open loop, each timed from when it was due", plain(runs.fixed_rate)),
    "idle": Workload("pixels beside 10,000 idle connections", plain(runs.beside_idle)),
    **{
        f"batch-{size}": Workload(f"the cost of an event in batches of {size}", plain(partial(runs.batches, size)))
        for size in (5, 50, 500, 5000)
    },
    "segment": Workload(
        "a Segment batch, plain and enriched, beside a native one", plain(segment.beside_native), 5, has_peer=False
    ),
    **{
        f"sink-{name}": Workload(f"100,000 events/s to {about}", plain(partial(sinks.keep_up, end)), 1, has_peer=False)
        for name, about, end in FAR_ENDS
    },
    "catch-up": Workload("delivery of a spilled backlog, beside peak intake", plain(runs.catch_up), has_peer=False),
    "lua-heap": Workload(
        "Lua's heap early and late in a million requests, once", plain(runs.lua_heap), has_peer=False, repeats=False
    ),
}
