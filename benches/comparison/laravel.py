"""A framework that stays booted, beside the same one booted for each request."""

import os
import shutil

from . import BENCHES, Figures
from .runs import Side
from .servers import Setup
from .traffic import Load
from .trial import trial

ROOT = "@DIR@/php/laravel/public"
LOAD = Load("/hello/world", [], connections=16, reply=b'{"hello":"world"}')
WORKER = 'worker = "@DIR@/php/laravel/worker.php"\nini = { "opcache.enable_cli" = true }'
SETUP = Setup(
    "php",
    gateway={'"@DIR@/www"': f'"{ROOT}"\n{WORKER}'},
    peer={
        "root @DIR@/www;": f"root {ROOT};",
        "location = /empty.gif": "location / { rewrite ^ /index.php; }\nlocation = /empty.gif",
    },
)


def resident(side: Side) -> Figures:
    with trial(side.gateway, LOAD) as run:
        app = shutil.copytree(BENCHES.parent / "tests/php", run.folder / "php")
        (app / "laravel/storage").mkdir()
        for path in app.rglob("*.php"):
            os.utime(path, (0, 1e9))  # OPcache skips files written in the last 2 s
        run.serve(SETUP)
        # Fills OPcache, and has each worker load its classes.
        run.wrk(1)
        return run.saturate(None, side.seconds)
