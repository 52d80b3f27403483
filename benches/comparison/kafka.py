"""A real Apache Kafka broker on the load's core, read with kcat."""

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from . import BENCHES, Json, processes
from .delivery import Sink

TOPIC = "beacon"
PROPERTIES = """
process.roles=broker,controller
node.id=1
log.dirs={folder}/data
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
log.cleaner.enable=false
num.network.threads=1
num.io.threads=2
"""


def jars() -> Path:
    """The folder that tests/run keeps them in."""
    pins = hashlib.sha256((BENCHES.parent / "tests/kafka/pom.xml").read_bytes()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / f"beacongate/kafka-{pins}"
    if not folder.is_dir():
        subprocess.run([BENCHES.parent / "tests/run", "--install"], check=True, stdout=sys.stderr)
    return folder


@contextlib.contextmanager
def broker() -> Iterator[str]:
    """Yields its address, once the topic has a leader."""
    with processes.scratch("/var/tmp") as folder:
        port, controller = processes.free_ports(2)
        config = folder / "server.properties"
        config.write_text(PROPERTIES.format(folder=folder, port=port, controller=controller))
        java = ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
        java += ["-Djava.net.preferIPv4Stack=true", f"-Djava.io.tmpdir={folder}", "-cp", f"{jars()}/*"]
        formatting = ["format", "--config", str(config), "--cluster-id", "YmVhY29uZ2F0ZS1iZW5jaA"]
        processes.output([*java, "kafka.tools.StorageTool", *formatting], 120)
        with processes.running([*java, "kafka.Kafka", str(config)], processes.LOAD_CORE, folder):
            address = f"127.0.0.1:{port}"
            processes.wait_until("Kafka to listen", lambda: processes.is_listening(port), 120)
            processes.wait_until("the topic", lambda: has_topic(address), 60)
            yield address


def has_topic(address: str) -> bool:
    """Asking creates it."""
    answer = subprocess.run(["kcat", "-b", address, "-L", "-t", TOPIC], capture_output=True, check=False)
    return b"leader 1" in answer.stdout


class Topic(Sink):
    """What the topic's one partition gains from now on."""

    patience = 30

    def __init__(self, address: str) -> None:
        self.kcat = ["kcat", "-b", address]
        self.start = self.end()

    def end(self) -> int:
        return int(processes.output([*self.kcat, "-Q", "-t", f"{TOPIC}:0:-1"], 30).split()[-1])

    def count(self) -> int:
        return self.end() - self.start

    def records(self) -> list[Json]:
        first = max(self.start, self.end() - 5000)
        values = processes.output([*self.kcat, "-C", "-e", "-q", "-t", TOPIC, "-p", "0", "-o", str(first)], 30)
        return [json.loads(line) for line in values.split(b"\n") if line]
