"""The whole text of the comments, the summaries and the terminal reports, and the shape that every comment has."""

import re
from datetime import timedelta

import pytest
from msgspec import structs

from ci_bench.core.run import GuardStop, ModelUse
from ci_bench.history.run_lines import encode
from ci_bench.reading.measure import measure
from tests.action.test_setup import PLACE, RUNNING, tree
from tests.support.data import DAY, HISTORY, LOOPING, NORMAL, ROOT, write_lines
from tests.support.github import REPOSITORY
from tests.support.store_contract import add
from tests.support.work import OPUS, series, work

pytestmark = pytest.mark.usefixtures("history_in_a_file")

BEFORE, AFTER = (ROOT / "examples" / name for name in ("before.csv", "after.csv"))
JOB = PLACE | {"series": "review"}


def history(*parts):
    """Two runs a day, up to this morning."""
    runs = [run for part in parts for run in part]
    return [
        structs.replace(run, id=f"old-{n}", started_at=DAY - timedelta(hours=12 * (len(runs) - n)), **JOB)
        for n, run in enumerate(runs)
    ]


def judged(id="judged", **fields):
    return encode(work(id, started_at=DAY, **fields))


def stopped(stop, **fields):
    return judged(stopped_by="guard", outcome="incomplete", guard_stop=stop, **fields)


USUAL = series(60, spread=0.15)
UNPRICED = judged(model="new-model", cost_usd=None, notes=["no_price"], models={"new-model": ModelUse()})
CASES = {
    "pass": {"run": judged()},
    "learning": {"run": judged(), "stored": USUAL[:3]},
    "outlier": {"run": judged(calls=80)},
    "running-high": {"run": judged(calls=32)},
    "unusually-low": {"run": judged(calls=2)},
    "loop": {"session": LOOPING, "stored": measure(HISTORY)},
    "over-the-cap": {"run": judged(calls=80), "thresholds": "metrics: {cost_usd: {max: 2}}"},
    "stop-limit": {"run": stopped(GuardStop("limit", "cost_usd", 2.86, 2.8), calls=80)},
    "stopped-loop": {"run": stopped(GuardStop("loop", "cost_usd", 1.2, 1, tool="Bash", repeats=10), calls=40)},
    "agent-error": {"run": judged(calls=12, outcome="error")},
    "new-model": {"run": judged(model=OPUS), "files": tree(OPUS)},
    "new-model-accepted": {"run": judged(model=OPUS), "files": tree(OPUS), "has_label": True},
    "longer-instructions": {"run": judged(opening=55_000), "files": tree(tokens=35_100)},
    "estimate": {"mode": "estimate", "files": tree(tokens=6300)},
    "cache-broke-earlier": {"run": judged(lost=1), "stored": USUAL + series(3, lost=1)},
    "cache-broke-and-is-known": {
        "run": judged(lost=1),
        "stored": USUAL + series(3, lost=1, warned_ratios={"cache": 5.4}),
    },
    "drift": {"run": judged(calls=28), "stored": series(60, spread=0.3) + series(25, spread=0.3, seed=2, markup=1.6)},
    "over-budget": {"run": judged(), "thresholds": "budget: {pull_request_usd: 0.25}"},
    "monthly-budget": {"run": judged(), "thresholds": "budget: {monthly_usd: 28}"},
    "no-price": {"run": UNPRICED},
    "cap-not-applied": {"run": UNPRICED, "thresholds": "metrics: {cost_usd: {max: 2}}"},
    "no-agent": {"session": "auto"},
    "no-session": {"session": "missing.json", "on_error": "warn"},
    "not-saved": {"run": judged(), "stored": USUAL[:3], "head": "stranger/shop"},
    "label-unknown": {"run": judged(calls=80), "faults": {"labels": (404, {"message": "Not Found"})}},
    "several-runs-unpriced": {"run": f"{judged('a')}\n{UNPRICED}"},
    "not-enforced": {"run": judged(calls=80), "fail_on_outlier": "false"},
    "several-runs": {"run": "\n".join([judged("a", task="docs"), judged("b", task="tests", calls=80)])},
    "suite": {"run": "\n".join(judged(f"task-{n}", calls=28 + n) for n in range(4)), "suite": "true"},
    "compare-pass": {"mode": "compare", "before": BEFORE, "after": AFTER},
    "compare-fail": {"mode": "compare", "before": "cheap", "after": "expensive"},
}


@pytest.fixture
def post(action, github, snapshot, tmp_path):
    """Runs the Action on a pull request. Gives its result, with the `comment` that it has left."""
    for name, calls in (("cheap", 20), ("expensive", 40)):
        runs = [work(f"{name}-{n}", task=f"task-{n}", calls=calls + n, started_at=DAY, passed=True) for n in range(6)]
        write_lines(tmp_path / name, runs)

    def on_pull_request(
        *, stored=USUAL, files=None, thresholds=None, has_label=False, head=REPOSITORY, faults=(), **inputs
    ):
        add(github.history, history(stored))
        config = {"thresholds.yaml": thresholds} if thresholds else {}
        request = github.open_pull(7, tree(**config), (files or tree(**{"README.md": "new"})) | config, head=head)
        github.faults.update(faults)
        if has_label:
            github.add_label(7)
        done = action(payload={"pull_request": request}, environ=RUNNING, series="review", exit=None, **inputs)
        [comment] = github.comments[7]
        done.comment = re.sub(r"\A(<!--.*-->\n)+\n", "", comment["body"])
        done.comment = re.sub(r"For commit \w+", "For commit SHA", done.comment)
        return done

    return on_pull_request


@pytest.mark.parametrize("name", CASES)
def test_a_comment(post, snapshot, name):
    done = post(**CASES[name])
    snapshot(f"comments/{name}.md", done.comment)
    heading, *paragraphs = done.comment.partition("<details>")[0].strip().split("\n\n")
    assert done.comment.endswith("</details>") and not re.search(r"\$[1-9][\d,]*\.\d{3}", "".join(paragraphs))
    if done.outputs["status"] in ("pass", "learning"):
        assert not paragraphs and "\n" not in heading
    else:
        assert "Normal session" not in heading
        assert len(paragraphs) <= 3 and paragraphs[-1].startswith("**What to do:**")
        assert max(len(each.split()) for each in paragraphs) <= 60


@pytest.mark.parametrize("name", ["pass", "new-model", "several-runs", "compare-fail"])
def test_a_summary(post, snapshot, name):
    snapshot(f"summaries/{name}.md", post(**CASES[name]).summary)


def test_a_label_for_an_earlier_run_must_be_added_again(post, github, snapshot):
    post(run=judged(calls=50), has_label=True)
    snapshot("comments/label-outdated.md", post(run=judged("later", calls=200)).comment)


def test_an_alert(post, github, snapshot):
    post(**CASES["cache-broke-earlier"], alerts="issue")
    [issue] = github.issues
    snapshot("alert.md", f"# {issue['title']}\n{issue['body']}".replace(github.url, "https://github.com"))


def test_the_guards_refusal(post, guard, github, snapshot):
    post(**CASES["over-budget"])
    done = guard(payload={"pull_request": github.pulls[7]}, series="review", exit=1)
    snapshot("summaries/guard-refused.md", done.summary)


@pytest.mark.parametrize(("name", "session"), [("pass", NORMAL), ("loop", LOOPING)])
def test_check_in_a_terminal(cli, snapshot, name, session):
    snapshot(f"check/{name}.txt", cli("check", session, "--baseline", HISTORY, "--series", "review", status=None).out)


def test_compare_in_a_terminal(cli, snapshot):
    snapshot("compare/pass.txt", cli("compare", BEFORE, AFTER).out)
