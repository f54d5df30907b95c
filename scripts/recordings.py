"""Read the recorded provider traffic, which is kept outside this repository."""

import gzip
import json
import os
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("CTXBUDGET_RECORDINGS") or Path(__file__).resolve().parents[2] / "shared" / "recordings")
MEDIA = {"image", "pdf", "audio", "video", "file"}


def load(name: str) -> list[dict[str, Any]]:
    """The records of `calls`, `responses`, `errors` or `count_endpoint`."""
    with gzip.open(FOLDER / f"{name}.jsonl.gz", "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
