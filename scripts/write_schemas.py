"""Write the JSON Schemas that ship in the package.

python -m scripts.write_schemas
"""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ctxbudget import Budget
from ctxbudget.ledger.line import Line

FOLDER = Path(__file__).resolve().parents[1] / "ctxbudget" / "schemas"
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def schemas() -> dict[str, dict[str, Any]]:
    """Each file's name and content."""
    budget = {**Budget.model_json_schema(), "description": "Limits on what is sent to a model."}
    return {"budget.schema.json": DIALECT | budget, "call.schema.json": DIALECT | TypeAdapter(Line).json_schema()}


if __name__ == "__main__":
    for name, schema in schemas().items():
        (FOLDER / name).write_text(json.dumps(schema, indent=2) + "\n")
