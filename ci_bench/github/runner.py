"""How a step talks to the runner: workflow commands, outputs and the summary."""

import logging
import secrets
from collections.abc import Mapping
from pathlib import Path

from ci_bench.escape import command_message, for_log
from ci_bench.render.files import write


def annotate(level: str, message: str) -> None:
    print(f"::{level} title=ci-bench::{command_message(message[:4000])}", flush=True)


class Annotations(logging.Handler):
    """Warnings become annotations; the rest stays in the log."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            annotate("warning", record.getMessage())
        else:
            print(for_log(record.getMessage()), flush=True)


def set_outputs(environ: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    end = secrets.token_hex(16)
    _append(environ, "GITHUB_OUTPUT", "".join(f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items()))


def add_summary(environ: Mapping[str, str], markdown: str) -> None:
    _append(environ, "GITHUB_STEP_SUMMARY", markdown)


def _append(environ: Mapping[str, str], variable: str, text: str) -> None:
    if path := environ.get(variable):
        write(Path(path), text, append=True)
