"""Moves the genai-prices pin to the newest release that pyproject.toml allows, and prints what that changes. Needs uv.

In a workflow it also outputs `lock` and `body` for propose_prices.sh, if the pin moved.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCK = ROOT / "requirements/action.txt"
PACKAGE = "genai-prices"
BODY_BYTES = 60_000  # GitHub takes 65,536 characters
MAKERS = ("anthropic/", "openai/", "google/")  # listed first, so that a long list loses only resellers
Table = dict[str, dict[str, str]]


def run(*command: str | Path, input: str = "") -> str:
    return subprocess.run(command, input=input, stdout=subprocess.PIPE, text=True, check=True).stdout


def pinned_version(lock: str) -> str:
    versions: list[str] = re.findall(rf"(?m)^{PACKAGE}==(\S+)", lock)
    return versions[0]


def load_table(lock: str) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--target", folder]
        run(*install, "--require-hashes", "--no-deps", "--only-binary", ":all:", "-r", "-", input=lock)
        table: Table = json.loads(run(sys.executable, "-I", ROOT / "scripts/price_table.py", folder))
    return table


def code(text: str) -> str:
    return "`" + re.sub(r"[`\s]+", " ", text) + "`"


def price_changes(old: dict[str, str], new: dict[str, str]) -> str:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    return "; ".join(code(f"{name}: {old.get(name, 'none')} → {new.get(name, 'none')}") for name in names)


def describe(old: Table, new: Table) -> list[str]:
    lines: dict[str, list[str]] = {"Changed": [], "Removed": [], "Added": []}
    for model in sorted(old | new, key=lambda model: (not model.startswith(MAKERS), model)):
        if model not in new:
            lines["Removed"].append(f"- {code(model)}")
        elif model not in old:
            prices = "; ".join(code(f"{name}: {price}") for name, price in new[model].items())
            lines["Added"].append(f"- {code(model)}: {prices or 'no prices'}")
        elif old[model] != new[model]:
            lines["Changed"].append(f"- {code(model)}: {price_changes(old[model], new[model])}")
    if not any(lines.values()):
        return ["No model's price differs."]
    described = ["Prices are in US dollars; `mtok` is a million tokens."]
    for heading, models in lines.items():
        if models:
            described += ["", f"### {heading} ({len(models)})", *within(BODY_BYTES // len(lines), models)]
    return described


def within(bytes_left: int, lines: list[str]) -> list[str]:
    for count, line in enumerate(lines):
        bytes_left -= len(line.encode()) + 1
        if bytes_left < 0:
            return [*lines[:count], f"- and {len(lines) - count} more"]
    return lines


def set_outputs(**outputs: str) -> None:
    with Path(os.environ.get("GITHUB_OUTPUT") or os.devnull).open("a", encoding="utf-8") as file:
        for name, value in outputs.items():
            end = uuid.uuid4().hex
            file.write(f"{name}<<{end}\n{value.rstrip()}\n{end}\n")


def main() -> None:
    old_lock = LOCK.read_text(encoding="utf-8")
    run("bash", ROOT / "scripts/lock.sh", PACKAGE)
    new_lock = LOCK.read_text(encoding="utf-8")
    old, new = pinned_version(old_lock), pinned_version(new_lock)

    lines = [f"This moves {PACKAGE} from {old} to {new}.", ""]
    newest = pinned_version(
        run("uv", "pip", "compile", "--no-deps", "--no-header", "--python", sys.executable, "-", input=PACKAGE)
    )
    if newest != new:
        note = f"{PACKAGE} {newest} is out, but pyproject.toml's ranges allow only {new}. Widen them to take it."
        print(f"::warning::{note}")
        lines += [note, ""]
    if new == old:
        LOCK.write_text(old_lock, encoding="utf-8")
        print(f"{PACKAGE} stays at {old}.")
        return
    body = "\n".join(lines + describe(load_table(old_lock), load_table(new_lock)))
    print(body)
    set_outputs(lock=new_lock, body=body)


if __name__ == "__main__":
    main()
