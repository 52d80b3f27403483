"""What a maker's dialect, and then enrichment, add to the cost of a batch."""

import gzip
import json
import random
import uuid
from dataclasses import replace

from . import BENCHES, Figures, Invalid, Json, processes
from .counter import counter
from .runs import Side
from .servers import Setup
from .traffic import Load
from .trial import trial

BATCH, CLIENTS = 50, 1000
KEY = "4fJq9ZkT2mXw7RbV"
SYSTEMS = [
    "Windows NT 10.0; Win64; x64",
    "Macintosh; Intel Mac OS X 10_15_7",
    "X11; Linux x86_64",
    "Linux; Android 10; K",
]
SINK = "[sink.rsyslog]"
ROUTE = f'[[route]]\nprefix = "/"\ncontent = "beacon"\ndialect = "segment"\nwrite_keys = "{KEY}"\ntopic = "beacon"\n\n'
ENRICH = '[enrich]\ngeoip = "@DIR@/city.mmdb"\nuser_agent = true\n\n'
COMMON_FIELDS = ["uuid", "ucid", "event_id", "event_name", "event_time", "page_url"]


def address(client: int) -> str:
    return f"198.18.{client // 256}.{client % 256}"


def event(client: int, rng: random.Random) -> Json:
    """As a server's SDK sends it for a user. Each client has its own address and its own agent."""
    agent = (
        f"Mozilla/5.0 ({SYSTEMS[client % len(SYSTEMS)]}) AppleWebKit/537.36 (KHTML, like Gecko) "
        f"Chrome/{100 + client % 40}.0.{6000 + client}.0 Safari/537.36"
    )
    return {
        "type": "track",
        "event": rng.choice(["Product Viewed", "Product Added", "Order Completed"]),
        "anonymousId": str(uuid.UUID(int=rng.getrandbits(128))),
        "userId": str(rng.randrange(10**9)),
        "messageId": str(uuid.UUID(int=rng.getrandbits(128))),
        "timestamp": f"2026-01-05T08:00:{rng.randrange(60):02}.{rng.randrange(1000):03}Z",
        "properties": {"sku": f"{rng.getrandbits(32):08x}", "price": rng.randrange(10**4) / 100, "quantity": 1},
        "context": {
            "ip": address(client),
            "userAgent": agent,
            "page": {"url": f"https://www.example.com/listing/{rng.randrange(10**11, 10**12)}.html"},
            "library": {"name": "analytics-node", "version": "2.3.0"},
        },
    }


def load(target: str, list_name: str, common: Json) -> Load:
    """Batches that are sent in turn, until every client has come."""
    rng, loads = random.Random(1), []
    for first in range(0, CLIENTS, BATCH):
        events = [event(client, rng) for client in range(first, first + BATCH)]
        body = json.dumps({list_name: events, "sentAt": "2026-01-05T08:01:00.000Z", **common}, separators=(",", ":"))
        loads.append(Load(target, events, gzip.compress(body.encode()), connections=8))
    return replace(loads[0], others=tuple(loads[1:]))


def cost(side: Side, sent: Load, tables: str, fields: list[str]) -> float:
    with trial(side.gateway, sent) as run:
        places = "".join(f"{address(client)}/32,IS,Region {client % 50},City {client}\n" for client in range(CLIENTS))
        database = processes.output([str(BENCHES.parent / "tests/geoip")], 60, places.encode())
        (run.folder / "city.mmdb").write_bytes(database)
        sink = run.stack.enter_context(counter(run.folder))
        run.serve(Setup(gateway={SINK: tables + SINK}))
        figures = run.saturate(sink, side.seconds)
        if missing := {name for record in sink.records() for name in fields if name not in record}:
            raise Invalid(f"records lack {', '.join(sorted(missing))}")
        return figures["cpu_us"]


def beside_native(side: Side) -> Figures:
    """The same events by the native protocol, in Segment's dialect, and in that with `geo` and `client`."""
    segment = replace(load("/v1/batch", "batch", {"writeKey": KEY}), reply=b'{"success":true}')
    native_us = cost(side, load("/batch", "list", {}), "", [])
    segment_us = cost(side, segment, ROUTE, COMMON_FIELDS)
    enriched_us = cost(side, segment, ROUTE + ENRICH, [*COMMON_FIELDS, "geo", "client"])
    ratios = {"segment_ratio": segment_us / native_us, "enriched_ratio": enriched_us / native_us}
    return {"cpu_us": segment_us, "native_us": native_us, "enriched_us": enriched_us, **ratios}
