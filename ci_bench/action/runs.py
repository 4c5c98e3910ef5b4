"""The runs that a job is given. They may come from a job that ran a fork's code, so only figures are believed."""

import json
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ci_bench import gate, limits
from ci_bench.action.inputs import Inputs
from ci_bench.errors import InputError
from ci_bench.escape import clean_name
from ci_bench.github.context import Context
from ci_bench.measuring import measure
from ci_bench.records.fields import BadField, to_run
from ci_bench.run import Run
from ci_bench.thresholds import Thresholds

_NOT_BELIEVED = (
    *("series", "status", "over_limit", "accepted", "merged", "recorded_at"),
    *("repository", "commit", "branch", "on_default_branch", "pull_request", "run_url"),
)


def given_runs(inputs: Inputs, thresholds: Thresholds, workers: int) -> list[Run]:
    if inputs.run and inputs.session:
        raise InputError("give the input `session` or the input `run`, not both")
    if inputs.run:
        runs = _parse(inputs.run)
    elif inputs.paths:
        runs = measure(
            inputs.paths, thresholds=thresholds, model=inputs.model, task_from_file=inputs.suite, workers=workers
        )
    else:
        raise InputError(
            "no session: the inputs `session` and `run` are empty. The agent's step was probably skipped, failed "
            "early or timed out; for a step that can time out, pass the agent's transcript folder"
        )
    tomorrow = datetime.now(UTC) + timedelta(days=1)  # a later date would age the whole baseline out
    return [
        structs.replace(
            run,
            **dict.fromkeys(_NOT_BELIEVED),
            started_at=run.started_at if run.started_at and run.started_at < tomorrow else None,
            task=clean_name(inputs.task) or run.task,
        )
        for run in runs
    ]


def _parse(text: str) -> list[Run]:
    advice = "pass on the `run` output of a step with `mode: measure` unchanged"
    if len(text) > limits.RUN_INPUT_CHARS:
        raise InputError(f"the input `run` is larger than the limit of 1 MiB; {advice}")
    runs = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                runs.append(to_run(json.loads(line)))
        except (ValueError, AttributeError, RecursionError) as error:
            problem = error if isinstance(error, BadField) else "not a JSON object"
            raise InputError(f"the input `run`, line {number}: {problem}; {advice}") from None
    return runs


def placed(runs: list[Run], series: str, context: Context) -> list[Run]:
    """With the series from the inputs, and the place from the event."""
    return gate.stamped(
        runs,
        series=series,
        repository=context.repository,
        commit=context.commit,
        branch=context.branch,
        on_default_branch=context.on_default_branch,
        pull_request=context.pull_request,
        run_url=context.run_url,
    )
