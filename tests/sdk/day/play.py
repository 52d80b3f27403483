"""Sends the steps in STORY through the Python SDK of MAKER, as one batch."""

import json
import os
import time

GATEWAY, KEY = os.environ["GATEWAY"], os.environ["WRITE_KEY"]

start = time.time()
steps = [step | {"time": start - step["minutes_ago"] * 60} for step in json.loads(os.environ["STORY"])]


def sensors() -> None:
    from sensorsanalytics import BatchConsumer, SensorsAnalytics

    client = SensorsAnalytics(BatchConsumer(f"{GATEWAY}/sa?token={KEY}"))
    for step in steps:
        properties = {
            "$time": int(step["time"] * 1000),
            "$event_session_id": str(step["session"]),
            "$ip": step["address"],
            "$user_agent": step["agent"],
            "$url": step["url"],
        }
        if step["name"] == "login":
            client.track_signup(step["user"], step["device"], properties)
        else:
            client.track(step.get("user", step["device"]), step["name"], properties, is_login_id="user" in step)
    client.flush()


def mixpanel() -> None:
    from mixpanel import BufferedConsumer, Mixpanel, MixpanelException

    consumer = BufferedConsumer(events_url=f"{GATEWAY}/track")
    client = Mixpanel(KEY, consumer)
    for step in steps:
        properties = {
            "time": step["time"],
            "$device_id": step["device"],
            "$user_id": step.get("user"),
            "ip": step["address"],
            "$current_url": step["url"],
        }
        client.track(step.get("user", step["device"]), step["name"], properties)
    try:
        consumer.flush()
    except MixpanelException:
        # Over plain HTTP, the SDK keeps the batch and leaves the retry to its caller.
        consumer.flush()


{"sensors": sensors, "mixpanel": mixpanel}[os.environ["MAKER"]]()
