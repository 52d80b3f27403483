"""A request, with what must come of it."""

from dataclasses import dataclass

from . import Failure


@dataclass
class Request:
    target: str
    headers: dict[str, str]
    body: bytes | None = None
    # By default GET, or POST with a body.
    method: str = ""
    status: int = 200
    topic: str = ""
    records: int = 1

    def __post_init__(self) -> None:
        self.method = self.method or ("GET" if self.body is None else "POST")

    def check(self, status: int) -> None:
        if status != self.status:
            raise Failure(f"{self.method} {self.target[:100]} got {status}, not {self.status}")
