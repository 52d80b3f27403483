"""The side-by-side comparison. `workloads` lists what is run, and `trial` is one run of one server."""

from pathlib import Path
from typing import Any

BENCHES = Path(__file__).resolve().parent.parent

Figures = dict[str, float]
Json = dict[str, Any]


class Invalid(Exception):
    """A run that does not count."""
