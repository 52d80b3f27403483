"""Who sends: browsers, apps and servers, with their headers, cookies and addresses."""

from random import Random
from uuid import UUID

HOSTS = ["collect.example.com", "t.shop.example", "stats.news.example.org"]
SITES = ["https://www.example.com", "https://shop.example", "https://m.news.example.org"]
PAGES = ["/", "/cart", "/search?q=rain+jacket&sort=price", "/p/{}", "/blog/{}/notes-from-the-road?utm_source=letter"]
LANGUAGES = ["en-US,en;q=0.9", "de-DE,de;q=0.9,en;q=0.7", "zh-CN,zh;q=0.9", "pt-BR", "ja,en-GB;q=0.8"]
IMAGES = "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8"
FETCH = {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "no-cors", "Sec-Fetch-Dest": "image"}
APPS = ["okhttp/4.12.0", "Shop/7.3 CFNetwork/1568.100.1 Darwin/24.0.0", "Go-http-client/1.1", "python-requests/2.32.3"]


def chrome(system: str, platform: str, version: int) -> dict[str, str]:
    is_mobile = platform == "Android"
    product = f"Chrome/{version}.0.0.0 {'Mobile ' * is_mobile}Safari/537.36"
    return {
        "sec-ch-ua-platform": f'"{platform}"',
        "User-Agent": f"Mozilla/5.0 ({system}) AppleWebKit/537.36 (KHTML, like Gecko) {product}",
        "sec-ch-ua": f'"Chromium";v="{version}", "Google Chrome";v="{version}", "Not.A/Brand";v="24"',
        "sec-ch-ua-mobile": f"?{is_mobile:d}",
        "Accept": IMAGES,
        **FETCH,
        "Accept-Encoding": "gzip, deflate, br, zstd",
    }


BROWSERS = [
    chrome("Windows NT 10.0; Win64; x64", "Windows", 141),
    chrome("Linux; Android 10; K", "Android", 140),
    chrome("Macintosh; Intel Mac OS X 10_15_7", "macOS", 139),
    {
        "Accept": "image/webp,image/avif,image/jxl,image/heic,video/*;q=0.8,image/png,image/*;q=0.8,*/*;q=0.5",
        **FETCH,
        "Accept-Encoding": "gzip, deflate, br",
        "User-Agent": "Mozilla/5.0 (iPhone; CPU iPhone OS 18_5 like Mac OS X) AppleWebKit/605.1.15 "
        "(KHTML, like Gecko) Version/18.5 Mobile/15E148 Safari/604.1",
    },
    {
        "User-Agent": "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
        "Accept": "image/avif,image/webp,image/png,image/svg+xml,image/*;q=0.8,*/*;q=0.5",
        "Accept-Encoding": "gzip, deflate, br, zstd",
        **FETCH,
        "Priority": "u=5, i",
    },
    {"User-Agent": "Microsoft Office/16.0 (Windows NT 10.0; Microsoft Outlook 16.0.18025; Pro)", "Accept": "*/*"},
]


def uuid(random: Random) -> str:
    return str(UUID(int=random.getrandbits(128), version=4))


def page(random: Random) -> str:
    return random.choice(SITES) + random.choice(PAGES).format(random.randrange(100_000))


def forwarding(random: Random) -> dict[str, str]:
    """What a load balancer adds, if there is one."""
    ipv4 = f"{random.choice(['192.0.2', '198.51.100', '203.0.113'])}.{random.randrange(1, 255)}"
    ipv6 = f"2001:db8:{random.getrandbits(16):x}::{random.getrandbits(16):x}"
    chain = random.choice(["", "", ipv4, ipv4, ipv6, f"{ipv4}, 10.4.0.{random.randrange(1, 9)}"])
    return {"X-Forwarded-For": chain, "X-Forwarded-Proto": "https"} if chain else {}


def cookies(random: Random) -> dict[str, str]:
    """Of a new visitor, one who is back for a new session, or one within a session."""
    jar = []
    if random.random() < 0.4:
        jar += [f"_ga=GA1.1.{random.getrandbits(30)}.1767000000", "consent=analytics%3Dyes"]
    if random.random() < 0.8:
        jar.append(f"uuid={uuid(random)}")
        if random.random() < 0.8:
            jar.append(f"ssid={uuid(random)}")
        if random.random() < 0.35:
            jar.append(f"account={random.getrandbits(40)}")
    return {"Cookie": "; ".join(jar)} if jar else {}


def browser(random: Random) -> dict[str, str]:
    headers = {"Host": random.choice(HOSTS), **random.choice(BROWSERS)}
    if random.random() < 0.85:
        headers["Referer"] = page(random)
    headers["Accept-Language"] = random.choice(LANGUAGES)
    return headers | cookies(random) | forwarding(random)


def script(random: Random) -> dict[str, str]:
    """A page's `fetch` or `sendBeacon`."""
    return browser(random) | {"Accept": "*/*", "Origin": random.choice(SITES)}


def app(random: Random) -> dict[str, str]:
    headers = {"Host": random.choice(HOSTS), "User-Agent": random.choice(APPS), "Accept-Encoding": "gzip"}
    return headers | (cookies(random) if random.random() < 0.5 else {}) | forwarding(random)
