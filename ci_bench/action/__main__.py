"""The Action's entry point."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from ci_bench.action import outputs
from ci_bench.action.inputs import ActionInputs
from ci_bench.action.step import ActionStep, is_cancelled
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.pipeline import Decision, decide_error, publish_error
from ci_bench.core.errors import as_ci_bench_error
from ci_bench.core.streams import run_with_safe_streams
from ci_bench.github.client import GitHub
from ci_bench.github.context import read_context
from ci_bench.guard.messages import NOT_GUARDING


def main(environ: Mapping[str, str]) -> int:
    logger, handler = logging.getLogger("ci_bench"), outputs.AnnotationHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        return _run(environ)
    except Exception as error:
        return _handle_error(environ, error)
    finally:
        logger.removeHandler(handler)


def _run(environ: Mapping[str, str]) -> int:
    inputs, event_path = ActionInputs.from_environ(environ), environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(event_path).read_bytes()) if event_path else {}
    with closing(GitHub(environ.get("GITHUB_API_URL"), inputs.github_token)) as github:
        return ActionStep(inputs, read_context(environ, event, github), github, environ).run()


def _is_guard(environ: Mapping[str, str]) -> bool:
    """An error of the guard's must not keep the agent from starting."""
    return environ.get("CI_BENCH_MODE", "").strip().lower() == "guard"


def _handle_error(environ: Mapping[str, str], error: Exception) -> int:
    """Reads the raw inputs, because the error may be that they cannot be parsed."""
    on_error = environ.get("CI_BENCH_ON_ERROR", "").strip().lower()
    if _is_guard(environ):
        decision = Decision(exit_status=0, error=as_ci_bench_error(error))
        outputs.show_error(environ, decision, OutputFiles(), prefix=f"{NOT_GUARDING}: ")
    elif is_cancelled(environ):
        outputs.annotate("warning", f"The cancelled job's spend was not saved: {as_ci_bench_error(error)}")
        return 0
    else:
        decision, files = decide_error(error, tolerates_errors=on_error == "warn"), outputs.error_files(environ)
        publish_error(decision, files)
        outputs.show_error(environ, decision, files)
    return decision.exit_status


if __name__ == "__main__":
    sys.exit(run_with_safe_streams(lambda: main(os.environ), keeps_status=_is_guard(os.environ)))
