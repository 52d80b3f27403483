"""How each kind of workload is measured. A function here is one round of one side."""

import contextlib
import http.client
import os
import select
import socket
import time
import urllib.error
from dataclasses import dataclass

from . import Figures, Invalid, kafka, processes, rsyslog, traffic
from .counter import counter
from .servers import Setup
from .traffic import Load
from .trial import Trial, trial

IDLE_CONNECTIONS = 10_000
BACKLOG_PER_SECOND = 300_000
HEAP_REQUESTS = 1_000_000
HEAP_ROUTE = """[[route]]
path = "/heap"
content = "lua"
lua.content = 'local held = collectgarbage("count") collectgarbage() ngx.print(held, " ", collectgarbage("count"))'

[[route]]"""


@dataclass(frozen=True)
class Side:
    gateway: str
    """The binary, or empty for the peer."""
    seconds: int
    rate: int


def full_load(load: Load, setup: Setup, side: Side) -> Figures:
    with trial(side.gateway, load) as run:
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(setup)
        return run.saturate(sink, side.seconds)


def two_workers(side: Side) -> Figures:
    """Without `reuseport`, one of nginx's workers may accept nearly all the connections."""
    # Those of a master that is root would become nobody, who cannot reach the sink.
    user = "user root;" if os.geteuid() == 0 else ""
    setup = Setup(
        gateway={"workers = 1": "workers = 2"},
        peer={"master_process off;": f"worker_processes 2; {user}", " deferred;": " deferred reuseport;"},
        cores=processes.SERVER_PAIR,
    )
    return full_load(traffic.pixel(), setup, side)


def through_rsyslog(side: Side) -> Figures:
    with trial(side.gateway, traffic.pixel()) as run:
        sink = run.stack.enter_context(rsyslog.to_file(run.folder))
        run.serve(Setup())
        return run.saturate(sink, side.seconds)


def to_kafka(broker: str, side: Side) -> Figures:
    """The peer is OpenResty and the rsyslog that it needs to reach Kafka, so both are measured."""
    with trial(side.gateway, traffic.pixel()) as run:
        sink = kafka.Topic(broker)
        if not side.gateway:
            run.servers.append(run.stack.enter_context(rsyslog.to_kafka(run.folder, broker, kafka.TOPIC)))
        run.serve(Setup(gateway={'"syslog"\naddress = "unix:@SINK@"': f'"kafka"\nbrokers = "{broker}"'}))
        # A producer's first message waits for its id.
        run.check_delivery(sink)
        return run.saturate(sink, side.seconds)


def fixed_rate(side: Side) -> Figures:
    with trial(side.gateway, traffic.pixel()) as run:
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(Setup())
        # Compiles the peer's Lua, and touches the memory of both.
        run.pace(max(1, side.rate // 3), 1)
        before = run.cpu_seconds()
        figures = run.pace(side.rate, side.seconds)
        if figures["per_second"] < 0.99 * side.rate:
            raise Invalid(f"the rate was not kept: {figures['per_second']:.0f} of {side.rate} requests/s")
        run.check_delivery(sink)
        cpu_us = (run.cpu_seconds() - before) * 1e6 / (side.rate * side.seconds)
        return {"cpu_us": cpu_us, **figures, "peak_mib": run.peak_mib()}


def beside_idle(side: Side) -> Figures:
    setup = Setup(
        gateway={"workers = 1": "workers = 1\nmax_connections = 12000"},
        peer={"worker_connections 8192": "worker_connections 12000"},
    )
    with trial(side.gateway, traffic.pixel()) as run, contextlib.ExitStack() as clients:
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(setup)
        # Anonymous memory leaves out the journal, which the clients' pixels fill. nginx takes part of a
        # connection's memory as it starts, which only its peak shows.
        before, closed = processes.memory_mib(run.servers, "RssAnon"), select.poll()
        for _ in range(IDLE_CONNECTIONS):
            closed.register(clients.enter_context(idle_client(run)), select.POLLIN)
        run.check_delivery(sink)
        idle_kib = (processes.memory_mib(run.servers, "RssAnon") - before) * 1024 / IDLE_CONNECTIONS
        figures = run.saturate(sink, side.seconds)
        if lost := closed.poll(0):
            raise Invalid(f"{len(lost)} idle connections were closed")
        return figures | {"idle_kib": idle_kib}


def idle_client(run: Trial) -> socket.socket:
    """A connection that has had one pixel, as a browser leaves it."""
    client = socket.create_connection(("127.0.0.1", run.port), timeout=10)
    client.sendall(traffic.raw_request(run.target, run.port))
    with http.client.HTTPResponse(client) as reply:
        reply.begin()
        if reply.status != 200 or len(reply.read()) != 43:
            raise Invalid(f"an idle client's pixel got {reply.status}")
    run.answered += 1
    return client


def batches(size: int, side: Side) -> Figures:
    """Counts the events that reached the sink, since large batches leave many under way when the load ends."""
    # The gateway's own limit is 1 MiB too.
    setup = Setup(peer={"max_body_size 64k": "max_body_size 1m", "body_buffer_size 64k": "body_buffer_size 1m"})
    with trial(side.gateway, traffic.batch(size)) as run:
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(setup)
        run.check_delivery(sink)
        before, sink_before, start = run.cpu_seconds(), time.process_time(), time.monotonic()
        _, figures = run.wrk(side.seconds)
        behind = 1 - sink.count() / run.events_answered()
        sink.wait_for(run.events_answered())
        events = sink.settle() - size
        cpu, sink_cpu, elapsed = run.cpu_seconds() - before, time.process_time() - sink_before, sink.last_at - start
        run.check_delivery(sink)
        return {
            "event_cpu_us": cpu * 1e6 / events,
            "events_per_second": events / elapsed,
            "p99_ms": figures["p99_ms"],
            "peak_mib": run.peak_mib(),
            "server_busy": cpu / elapsed,
            "sink_busy": sink_cpu / elapsed,
            "sink_behind": max(0, behind),
        }


def catch_up(side: Side) -> Figures:
    """Fills the journal while the sink is down, and times its return. The page cache may still hold the spill."""
    intake = batches(50, side)["events_per_second"]
    with processes.scratch("/var/tmp") as disk, trial(side.gateway, traffic.batch(500)) as run:
        run.serve(Setup(gateway={"512MiB": "48MiB", "@DIR@/spill": f"{disk}/spill"}))
        deadline = time.monotonic() + 20 * side.seconds
        while run.events_answered() < BACKLOG_PER_SECOND * side.seconds:
            if time.monotonic() > deadline:
                raise Invalid(f"the journal took only {run.events_answered()} events")
            try:
                run.check_reply()
            except urllib.error.HTTPError as error:
                if error.code != 503:
                    raise
                time.sleep(0.01)  # The disk is behind. A refused request leaves no record.
        time.sleep(0.5)  # Lets the spilling end, so that it is not counted.
        spilled_mib = sum(path.stat().st_size for path in disk.rglob("*.segment")) / 2**20
        if spilled_mib < 48:
            raise Invalid(f"only {spilled_mib:.0f} MiB of the backlog is on disk")
        before, sink_before = run.cpu_seconds(), time.process_time()
        sink = run.stack.enter_context(counter(run.folder))
        sink.patience = 20 * side.seconds
        sink.wait_for(run.events_answered())
        cpu, sink_cpu = run.cpu_seconds() - before, time.process_time() - sink_before
        run.check_delivery(sink)
        # From the connection on, which leaves out the gateway's pause between tries.
        elapsed = sink.last_at - sink.first_at
        return {
            "event_cpu_us": cpu * 1e6 / sink.count(),
            "events_per_second": sink.count() / elapsed,
            "peak_mib": run.peak_mib(),
            "intake_per_second": intake,
            "spilled_mib": spilled_mib,
            "server_busy": cpu / elapsed,
            "sink_busy": sink_cpu / elapsed,
        }


def lua_heap(side: Side) -> Figures:
    """The heap as it stands and after a full collection, once the first second has passed and at the end."""
    with trial(side.gateway, traffic.pixel("/lua.gif")) as run:
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(Setup("lua", gateway={"[[route]]": HEAP_ROUTE}))

        def sample(when: str) -> Figures:
            run.check_delivery(sink)
            held, live = map(float, run.fetch("/heap")[0].split())
            return {f"{when}_requests": run.answered, f"{when}_held_kib": held, f"{when}_live_kib": live}

        run.wrk(1)
        early, deadline = sample("early"), time.monotonic() + 180
        while run.answered < HEAP_REQUESTS:
            if time.monotonic() > deadline:
                raise Invalid(f"only {run.answered} requests were answered in 180 s")
            run.wrk(3)
        return early | sample("late") | {"peak_mib": run.peak_mib()}
