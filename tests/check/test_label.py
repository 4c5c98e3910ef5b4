"""The rules for the label, the default branch and repeated runs, case by case."""

from datetime import timedelta

import pytest

from ci_bench.check.judge import judge
from ci_bench.check.label import Acceptance, CommentState, Label, find_acceptance, next_state, timestamp
from ci_bench.core.place import Place, mark_default_branch
from tests.support.data import DAY, ordinary, run

EARLY, NOON, LATE = (timestamp(DAY + timedelta(hours=hours)) for hours in (-1, 0, 1))
ON, OFF, UNKNOWN, ON_AT_NOON = Label("on"), Label("off"), Label("unknown"), Label("on", added_at=NOON)
FOUR, FORTY = {"cost_usd": 4}, {"cost_usd": 40}


def failed(cost, hours, **more):
    return run(cost, **{"over_limit": True, "recorded_at": DAY + timedelta(hours=hours), **more})


@pytest.mark.parametrize(
    ("label", "memory", "own_runs", "place", "expected"),
    [
        (OFF, CommentState(covered=FOUR), [], Place(), None),
        (UNKNOWN, CommentState(covered=FOUR), [], Place(), None),
        (ON_AT_NOON, CommentState(covered=FOUR, exceeded=FORTY, exceeded_at=EARLY), [], Place(), Acceptance(FORTY)),
        (ON_AT_NOON, CommentState(covered=FOUR, exceeded=FORTY, exceeded_at=LATE), [], Place(), Acceptance(FOUR)),
        (ON, CommentState(covered=FOUR, exceeded=FORTY, exceeded_at=EARLY), [], Place(), Acceptance(FOUR)),
        (ON_AT_NOON, CommentState(covered=FOUR), [failed(40, -1)], Place(), Acceptance(FOUR)),
        (ON_AT_NOON, CommentState(), [failed(9, -2), failed(4, -1), failed(40, 1)], Place(), Acceptance(FOUR)),
        (ON, CommentState(), [failed(4, -1, accepted=True), failed(6, 0, accepted=True)], Place(), Acceptance(FOUR)),
        (ON, CommentState(), [failed(9, -2), failed(4, -1), failed(40, 1, accepted=False)], Place(), Acceptance(FOUR)),
        (ON, CommentState(), [failed(40, -2, run_url="a"), failed(4, -1, run_url="a")], Place(), Acceptance(FORTY)),
        (ON_AT_NOON, CommentState(), [], Place(may_be_fork=True, pushed_at=LATE), Acceptance({})),
        (ON_AT_NOON, CommentState(), [], Place(may_be_fork=True, pushed_at=EARLY), Acceptance()),
        (ON_AT_NOON, CommentState(), [run(1)], Place(pushed_at=LATE), Acceptance()),
    ],
)
def test_what_the_label_covers(label, memory, own_runs, place, expected):
    assert find_acceptance(label, memory, own_runs, place) == expected


@pytest.mark.parametrize(
    ("cost", "label", "acceptance", "before", "after"),
    [
        (4, ON, Acceptance(), CommentState(), CommentState(True, FOUR)),
        (6, ON, Acceptance(FOUR), CommentState(True, FOUR, FORTY, EARLY), CommentState(True, FOUR)),
        (40, ON, Acceptance(FOUR), CommentState(True, FOUR), CommentState(True, FOUR, FORTY)),
        (1, OFF, None, CommentState(True, FOUR, FORTY, EARLY), CommentState(True, FOUR, FORTY, EARLY)),
        (1, OFF, None, CommentState(), CommentState()),
        (40, OFF, None, CommentState(True, FOUR), CommentState(True, FORTY)),
        (40, UNKNOWN, None, CommentState(), CommentState(True, FORTY)),
        (40, UNKNOWN, None, CommentState(True, FOUR), CommentState(True, FOUR, FORTY)),
    ],
)
def test_what_the_comment_remembers(cost, label, acceptance, before, after):
    report = judge([run(cost)], ordinary(), acceptance=acceptance)
    assert next_state(report, before, label, acceptance) == after


@pytest.mark.parametrize(
    ("branch", "pull_request", "expected"), [("trunk", None, True), ("feature", None, False), ("trunk", 7, False)]
)
def test_which_runs_are_on_the_default_branch(branch, pull_request, expected):
    place = Place(branch=branch, pull_request=pull_request, default_branch="trunk")
    assert place.run_fields()["on_default_branch"] is expected
    [stored] = mark_default_branch([run(branch=branch, pull_request=pull_request)], "trunk")
    assert stored.on_default_branch is expected
