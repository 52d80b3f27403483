"""Stands in for the application around a Python snippet: it shows warnings, and lives until retries are done."""

import logging
import runpy
import sys
import threading


def timers() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if isinstance(thread, threading.Timer)]


handler = logging.StreamHandler()
handler.setLevel(logging.WARNING)
logging.basicConfig(handlers=[handler])

runpy.run_path(sys.argv[1])

# Snowplow's tracker retries from a timer that does not keep the process alive.
while waiting := timers():
    waiting[0].join()
