"""`mode: compare`: judges two sets of runs as the command does, under a check's rules for thresholds and the label."""

import os
from contextlib import suppress

from ci_bench.action.inputs import ActionInputs, split_paths
from ci_bench.check.comment import PullRequest
from ci_bench.check.label import find_acceptance
from ci_bench.check.notes import LABEL_UNKNOWN, label_effect
from ci_bench.check.report import MOST_SEVERE_FIRST
from ci_bench.compare.comparison import Comparison, compare
from ci_bench.compare.inputs import read_month, read_sides
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import find_thresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import InputError
from ci_bench.core.place import Place, series_name
from ci_bench.core.run import Run
from ci_bench.history.store import History
from ci_bench.reading.sources import SessionFiles


def judge_sides(
    inputs: ActionInputs, place: Place, source: ThresholdsSource, history: History, pull_request: PullRequest | None
) -> tuple[Comparison, list[Run]]:
    """Returns the comparison, and the runs of both sides. `place.series` is set only if the user named one."""
    found = find_thresholds(source)
    if found.error:
        raise found.error
    sources = _side_files(inputs, "before", inputs.before), _side_files(inputs, "after", inputs.after)
    before, after, side_notes = sides = read_sides(sources, place, found.thresholds)
    month, month_notes = read_month(history, place, found.thresholds, before)
    series, notes = series_name(inputs.series), found.notes + side_notes + month_notes

    variants = [(sides, found.thresholds.rules(series).setup)]
    if found.is_untrusted:  # a pull request's own limits, `prices` and `fields` count only where they are stricter
        with suppress(InputError):  # the files may need those `fields`
            sides = read_sides(sources, place, Thresholds())
        variants.append((sides, Thresholds().rules(series).setup))

    def judge(*, is_accepted: bool) -> Comparison:
        results = (
            compare(runs.before, runs.after, rule, month=month, is_accepted=is_accepted, notes=notes)
            for runs, rule in variants
        )
        return min(results, key=lambda result: (MOST_SEVERE_FIRST.index(result.status), not result.accepted))

    comparison = judge(is_accepted=False)
    if comparison.status == "fail" and pull_request:
        label, state = pull_request.read_label()
        acceptance = find_acceptance(label, state, [], place)
        if acceptance and acceptance.lifts_limits:
            comparison = judge(is_accepted=True)
        elif label.state != "off":
            comparison.notes.append(label_effect(label, covers_this_run=False) if acceptance else LABEL_UNKNOWN)
    return comparison, before + after


def _side_files(inputs: ActionInputs, name: str, text: str) -> SessionFiles:
    if not text:
        raise InputError(f"`mode: compare` needs the input `{name}`; set it to a file, a folder or a glob")
    return SessionFiles(paths=split_paths(text), model=inputs.model, task_from_file=True, workers=os.cpu_count() or 1)
