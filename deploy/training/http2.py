"""HTTP/2 over TLS, by curl: one connection, with several streams at once."""

import json
import subprocess
from pathlib import Path

from . import Failure
from .gateway import PATIENCE
from .request import Request


def send(port: int, requests: list[Request], certificate: Path, folder: Path) -> None:
    transfers = []
    for place, request in enumerate(requests):
        options = [
            ("url", f"https://127.0.0.1:{port}{request.target}"),
            ("request", request.method),
            ("cacert", str(certificate)),
            ("noproxy", "*"),
            ("max-time", str(PATIENCE)),
            ("output", "/dev/null"),
            ("write-out", f"{place} %{{http_version}} %{{http_code}}\n"),
            *(("header", f"{name}: {value}") for name, value in request.headers.items()),
        ]
        if request.body is not None:
            body = folder / f"body-{place}"
            body.write_bytes(request.body)
            options.append(("data-binary", f"@{body}"))
        lines = (f"{name} = {json.dumps(value, ensure_ascii=False)}\n" for name, value in options)
        transfers.append("http2\ngloboff\n" + "".join(lines))
    command = ["curl", "--disable", "--no-progress-meter", "--parallel", "--parallel-max", "16", "--config", "-"]
    curl = subprocess.run(command, check=False, input="next\n".join(transfers), capture_output=True, encoding="utf-8")
    replies = [line.split() for line in curl.stdout.splitlines()]
    if curl.returncode or len(replies) != len(requests):
        raise Failure(f"curl failed: {curl.stderr}")
    for number, version, status in replies:
        requests[int(number)].check(int(status))
        if version != "2":
            raise Failure(f"curl spoke HTTP/{version}, not HTTP/2")
