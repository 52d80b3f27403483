"""The gateway under training: its folder, its start and its stop."""

import gzip
import os
import pwd
import random
import re
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from . import Failure

PATIENCE = 120
ASSETS = {"index.html": 6_000, "site.css": 18_000, "app.js": 70_000, "logo.svg": 900, "robots.txt": 120}


def lay_out(folder: Path) -> None:
    shutil.copytree(Path(__file__).with_name("site"), folder, dirs_exist_ok=True)
    (folder / "assets").mkdir()
    words = ["<div>", "</div>", "function", "return", "margin: 0;", "color: #334;", "{", "}", "\n"]
    for name, size in ASSETS.items():
        text = " ".join(random.Random(name).choices(words, k=size))[:size]
        (folder / "assets" / name).write_text(text)
    shutil.copy(folder / "assets/site.css", folder / "www/app")
    # A gateway that runs as root sends only what `nobody` can read.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=training"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    made = subprocess.run(command.split(), check=False, cwd=folder, capture_output=True, text=True)
    if made.returncode:
        raise Failure(f"openssl made no certificate: {made.stderr}")


class Gateway:
    def __init__(self, binary: Path, folder: Path, upstream_port: int) -> None:
        lay_out(folder)
        self.folder, self.certificate, self.log = folder, folder / "certificate.pem", folder / "gateway.log"
        settings = {
            "TRAINING_UPSTREAM": f"http://127.0.0.1:{upstream_port}",
            "TRAINING_SYSLOG": str(folder / "syslog.sock"),
            "TRAINING_USER": pwd.getpwuid(os.geteuid()).pw_name,
        }
        with self.log.open("wb") as log:
            command = [str(binary), "serve", "--config", "beacongate.toml"]
            self.process = subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Waits until it is ready, and ends it whatever happens."""
        try:
            self.wait_for(lambda: " ready\n" in self.log.read_text(), "the gateway to be ready")
            self.plain_port, self.tls_port = self.port(r"(?<!TLS )listening"), self.port("TLS listening")
            yield
        except (Failure, OSError) as error:
            self.end()
            raise Failure(f"{error}\nThe gateway's log ends:\n{self.log.read_text()[-4000:]}") from error
        finally:
            self.end()

    def port(self, announcement: str) -> int:
        found = re.search(rf"{announcement} on 127\.0\.0\.1:(\d+)", self.log.read_text())
        if not found:
            raise Failure("the gateway has not logged its ports")
        return int(found[1])

    def wait_for(self, condition: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"waited in vain for {what}")
            time.sleep(0.02)

    def end(self) -> int:
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def stop(self) -> None:
        """Only a process that exits by itself writes its profile."""
        if status := self.end():
            raise Failure(f"the gateway ended with status {status}")

    def filed_records(self) -> Counter[str]:
        """How many records of each topic the file sink has written."""
        files = {path.name.removesuffix(".jsonl.gz"): path for path in self.folder.glob("records/*.jsonl.gz")}
        return Counter({topic: gzip.decompress(path.read_bytes()).count(b"\n") for topic, path in files.items()})
