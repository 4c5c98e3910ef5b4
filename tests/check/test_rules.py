"""The rules for the label, the base thresholds, the default branch and repeated runs, case by case."""

from datetime import timedelta

import pytest

from ci_bench.check.judge import judge
from ci_bench.check.label import Acceptance, Label, Memory, acceptance_of, memory_after, timestamp
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import choose_thresholds, find_thresholds
from ci_bench.core.place import Place, mark_default_branch
from ci_bench.history.store import changes
from tests.support.data import DAY, ordinary, run

EARLY, NOON, LATE = (timestamp(DAY + timedelta(hours=hours)) for hours in (-1, 0, 1))
ON, OFF, UNKNOWN, ON_AT_NOON = Label("on"), Label("off"), Label("unknown"), Label("on", added_at=NOON)
FOUR, FORTY = {"cost_usd": 4}, {"cost_usd": 40}


def failed(cost, hours, **more):
    return run(cost, **{"over_limit": True, "recorded_at": DAY + timedelta(hours=hours), **more})


@pytest.mark.parametrize(
    ("label", "memory", "own_runs", "place", "expected"),
    [
        (OFF, Memory(covered=FOUR), [], Place(), None),
        (UNKNOWN, Memory(covered=FOUR), [], Place(), None),
        (ON_AT_NOON, Memory(covered=FOUR, exceeded=FORTY, exceeded_at=EARLY), [], Place(), Acceptance(FORTY)),
        (ON_AT_NOON, Memory(covered=FOUR, exceeded=FORTY, exceeded_at=LATE), [], Place(), Acceptance(FOUR)),
        (ON, Memory(covered=FOUR, exceeded=FORTY, exceeded_at=EARLY), [], Place(), Acceptance(FOUR)),
        (ON_AT_NOON, Memory(covered=FOUR), [failed(40, -1)], Place(), Acceptance(FOUR)),
        (ON_AT_NOON, Memory(), [failed(9, -2), failed(4, -1), failed(40, 1)], Place(), Acceptance(FOUR)),
        (ON, Memory(), [failed(4, -1, accepted=True), failed(6, 0, accepted=True)], Place(), Acceptance(FOUR)),
        (ON, Memory(), [failed(9, -2), failed(4, -1), failed(40, 1, accepted=False)], Place(), Acceptance(FOUR)),
        (ON, Memory(), [failed(40, -2, run_url="a"), failed(4, -1, run_url="a")], Place(), Acceptance(FORTY)),
        (ON_AT_NOON, Memory(), [], Place(may_be_fork=True, pushed_at=LATE), Acceptance({})),
        (ON_AT_NOON, Memory(), [], Place(may_be_fork=True, pushed_at=EARLY), Acceptance()),
        (ON_AT_NOON, Memory(), [run(1)], Place(pushed_at=LATE), Acceptance()),
    ],
)
def test_what_the_label_covers(label, memory, own_runs, place, expected):
    assert acceptance_of(label, memory, own_runs, place) == expected


@pytest.mark.parametrize(
    ("cost", "label", "acceptance", "before", "after"),
    [
        (4, ON, Acceptance(), Memory(), Memory(True, FOUR)),
        (6, ON, Acceptance(FOUR), Memory(True, FOUR, FORTY, EARLY), Memory(True, FOUR)),
        (40, ON, Acceptance(FOUR), Memory(True, FOUR), Memory(True, FOUR, FORTY)),
        (1, OFF, None, Memory(True, FOUR, FORTY, EARLY), Memory(True, FOUR, FORTY, EARLY)),
        (1, OFF, None, Memory(), Memory()),
        (40, OFF, None, Memory(True, FOUR), Memory(True, FORTY)),
        (40, UNKNOWN, None, Memory(), Memory(True, FORTY)),
        (40, UNKNOWN, None, Memory(True, FOUR), Memory(True, FOUR, FORTY)),
    ],
)
def test_what_the_comment_remembers(cost, label, acceptance, before, after):
    report = judge([run(cost)], ordinary(), acceptance=acceptance)
    assert memory_after(report, before, label, acceptance) == after


EXCUSING = "judge, excusing errors"


@pytest.mark.parametrize(
    ("repository_copy", "purpose", "facts", "choice"),
    [
        ("found", "judge", "in_checkout is_named is_required", "repository"),
        ("found", "measure", "", "repository"),
        ("unreachable", EXCUSING, "in_checkout", "checkout"),
        ("unreachable", "judge", "in_checkout", "error: unreadable"),
        ("refused", "judge", "is_named", "error: unreadable"),
        ("unreachable", EXCUSING, "", "error: unreadable"),
        ("unreachable", "judge", "", "built-in"),
        ("refused", EXCUSING, "", "built-in"),
        ("unreachable", "measure", "in_checkout is_named", "checkout"),
        ("missing", "judge", "in_checkout", "checkout"),
        ("not asked", "judge", "in_checkout is_named is_required", "checkout"),
        ("missing", "judge", "is_named is_required", "error: missing"),
        ("missing", "judge", "is_named", "built-in"),
        ("not asked", "judge", "", "built-in"),
    ],
)
def test_which_thresholds_apply(repository_copy, purpose, facts, choice):
    flags = {name: name in facts.split() for name in ("in_checkout", "is_named", "is_required")}
    assert choose_thresholds(repository_copy, purpose, **flags) == choice


def test_thresholds_that_only_the_checkout_has_get_no_note(tmp_path):
    (tmp_path / "thresholds.yaml").write_text("strict: true\n", encoding="utf-8")
    found = find_thresholds(ThresholdsSource(folder=tmp_path), "judge")
    assert found.thresholds.rules("any").strict
    assert found.notes == []


@pytest.mark.parametrize(
    ("branch", "pull_request", "expected"), [("trunk", None, True), ("feature", None, False), ("trunk", 7, False)]
)
def test_which_runs_are_on_the_default_branch(branch, pull_request, expected):
    place = Place(branch=branch, pull_request=pull_request, default_branch="trunk")
    assert place.run_fields()["on_default_branch"] is expected
    [stored] = mark_default_branch([run(branch=branch, pull_request=pull_request)], "trunk")
    assert stored.on_default_branch is expected


def test_a_run_that_is_recorded_again_gains_a_mark_and_keeps_the_rest():
    stored, again = run(commit="first"), run(commit="second", merged=True)
    key = stored.key()
    assert changes({key: again}, {key: stored}) == ({}, {key: run(commit="first", merged=True)})
