"""What the check makes of a guard's record, and of runs that something else stopped."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from ci_bench.core.run import GuardStop
from ci_bench.guard.watch import write_record
from ci_bench.reading.guard_records import GuardRecord, StopLimit, new_record_path, read_records
from tests.support.data import DAY, RECORDINGS, final, ordinary, read_lines, run, write_lines
from tests.support.github import BASE_SHA

pytestmark = pytest.mark.usefixtures("history_in_a_file")

AT_THE_LIMIT = GuardStop("limit", "cost_usd", 1.1, 1.05)


def counted(id="S", stop=AT_THE_LIMIT, cost=1.1, **fields):
    stopped = {"stopped_by": "guard", "outcome": "incomplete", "guard_stop": stop, "recorded_at": datetime.now(UTC)}
    return run(cost, id, **{"total_tokens": 1000, **stopped, **fields})


def record(*stopped, followed=("S",), **fields):
    sessions = {id: set() for id in (*followed, *(each.id for each in stopped))}
    usual = {"began_at": datetime.now(UTC), "ended_at": datetime.now(UTC), "series": "Review/agent"}
    return GuardRecord(**usual | fields, sessions=sessions, stopped={each.id: each for each in stopped})


@pytest.fixture
def after(action):
    """Gives a job in which guards have left these records."""

    def start(*records):
        job = action.start_job()
        for each in records:
            write_record(new_record_path(job.temp / f"ci-bench-guard-{job.id}--agent"), each)
        return job

    return start


@pytest.fixture
def session(tmp_path):
    """The agent's own output shows no stop."""
    return write_lines(tmp_path / "out.json", [final(1.1)])


def test_a_stopped_run_fails_counts_in_spend_and_joins_no_baseline(action, after, github, learnt, session, cli):
    done = action(within=after(record(counted())), session=session, exit=1)
    [comment] = github.comments[7]
    assert done.outputs["verdict"] == "Stopped by the guard — it reached the stop limit of $1.05"
    assert "once it reached $1.05" in comment["body"] and "at least" not in comment["body"]
    assert "re-run all jobs" in comment["body"] and github.stored()[-1]["cost_usd"] == 1.1

    write_lines(session, [final(1.0, session="next")])
    options = ("check", session, "--series", "Review/agent", "--baseline", github.history, "--json")
    assert cli(*options).json["runs"][0]["metrics"]["cost_usd"]["n"] == 30


def test_neither_the_label_nor_an_outage_lets_a_stopped_run_pass(action, after, github, learnt, session, no_pauses):
    github.add_label(7)
    action(within=after(record(counted())), session=session, exit=1)
    action(within=after(record(counted())), session=session, baseline="git+file:///gone", on_error="warn", exit=1)


@pytest.mark.parametrize("output", ["run", "packed-run"])
def test_a_stop_travels_to_another_job(action, after, session, output):
    measured = action(within=after(record(counted())), mode="measure", session=session)
    gate = action(run=measured.outputs[output], series="gate", exit=1)
    assert "once it reached $1.05" in gate.summary and "Give both steps the same `series`" in gate.summary


@pytest.mark.parametrize("content", [None, "", '{"session_id": "S", "resp'], ids=["missing", "empty", "cut off"])
def test_the_guards_count_stands_in_for_an_output_that_the_stop_spoilt(action, after, tmp_path, content):
    if content is not None:
        (tmp_path / "out.json").write_text(content, encoding="utf-8")
    done = action(within=after(record(counted())), session=tmp_path / "out.json", exit=1)
    assert done.outputs["cost-usd"] == "1.1" and "at least $1.10" in done.summary


@pytest.mark.parametrize("baseline", ["", "git+file:///gone"])
def test_an_agent_that_only_the_guard_saw_cannot_be_judged(action, after, baseline, no_pauses):
    assert "the guard saw an agent" in action(within=after(record()), session="auto", baseline=baseline, exit=2).log
    assert action(within=after(record(followed=())), session="auto").outputs["verdict"] == "No agent ran"


def test_a_stop_at_the_cap_is_not_called_an_unapplied_cap(action, after, github):
    github.files[BASE_SHA, "thresholds.yaml"] = "guard: {max_usd: 1}"
    unpriced = counted(stop=GuardStop("cap", "cost_usd", 1.1, 1, rates_of="gpt-5"), cost=None, total_tokens=10**6)
    done = action(within=after(record(unpriced)), session="auto", exit=1)
    assert "rates of `gpt-5`" in done.summary and "cannot be applied" not in done.summary


def test_the_fuller_count_is_kept(action, after, session):
    with_subagents = counted(cost=3, total_tokens=5000)
    assert action(within=after(record(with_subagents)), session=session, exit=1).outputs["cost-usd"] == "3"


def test_a_loops_tool_stays_text(action, after, github, session):
    loop = GuardStop("loop", "cost_usd", 1.1, 1, "`a` @octocat <img>", 8)
    done = action(within=after(record(counted(stop=loop))), session=session, exit=1)
    assert "making one call 8 times" in done.outputs["verdict"] and "guard.repeats" in done.summary
    assert "@octocat" not in re.sub(r"(`+).*?\1", "", github.comments[7][0]["body"]) and "@octocat" in done.summary


def test_a_stop_is_reported_once_and_not_for_the_next_agent(action, after, session):
    job = after(record(counted()))
    action(within=job, session=session, exit=1)
    write_record(new_record_path(next(job.temp.glob("ci-bench-guard-*"))), record(followed=["T"], series="second"))
    write_lines(session, [final(1.0, session="T")])
    assert action(within=job, session=session, series="second").outputs["status"] == "learning"


def test_another_jobs_record_does_not_count(action, after, session):
    after(record(counted()))
    assert action(session=session).outputs["status"] == "learning"


@pytest.mark.parametrize(
    ("left", "words"),
    [
        (record(ended_at=None), "died before the end"),
        (record(followed=[]), "never saw this session"),
        (record(gaps={"guard_no_history"}), "could not read the history"),
    ],
)
def test_a_guard_that_fell_short_makes_the_check_warn(action, after, github, learnt, session, left, words):
    github.files[BASE_SHA, "thresholds.yaml"] = "metrics: {total_tokens: null}"
    assert action(within=after(record()), session=session).outputs["status"] == "pass"
    measured = action(within=after(left), mode="measure", session=session)
    done = action(run=measured.outputs["run"])
    assert done.outputs["status"] == "warn" and words in github.comments[7][0]["body"]


def test_a_guard_that_could_not_be_installed_makes_the_check_warn(action, after, session):
    job = after()
    write_lines(job.temp / f"ci-bench-guard-{job.id}--agent/starting.json", [])
    assert "did not start" in action(within=job, session=session).summary


def test_on_a_laptop_a_stop_marks_only_its_own_session(cli, tmp_path, session):
    write_record(new_record_path(tmp_path / ".ci-bench/guard"), record(counted(), series="default"))
    other = write_lines(tmp_path / "other.json", [final(1.0, session="T")])
    assert cli("check", other, "--json").json["status"] == "learning"
    cli("check", session, status=1)
    cli("record", session, other)
    assert [each.get("stopped_by") for each in read_lines(tmp_path / ".ci-bench/history.jsonl")] == ["guard", None]


@pytest.mark.parametrize("output", [None, "a.json"])
def test_on_a_laptop_an_empty_file_gets_the_record_of_its_own_wrapper(cli, tmp_path, output):
    stopped = record(counted(), series="a", output=output and str(tmp_path / output))
    later = record(followed=["T"], series="a" if output else "b")
    for each in (stopped, later, record(followed=[], series="c", has_refused=True)):
        write_record(new_record_path(tmp_path / ".ci-bench/guard"), each)
    (tmp_path / "a.json").touch()
    assert "Stopped by the guard" in cli("check", "a.json", "--series", "a", status=1).out
    assert "no session" in cli("check", "typo.json", "--series", "b", status=2).err


@pytest.mark.parametrize(("limit", "status"), [(0.27, "fail"), (0.31, "warn")])
def test_the_agents_own_switch_at_the_guards_limit_is_the_guards_stop(action, after, limit, status):
    path = RECORDINGS / "claude/max_budget_action/claude-execution-output.json"
    job = after(record(followed=["71336b93-0a2a-4772-9930-5969c949fb2c"], limit=StopLimit(limit, "cap")))
    done = action(within=job, session=path, exit=None)
    assert done.outputs["status"] == status and ("cap of $0.27" in done.summary) == (status == "fail")


def test_the_part_after_a_stop_is_a_run_of_its_own(action, after, tmp_path):
    later = write_lines(tmp_path / "later.jsonl", [run(0.5, "S", started_at=DAY + timedelta(minutes=5))])
    job = after(record(counted(recorded_at=DAY + timedelta(minutes=1))))
    assert action(within=job, session=later).outputs["status"] == "learning"


@pytest.mark.parametrize(
    ("recording", "words"),
    [("hook_stopped_action", "a hook"), ("max_budget_action", "its own budget"), ("sigint_action", "interrupted")],
)
def test_a_run_that_something_else_stopped_warns_and_its_cost_is_exact(cli, tmp_path, recording, words):
    path = RECORDINGS / "claude" / recording / "claude-execution-output.json"
    [measured] = cli("measure", path, "--json").lines
    history = write_lines(tmp_path / ".ci-bench/history.jsonl", ordinary(cost=measured["cost_usd"], series="default"))
    shown = cli("check", path, "--save").out
    assert shown.startswith("WARN") and words in shown and "at least" not in shown and "lower bound" not in shown
    assert len(read_lines(history)) == 31
    later = write_lines(tmp_path / "later.json", [final(measured["cost_usd"])])
    assert cli("check", later, "--json").json["runs"][0]["metrics"]["cost_usd"]["n"] == 30

    (tmp_path / "thresholds.yaml").write_text("metrics: {cost_usd: {max: 0.01}}", encoding="utf-8")
    cli("check", path, status=1)


def test_writing_a_record_does_not_wait_for_the_disk(tmp_path, monkeypatch):
    """The watch writes the record before it signals the agent."""
    monkeypatch.setattr("os.fsync", lambda descriptor: pytest.fail("a slow disk would delay the stop"))
    path, stopped = new_record_path(tmp_path / "records"), record(counted())
    write_record(path, stopped)
    assert read_records(path.parent) == {path: stopped}


def cut_off(stopped_by):
    return record(unfinished={"S": counted(stop=None, stopped_by=stopped_by)})


def test_an_agent_that_was_left_running_warns_and_fails_only_over_a_cap(action, after, github, session):
    done = action(within=after(cut_off("left_running")), session=session)
    assert done.outputs["status"] == "warn" and "still running after its step" in done.outputs["verdict"]
    assert [(each["stopped_by"], each["cost_usd"]) for each in github.stored()] == [("left_running", 1.1)]

    github.files[BASE_SHA, "thresholds.yaml"] = "metrics: {cost_usd: {max: 1}}"
    assert "Over the cap" in action(within=after(cut_off("left_running")), session=session, exit=1).summary


@pytest.mark.parametrize("stopped_by", ["left_running", None])
@pytest.mark.parametrize("content", [None, "", '{"session_id": "S", "resp'], ids=["missing", "empty", "cut off"])
def test_the_guards_count_stands_in_for_an_agent_that_was_cut_off(action, after, tmp_path, content, stopped_by):
    if content is not None:
        (tmp_path / "out.json").write_text(content, encoding="utf-8")
    done = action(within=after(cut_off(stopped_by)), session=tmp_path / "out.json")
    assert (done.outputs["status"], done.outputs["cost-usd"]) == ("warn", "1.1")


@pytest.mark.parametrize("id", ["S", "the id in the team's own log"])
def test_a_whole_output_counts_alone_if_the_guard_stopped_nothing(action, after, github, tmp_path, id):
    whole = write_lines(tmp_path / "out.json", [final(0.5, tokens=10, session=id)])
    action(within=after(cut_off(None)), session=whole)
    assert [(each["outcome"], each["cost_usd"]) for each in github.stored()] == [("ok", 0.5)]
