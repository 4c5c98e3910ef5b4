"""Which records are one run. tests/support/stories.py tries the same through every command and store."""

import json
import sys
from datetime import timedelta
from itertools import permutations

import pytest
from msgspec import structs

from ci_bench.history import open_history
from ci_bench.history.ledger import plan_changes, unique_runs
from tests.support.data import DAY, RECORDINGS, read_lines, run, write_lines
from tests.support.untidy_fleet import untidy_fleet


def minute(number):
    return DAY + timedelta(minutes=number)


def own(cost, saved, tokens=None, **fields):
    """A record with an id that its user chose. Records with the same `saved` are rows of one input."""
    return run(cost, **{"has_agent_id": False, "recorded_at": minute(1000 + saved), "total_tokens": tokens} | fields)


def undated(cost, saved, tokens=None, **fields):
    return own(cost, saved, tokens, started_at=None, **fields)


def session(cost, saved, start, end, **fields):
    times = {"started_at": start and minute(start), "ended_at": end and minute(end)}
    return own(cost, saved, **{"tokens": (cost or 0) * 100, "has_agent_id": True} | times | fields)


def released(record, **fields):
    """As version 1 stored it."""
    by_agent = {"agent": "codex", "cost_source": "list"} if record.has_agent_id else {}
    return structs.replace(record, has_agent_id=None, ended_at=None, **by_agent | fields)


MIDNIGHT = DAY.replace(hour=0)
CASES = {
    "matrix legs": ([own(usd, usd, series=str(usd), run_url="a") for usd in (1, 2, 3)], [1, 2, 3]),
    "undated legs of one job": ([undated(usd, usd, 500, run_url="a") for usd in (1, 2, 3)], [1, 2, 3]),
    "two repositories": ([own(1, 1, repository="a/a"), own(1, 2, repository="b/b")], [1, 1]),
    "two tasks": ([own(1, 1, task="a"), own(1, 2, task="b")], [1, 1]),
    "rows of one input": ([own(usd, 1, started_at=MIDNIGHT) for usd in (5, 6, 7)], [5, 6, 7]),
    "equal rows": ([own(5, 1), own(5, 1, equal_row=2)], [5, 5]),
    "a corrected row": ([own(5, 1), own(6, 1), own(5, 2), own(2, 2)], [2, 5]),
    "an earlier copy of the rows": ([own(5, 1), own(6, 1), own(5, 2)], [5, 6]),
    "some rows repriced": ([own(5, 1, 50), own(6, 1, 60), own(1, 2, 50)], [1, 6]),
    "a lower figure": ([own(9, 1, 900), own(1, 2, 100)], [1]),
    "a log before it grew": ([own(9, 1, 900, ended_at=minute(9)), own(1, 2, 100, ended_at=minute(1))], [9]),
    "another start": ([own(1, 1), own(1, 2, started_at=minute(1))], [1, 1]),
    "undated, in two CI runs": ([undated(1, 1, 100, run_url="a"), undated(1, 2, 100, run_url="b")], [1, 1]),
    "undated, repriced": ([undated(450, 1, 100, cost_source="prices"), undated(1, 2, 100, cost_source="prices")], [1]),
    "one log read by two CI runs": ([own(1, 1, 100, run_url="a"), own(1, 2, 100, run_url="b")], [1]),
    "two CI runs in one second": ([own(1, 1, 100, run_url="a"), own(2, 2, 200, run_url="b")], [1, 2]),
    "a session in two jobs": ([session(1, 1, 1, 2, series="a"), session(1, 2, 1, 2, series="b")], [1]),
    "a session repriced": ([session(9, 1, 1, 2), session(1, 2, 1, 2, tokens=900)], [1]),
    "a form without a cost": ([session(2, 1, 2, 3), session(None, 2, 1, 4, tokens=200)], [2]),
    "a form with less detail": ([session(2, 1, 1, 2, model_calls=3), session(1, 2, None, None, tokens=200)], [2]),
    "invocations": ([session(5, 1, 1, 2), session(3, 2, 2, 4), session(1, 3, 5, 6)], [1, 3, 5]),
    "parts, then the whole": ([session(1, 1, 2, 3), session(2, 2, 8, 9), session(3, 3, 1, 9)], [3]),
    "the whole, then parts": ([session(3, 1, 2, 9), session(1, 2, 1, 3), session(2, 3, 8, 9)], [3]),
    "the whole, then its end in the same CI run": (
        [session(3, 1, 1, 9, run_url="a"), session(2, 2, 8, 9, run_url="a", earlier_tokens=100)],
        [3],
    ),
    "a job that began before the earlier invocation ended": (
        [session(1, 1, 1, 5, run_url="a"), session(2, 2, 3, 9, run_url="b", earlier_tokens=100)],
        [1, 2],
    ),
    "a part dated by another clock": ([session(2, 1, 60, 9, earlier_tokens=100), session(3, 2, 1, 9)], [3]),
    "invocations in one input": ([session(1, 1, 1, 5), session(2, 1, 3, 9), session(4, 1, None, None)], [1, 2, 4]),
    "a session that grew from its first line": ([session(1, 1, 1, 1), session(2, 2, 1, 9)], [2]),
    "a part after a form with more tokens": ([session(5, 1, 1, 2), session(1, 2, 3, 4, earlier_tokens=480)], [1, 5]),
    "a transcript, then its running total": (
        [session(3, 1, 1, 2, run_url="a"), session(4, 2, None, None, run_url="b", earlier_tokens=0)],
        [4],
    ),
    "undated parts and their running total": (
        [session(1, 1, None, None), session(2, 2, None, None), session(3, 3, None, None, earlier_tokens=0)],
        [3],
    ),
    "parts of a running total, then the transcript": (
        [*(session(1, each, None, None, earlier_tokens=each * 100) for each in (0, 1)), session(2, 2, 1, 9)],
        [2],
    ),
    "an invocation repriced without dates": (
        [session(1, 1, 1, 2), session(2, 2, 8, 9), session(5, 3, None, None, tokens=100)],
        [2, 5],
    ),
    "undated invocations": ([session(usd, usd, None, None) for usd in (1, 3, 5)], [1, 3, 5]),
    "undated parts and the whole": ([session(1, 1, None, None), session(2, 2, None, None), session(3, 3, 1, 9)], [3]),
    "undated, in a later CI run": ([session(3, 1, 1, 2, run_url="a"), session(1, 2, None, None, run_url="b")], [1, 3]),
    "undated, after a running total": (
        [session(3, 1, None, None, earlier_tokens=0), session(1, 2, None, None)],
        [1, 3],
    ),
    "dated, in a later CI run": ([session(5, 1, None, None, run_url="a"), session(3, 2, 1, 2, run_url="b")], [3, 5]),
    "version 1: a part read anew": (
        [released(session(1, 1, 1, 2, run_url="a")), session(1, 2, 1, 2, run_url="a", earlier_tokens=300)],
        [1],
    ),
    "running totals": ([session(usd, 9 - usd, None, None, earlier_tokens=0) for usd in (3, 4)], [4]),
    "equal parts of a total": ([session(1, each, None, None, earlier_tokens=each * 100) for each in (0, 1)], [1, 1]),
    "version 1: a log in two jobs": ([released(own(1, 1, series="a")), released(own(1, 2, series="b"))], [1]),
    "version 1: equal legs": ([released(own(1, leg, series=str(leg), run_url="a")) for leg in (1, 2)], [1, 1]),
    "version 1: a table that grew": (
        [released(own(usd, saved, started_at=MIDNIGHT)) for usd, saved in ((5, 1), (6, 1), (7, 2))],
        [5, 6, 7],
    ),
    "version 1: a corrected row": ([released(own(usd, usd, started_at=MIDNIGHT)) for usd in (1, 2)], [2]),
    "version 1: two repositories": ([released(own(1, each, repository=f"a/{each}")) for each in (1, 2)], [1, 1]),
    "version 1: a result read anew": ([released(session(1, 1, None, None)), session(2, 2, None, None)], [2]),
    "version 1: results that cannot be totals": (
        [released(session(usd, usd, None, None, output_tokens=9 - usd)) for usd in (3, 4)],
        [3, 4],
    ),
    "version 1: a whole without tokens": (
        [
            released(each, duration_ms=9, total_tokens=None)
            for each in (session(1, 1, 1, 2), session(2, 2, 8, 9), session(4, 3, 1, 9))
        ],
        [4],
    ),
    "version 1: resumed after the whole was saved": (
        [
            released(each, duration_ms=9)
            for each in (session(1, 1, 1, 2), session(4, 2, 1, 9), session(2, 9, 1005, None))
        ],
        [2, 4],
    ),
    "version 1: running totals": ([released(session(usd, usd, None, None)) for usd in (3, 4)], [4]),
    "version 1: results that fall": (
        [released(session(usd, 9 - usd, None, None, run_url=str(usd)), agent="claude-code") for usd in (5, 3, 1)],
        [1, 3, 5],
    ),
    "version 1: totals out of order": (
        [released(session(usd, 9 - usd, None, None, run_url=str(usd))) for usd in (5, 3)],
        [5],
    ),
    "version 1: a whole with a pause": (
        [released(each, duration_ms=9) for each in (session(1, 1, 1, 2), session(2, 2, 8, 9), session(4, 3, 1, 9))],
        [4],
    ),
    "version 1: the first part repriced": (
        [released(each) for each in (session(9, 1, 1, 2), session(2, 2, 8, 9), session(1, 3, 1, 2, tokens=900))],
        [1, 2],
    ),
    "equal lines, dated by hand": ([released(undated(1, day * 60 * 24)) for day in (1, 2, 3)], [1, 1, 1]),
    "version 1: a log in two histories": ([released(undated(1, each, cost_source="agent")) for each in (1, 2)], [1]),
    "a file made by hand": ([run(1), run(2)], [2]),
}


@pytest.mark.parametrize("case", CASES)
def test_which_records_count(case):
    records, costs = CASES[case]
    for order in permutations(records) if records[0].recorded_at else [records]:
        kept = unique_runs(order)
        assert sorted(each.cost_usd for each in kept) == costs
        assert unique_runs(kept) == kept
        assert not plan_changes(kept, kept).added


def test_a_correction_keeps_the_runs_month_its_place_and_its_verdict():
    wrong = undated(450, 1, 100, cost_source="prices", status="fail", pull_request=7)
    right = undated(1, 60 * 24 * 40, 100, cost_source="prices")
    [kept] = unique_runs([wrong, right])
    assert (kept.cost_usd, kept.date, kept.status, kept.pull_request) == (1, wrong.date, "fail", 7)
    assert unique_runs([kept, wrong]) == [kept]  # as when an old copy of the history is read beside it


def test_a_form_without_a_date_or_a_job_takes_them_from_the_stored_one():
    [kept] = unique_runs([session(1, 1, 1, 2, series="review"), session(2, 2, None, None, tokens=100)])
    assert (kept.cost_usd, kept.series, kept.started_at) == (2, "review", minute(1))


def test_the_other_rows_of_a_corrected_input_stay_as_they_were():
    changes = plan_changes([own(5, 1, status="warn"), own(6, 1)], [own(5, 2), own(2, 2)])
    assert (changes.new_runs, changes.replaced_runs) == (0, 1)
    assert [(each.cost_usd, each.status) for each in changes.added] == [(5, "warn"), (2, None)]


def test_a_session_that_has_grown_does_not_keep_an_earlier_acceptance():
    [kept] = unique_runs([session(1, 1, 1, 2, status="warn", accepted=True), session(9, 2, 1, 5, status="fail")])
    assert (kept.cost_usd, kept.status, kept.accepted) == (9, "fail", None)


@pytest.mark.parametrize(
    "make",
    [
        lambda index: own(1, index, started_at=minute(index)),
        lambda index: own(index, 1),
        lambda index: undated(1, index, run_url=str(index)),
        lambda index: session(1, index, 2 * index, 2 * index + 1),
        lambda index: session(index, index, 1, index + 1),
        lambda index: session(index, index, None, None),
        lambda index: released(session(index, index, 1, None)),
    ],
    ids=["dated", "rows", "undated", "invocations", "growing", "undated invocations", "growing in version 1"],
)
def test_the_work_grows_linearly_with_the_records_of_one_id(make):
    def calls_for(count):
        records, calls = [make(index) for index in range(1, count)], []
        sys.setprofile(lambda *event: calls.append(None))
        try:
            plan_changes(records, [make(count)])
        finally:
            sys.setprofile(None)
        return len(calls)

    assert calls_for(200) < 4.5 * calls_for(50)


def test_repeated_runs_that_do_not_fit_in_memory_take_more_passes(monkeypatch, tmp_path):
    sessions, records = untidy_fleet(300)
    monkeypatch.setattr("ci_bench.history.store._MAX_RECORDS_IN_MEMORY", 20)
    history = open_history(str(write_lines(tmp_path / "history.jsonl", records)), {})
    assert sorted(each.id for each in history.scan()) == sorted(each.id for each in sessions)


def test_a_resumed_codex_run_is_judged_on_its_new_spend(cli, tmp_path):
    def check(name, ci_run):
        path, options = RECORDINGS / "codex/resumed" / name, ("--model", "gpt-5.4", "--run-url", ci_run)
        [measured] = cli("measure", path, "--model", "gpt-5.4", "--json").lines
        return measured["cost_usd"], cli("check", path, *options, "--save", "--json").json["runs"][0]["run"]["cost_usd"]

    first, _ = check("exec-1.jsonl", "a")
    total, judged = check("exec-2.jsonl", "b")
    assert judged == pytest.approx(total - first) and check("exec-2.jsonl", "b") == (total, judged)
    assert [line["cost_usd"] for line in read_lines(tmp_path / ".ci-bench/history.jsonl")] == [first, judged]


def test_a_running_total_keeps_the_spend_that_no_stored_run_holds(cli, tmp_path):
    def record(tokens, earlier):
        fields = {"input_tokens": tokens, "output_tokens": 0, "earlier_tokens": earlier, "cost_source": "agent"}
        cli("record", write_lines(tmp_path / "run.jsonl", [run(tokens, has_agent_id=True, started_at=None, **fields)]))

    record(2, earlier=5)
    record(7, earlier=0)
    assert [line["cost_usd"] for line in read_lines(tmp_path / ".ci-bench/history.jsonl")] == [7]


def test_twenty_corrected_runs_are_twenty_runs_in_a_baseline(cli, tmp_path):
    for cost in (1, 2):
        runs = [run(cost, str(index), started_at=DAY - timedelta(hours=index)) for index in range(1, 21)]
        cli("record", write_lines(tmp_path / "runs.jsonl", runs))
    [judged] = cli("check", write_lines(tmp_path / "new.jsonl", [run(2)]), "--json").json["runs"]
    assert judged["baseline"]["n"] == 20


def test_a_baseline_lacks_the_judged_run_but_not_its_equals(cli, tmp_path):
    runs = [run(1, "nightly", started_at=DAY - timedelta(days=index)) for index in range(20)]
    cli("record", write_lines(tmp_path / "runs.jsonl", runs))
    [judged] = cli("check", write_lines(tmp_path / "new.jsonl", runs[:1]), "--json").json["runs"]
    assert judged["baseline"]["n"] == 19


def test_a_run_of_a_renamed_job_is_not_added_again(cli, tmp_path):
    path = write_lines(tmp_path / "runs.jsonl", [run()])
    (tmp_path / "thresholds.yaml").write_text("series: {new: {baseline: {also: [old]}}}", encoding="utf-8")
    assert [cli("record", path, "--series", name, "--json").json["added"] for name in ("old", "new")] == [1, 0]


@pytest.mark.parametrize("field", ["started_at", "recorded_at"])
def test_a_date_in_the_future_is_refused(cli, tmp_path, field):
    lines = [{"id": "a", "cost_usd": 1}, {"id": "b", "cost_usd": 1, field: "2062-01-05"}]
    said = cli("record", write_lines(tmp_path / "runs.jsonl", lines), status=2).err
    assert "2062-01-05" in said and "future" in said and not (tmp_path / ".ci-bench/history.jsonl").exists()


def test_only_the_fields_of_a_run_are_stored(cli, tmp_path):
    line = {"schema": 1, "id": "a", "cost_usd": 1, "prompt": "secret", "api_key": "secret"}
    cli("record", write_lines(tmp_path / "runs.jsonl", [line]))
    assert "secret" not in json.dumps(read_lines(tmp_path / ".ci-bench/history.jsonl"))


@pytest.mark.parametrize("started_at", [DAY, None])
def test_copying_a_history_onto_itself_names_its_repository(cli, tmp_path, started_at):
    history = tmp_path / ".ci-bench/history.jsonl"
    cli("record", write_lines(tmp_path / "runs.jsonl", [run(started_at=started_at)]))
    cli("record", history, "--repository", "a/b")
    assert [line.get("repository") for line in read_lines(history)] == ["a/b"]
