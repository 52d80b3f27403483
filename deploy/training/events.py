"""What is sent: events of many shapes, in our own form and in those of the makers' SDKs."""

import json
from collections.abc import Callable
from random import Random

from .clients import page, uuid

Event = dict[str, object]

NAMES = ["page_view", "scroll", "add_to_cart", "Checkout Started", "video.progress", "impression", "search"]
TEXTS = ["Rain jacket", "home", "blue", "top_banner", "Sale: 30% off & more", "Größe M", "搜索结果", 'The "best" 🎉']
VALUES: dict[str, Callable[[Random], object]] = {
    "title": lambda random: random.choice(TEXTS),
    "section": lambda random: random.choice(TEXTS[:4]),
    "url": page,
    "price": lambda random: random.randrange(100, 90_000) / 100,
    "position": lambda random: random.randrange(60),
    "elapsed_ms": lambda random: random.randrange(200_000),
    "member": lambda random: random.random() < 0.5,
    "coupon": lambda _: None,
    "trace": lambda random: f"{random.getrandbits(64):x}",
    "screen": lambda random: {"w": random.choice([390, 1440, 1920]), "h": 844, "density": 2.5},
    "tags": lambda random: random.sample(TEXTS, random.randrange(4)),
    "items": lambda random: [{"sku": f"A-{random.randrange(9999)}", "n": n} for n in range(random.randrange(1, 4))],
}


def text(random: Random, value: object) -> str:
    """Mostly as JavaScript writes JSON, and at times as Python does."""
    if random.random() < 0.9:
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return json.dumps(value)


def properties(random: Random) -> Event:
    return {name: VALUES[name](random) for name in random.sample(list(VALUES), random.randrange(1, 8))}


def millis(random: Random) -> int:
    return 1_767_000_000_000 + random.randrange(86_400_000)


def timestamp(random: Random) -> str:
    return f"2025-12-29T{random.randrange(24):02}:{random.randrange(60):02}:07.{random.randrange(1000):03}Z"


def native(random: Random) -> Event:
    event: Event = {"name": random.choice(NAMES), "time": millis(random)}
    if random.random() < 0.4:
        return event | {"id": uuid(random), "props": properties(random)}
    return event | properties(random)


def segment(random: Random) -> Event:
    return {
        "type": random.choice(["track", "track", "page", "identify"]),
        "event": random.choice(NAMES),
        "messageId": uuid(random),
        "anonymousId": uuid(random),
        "userId": random.choice([None, f"u{random.getrandbits(24)}"]),
        "timestamp": timestamp(random),
        "context": {"library": {"name": "analytics.js", "version": "1.81.0"}, "page": {"url": page(random)}},
        "properties": properties(random),
    }


def posthog(random: Random) -> Event:
    device = uuid(random)
    own = {"distinct_id": device, "$device_id": device, "$session_id": uuid(random), "$current_url": page(random)}
    event: Event = {"uuid": uuid(random), "event": random.choice(NAMES), "timestamp": timestamp(random)}
    return event | {"properties": properties(random) | own}


def snowplow(random: Random) -> Event:
    event: Event = {"e": "pv", "eid": uuid(random), "duid": uuid(random), "sid": uuid(random), "url": page(random)}
    event |= {"tv": "js-4.6.0", "p": "web", "dtm": str(millis(random)), "stm": str(millis(random))}
    return event | ({"e": "se", "se_ca": "shop", "se_ac": random.choice(NAMES)} if random.random() < 0.5 else {})


def amplitude(random: Random) -> Event:
    event: Event = {"event_type": random.choice(NAMES), "device_id": uuid(random), "insert_id": uuid(random)}
    return event | {"time": millis(random), "session_id": millis(random), "event_properties": properties(random)}


def mixpanel(random: Random, key: str) -> Event:
    own = {"token": key, "distinct_id": uuid(random), "$insert_id": uuid(random), "time": millis(random) / 1000}
    return {"event": random.choice(NAMES), "properties": properties(random) | own}


def sensors(random: Random) -> Event:
    event: Event = {"type": "track", "event": random.choice(NAMES), "distinct_id": uuid(random), "time": millis(random)}
    return event | {"_track_id": random.getrandbits(30), "properties": properties(random)}
