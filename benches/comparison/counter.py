"""A syslog sink that does little more than count."""

import collections
import contextlib
import json
import re
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from . import Json
from .delivery import Sink


class Counter(Sink):
    """Counts the syslog frames that arrive on a unix socket."""

    def __init__(self, listener: socket.socket) -> None:
        self.counts: list[int] = []
        self.latest: list[collections.deque[bytes]] = []
        self.first_at = self.last_at = 0.0
        threading.Thread(target=self.accept, args=(listener,), daemon=True).start()

    def accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                self.first_at = self.first_at or time.monotonic()
                self.counts.append(0)
                self.latest.append(collections.deque(maxlen=4))
                threading.Thread(target=self.read, args=(connection, len(self.counts) - 1), daemon=True).start()

    def read(self, connection: socket.socket, slot: int) -> None:
        tail = b""
        with connection:
            while chunk := connection.recv(1 << 20):
                self.last_at = time.monotonic()
                self.counts[slot] += chunk.count(b"<142>") + (tail + chunk[:4]).count(b"<142>")
                tail = (tail + chunk[-4:])[-4:]
                self.latest[slot].append(chunk)

    def count(self) -> int:
        return sum(self.counts)

    def records(self) -> list[Json]:
        """The records of the last whole frames on each connection."""
        records = []
        for data in [b"".join(list(chunks)) for chunks in self.latest]:
            for frame in re.finditer(rb"(?<=})(\d+) (?=<142>)", data):
                message = data[frame.end() : frame.end() + int(frame[1])]
                if len(message) == int(frame[1]):
                    records.append(json.loads(message.split(b" beacon:", 1)[1]))
        return records


@contextlib.contextmanager
def counter(folder: Path) -> Iterator[Counter]:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "sink.sock"))
        listener.listen()
        try:
            yield Counter(listener)
        finally:
            listener.shutdown(socket.SHUT_RDWR)
