"""The report as one page that needs no network."""

import base64
import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from string import Template
from typing import Any

from ctxbudget.reports.outline import parts, scope

_PAGE = Path(__file__).with_name("page")


def page(report: dict[str, Any]) -> str:
    """The HTML. Names from the log travel as JSON and are only ever set as text, and no other script may run."""
    script = "\n".join((_PAGE / name).read_text("utf-8") for name in ("chart.umd.min.js", "report.js"))
    content = {
        "scope": scope(report),
        "parts": [asdict(part) for part in parts(report)] if report["calls"] else [],
        "sections": report["sections"],
        "timeline": report["timeline"],
        "spend": report["spend"]["by_bucket"],
    }
    return Template((_PAGE / "report.html").read_text("utf-8")).substitute(
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=json.dumps(content).replace("<", "\\u003c"),
    )
