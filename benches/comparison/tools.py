"""Gets the programs that a comparison runs: Debian's packages, and the gateway."""

import glob
import os
import shutil
import subprocess
import sys

from . import BENCHES

# A program on the path, or a file, that shows each package to be there.
PACKAGES = {
    "wrk": "wrk",
    "nghttp2-client": "h2load",
    "openssl": "openssl",
    "build-essential": "cc",
    "nginx": "nginx",
    "libnginx-mod-http-lua": "/usr/lib/nginx/modules/ngx_http_lua_module.so",
    "lua-resty-core": "/usr/share/lua/5.1/resty/core.lua",
    "lua-cjson": "/usr/lib/*/lua/5.1/cjson.so",
    "lua-zlib": "/usr/lib/*/lua/5.1/zlib.so",
    "lua-nginx-cookie": "/usr/share/lua/5.1/nginx/cookie.lua",
    # Both bring OPcache.
    "php-fpm": "/usr/sbin/php-fpm*",
    "php-cgi": "php-cgi",
    "php-laravel-framework": "/usr/share/php/Illuminate/autoload.php",
    "rsyslog": "rsyslogd",
    "rsyslog-kafka": "/usr/lib/*/rsyslog/omkafka.so",
    "default-jre-headless": "java",
    "curl": "curl",
    "zstd": "zstdcat",
    "kcat": "kcat",
    "libmaxmind-db-writer-perl": "/usr/lib/*/perl5/*/MaxMind/DB/Writer.pm",
}


def install() -> None:
    os.environ["PATH"] += ":/usr/sbin"
    missing = [name for name, sign in PACKAGES.items() if not (glob.glob(sign) if "/" in sign else shutil.which(sign))]
    if not missing:
        return
    print("These Debian packages are missing:", *missing, file=sys.stderr)
    apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
    for step in (["update"], ["install", "--yes", "--no-install-recommends", *missing]):
        if not shutil.which(apt[0]) or subprocess.run([*apt, *step], stdout=sys.stderr, check=False).returncode:
            sys.exit("Install them, or your system's equivalents, and try again.")


def build_gateway() -> str:
    """The build that is packaged."""
    if not shutil.which("cargo"):
        sys.exit("cargo is missing: install Rust with rustup, or name a binary with --gateway")
    root = BENCHES.parent
    build = subprocess.run([root / "deploy/build"], cwd=root, stdout=subprocess.PIPE, text=True, check=False)
    if build.returncode:
        sys.exit("the gateway did not build")
    return str(root / build.stdout.splitlines()[-1])
