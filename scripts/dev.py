"""Sets up .venv, then shows the gate at work (`demo`) or runs the tests (`test [PYTEST OPTIONS]`)."""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def set_up(target: str) -> None:
    done = VENV / hashlib.sha256(os.fsencode(target) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]
    if not done.exists():
        print("Installing into .venv", flush=True)
        if not Path(PYTHON).exists():
            venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", "--editable", target], cwd=ROOT, check=True)
        done.touch()


def demo() -> int:
    print(
        "Two recorded Claude Code sessions, a change of model, spend and savings, with made-up histories and a trial."
    )
    statuses = []
    for command in (
        "check examples/normal.json --series review",
        "check examples/looping.jsonl --series review",
        "estimate --model claude-opus-4-6 --add-tokens 6200 --as-of 2026-12-25",
        "compare examples/before.csv examples/after.csv",
        "spend --from 2026-12-12 --to 2026-12-25 --by series --by model",
        "savings --as-of 2026-12-25 --baseline examples/team.csv",
    ):
        arguments = command.split()
        if "--baseline" not in arguments:
            arguments += ["--baseline", "examples/history.jsonl"]
        print(f"\n$ ci-bench {' '.join(arguments)}", flush=True)
        statuses.append(subprocess.call([PYTHON, "-m", "ci_bench", *arguments], cwd=ROOT))
        print(f"(exit status {statuses[-1]})")
    return 0 if statuses == [0, 1, 0, 0, 0, 0] else 1


def main(arguments: list[str]) -> int | str:
    if sys.version_info < (3, 11):  # noqa: UP036 - this is what tells the user
        return "ci-bench needs Python 3.11 or later"
    if arguments == ["demo"]:
        set_up(".")
        return demo()
    if arguments[:1] == ["test"]:
        set_up(".[test]")
        return subprocess.call([PYTHON, "-m", "pytest", "--quiet", "--numprocesses=auto", *arguments[1:]], cwd=ROOT)
    return __doc__ or 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
