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
from ci_bench.errors import CiBenchError, bugs_as_errors
from ci_bench.github import context, runner
from ci_bench.github.client import GitHub
from ci_bench.render import files, junit, markdown


def main(environ: Mapping[str, str]) -> int:
    logger, handler = logging.getLogger("ci_bench"), runner.Annotations()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with bugs_as_errors():
            return _run(environ)
    except CiBenchError as error:
        _report_error(environ, str(error))
        return 2
    finally:
        logger.removeHandler(handler)


def _run(environ: Mapping[str, str]) -> int:
    inputs, event_path = Inputs.from_environ(environ), environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(event_path).read_bytes()) if event_path else {}
    with closing(GitHub(environ.get("GITHUB_API_URL") or "https://api.github.com", inputs.github_token)) as github:
        return Job(inputs, context.resolve(environ, event, github), github, environ).run()


def _report_error(environ: Mapping[str, str], message: str) -> None:
    runner.annotate("error", message)
    with suppress(CiBenchError):
        runner.add_summary(environ, markdown.error(message))
        runner.set_outputs(environ, {"status": "error", "verdict": "Could not judge"})
        if path := environ.get("CI_BENCH_JUNIT", "").strip():
            files.write(Path(path), junit.error(message))
            runner.set_outputs(environ, {"junit-path": str(Path(path).absolute())})


if __name__ == "__main__":
    sys.exit(main(os.environ))
