"""The requests that are sent, and the events that they carry."""

import gzip
import json
import random
import urllib.parse
from dataclasses import dataclass

from . import Json

HEADERS = {
    "User-Agent": "Mozilla/5.0 (Linux; Android 14; Pixel 8) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/126.0.0.0 Mobile Safari/537.36",
    "Accept": "image/avif,image/webp,image/*,*/*;q=0.8",
    "Accept-Language": "zh-CN,zh;q=0.9",
    "Referer": "https://www.example.com/listing/101102345678.html",
    "X-Forwarded-For": "203.0.113.7",
    "Cookie": "city=110000; uuid=0b5f7c1e-6f0a-4d52-9a3c-2f1d8e7b6a90; theme=dark; "
    "ssid=7d9e4a52-1c3b-4f68-8e21-5a6b7c8d9e0f; ucid=1000000020000123",
}


@dataclass(frozen=True)
class Load:
    target: str
    events: list[Json]
    body: bytes = b""
    peer_target: str = ""
    connections: int = 64
    keep_alive: bool = True
    reply: bytes = b""
    """In place of the GIF and its cookie."""
    others: tuple["Load", ...] = ()
    """Their bodies are sent in turn with this one."""


def sample_event(rng: random.Random) -> Json:
    return {
        "pid": "web",
        "evt": str(rng.randrange(10000, 10100)),
        "key": f"https://www.example.com/listing/{rng.randrange(10**11, 10**12)}.html",
        "f": "https://www.example.com/search?q=" + rng.choice(["两居室", "garden flat", "地铁沿线"]),
        "ts": 1_700_000_000_000 + rng.randrange(10**7),
        "action": {"slot": rng.randrange(30), "item": f"{rng.getrandbits(64):016x}", "shown": True},
    }


def encoded(value: object) -> str:
    return urllib.parse.quote(json.dumps(value, separators=(",", ":"), ensure_ascii=False), safe="")


def sample_events(count: int) -> list[Json]:
    rng = random.Random(1)
    return [sample_event(rng) for _ in range(count)]


def pixel(path: str = "/t.gif", peer_path: str = "/t.gif", keep_alive: bool = True) -> Load:
    events = sample_events(1)
    query = "?r=1700000000000&d=" + encoded(events[0])
    return Load(path + query, events, peer_target=peer_path + query, keep_alive=keep_alive)


def batch(count: int) -> Load:
    """Of the events that follow the pixel's."""
    events = sample_events(1 + count)[1:]
    return Load("/batch", events, gzip.compress(encoded({"list": events}).encode()), connections=8)


def raw_request(target: str, port: int, body: bytes = b"") -> bytes:
    framing = {"Content-Encoding": "gzip", "Content-Length": len(body)} if body else {}
    headers = "".join(f"{name}: {value}\r\n" for name, value in {**HEADERS, **framing}.items())
    return f"{'POST' if body else 'GET'} {target} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n{headers}\r\n".encode() + body
