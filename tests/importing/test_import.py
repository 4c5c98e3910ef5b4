"""`import`: artifacts, adding nothing twice, the rate limit, and faults."""

import bz2
import json
import shutil
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from unittest.mock import Mock

import pytest

from ci_bench.importing.result import ImportCounts, ImportResult, ImportTotals, next_steps, summary_lines
from ci_bench.reading.measure import measure
from tests.support.data import DAY, LOOPING, NORMAL, RECORDINGS, SOURCES, run
from tests.support.github import REPOSITORY, WRITE_TOKEN, git
from tests.support.http import serve
from tests.support.job_logs import SESSION, claude_log, step, summary
from tests.support.past_runs import SIGNATURE, zipped
from tests.support.sources import DETECTION_LOG, gh_aw_usage
from tests.support.store_contract import add

HISTORY = ".ci-bench/history.jsonl"
GEMINI = RECORDINGS / "gemini/simple_json/stdout.log"
FIREWALL = SOURCES / "gh-aw/a_anthropic/api-proxy-logs/token-usage.jsonl"
EXECUTION_FILE = {"claude-execution-output.json": NORMAL.read_bytes()}
MATRIX = "name: Review\njobs: {review: {strategy: {matrix: {m: [a, b]}}, steps: [run: claude]}, lint: {steps: []}}"
NO_AGENT = step("make test", "ok")
[WHOLE] = measure(NORMAL)


def costs(done):
    return [each.cost_usd for each in done.runs]


def saved_by_the_action(past, ci_run, cost, minutes=2, **fields):
    place = {"series": "Review/review", "repository": REPOSITORY, "run_url": ci_run["html_url"]}
    known = {"agent": "claude-code", "cost_source": "agent", "started_at": past.start + timedelta(minutes=minutes)}
    add(HISTORY, [run(cost, **{"id": SESSION, **place, **known, **fields})])


def test_it_says_what_it_added_and_what_it_left_out(snapshot, past, cli):
    past.run({"review": claude_log(1.5)})
    past.run({"review": None}, artifacts={"gemini-output": None})
    past.run({"review": claude_log(2)}, status="in_progress", conclusion=None)
    past.jobs[past.run({"review": None})["id"]][0]["conclusion"] = "skipped"
    done = cli("import")
    snapshot("import/complete.txt", done.err + done.out.replace(str(Path(HISTORY)), HISTORY))


def test_a_report_with_every_remark(snapshot):
    counts = ImportCounts(ci_runs=140, added=96, added_usd=81.237, unpriced=7, without_figures=5, already_stored=4)
    counts.add(ImportCounts(needs_series=6, without_figures_or_series=2, forks=9, still_running=1))
    counts.add(ImportCounts(expired=12, unreadable=1, too_large=3))
    totals = ImportTotals(
        counts=counts,
        series={"Review/review": 80, "Nightly/triage": 16},
        jobs_without_series=[(".github/workflows/fix.yml", "fix")],
        passed_over=["lint.yml", "test in ci.yml"],
    )
    result = ImportResult(totals=totals, added_now=30, resume_at=DAY)
    snapshot("import/every-remark.txt", "\n".join([*summary_lines(result, HISTORY), *next_steps(result)]))


class TestArtifacts:
    def test_a_well_known_one_is_read_and_priced_by_the_thresholds(self, past, imported):
        prices = "prices: {'gemini-*': {input: 1000, output: 1000, cache_read: 1000}}"
        Path("thresholds.yaml").write_text(prices, encoding="utf-8")
        files = {"stdout.log": GEMINI.read_bytes(), "stderr.log": "Loaded credentials"}
        past.run({"review": NO_AGENT}, artifacts={"gemini-output": files, "coverage": EXECUTION_FILE})
        [found] = imported().runs
        assert (found.agent, found.series, found.started_at) == ("gemini-cli", "Review/review", past.start)
        assert found.cost_usd == pytest.approx(found.total_tokens / 1000)

    def test_only_a_named_one_may_hold_run_lines_and_their_claims_are_dropped(self, past, imported):
        line = json.dumps({"schema": 1, "id": "own", "cost_usd": 2, "series": "x", "accepted": True, "pull_request": 9})
        past.run({"review": NO_AGENT}, artifacts={"agent-1": {"in.zip": zipped({"runs.jsonl": line})}})
        assert imported().runs == []
        [found] = imported("--artifact", "other", "--artifact", "agent-*").runs
        assert (found.cost_usd, found.series, found.accepted, found.pull_request) == (2, "Review/review", None, None)

    @pytest.mark.parametrize("session", [WHOLE.id, None])
    def test_a_session_in_both_counts_once_with_the_fuller_figures(self, past, imported, session):
        past.run({"review": claude_log(WHOLE.cost_usd, session)}, artifacts={"claude": EXECUTION_FILE})
        assert [(each.id, each.total_tokens) for each in imported().runs] == [(WHOLE.id, WHOLE.total_tokens)]
        assert len(imported().runs) == 1 and len(past.downloads) == 2

    def test_one_that_is_named_later_adds_nothing_to_its_log(self, past, imported):
        past.run({"review": claude_log(WHOLE.cost_usd)}, artifacts={"out": EXECUTION_FILE})
        assert imported().runs == imported("--artifact", "out").runs != []

    def test_each_goes_to_its_leg_of_a_matrix(self, past, imported):
        past.workflow(MATRIX)
        artifacts = {"session-b": EXECUTION_FILE, "session-a": {"s.jsonl": LOOPING.read_bytes()}}
        past.run({"review (a)": None, "review (b)": None, "lint": NO_AGENT}, artifacts=artifacts)
        assert [each.id for each in imported("--job", "review (b)").runs] == [WHOLE.id]
        assert {each.series: each.id == WHOLE.id for each in imported().runs} == {
            "Review/review/a": False,
            "Review/review/b": True,
        }

    def test_one_that_any_leg_could_have_made_needs_a_series(self, past, imported):
        past.workflow(MATRIX)
        past.run({"review (a)": NO_AGENT, "review (b)": NO_AGENT}, artifacts={"session": EXECUTION_FILE})
        assert imported(status=2).json["needs_series"] == 1

    def test_gh_aws_copies_count_once_and_its_detection_apart(self, past, imported):
        past.workflow("name: Triage\njobs: {agent: {steps: []}, detection: {steps: []}, conclusion: {steps: []}}")
        tokens = {"input_tokens": 1000, "output_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0}
        request = {"request_id": "r", "provider": "anthropic", "model": "claude-haiku-4-5", **tokens}
        [whole] = measure(FIREWALL)
        usage = {
            "aw_info.json": json.dumps({"engine_id": "claude", "model": "claude-sonnet-4-6"}),
            "agent_usage.json": json.dumps({"ai_credits": whole.cost_usd * 100, "primary_model": whole.model}),
            "agent/token_usage.jsonl": FIREWALL.read_bytes(),
            "detection/token_usage.jsonl": json.dumps(request),
        }
        logs = {"agent": step("claude --print", *map(json.dumps, json.loads(NORMAL.read_bytes()))), "detection": []}
        firewall = {"api-proxy-logs/token-usage.jsonl": FIREWALL.read_bytes()}
        past.run({**logs, "conclusion": []}, artifacts={"usage": usage, "firewall-audit-logs": firewall})
        fuller = max(whole, WHOLE, key=lambda each: each.total_tokens)
        found = {(each.series, round(each.cost_usd, 6)) for each in imported().runs}
        assert found == {("Triage/agent", round(fuller.cost_usd, 6)), ("Triage/detection", 0.001)}
        assert len(imported().runs) == 2

    @pytest.mark.parametrize(
        ("options", "series"),
        [([], "Triage/agent"), (["--artifact", "*"], "Triage/agent"), (["--series", "Triage"], "Triage")],
    )
    def test_gh_aws_side_jobs_count_once_each_under_their_own_names(self, past, imported, options, series):
        past.workflow("name: Triage\njobs: {agent: {steps: []}, detection: {steps: []}, evals: {steps: []}}")
        artifacts = {
            "usage": gh_aw_usage(),
            "detection": {"sandbox/firewall/logs/api-proxy-logs/token-usage.jsonl": gh_aw_usage()[DETECTION_LOG]},
            "evals": {"evals_token_usage.jsonl": gh_aw_usage()["evals/token_usage.jsonl"]},
        }
        past.run({"agent": [], "detection": [], "evals": []}, artifacts=artifacts)
        for _ in range(2):
            found = sorted((each.series, round(each.cost_usd, 4)) for each in imported(*options).runs)
            assert found == [(series, 0.066), ("Triage/detection", 0.001), ("Triage/evals", 0.04)]

    def test_equal_totals_of_two_ci_runs_are_two_runs(self, past, imported):
        for _ in range(2):
            past.run({"review": []}, artifacts={"usage": {"agent_usage.json": '{"ai_credits": 25}'}})
        assert costs(imported()) == costs(imported()) == [0.25, 0.25]

    @pytest.mark.parametrize(
        "artifact",
        [
            zipped(EXECUTION_FILE)[:-30],
            zipped(EXECUTION_FILE).replace(b"assistant", b"assistan_"),
            b"<html>",
            b"",
            {"s.jsonl.bz2": bz2.compress(b'{"a":[' + b"{}," * 10**6)},
            {"s.json": json.dumps(summary(-1))},
        ],
        ids=["cut off", "a wrong checksum", "no archive", "empty", "too large", "a wrong figure"],
    )
    def test_a_damaged_one_is_counted(self, past, imported, artifact):
        past.run({"review": claude_log(1)}, artifacts={"session": artifact})
        past.run({"review": claude_log(2)})
        done = imported()
        assert (costs(done), done.json["unreadable"]) == ([1, 2], 1)

    def test_one_that_exhausts_the_memory_is_counted(self, past, imported, monkeypatch):
        monkeypatch.setattr("ci_bench.importing.collect.read_unpacked", Mock(side_effect=MemoryError))
        past.run({"review": claude_log(1)}, artifacts={"session": EXECUTION_FILE})
        done = imported()
        assert (costs(done), done.json["unreadable"]) == ([1], 1)

    def test_a_date_in_the_future_gives_way_to_the_jobs(self, past, imported):
        dates = dict.fromkeys(("started_at", "ended_at", "recorded_at", "revised_at"), "2062-01-02T00:00:00Z")
        line = {"schema": 1, "id": "own", "cost_usd": 2, "cost_by_day": {"2062-01-01": 1, "2062-01-02": 1}, **dates}
        transcript = NORMAL.read_text(encoding="utf-8").replace('"2026-', '"2062-')
        past.run({"review": NO_AGENT}, artifacts={"out": {"runs.jsonl": json.dumps(line), "s.json": transcript}})
        assert [each.started_at for each in imported("--artifact", "out").runs] == [past.start] * 2
        assert "2062-" not in Path(HISTORY).read_text(encoding="utf-8")


class TestNothingTwice:
    def test_running_again_downloads_nothing_that_is_stored(self, past, imported):
        ci_run = past.run({"review": claude_log(1)})
        first = imported()
        again = imported("--series", "another")
        assert (again.runs, again.json["already_stored"], len(past.downloads)) == (first.runs, 1, 1)
        past.attempt(ci_run, {"review": claude_log(1)})
        assert costs(imported()) == [1, 1]

    def test_the_ids_are_the_same_in_any_history(self, past, imported):
        past.run({"review": claude_log(1)})
        first = imported().runs
        Path(HISTORY).unlink()
        assert imported().runs == first

    def test_a_job_that_a_later_attempt_only_lists_again_counts_once(self, past, imported):
        ci_run = past.run({"review": claude_log(1)})
        [job] = past.jobs[ci_run["id"]]
        past.jobs[ci_run["id"]].append(job | {"id": 5000, "run_attempt": 2})
        past.blobs[5000] = past.blobs[job["id"]]
        assert costs(imported()) == [1]

    @pytest.mark.parametrize(
        ("session", "stored"),
        [
            (SESSION, {"series": "other", "cost": 3, "run_url": None}),
            (None, {"cost": 3, "cost_source": "prices"}),
            (None, {"cost": 3, "cost_source": "prices", "series": "other"}),
            (None, {"cost": 1, "series": "other"}),
            (None, {"cost": 1, "run_url": None}),
        ],
    )
    def test_a_run_that_the_action_saved_is_left_alone(self, past, imported, session, stored):
        saved_by_the_action(past, past.run({"review": claude_log(1, session), "lint": NO_AGENT}), **stored)
        done = imported()
        assert (len(done.runs), done.json["added"], done.json["already_stored"]) == (1, 0, 1)

    def test_the_attempt_that_the_action_missed_is_added(self, past, imported):
        ci_run = past.run({"review": claude_log(1)})
        past.attempt(ci_run, {"review": claude_log(2)})
        saved_by_the_action(past, ci_run, 5, minutes=12, cost_source="prices")
        assert costs(imported()) == [1, 5]

    def test_the_leg_that_the_action_missed_is_added(self, past, imported):
        past.workflow(MATRIX)
        ci_run = past.run({"review (a)": claude_log(1), "review (b)": claude_log(1)})
        saved_by_the_action(past, ci_run, 1, series="Review/review/b")
        assert [each.series for each in imported().runs] == ["Review/review/a", "Review/review/b"]


class TestTheRateLimit:
    def passes(self, past, cli, *options):
        results = []
        while not (results and results[-1]["complete"]):
            assert len(results) < 12
            past.new_hour()
            results.append(cli("import", "--json", *options, status=None).json)
            assert past.remaining > past.limit / 2
        return results

    def test_it_stops_in_good_order_and_says_when_to_go_on(self, past, imported):
        for cost in range(1, 21):
            past.run({"review": claude_log(cost)})
        past.limit = past.remaining = 100
        past.resets_at = 1_900_000_000
        done = imported(status=2)
        assert 5 < len(done.runs) < 20 and costs(done)[-1] == 20 and past.remaining > 50
        assert "again after 2030-03-17 17:47 UTC" in done.err and done.json["resume_at"] == "2030-03-17T17:47:00Z"
        assert imported(status=2).runs == done.runs

    def test_it_gets_past_any_number_of_jobs_without_an_agent(self, past, cli):
        past.run({"review": claude_log(1)}, at=past.start)
        for _ in range(50):
            past.run({"review": NO_AGENT}, at=past.start)
        past.run({"review": claude_log(2)}, at=past.start)
        past.limit = 100
        results = self.passes(past, cli)
        assert len(results) > 3 and (results[-1]["added"], results[-1]["ci_runs"], len(past.downloads)) == (2, 52, 52)
        assert list(Path.home().glob(".cache/ci-bench/import/*")) == []

    def test_without_its_bookmark_it_begins_with_what_it_had_not_reached(self, past, cli, imported):
        for cost in range(1, 41):
            past.run({"review": claude_log(cost)})
        past.limit = 100
        for _ in range(6):
            past.new_hour()
            done = imported(status=None)
            shutil.rmtree(Path.home() / ".cache", ignore_errors=True)
        assert costs(done) == list(range(1, 41)) and len(past.downloads) == 40

    def test_a_bookmark_does_not_outlive_its_history(self, past, cli, imported):
        for cost in range(1, 21):
            past.run({"review": claude_log(cost)})
        past.limit = past.remaining = 100
        imported(status=2)
        Path(HISTORY).unlink()
        past.limit = past.remaining = 1000
        assert len(imported().runs) == 20

    def test_a_ci_run_that_ends_between_two_passes_is_read(self, past, imported):
        for cost in range(1, 20):
            past.run({"review": claude_log(cost)})
        newest = past.run({"review": claude_log(20)}, status="in_progress")
        past.limit = past.remaining = 100
        assert imported(status=2).json["still_running"] == 1
        newest["status"] = "completed"
        past.limit = past.remaining = 1000
        done = imported()
        assert (len(done.runs), done.json["ci_runs"], done.json["still_running"]) == (20, 20, 0)

    def test_a_bookmark_is_for_one_history(self, past, cli, imported):
        for cost in range(1, 21):
            past.run({"review": claude_log(cost)})
        past.limit = past.remaining = 100
        imported(status=2)
        add("other.jsonl", [run(id=str(number)) for number in range(30)])
        past.limit = past.remaining = 1000
        assert cli("import", "--json", "--baseline", "other.jsonl").json["added_now"] == 20

    def test_githubs_own_refusal_stops_it_too(self, past, imported, no_pauses):
        older, _ = past.run({"review": claude_log(1)}), past.run({"review": claude_log(2)})
        past.faults[f"/runs/{older['id']}/"] = 429, {"message": "slow down"}, {"retry-after": 600}
        done = imported(status=2)
        assert costs(done) == [2] and done.json["resume_at"]

    def test_runs_are_saved_in_batches_as_it_goes(self, past, cli, github):
        for cost in range(1, 61):
            past.run({"review": claude_log(cost)})
        cli("import", "--baseline", github.history)
        assert len(github.stored()) == 60 and 3 <= int(git("-C", github.remote, "rev-list", "--all", "--count")) < 10

    def test_more_than_a_thousand_ci_runs_are_all_listed(self, past, imported):
        for index in range(1300):
            at = past.start + timedelta(seconds=index)
            past.run({"review": claude_log(1)} if index % 100 == 0 else {}, at=at, conclusion="skipped")
        for ci_run in past.runs[::100]:
            ci_run["conclusion"] = "success"
        done = imported()
        assert (len(done.runs), done.json["ci_runs"]) == (13, 1300)

    def test_a_workflow_or_a_job_that_names_no_agent_is_only_sampled(self, past, imported):
        past.workflow(MATRIX)
        for name in ("ci", "script"):
            past.workflow("jobs: {test: {steps: [run: make]}}", f".github/workflows/{name}.yml")
        for _ in range(10):
            past.run({"test": NO_AGENT}, path=".github/workflows/ci.yml")
            past.run({"test": claude_log(1)}, path=".github/workflows/script.yml")
            past.run({"review (a)": NO_AGENT, "lint": NO_AGENT})
        done = imported()
        assert (len(done.runs), len(past.downloads)) == (10, 3 + 10 + 10 + 3)
        assert sorted(done.json["passed_over"]) == ["ci.yml", "lint in review.yml"]
        assert imported("--workflow", "ci.yml").json["passed_over"] == []


class TestFaults:
    @pytest.mark.parametrize("elsewhere", [False, True], ids=["the same origin", "another port"])
    def test_the_token_follows_no_redirect(self, past, imported, elsewhere):
        past.run({"review": claude_log(1)}, artifacts={"session": {"s.jsonl": LOOPING.read_bytes()}})
        with serve(past.serve_storage) as url:
            past.storage = url if elsewhere else past.storage
            imported()
        assert len(past.downloads) == 2 and all(WRITE_TOKEN not in str(each.headers) for each in past.downloads)

    def test_a_moved_repository_is_not_followed(self, past, cli, github):
        past.faults["/actions/runs"] = 301, {}, {"Location": "/moved"}
        assert "new name" in cli("import", status=2).err
        assert "/moved" not in [each.path for each in github.requests]

    @pytest.mark.parametrize(
        ("part", "answer"),
        [
            ("/storage/", (403, {"message": f"{SIGNATURE} has expired"})),
            ("/storage/", (500, SIGNATURE.encode())),
            ("/storage/", (200, b"cut off", {"Content-Length": 100})),
            ("/storage/", (302, b"", {"Location": f"/storage/1?{SIGNATURE}"})),
            ("/logs", (302, b"", {"Location": f"nonsense://127.0.0.1/?{SIGNATURE}"})),
            ("/logs", (302, b"", {"Location": f"http://127.0.0.1:port/?{SIGNATURE}"})),
            ("/jobs", (200, {"jobs": [{"id": "x"}]})),
            ("/contents/", (502, b"<html>")),
            ("/pulls", (502, b"<html>")),
        ],
    )
    def test_what_fails_is_tried_again_and_the_signed_address_is_never_shown(
        self, past, imported, no_pauses, part, answer
    ):
        past.run({"review": claude_log(1)}, pull_request=3)
        past.faults[part] = answer
        done = imported("--debug", status=2)
        assert (done.runs, done.json["failed"]) == ([], 1) and "s1gnature" not in done.out + done.err
        past.faults.clear()
        assert [each.pull_request for each in imported().runs] == [3]

    @pytest.mark.parametrize("part", ["/logs", "/storage/"])
    def test_a_log_that_is_not_found_has_expired(self, past, imported, part):
        past.run({"review": claude_log(1)})
        past.faults[part] = 404, {"message": "Not Found"}
        assert imported().json["expired"] == 1

    def test_refused_logs_are_reported_and_soon_stop_it(self, past, imported):
        for cost in range(1, 11):
            past.run({"review": claude_log(cost)})
        past.faults["/logs"] = 403, {"message": "Resource not accessible by integration"}
        done = imported(status=2)
        assert "HTTP 403" in done.err and "`actions: read`" in done.err
        assert (done.json["failed"], done.json["expired"]) == (5, 0)
        past.faults.clear()
        assert len(imported().runs) == 10

    def test_after_a_kill_it_goes_on_from_its_last_batch(self, past, imported, github):
        for cost in range(1, 41):
            past.run({"review": claude_log(cost)})
        answer = github.interfere
        github.interfere = lambda request: process.kill() if len(past.downloads) == 30 else answer(request)
        with subprocess.Popen([sys.executable, "-m", "ci_bench", "import"]) as process:
            assert process.wait() != 0
        github.interfere = answer
        done = imported()
        assert costs(done) == list(range(1, 41)) and done.json["added_now"] <= 15


def test_a_large_artifact_is_counted_until_it_is_named(past, imported, monkeypatch):
    monkeypatch.setattr("ci_bench.core.size_limits.UNNAMED_ARTIFACT_BYTES", -1)
    past.run({"review": NO_AGENT}, artifacts={"claude": EXECUTION_FILE})
    done = imported()
    assert (done.runs, done.json["too_large"]) == ([], 1)
    assert costs(imported("--artifact", "claude")) == [WHOLE.cost_usd]


def test_a_job_whose_agent_is_seldom_triggered_is_not_passed_over(past, imported):
    past.workflow("name: Review\njobs: {review: {steps: [run: make]}}")
    past.run({"review": claude_log(1)})
    for _ in range(4):
        past.run({"review": step("anthropics/claude-code-action@v1", "No trigger found")})
    assert costs(imported()) == [1]
