"""The Action's entry point."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path

from ci_bench.action.inputs import Inputs
from ci_bench.action.job import Job
from ci_bench.action.outputs import error_outputs, files_for_an_error
from ci_bench.check.output.files import OutputFiles
from ci_bench.core.errors import CiBenchError, bugs_as_errors, estimates_in, traceback_of
from ci_bench.core.text import for_log
from ci_bench.github import runner
from ci_bench.github.client import GitHub
from ci_bench.github.context import read_context
from ci_bench.guard.messages import NOT_GUARDING

_CANNOT_JUDGE = 2


def main(environ: Mapping[str, str]) -> int:
    logger, handler = logging.getLogger("ci_bench"), runner.Annotations()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    is_a_guard = environ.get("CI_BENCH_MODE", "").strip().lower() == "guard"  # no error of its may hold up the agent
    files = OutputFiles() if is_a_guard else files_for_an_error(environ)
    try:
        with bugs_as_errors(), files.replaced_on_error():
            return _run(environ)
    except CiBenchError as error:
        if environ.get("RUNNER_DEBUG") == "1":  # the job was run with debug logging
            print(for_log(traceback_of(error)))
        for estimate in estimates_in(error):
            logger.info("%s", estimate)
        is_excused = is_a_guard or files.excuses(error)
        runner.annotate("warning" if is_excused else "error", f"{NOT_GUARDING}: {error}" if is_a_guard else str(error))
        with suppress(CiBenchError):
            runner.set_outputs(environ, error_outputs(files))
        return 0 if is_excused else _CANNOT_JUDGE
    finally:
        logger.removeHandler(handler)


def _run(environ: Mapping[str, str]) -> int:
    inputs, event_path = Inputs.from_environ(environ), environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(event_path).read_bytes()) if event_path else {}
    with closing(GitHub(environ.get("GITHUB_API_URL"), inputs.github_token)) as github:
        return Job(inputs, read_context(environ, event, github), github, environ).run()


if __name__ == "__main__":
    sys.exit(main(os.environ))
