"""The kinds of request that site/beacongate.toml serves, and their shares of a day."""

import gzip
from base64 import b64encode
from collections import Counter
from collections.abc import Callable
from random import Random
from urllib.parse import quote, urlencode

from . import clients, events
from .events import Event, text
from .gateway import ASSETS
from .request import Request

KEY = "training-write-key"
FILED_TOPICS = {"sdk", "clicks", "pages"}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def several(random: Random, event: Callable[[Random], Event]) -> list[Event]:
    most = random.choices([3, 12, 40, 200], [35, 40, 23, 2])[0]
    return [event(random) for _ in range(random.randint(1, most))]


def compress(body: bytes) -> bytes:
    return gzip.compress(body, compresslevel=6, mtime=0)


def post(random: Random, target: str, document: object, topic: str, records: int) -> Request:
    """From a page as plain text, or from an app and mostly compressed."""
    body = text(random, document).encode()
    if random.random() < 0.3:
        headers = clients.script(random) | {"Content-Type": "text/plain;charset=UTF-8"}
    else:
        headers = clients.app(random) | JSON
        if random.random() < 0.8:
            body = compress(body)
            headers |= {"Content-Encoding": "gzip"} if random.random() < 0.8 else {}
    return Request(target, headers, body, topic=topic, records=records)


def query(random: Random) -> str:
    parts = [f"{random.choice(['z', 'cb', '_'])}={random.getrandbits(40)}"]
    if random.random() < 0.3:
        parts.append(urlencode({"site": "shop", "v": "2.4", "from": clients.page(random)}))
    if random.random() < 0.9:
        parts.append("d=" + quote(text(random, events.native(random)), safe=""))
    random.shuffle(parts)
    return "&".join(parts)


def pixel(random: Random) -> Request:
    path, topic = random.choices([("/p.gif", "web"), ("/v2/hit", "labelled")], [4, 1])[0]
    return Request(f"{path}?{query(random)}", clients.browser(random), topic=topic)


def batch(random: Random) -> Request:
    listed = several(random, events.native)
    common = {"app": "shop", "build": random.randrange(900), "device": clients.uuid(random)}
    document = random.choice([{"list": listed}, common | {"list": listed}, {"list": listed} | common, listed])
    path, topic = random.choices([("/collect", "web"), ("/v2/hit", "labelled")], [4, 1])[0]
    if random.random() < 0.15:
        body = quote(text(random, document), safe="").encode()
        body = random.choice([b"d=" + body, compress(body)])
        return Request(path, clients.app(random) | FORM, body, topic=topic, records=len(listed))
    return post(random, path, document, topic, len(listed))


def segment(random: Random) -> Request:
    if random.random() < 0.5:
        return post(random, "/segment/v1/t", events.segment(random) | {"writeKey": KEY}, "sdk", 1)
    listed = several(random, events.segment)
    request = post(
        random, "/segment/v1/batch", {"batch": listed, "sentAt": events.timestamp(random)}, "sdk", len(listed)
    )
    request.headers["Authorization"] = "Basic " + b64encode(f"{KEY}:".encode()).decode()
    return request


def posthog(random: Random) -> Request:
    listed = several(random, events.posthog)
    document = {"api_key": KEY, "batch": listed, "sent_at": events.timestamp(random)}
    return post(random, random.choice(["/posthog/batch/", "/posthog/e/?ver=1.270.1"]), document, "sdk", len(listed))


def snowplow(random: Random) -> Request:
    if random.random() < 0.5:
        return Request(f"/i?{urlencode(events.snowplow(random))}", clients.browser(random), topic="sdk")
    listed = several(random, events.snowplow)
    document = {"schema": "iglu:com.snowplowanalytics.snowplow/payload_data/jsonschema/1-0-4", "data": listed}
    return post(random, "/com.snowplowanalytics.snowplow/tp2", document, "sdk", len(listed))


def amplitude(random: Random) -> Request:
    listed = several(random, events.amplitude)
    return post(random, "/amplitude/2/httpapi", {"api_key": KEY, "events": listed}, "sdk", len(listed))


def mixpanel(random: Random) -> Request:
    listed = several(random, lambda random: events.mixpanel(random, KEY))
    body = urlencode({"data": b64encode(text(random, listed).encode())}).encode()
    return Request("/mixpanel/track/?verbose=1", clients.script(random) | FORM, body, topic="sdk", records=len(listed))


def sensors(random: Random) -> Request:
    listed = several(random, events.sensors)
    body = urlencode({"gzip": 1, "data_list": b64encode(compress(text(random, listed).encode()))}).encode()
    return Request(f"/sensors/sa?token={KEY}", clients.app(random) | FORM, body, topic="sdk", records=len(listed))


def lua_pixel(random: Random) -> Request:
    via = random.choice(["kafka", "logger", "socket"])
    return Request(f"/legacy/{via}.gif?{query(random)}", clients.browser(random), topic="legacy")


def lua_batch(random: Random) -> Request:
    listed = several(random, events.native)
    return post(random, "/legacy/kafka.gif", listed, "legacy", len(listed))


def php(random: Random) -> Request:
    target = random.choice(["/app/index.php?page=", "/app/products/", "/app/api/stock?sku="]) + str(
        random.randrange(999)
    )
    if random.random() < 0.2:
        return Request(target, clients.browser(random) | FORM, urlencode(events.properties(random)).encode())
    return Request(target, clients.browser(random))


def recorded_php(random: Random) -> Request:
    return Request(f"/account/orders/{random.randrange(999)}", clients.browser(random), topic="pages")


def asset(random: Random) -> Request:
    target = random.choice(["/beacon.js", "/app/site.css", *(f"/assets/{name}" for name in ASSETS)])
    if target.startswith("/assets/") and random.random() < 0.3:
        return Request(
            target, clients.browser(random) | {"If-Modified-Since": "Fri, 01 Jan 2100 00:00:00 GMT"}, status=304
        )
    return Request(target, clients.browser(random))


def proxied(random: Random) -> Request:
    body = text(random, events.properties(random)).encode() if random.random() < 0.3 else None
    return Request(f"/api/items/{random.getrandbits(20)}", clients.script(random) | (JSON if body else {}), body)


def small_talk(random: Random) -> Request:
    """A click, a preflight, a bare pixel or a load balancer's probe."""
    headers = clients.browser(random)
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
    return random.choice(
        [
            Request(f"/out?{urlencode({'url': clients.page(random)})}", headers, status=302, topic="clicks"),
            Request("/collect", clients.script(random) | asking, method="OPTIONS", status=204),
            Request("/blank.gif", headers),
            Request("/alive", clients.app(random)),
        ]
    )


def mistake(random: Random) -> Request:
    headers, cut = clients.app(random), text(random, events.native(random))[:-9]
    return random.choice(
        [
            Request("/favicon.ico", headers, status=404),
            Request("/collect", headers, method="DELETE", status=405),
            Request("/segment/v1/t", headers | JSON, b'{"writeKey":"retired","event":"x"}', status=401),
            Request("/collect", headers | JSON, cut.encode(), topic="web.rejected"),
            Request(f"/p.gif?d={quote(cut)}", headers, topic="web.rejected"),
        ]
    )


# In a thousand requests.
SHARES = {
    pixel: 640,
    batch: 50,
    segment: 12,
    posthog: 8,
    snowplow: 8,
    amplitude: 3,
    mixpanel: 3,
    sensors: 3,
    lua_pixel: 115,
    lua_batch: 5,
    php: 55,
    recorded_php: 10,
    asset: 20,
    proxied: 25,
    small_talk: 35,
    mistake: 8,
}


class Traffic:
    """The same requests in every run, and the records of each topic that they must make."""

    def __init__(self) -> None:
        self.random = Random(1)
        self.sent = 0
        self.records = Counter[str]()

    def requests(self, count: int) -> list[Request]:
        requests = [kind(self.random) for kind in self.random.choices(list(SHARES), list(SHARES.values()), k=count)]
        self.sent += count
        for request in requests:
            if request.topic:
                self.records[request.topic] += request.records
        return requests

    def waves(self, connections: int, each: int) -> list[list[Request]]:
        return [self.requests(connections) for _ in range(each)]

    def records_to_file(self) -> Counter[str]:
        return Counter({topic: self.records[topic] for topic in FILED_TOPICS})
