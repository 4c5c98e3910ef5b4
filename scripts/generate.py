"""Rewrites what is generated from the code: the thresholds' JSON Schema and the Action's tables in the docs."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ci_bench.config.thresholds import Thresholds

ROOT = Path(__file__).resolve().parent.parent


def schema() -> str:
    generated = msgspec.json.schema(Thresholds)
    # A day is as good as a time, and a file or a section may hold comments only.
    generated["$defs"]["BaselineSettings"]["properties"]["since"] = {
        "type": ["string", "null"],
        "examples": ["2026-12-01"],
    }
    for section in (generated["$defs"]["Thresholds"], generated["$defs"]["SeriesSettings"]):
        for each in (section, generated["$defs"]["BaselineSettings"], *section["properties"].values()):
            if each.get("type") == "object":
                each["type"] = ["object", "null"]
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}, indent=2) + "\n"


def action_page(page: str) -> str:
    def default(entry: dict[str, Any]) -> str:
        return f"`{entry['default']}`" if "default" in entry else ""

    action = yaml.safe_load((ROOT / "action.yml").read_bytes())
    tables = {
        "| Input | Default | Meaning |\n|---|---|---|\n": [
            f"| `{name}` | {default(entry)} | {entry['description']} |\n" for name, entry in action["inputs"].items()
        ],
        "| Output | Meaning |\n|---|---|\n": [
            f"| `{name}` | {entry['description']} |\n" for name, entry in action["outputs"].items()
        ],
    }
    for header, rows in tables.items():
        before, after = page.split(header)
        page = before + header + "".join(rows) + re.sub(r"\A(\|.*\n)*", "", after)
    return page


def generated_files() -> dict[Path, str]:
    page = ROOT / "docs/workflows.md"
    return {ROOT / "thresholds.schema.json": schema(), page: action_page(page.read_text(encoding="utf-8"))}


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
