"""Debian's rsyslogd, on the socket that the servers send to."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from . import Json, processes
from .delivery import Sink

# With a day to enqueue, a full queue holds the sender back instead of discarding.
CONFIG = """
global(workDirectory="{folder}" processInternalMessages="on")
module(load="imptcp")
{modules}
input(type="imptcp" path="{folder}/sink.sock" unlink="on" ruleset="beacons")
template(name="record" type="string" string="%msg%\\n")
ruleset(name="beacons" queue.type="FixedArray" queue.size="20000" queue.dequeueBatchSize="1024"
        queue.timeoutEnqueue="86400000") {{
    action({action} template="record")
}}
action(type="omfile" file="{folder}/rsyslogd.log")
"""


@contextlib.contextmanager
def rsyslogd(folder: Path, cores: list[int], action: str, modules: str = "") -> Iterator[int]:
    config = folder / "rsyslog.conf"
    config.write_text(CONFIG.format(folder=folder, modules=modules, action=action))
    with processes.running(["rsyslogd", "-n", "-iNONE", "-f", str(config)], cores, folder) as pid:
        processes.wait_until("rsyslogd to listen", (folder / "sink.sock").exists)
        yield pid


class Lines(Sink):
    """The file that rsyslog writes."""

    patience = 30

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.lines = file, 0

    def count(self) -> int:
        while chunk := self.file.read(1 << 20):
            self.lines += chunk.count(b"\n")
        return self.lines

    def records(self) -> list[Json]:
        with open(self.file.name, "rb") as file:
            file.seek(max(0, self.file.tell() - (4 << 20)))
            return [json.loads(line) for line in file.read().split(b"\n")[1:-1]]


@contextlib.contextmanager
def to_file(folder: Path) -> Iterator[Lines]:
    path = folder / "records.jsonl"
    path.touch()
    action = f'type="omfile" file="{path}" ioBufferSize="256k"'
    with rsyslogd(folder, processes.LOAD_CORE, action), path.open("rb") as file:
        yield Lines(file)


def to_kafka(folder: Path, broker: str, topic: str) -> contextlib.AbstractContextManager[int]:
    """On the server's core, with the guarantees and the compression of the gateway's own producer."""
    action = (
        f'type="omkafka" broker=["{broker}"] topic="{topic}" partitions.auto="on" action.resumeRetryCount="-1" '
        'confParam=["compression.codec=snappy", "enable.idempotence=true", "queue.buffering.max.messages=1000000"]'
    )
    return rsyslogd(folder, processes.SERVER_CORE, action, 'module(load="omkafka")')
