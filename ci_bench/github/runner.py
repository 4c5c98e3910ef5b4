"""How a step talks to the runner: workflow commands and outputs."""

import logging
import secrets
from collections.abc import Mapping
from pathlib import Path

from ci_bench.core.files import write_output
from ci_bench.core.text import command_message, for_log


def annotate(level: str, message: str) -> None:
    print(f"::{level} title=ci-bench::{command_message(message[:4000])}", flush=True)


class Annotations(logging.Handler):
    """Prints warnings as annotations, and other records as plain log lines."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            annotate("warning", record.getMessage())
        else:
            print(for_log(record.getMessage()), flush=True)


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    path = environ.get("GITHUB_OUTPUT")
    if path:
        end = secrets.token_hex(16)  # random, so that a value cannot end its block early by holding the marker
        blocks = (f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())
        write_output(Path(path), "".join(blocks), append=True)
