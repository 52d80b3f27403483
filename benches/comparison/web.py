"""The gateway as a web server: a file from disk, and a reply from an upstream."""

import os
import random

from . import Figures, processes, servers
from .runs import Side
from .servers import Setup
from .traffic import Load
from .trial import trial

ASSET = random.Random(1).randbytes(8 * 1024)
PAGE = b"x" * 2000
PEER_ROUTES = "location = /empty.gif"
# Like nginx's workers, a server that is started as root serves as another user.
USER = 'workers = 1\nuser = "nobody"' if os.geteuid() == 0 else "workers = 1"


def static(side: Side) -> Figures:
    setup = Setup(
        "web",
        gateway={"@ROUTE@": 'content = "static"\nroot = "@DIR@/files"', "workers = 1": USER},
        peer={PEER_ROUTES: f"location / {{ root @DIR@/files; sendfile on; tcp_nopush on; }}\n{PEER_ROUTES}"},
    )
    with trial(side.gateway, Load("/assets/logo.png", [], reply=ASSET)) as run:
        (run.folder / "files/assets").mkdir(parents=True)
        (run.folder / "files/assets/logo.png").write_bytes(ASSET)
        run.serve(setup)
        return run.saturate(None, side.seconds)


def proxy(side: Side) -> Figures:
    """The upstream is an nginx beside the load, and is not measured. Both sides keep their connections to it."""
    [port] = processes.free_ports(1)
    passing = (
        "location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection '';"
        "proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;"
        "proxy_set_header X-Forwarded-Proto $scheme; }"
    )
    upstream = f"upstream app {{ server 127.0.0.1:{port}; keepalive 128; keepalive_requests 100000000; }}"
    setup = Setup(
        "web",
        gateway={"@ROUTE@": f'content = "proxy"\nupstream = "http://127.0.0.1:{port}"'},
        peer={PEER_ROUTES: f"{passing}\n{PEER_ROUTES}", "    server {": f"{upstream}\n    server {{"},
    )
    answering = Setup(peer={PEER_ROUTES: f"location / {{ return 200 {PAGE.decode()}; }}\n{PEER_ROUTES}"})
    with trial(side.gateway, Load("/api/items?page=2", [], reply=PAGE)) as run:
        (folder := run.folder / "upstream").mkdir()
        [command] = servers.commands("", answering, folder, port)
        run.stack.enter_context(processes.running(command, processes.LOAD_CORE, folder))
        processes.wait_until("the upstream to listen", lambda: processes.is_listening(port))
        run.serve(setup)
        return run.saturate(None, side.seconds)
