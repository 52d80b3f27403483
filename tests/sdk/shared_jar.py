"""A server whose SDKs keep cookies. Each sends an event with no usable id, then one for each of three users."""

import os
import urllib.request
from collections.abc import Callable

GATEWAY, KEY = os.environ["GATEWAY"], os.environ["WRITE_KEY"]

# Sends one user's event in a request of its own.
Send = Callable[[str | None], None]


def snowplow() -> Send:
    import requests
    from snowplow_tracker import Emitter, StructuredEvent, Subject, Tracker

    tracker = Tracker("shop", Emitter(GATEWAY, batch_size=1, session=requests.Session()))

    def send(user: str | None) -> None:
        subject = Subject().set_user_id(user) if user else None
        tracker.track(StructuredEvent(category="cart", action="add", event_subject=subject))

    return send


def segment() -> Send:
    from segment.analytics import Client

    client = Client(KEY, host=GATEWAY, sync_mode=True)
    return lambda user: client.track(user_id=str(user), event="add")


def posthog() -> Send:
    from posthog import Posthog

    client = Posthog(KEY, host=GATEWAY, sync_mode=True)
    return lambda user: client.capture("add", distinct_id=str(user))


def sensors() -> Send:
    from sensorsanalytics import DefaultConsumer, SensorsAnalytics

    urllib.request.install_opener(urllib.request.build_opener(urllib.request.HTTPCookieProcessor()))
    client = SensorsAnalytics(DefaultConsumer(f"{GATEWAY}/sa?token={KEY}"))
    return lambda user: client.track(str(user), "add", is_login_id=user is not None)


for sdk in [snowplow, segment, posthog, sensors]:
    send = sdk()
    for user in [None, "alice", "bob", "carol"]:
        send(user)
