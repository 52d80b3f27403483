"""The command lines and configs of the gateway and its peers."""

import glob
import os
from dataclasses import dataclass, field
from pathlib import Path

from . import BENCHES, Invalid, processes

Edits = dict[str, str]


@dataclass(frozen=True)
class Setup:
    """A workload's template in `benches/gateway`, and the text that it replaces there and in nginx's."""

    template: str = "beacon"
    gateway: Edits = field(default_factory=dict)
    peer: Edits = field(default_factory=dict)
    cores: list[int] = field(default_factory=processes.SERVER_CORE.copy)


def commands(gateway: str, setup: Setup, folder: Path, port: int) -> list[list[str]]:
    """Those of the gateway binary, or of the peer where `gateway` is empty."""

    def fill(template: str, edits: Edits) -> str:
        text = (BENCHES / template).read_text()
        for old, new in edits.items():
            if text.count(old) != 1:
                raise Invalid(f"benches/{template} must hold {old!r} once")
            text = text.replace(old, new)
        values = {"DIR": folder, "HERE": BENCHES / "openresty", "PORT": port, "SINK": folder / "sink.sock"}
        values["USER"] = os.geteuid()
        for name, value in values.items():
            text = text.replace(f"@{name}@", str(value))
        config = folder / Path(template).stem
        config.write_text(text)
        return str(config)

    if gateway:
        return [[gateway, "serve", "--config", fill(f"gateway/{setup.template}.toml.in", setup.gateway)]]
    nginx = ["nginx", "-e", "stderr", "-c", fill("openresty/nginx.conf.in", setup.peer)]
    if setup.template != "php":
        return [nginx]
    fpm = max(glob.glob("/usr/sbin/php-fpm*"))
    return [[fpm, "-F", "-R", "-y", fill("openresty/php-fpm.conf.in", {})], nginx]
