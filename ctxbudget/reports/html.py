"""The report as one page that needs no network."""

import base64
import hashlib
import json
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from typing import Any

from ctxbudget.reports.answers import Report
from ctxbudget.reports.calls import Calls
from ctxbudget.reports.views import View, Views

MOST_BYTES = 4_800_000
_PAGE = Path(__file__).with_name("page")
_SCRIPTS = ("chart.umd.min.js", "charts.js", "tables.js", "report.js")


def page(calls: Calls, report: Report, by: Sequence[str], notes: str) -> str:
    """The HTML. Names from the log travel as JSON and are only ever set as text, and no other script may run.

    Args:
        notes: On what the logs were filtered by, and what was left out of them.
    """
    script = "\n".join((_PAGE / name).read_text("utf-8") for name in _SCRIPTS)
    views = Views(by)
    fields = {
        "style": (_PAGE / "report.css").read_text("utf-8"),
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "data": _json({"notes": notes, "all": views.of_all(calls, report)}).replace("<", "\\u003c"),
    }
    template = Template((_PAGE / "report.html").read_text("utf-8"))
    spare = MOST_BYTES - len(template.substitute(fields, narrowed="").encode())
    narrowed = _compressed(views.narrowed(), spare * 3 // 4)  # Base64 takes four bytes for three.
    return template.substitute(fields, narrowed=base64.b64encode(narrowed).decode())


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _compressed(views: Iterator[tuple[int, View]], most_bytes: int) -> bytes:
    """As many views as fit, each on a line after its number and a space."""
    compressor, data = zlib.compressobj(), bytearray()
    for number, view in views:
        trial = compressor.copy()
        more = trial.compress(f"{number} {_json(view)}\n".encode()) + trial.flush(zlib.Z_SYNC_FLUSH)
        if len(data) + len(more) > most_bytes:
            break
        compressor = trial
        data += more
    return bytes(data + compressor.flush())
