"""Installs this copy of ci-bench into a private environment, once a job, and runs the Action in it."""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # -I leaves it out

from installer import install, python_of
from startup import ROOT, CannotStart, temporary_folder, without_passwords


def main() -> int:
    try:
        python = prepare()
    except CannotStart as error:
        return give_up(f"{error}.")
    except OSError as error:
        return give_up(
            f"ci-bench could not be installed: {error}. "
            "The runner's temporary folder must be writable, have room, and let programs run."
        )
    return subprocess.call([python, "-I", "-X", "utf8", "-m", "ci_bench.action"])


def prepare() -> Path:
    """Returns a Python in which the Action loads."""
    name = hashlib.sha256(os.fsencode(f"{ROOT} {sys.executable}")).hexdigest()[:12]
    environment = temporary_folder() / f"ci-bench-{name}"
    needs_postgres = os.environ.get("CI_BENCH_BASELINE", "").strip().startswith(("postgresql://", "postgres://"))
    install(environment, ["action", "postgres"] if needs_postgres else ["action"])

    # Otherwise a library that the system cannot load would end the step with 1, as a dear run does.
    python, has_loaded = python_of(environment), environment / "loaded"
    if not has_loaded.exists():
        command = [str(python), "-I", "-c", "import ci_bench.action.__main__"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
            raise CannotStart(f"ci-bench does not load on this Python ({cause}). Name another in the input `python`")
        has_loaded.touch()
    return python


def give_up(message: str) -> int:
    """Leaves what give_up in start.sh leaves."""
    message = " ".join(without_passwords(message).split())
    only_warns = os.environ.get("CI_BENCH_ON_ERROR", "").strip().lower() == "warn"
    print(f"::{'warning' if only_warns else 'error'} title=ci-bench::{message.replace('%', '%25')}")
    for variable, text in (
        ("GITHUB_OUTPUT", "status=error\nverdict=Could not judge\n"),
        ("GITHUB_STEP_SUMMARY", f"\n**ci-bench: Could not judge.** {message}\n"),
    ):
        # They lie on the disk that may be full.
        with suppress(OSError), Path(os.environ.get(variable) or os.devnull).open("a", encoding="utf-8") as file:
            file.write(text)
    return 0 if only_warns else 2


if __name__ == "__main__":
    sys.exit(main())
