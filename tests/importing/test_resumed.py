"""`import` of a session that several CI runs resume, and of runs whose log has no figures."""

import json
from datetime import timedelta
from itertools import permutations
from pathlib import Path

import pytest

from tests.support.data import run
from tests.support.github import REPOSITORY
from tests.support.job_logs import INIT, MODEL, SESSION, claude_log, printed, step
from tests.support.past_runs import iso
from tests.support.store_contract import add

HISTORY = ".ci-bench/history.jsonl"
NEW, OLD = ["Installing Claude Code v2.1.358..."], ["Installing Claude Code v2.1.100..."]
PRICES = "prices: {'*': {input: 1000, output: 1000, cache_read: 1000, cache_write: 1000}}"  # $1 for 1,000 tokens
PARTS, TOTALS = [5, 3, 1], [5, 8, 9]


@pytest.fixture(autouse=True)
def prices(past):
    Path("thresholds.yaml").write_text(PRICES, encoding="utf-8")


def costs(done):
    return [each.cost_usd for each in done.runs]


def lines(*records):
    return {"session.jsonl": "\n".join(map(json.dumps, records))}


def codex_log(session=SESSION):
    header = [
        "OpenAI Codex v0.177.3",
        "\x1b[1mmodel:\x1b[0m gpt-5.3-codex",
        *[f"session id: {session}"] * bool(session),
    ]
    return step("openai/codex-action@v1") + step("node main.js", *header, "user", "model: x", "tokens used", "21,234")


def codex_events(usd):
    usage = {"input_tokens": usd * 900, "cached_input_tokens": 0, "output_tokens": usd * 100}
    started = {"type": "thread.started", "thread_id": SESSION}
    return lines(started, {"type": "turn.started"}, {"type": "turn.completed", "usage": usage})


def transcript(past, parts):
    """Has one request in each of the first CI runs."""
    records = []
    for number, usd in enumerate(parts):
        usage = {"input_tokens": usd * 900, "output_tokens": usd * 100}
        message = {"id": f"m{number}", "role": "assistant", "model": MODEL, "usage": usage, "stop_reason": "end_turn"}
        time = iso(past.start + timedelta(hours=number, minutes=1))
        header = {"type": "assistant", "sessionId": SESSION, "uuid": f"u{number}", "timestamp": time}
        records.append(header | {"message": message | {"content": [{"type": "text", "text": "done"}]}})
    return lines(*records)


# The log and the artifact of each of three CI runs.
FORMS = {
    "own costs": lambda past, n: (OLD + claude_log(PARTS[n], SESSION), None),
    "own costs of any version": lambda past, n: (claude_log(PARTS[n], SESSION), None),
    "running totals": lambda past, n: (NEW + claude_log(TOTALS[n], SESSION), None),
    "running totals of any version": lambda past, n: (claude_log(TOTALS[n], SESSION), None),
    "Codex's totals": lambda past, n: (codex_log(), codex_events(TOTALS[n])),
    "transcripts": lambda past, n: (OLD + claude_log(PARTS[n], SESSION), transcript(past, PARTS[: n + 1])),
    "transcripts alone": lambda past, n: ([], transcript(past, PARTS[: n + 1])),
    "only the last transcript": lambda past, n: (
        NEW + claude_log(TOTALS[n], SESSION) if n < 2 else [],
        transcript(past, PARTS) if n == 2 else None,
    ),
}


def add_ci_runs(past, form):
    for number in range(3):
        log, files = FORMS[form](past, number)
        past.run({"review": log}, artifacts={"session": files} if files else {})


@pytest.mark.parametrize("form", FORMS)
def test_each_ci_run_gets_its_own_part(past, imported, form):
    add_ci_runs(past, form)
    first, again = imported(), imported()
    assert costs(first) == PARTS and (first.json["added"], first.json["added_usd"]) == (3, 9)
    assert [each.run_url for each in first.runs] == [each["html_url"] for each in past.runs]
    assert all(each.has_agent_id for each in first.runs)
    assert (again.runs, again.json["added"], again.json["already_stored"]) == (first.runs, 0, 3)


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 2, 0), (2, 1, 0)], ids=str)
@pytest.mark.parametrize("form", ["running totals", "Codex's totals", "transcripts alone", "only the last transcript"])
def test_the_order_in_which_they_are_read_does_not_matter(past, imported, form, order):
    add_ci_runs(past, form)
    ci_runs, past.runs = past.runs, []
    for number in order:
        past.runs.append(ci_runs[number])
        done = imported()
    assert costs(done) == PARTS


@pytest.mark.parametrize("own", [each for each in permutations(PARTS) if each != (1, 3, 5)], ids=str)
def test_a_cost_that_falls_shows_that_none_is_a_running_total(past, imported, own):
    for cost in own:
        past.run({"review": claude_log(cost, SESSION)})
    done = imported()
    assert tuple(costs(done)) == own and not any(each.is_lower_bound for each in done.runs)


def test_costs_that_only_rise_are_lower_bounds_without_a_version(past, imported):
    add_ci_runs(past, "running totals of any version")
    assert [each.is_lower_bound for each in imported().runs] == [False, True, True]


@pytest.mark.parametrize(("version", "reported"), [(OLD, [5, 5, 1]), (NEW, [5, 10, 11])])
def test_each_attempt_that_resumes_it_counts(past, imported, version, reported):
    ci_run = past.run({"review": version + claude_log(reported[0], SESSION)})
    past.attempt(ci_run, {"review": version + claude_log(reported[1], SESSION)})
    imported()
    past.attempt(ci_run, {"review": version + claude_log(reported[2], SESSION)})
    assert costs(imported()) == costs(imported()) == [5, 5, 1]


def stored(past, number, cost, **fields):
    began = past.start + timedelta(hours=number)
    place = {"series": "Review/review", "repository": REPOSITORY, "run_url": past.runs[number]["html_url"]}
    dates = {"started_at": began + timedelta(minutes=1), "recorded_at": began + timedelta(minutes=8)}
    add(
        HISTORY, [run(cost, **{"id": SESSION, "agent": "claude-code", "cost_source": "agent"} | place | dates | fields)]
    )


@pytest.mark.parametrize(("form", "last"), [("own costs of any version", 1), ("running totals of any version", 9)])
def test_a_history_with_only_the_last_record_gains_the_rest(past, imported, form, last):
    add_ci_runs(past, form)
    stored(past, 2, last, total_tokens=None, notes=[f"imported:job/{past.jobs[past.runs[2]['id']][0]['id']}"])
    assert costs(imported()) == PARTS


@pytest.mark.parametrize("saved", [(0,), (1,), (2,), (0, 2)], ids=str)
@pytest.mark.parametrize(
    ("form", "reported", "version"), [("own costs", PARTS, "2.1.100"), ("running totals", TOTALS, "2.1.358")]
)
def test_undated_runs_that_version_1_saved_gain_the_rest(past, imported, saved, form, reported, version):
    add_ci_runs(past, form)
    for number in saved:
        stored(
            past, number, reported[number], total_tokens=reported[number] * 1000, agent_version=version, started_at=None
        )
    assert costs(imported()) == PARTS and imported().json["added"] == 0


def write_version_1(past, *records):
    """Each record is a CI run's number and some fields."""
    shared = {"schema": 1, "id": SESSION, "agent": "claude-code", "cost_source": "agent", "repository": REPOSITORY}
    texts = []
    for number, fields in records:
        place = {"series": "Review/review", "run_url": past.runs[number]["html_url"]}
        saved = {"recorded_at": iso(past.start + timedelta(hours=number, minutes=8))}
        texts.append(json.dumps(shared | place | saved | fields) + "\n")
    Path(HISTORY).parent.mkdir(exist_ok=True)
    Path(HISTORY).write_text("".join(texts), encoding="utf-8")


@pytest.mark.parametrize(
    ("form", "reported", "version"), [("own costs", PARTS, "2.1.100"), ("running totals", TOTALS, "2.1.358")]
)
def test_two_undated_records_of_version_1_stay_apart(past, imported, form, reported, version):
    add_ci_runs(past, form)
    records = [
        (n, {"cost_usd": reported[n], "total_tokens": reported[n] * 1000, "agent_version": version}) for n in (0, 2)
    ]
    write_version_1(past, *records)
    assert costs(imported()) == PARTS


def test_what_version_1_split_within_a_log_is_not_split_again(past, imported):
    past.run({"review": NEW + claude_log(1, SESSION) + claude_log(3, SESSION)})
    past.run({"review": NEW + claude_log(7, SESSION)})
    [job] = past.jobs[past.runs[0]["id"]]
    shared = {"agent_version": "2.1.358", "notes": [f"imported:job/{job['id']}"]}
    parts = [shared | {"cost_usd": n, "started_at": iso(past.start + timedelta(minutes=n))} for n in (1, 2)]
    write_version_1(past, *((0, part) for part in parts))
    assert costs(imported()) == [1, 2, 4]


def test_a_part_that_the_action_saved_stays_as_it_is(past, imported):
    add_ci_runs(past, "running totals")
    stored(past, 1, 3, has_agent_id=True, total_tokens=3000, earlier_tokens=5000, notes=["continued"], status="pass")
    assert [(each.cost_usd, each.status) for each in imported().runs] == [(5, None), (3, "pass"), (1, None)]


def test_a_whole_transcript_that_the_action_saved_holds_the_earlier_ci_runs(past, imported):
    add_ci_runs(past, "transcripts")
    stored(past, 2, 9, total_tokens=9000, started_at=past.start + timedelta(minutes=1))
    done = imported()
    assert (costs(done), done.json["added"]) == ([9], 0)


def test_an_artifact_that_is_uploaded_again_adds_nothing(past, imported):
    for total in (5, 8, 8):
        past.run({"review": []}, artifacts={"session": codex_events(total)})
    assert [each.total_tokens for each in imported().runs] == [5000, 3000] and imported().json["added"] == 0


class TestRunsWithoutFigures:
    def test_they_are_stored_with_an_unknown_cost(self, past, imported):
        past.run({"review": codex_log()})
        past.run({"review": step("google-github-actions/run-gemini-cli@v0")})
        past.run({"review": step("anthropics/claude-code-action@v1", *printed(INIT))})
        past.run({"review": step("cat old.log", "OpenAI Codex v0.177.3")})
        done = imported()
        assert [(each.agent, each.model, each.outcome, each.has_agent_id) for each in done.runs] == [
            ("codex", "gpt-5.3-codex", None, True),
            ("gemini-cli", None, None, False),
            ("claude-code", MODEL, "incomplete", False),
        ]
        assert all(each.is_unpriced and each.total_tokens is None for each in done.runs)
        assert (done.json["without_figures"], imported().json["added"]) == (3, 0)

    def test_one_whose_series_cannot_be_told_is_counted_and_fails_nothing(self, past, imported):
        past.run({"A job that the file lacks": codex_log()})
        past.github.files.clear()
        done = imported()
        assert (done.runs, done.json["without_figures_or_series"], done.json["complete"]) == ([], 1, True)
        assert costs(imported("--series", "review")) == [None]

    @pytest.mark.parametrize("session", [SESSION, None])
    @pytest.mark.parametrize("first", [(), ("--artifact", "out")], ids=["later", "at once"])
    @pytest.mark.parametrize("files", [codex_events(2), lines({"schema": 1, "id": "own", "cost_usd": 2})])
    def test_an_artifact_replaces_one(self, past, imported, session, first, files):
        past.run({"review": codex_log(session)}, artifacts={"out": files})
        assert len(imported(*first).runs) == 1
        assert costs(imported("--artifact", "out")) == costs(imported()) == [2]
        assert len(past.downloads) == 2

    @pytest.mark.parametrize("session", [SESSION, None])
    @pytest.mark.parametrize("id", [SESSION, "own"])
    def test_one_that_the_action_saved_is_not_added(self, past, imported, session, id):
        past.run({"review": codex_log(session)})
        stored(past, 0, 2, id=id, agent="codex" if id == SESSION else None, cost_source="prices", started_at=None)
        assert costs(imported()) == [2]

    def test_one_that_the_action_saved_under_the_triggering_ci_run_is_not_added(self, past, imported):
        past.run({"review": step("google-github-actions/run-gemini-cli@v0")}, event="workflow_run")
        stored(past, 0, 2, agent="gemini-cli", run_url="https://github.com/acme/shop/actions/runs/1")
        assert costs(imported()) == [2]
