"""What the launcher's modules share. They run before anything is installed, so they use the standard library alone."""

import os
import re
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAUSES = (0, 1, 4)  # the seconds before each try at a package index


class CannotStart(Exception):
    """Its text names the cause and the remedy."""


@cache
def temporary_folder() -> Path:
    return Path(os.environ.get("RUNNER_TEMP") or tempfile.mkdtemp())


def lock_file(name: str) -> Path:
    return ROOT / "requirements" / f"{name}.txt"


def without_passwords(text: str) -> str:
    return re.sub(r"(?<=//)[^/\s]+@", "***@", text)
