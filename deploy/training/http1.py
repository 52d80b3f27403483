"""An HTTP/1.1 client that sends in waves, so that a worker finds several requests ready, as it does under load."""

import socket
import ssl
from contextlib import ExitStack
from functools import cache
from io import BufferedIOBase
from pathlib import Path

from . import Failure
from .gateway import PATIENCE
from .request import Request


@cache
def trusting(certificate: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certificate)
    context.set_alpn_protocols(["http/1.1"])
    return context


def connect(port: int, certificate: Path | None) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return trusting(certificate).wrap_socket(connection, server_hostname="127.0.0.1") if certificate else connection


def encode(request: Request, connection: str | None) -> bytes:
    lines = [f"{request.method} {request.target} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in request.headers.items()]
    if request.body is not None:
        lines.append(f"Content-Length: {len(request.body)}")
    if connection:
        lines.append(f"Connection: {connection}")
    return "\r\n".join([*lines, "", ""]).encode() + (request.body or b"")


def read_reply(stream: BufferedIOBase) -> int:
    """Returns the status."""
    first = stream.readline()
    if not first:
        raise Failure("the gateway closed a connection without a reply")
    length, is_chunked = 0, False
    while (line := stream.readline().lower()).strip():
        if line.startswith(b"content-length:"):
            length = int(line.partition(b":")[2])
        is_chunked |= line.startswith(b"transfer-encoding:")
    stream.read(length)
    while is_chunked:
        size = int(stream.readline(), 16)
        stream.read(size + 2)
        is_chunked = size > 0
    return int(first.split()[1])


def send(port: int, waves: list[list[Request]], certificate: Path | None = None) -> None:
    """A wave has one request for each connection. Half the connections say what is to become of them."""
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(port, certificate)) for _ in waves[0]]
        streams = [stack.enter_context(connection.makefile("rb")) for connection in connections]
        for wave in waves:
            wish = "close" if wave is waves[-1] else "keep-alive"
            messages = [encode(request, wish if place % 2 else None) for place, request in enumerate(wave)]
            for connection, message in zip(connections, messages, strict=True):
                connection.sendall(message)
            for stream, request in zip(streams, wave, strict=True):
                request.check(read_reply(stream))
