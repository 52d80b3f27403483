"""What a sink must tell, and the check that it got every event that was answered."""

import time
from abc import ABC, abstractmethod

from . import Invalid, Json
from .traffic import HEADERS, Load


class Sink(ABC):
    patience = 5.0
    """Seconds that it may take to catch up once the load has ended."""

    @abstractmethod
    def count(self) -> int:
        """How many records have arrived."""

    @abstractmethod
    def records(self) -> list[Json]:
        """The last of them, or all."""

    def wait_for(self, expected: int) -> int:
        deadline = time.monotonic() + self.patience
        while self.count() < expected and time.monotonic() < deadline:
            time.sleep(0.01)
        return self.count()

    def settle(self) -> int:
        """Waits for the events of the requests that were under way when the load ended."""
        deadline, last = time.monotonic() + self.patience, -1
        while (count := self.count()) != last and time.monotonic() < deadline:
            last = count
            time.sleep(0.3)
        return count


def check_delivery(load: Load, sink: Sink, answered: int, unanswered: int) -> None:
    """Up to `unanswered` requests were cut off by the end of the load, and may have been recorded."""
    expected, in_flight = answered * len(load.events), unanswered * len(load.events)
    if not expected <= (delivered := sink.wait_for(expected)) <= expected + in_flight:
        raise Invalid(f"{delivered} events reached the sink, {expected} were answered")
    records = sink.records()
    if not records or len({(r["request_id"], r["index"]) for r in records}) < len(records):
        raise Invalid("the last records are missing or repeat an id")
    for record in records:
        sent = [each.events[record["index"]] for each in (load, *load.others)]
        if record["event"] not in sent or record["ip"] != HEADERS["X-Forwarded-For"]:
            raise Invalid(f"wrong record: {record}")
