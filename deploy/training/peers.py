"""What the gateway sends to: a syslog daemon and an upstream server."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseServer, StreamRequestHandler, ThreadingUnixStreamServer
from typing import TypeVar

Server = TypeVar("Server", bound=BaseServer)


@contextmanager
def serving(server: Server) -> Iterator[Server]:
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Syslog(ThreadingUnixStreamServer):
    """Counts frames of the form `LENGTH <PRIORITY>Mmm dd hh:mm:ss HOST TAG:RECORD` by their tag, which is the topic."""

    daemon_threads = True

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), Frames)
        self.lock = threading.Lock()
        self.tags = Counter[str]()

    def records(self) -> Counter[str]:
        with self.lock:
            return self.tags.copy()


class Frames(StreamRequestHandler):
    server: Syslog
    rbufsize = 1 << 18

    def handle(self) -> None:
        # No frame is shorter than this, and its length is within it.
        while start := self.rfile.read(8):
            length, _, frame = start.partition(b" ")
            frame += self.rfile.read(int(length) - len(frame))
            tag = frame.split(None, 4)[4].partition(b":")[0]
            with self.server.lock:
                self.server.tags[tag.decode()] += 1


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Api)


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b"[" + b'{"sku":"A-1041","stock":12},' * len(self.path) + b"null]"
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Cache-Control", "private, max-age=0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_: object) -> None:
        pass
