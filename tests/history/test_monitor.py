"""Against the recorded answers of a real Agent Monitor, served on loopback."""

import json
import threading

import pytest

from ci_bench.core.errors import HistoryError
from ci_bench.history import open_monitor
from ci_bench.history.store import Query
from tests.support.data import NORMAL, ROOT, read_lines
from tests.support.http import serve


def recorded(name):
    return json.loads((ROOT / f"tests/monitor/{name}.json").read_bytes())


SESSIONS = {session["id"]: session for session in recorded("expected")["sessions"]}
PLAIN = "00000006-0000-4000-8000-000000000006"


class Monitor:
    def __init__(self):
        self.rows, self.token, self.fault = recorded("sessions-all")["sessions"], None, lambda request: None
        self.at_once = self.most_at_once = 0
        self.lock, self.overlapped, self.closed = threading.Lock(), threading.Event(), threading.Event()
        self.awaits_overlap = False

    def __call__(self, request):
        with self.lock:
            self.at_once += 1
            self.most_at_once = max(self.most_at_once, self.at_once)
            if self.at_once > 1:
                self.overlapped.set()
        if self.awaits_overlap and "/cost/" in request.path and "s449" not in request.path:  # that is asked alone
            self.overlapped.wait(10)
        with self.lock:
            self.at_once -= 1
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return 401, recorded("401")
        return self.fault(request) or self.answer(request)

    def answer(self, request):
        match request.path.split("/")[2:]:
            case ["sessions"]:
                rows = [row for row in self.rows if request.query.get("cwd") in (None, row["cwd"])]
                return 200, {
                    "sessions": rows[int(request.query.get("offset", 0)) :][: int(request.query["limit"])],
                    "total": len(rows),
                }
            case (
                ["pricing", "cost" as kind, id]
                | ["sessions", id, "stats" as kind]
                | ["workflows" as kind, "session", id]
            ):
                return 200, recorded(
                    f"{kind.replace('workflows', 'workflow')}-{SESSIONS.get(id, SESSIONS[PLAIN])['label']}"
                )
        return 404, recorded("404-no-such-route")


@pytest.fixture
def monitor(no_pauses):
    server = Monitor()
    with serve(server) as server.url:
        yield server
        server.closed.set()


@pytest.mark.parametrize("session", SESSIONS.values(), ids=lambda session: session["label"])
def test_figures(cli, monitor, session, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("baseline: {min_runs: 50}", encoding="utf-8")
    run = cli("check", session["id"], "--monitor", monitor.url, "--json").json["runs"][0]["run"]
    server, seeded = session["server"], session["seeded"]
    assert (run["cost_usd"], run["total_tokens"]) == (server["cost"] or None, server["total_tokens"] or None)
    assert (run["tool_calls"], run["subagents"]) == (server["tool_calls"], server["subagents"])
    assert (run["depth"], run["distinct_tools"]) == (seeded["depth"], seeded["distinct_tools"])
    assert session["label"] not in json.dumps(run)  # a session's name is its prompt


def test_latest_goes_by_start_time_and_running_sessions_are_no_baseline(cli, monitor):
    monitor.rows.reverse()
    [judged] = cli("check", "--monitor", monitor.url, "--json").json["runs"]
    assert SESSIONS[judged["run"]["id"]]["label"] == "hooks-active"
    assert (judged["metrics"]["tool_calls"]["n"], judged["metrics"]["cost_usd"]["n"]) == (10, 8)


def test_a_large_server_is_paged_and_asked_in_bounded_parallel(cli, monitor):
    [row] = (row for row in monitor.rows if row["id"] == PLAIN)
    monitor.rows = [
        row | {"id": f"s{n}", "started_at": f"2026-12-25T{n // 60:02}:{n % 60:02}:00Z", "cwd": f"/{n % 45}"}
        for n in range(450)
    ]
    monitor.awaits_overlap = True
    [judged] = cli("check", "latest", "--monitor", monitor.url, "--json").json["runs"]
    assert (judged["run"]["id"], judged["baseline"]["n"]) == ("s449", 200) and 1 < monitor.most_at_once <= 8
    assert cli("check", "--monitor", monitor.url, "--monitor-cwd", "/3", "--json").json["runs"][0]["baseline"]["n"] == 9


def test_recording_and_the_warning_on_mixed_sources(cli, monitor, tmp_path):
    assert [cli("record", "--monitor", monitor.url, "--json").json["added"] for _ in range(2)] == [11, 0]
    assert 0 not in [line.get("cost_usd") for line in read_lines(tmp_path / ".ci-bench/history.jsonl")]
    for baseline in ([], ["--monitor", monitor.url]):
        assert "counted differently" in cli("check", NORMAL, *baseline).out
    assert "counted differently" not in cli("check", PLAIN).out


def test_the_token(cli, action, monitor, monkeypatch):
    monitor.token = "s3cret"
    assert "CI_BENCH_MONITOR_TOKEN" in cli("check", "--monitor", monitor.url, status=2).err
    assert action(session=PLAIN, monitor_url=monitor.url, monitor_token="s3cret").outputs["cost-usd"] == "0.1453"
    monkeypatch.setenv("CI_BENCH_MONITOR_TOKEN", "s3cret")
    assert "s3cret" not in str(cli("check", "--monitor", monitor.url))


def test_passing_faults_are_retried_and_a_deleted_session_is_skipped(cli, monitor):
    faults = {"/api/sessions": (503, b""), f"/api/pricing/cost/{PLAIN}": (404, recorded("404-cost"))}
    monitor.fault = lambda request: faults.pop(request.path, None)
    assert cli("record", "--monitor", monitor.url, "--json").json["added"] == 10


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        ((403, recorded("403")), "add 127.0.0.1 to DASHBOARD_ALLOWED_HOSTS"),
        ((404, recorded("404-no-such-route")), "check that the URL"),
        ((502, b"<html>Bad gateway</html>"), "server error (HTTP 502)"),
        ((200, b"<html>Sign in</html>"), "HTML"),
        ((200, {"sessions": 3}), "runs version 2"),
        ((200, {"sessions": [], "total": 0}), "no sessions yet"),
        (None, "timed out"),
    ],
)
def test_faults_say_what_to_do(cli, monitor, answer, advice):
    def stall(request):
        monitor.closed.wait(10)

    monitor.fault = lambda request: answer or stall(request)
    assert advice in cli("check", "--monitor", monitor.url, "--monitor-timeout", 10 if answer else 0.05, status=2).err


def test_an_unknown_id(cli, monitor):
    assert "give the id in full" in cli("check", "00000006", "--monitor", monitor.url, status=2).err


@pytest.mark.parametrize(
    ("status", "cause"),
    [(502, "had a server error (HTTP 502)"), (429, "applied a rate limit"), (408, "timed out"), (200, "unknown form")],
)
def test_a_failure_has_a_cause_without_the_url(monitor, status, cause):
    monitor.fault = lambda request: (status, b"<html>")
    with open_monitor(monitor.url, None) as history, pytest.raises(HistoryError) as raised:
        history.read(Query())
    assert raised.value.cause.endswith(cause) and "127.0.0.1" not in raised.value.cause


@pytest.mark.parametrize(
    ("events", "outcome"),
    [
        ({"UserPromptSubmit": 1, "Stop": 1}, "ok"),
        ({"UserPromptSubmit": 1, "PreToolUse": 3}, "incomplete"),
        ({"UserPromptSubmit": 1, "APIError": 1}, "error"),
        ({"UserPromptSubmit": 2, "Stop": 1}, None),
        ({"Stop": 4}, None),
    ],
    ids=["answered", "killed or at its turn limit", "refused", "partly answered", "imported"],
)
def test_a_completed_session_is_ok_only_if_its_events_show_that(cli, monitor, events, outcome):
    counts = [{"event_type": name, "count": count} for name, count in events.items()]
    stats = recorded("stats-hooks-plain") | {"events_by_type": counts}
    monitor.fault = lambda request: (200, stats) if request.path.endswith(f"{PLAIN}/stats") else None
    report = cli("check", PLAIN, "--monitor", monitor.url, "--json").json
    assert report["runs"][0]["run"]["outcome"] == outcome
