"""A running Agent Monitor server as a read-only history."""

import json
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote

import httpx

from ci_bench.core import parse
from ci_bench.core.errors import HistoryError
from ci_bench.core.http import Attempt, new_client, send_with_retries
from ci_bench.core.progress import Progress
from ci_bench.core.run import STILL_RUNNING, TOKEN_KINDS, UNIX_EPOCH, Outcome, Run
from ci_bench.core.text import clean, without_secrets
from ci_bench.history.run_lines import to_run
from ci_bench.history.store import History, Query

_Json = dict[str, Any]

_SERVER = "the Agent Monitor server"  # its name in a public comment, which must not show the URL
_PARALLEL_REQUESTS = 8
_PAGE_ROWS = 200
_MAX_LISTED_TOOLS = 15  # `tools_used` stops here
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_OUTCOMES: dict[str, Outcome] = {"error": "error", "abandoned": "incomplete"}


class _SessionNotFound(HistoryError):
    """The server has no such session."""


class MonitorClient:
    """Fetches JSON from the server, and turns its failures into HistoryErrors."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self.name = f"Agent Monitor at {without_secrets(url).partition('?')[0]}"
        self._has_token = bool(token)
        if "://" not in url:
            url = f"http://{url}"
        try:
            self._client = new_client(url.rstrip("/").removesuffix("/api"), token, timeout)
        except ValueError as error:
            raise HistoryError(f"{self.name}: {error}", "the settings for Agent Monitor are not valid") from None

    def close(self) -> None:
        self._client.close()

    def get(self, path: str, **parameters: str | int) -> Any:
        response = send_with_retries(partial(self._client.get, path, params=parameters or None), _pause_after)
        if isinstance(response, httpx.HTTPError):
            reason, detail = _describe_http_error(response)
            message = f"{self.name} {reason} ({detail}); check the URL, and that the server is running"
            raise HistoryError(message, f"{_SERVER} {reason}")
        try:
            body = response.json()
        except (ValueError, RecursionError):
            body = None
        if response.is_success and isinstance(body, dict):
            return body

        error = body.get("error") if isinstance(body, dict) else None
        error_code = error.get("code") if isinstance(error, dict) else None
        is_unknown_route = error_code == "ENOTFOUND" or path == "/api/sessions"
        if response.status_code == 404 and error and not is_unknown_route:
            message = f"{self.name} has no such session (HTTP 404); give the id in full"
            raise _SessionNotFound(message, f"{_SERVER} has no such session")
        cause = f"{_SERVER} {_describe_status(response.status_code)}"
        raise HistoryError(f"{self.name} {self._describe_problem(response, error_code, body)}", cause)

    def _describe_problem(self, response: httpx.Response, error_code: object, body: object) -> str:
        status = response.status_code
        if status == 401:
            problem = "refused the token" if self._has_token else "needs a token"
            return (
                f"{problem} (HTTP 401); put the server's DASHBOARD_TOKEN in CI_BENCH_MONITOR_TOKEN, "
                "or in the Action's `monitor-token`"
            )
        if status == 403 and error_code == "EBADHOST":
            return f"refused the Host name (HTTP 403); add {response.url.host} to DASHBOARD_ALLOWED_HOSTS on the server"
        if status in _TRANSIENT_STATUSES or status >= 500:
            return f"{_describe_status(status)}; try again later, or read the log of the server or its proxy"
        answer = "with HTML or other text, not JSON" if body is None else "in a form that ci-bench does not know"
        return (
            f"answered {answer} (HTTP {status}); check that the URL is the server's own, such as "
            "http://127.0.0.1:4820, and read the log of the server or its proxy"
        )


class MonitorHistory(History):
    has_places = False

    def __init__(self, client: MonitorClient, cwd: str | None, progress: Progress) -> None:
        super().__init__(client.name)
        self._client, self._cwd, self._progress = client, cwd, progress
        self._runs: dict[str, Run] = {}
        self._deleted: set[str] = set()

    def __exit__(self, *exception: object) -> None:
        self._client.close()

    def _read(self, query: Query) -> list[Run]:
        """The server knows no jobs, so its sessions belong to whichever is asked for."""
        with self._malformed_answer_errors():
            rows = [row for row in self._rows if query.id in (None, row["id"])]
            while True:  # a session can turn out to be deleted, and an older one then takes its place
                present = [row for row in rows if row["id"] not in self._deleted]
                wanted = present[-query.last :] if query.last else present
                missing = [row for row in wanted if row["id"] not in self._runs]
                if not missing:
                    return [self._runs[row["id"]] for row in wanted]
                self._fetch_runs(missing)

    def _fetch_runs(self, rows: list[_Json]) -> None:
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            runs = self._progress(pool.map(self._fetch_run, rows), len(rows), "Asking Agent Monitor")
            for run, row in zip(runs, rows, strict=True):
                if run is None:
                    self._deleted.add(row["id"])
                else:
                    self._runs[row["id"]] = run

    @contextmanager
    def _malformed_answer_errors(self) -> Iterator[None]:
        try:
            yield
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise HistoryError(
                f"{self.name} answered in an unknown form; check the URL, and that it runs version 2",
                f"{_SERVER} answered in an unknown form",
            ) from error

    @cached_property
    def _rows(self) -> list[_Json]:
        """The sessions, sorted by start. All must be listed, since the server sorts them by their last activity."""
        rows = [row for row in self._fetch_all_pages() if self._cwd in (None, row.get("cwd"))]
        if not rows and self._cwd:
            message = f"{self.name} has no sessions in that working directory; give its exact path"
            raise HistoryError(message, f"{_SERVER} has no sessions in that working directory")
        if not rows:
            message = f"{self.name} has no sessions yet; run an agent, or import some"
            raise HistoryError(message, f"{_SERVER} has no sessions yet")
        return sorted(rows, key=lambda row: (parse.time_or_none(row.get("started_at")) or UNIX_EPOCH, row["id"]))

    def _fetch_all_pages(self) -> list[_Json]:
        by_id: dict[str, _Json] = {}
        in_folder = {"cwd": self._cwd} if self._cwd else {}
        offset = 0
        while True:
            page = self._client.get("/api/sessions", limit=_PAGE_ROWS, offset=offset, **in_folder)
            has_new_rows = any(row["id"] not in by_id for row in page["sessions"])
            by_id |= {row["id"]: row for row in page["sessions"]}
            offset += len(page["sessions"])
            if not has_new_rows or offset >= page["total"]:
                return list(by_id.values())

    def _fetch_run(self, row: _Json) -> Run | None:
        session = quote(row["id"], safe="")
        try:
            spend = _parse_spend(self._client.get(f"/api/pricing/cost/{session}"))
            stats = self._client.get(f"/api/sessions/{session}/stats")
            activity = self._fetch_activity(row, stats, session)
        except _SessionNotFound:
            return None  # deleted since it was listed
        notes = spend.pop("notes", [])
        if row.get("status") == "active":
            notes.append(STILL_RUNNING)
        about = {
            "id": row["id"],
            "agent": {"claude": "claude-code"}.get(row.get("provider", ""), row.get("provider")),
            "model": row.get("model"),
            "started_at": row.get("started_at"),
            "duration_ms": parse.elapsed_ms(row.get("started_at"), row.get("ended_at")),
            "outcome": _infer_outcome(row, stats, has_spent=bool(spend)),
            "counted_by": "agent-monitor",
            "notes": notes or None,
        }
        return to_run(about | spend | activity)

    def _fetch_activity(self, row: _Json, stats: _Json, session: str) -> _Json:
        event = _tool_call_event(row)
        subagents = max(0, stats["agents"]["subagent"] - stats["agents"].get("compaction", 0))
        distinct, depth = len(stats["tools_used"]), min(subagents, 1)
        if subagents > 1 or distinct >= _MAX_LISTED_TOOLS:  # only then is this large answer needed
            workflow = self._client.get(f"/api/workflows/session/{session}")
            distinct = len({each["tool_name"] for each in workflow["toolTimeline"]} - {None})
            depth = max(depth, _tree_height(workflow["tree"]) - 1)
        calls = sum(each["count"] for each in stats["events_by_type"] if each["event_type"] == event)
        return {"tool_calls": calls, "distinct_tools": distinct, "subagents": subagents, "depth": depth}


def _infer_outcome(row: _Json, stats: _Json, *, has_spent: bool) -> Outcome | None:
    """The server calls a session completed however it ended. Only its events can show that it answered its prompts."""
    if row.get("status") in _OUTCOMES:
        return _OUTCOMES[row["status"]]
    events = Counter({each["event_type"]: each["count"] for each in stats["events_by_type"]})
    prompts = events["UserPromptSubmit"] + events["codex_user_message"]  # an imported transcript has none
    answers = events["Stop"] + events["codex_task_complete"]
    has_failed = events["APIError"] or events["StopFailure"]
    if has_failed and not (has_spent and answers):
        return "error"
    if prompts and not answers and row.get("status") == "completed":
        return "incomplete"
    return "ok" if 0 < prompts <= answers else None


def _tool_call_event(row: _Json) -> str:
    """The server stores events, not calls. Which event marks a call depends on how the session reached it."""
    if row.get("provider") == "codex":
        return "codex_tool_call"
    if json.loads(row.get("metadata") or "{}").get("imported"):
        return "PostToolUse"
    return "PreToolUse"


def _parse_spend(cost: _Json) -> _Json:
    """The server says $0 for a transcript that it cannot open, and for a model that it cannot price."""
    tokens: _Json = {
        kind: sum(round(parse.number(row.get(kind) or 0)) for row in cost["breakdown"]) for kind in TOKEN_KINDS
    }
    if not any(tokens.values()):
        return {}
    if cost.get("unpriced_models") or not cost["total_cost"]:
        return tokens | {"notes": ["monitor_no_price"]}
    return tokens | {"cost_usd": cost["total_cost"], "cost_source": "agent-monitor"}


def _tree_height(agents: list[_Json]) -> int:
    """Returns how many levels a tree of agents has. The server lists a compaction as a subagent too."""
    real = (agent for agent in agents if agent.get("subagent_type") != "compaction")
    return max((1 + _tree_height(agent.get("children") or []) for agent in real), default=0)


def _pause_after(attempt: Attempt, tries: int) -> float | None:
    if isinstance(attempt, httpx.HTTPError) or attempt.status_code in _TRANSIENT_STATUSES:
        return 0.3 * tries
    return None


def _describe_http_error(error: httpx.HTTPError) -> tuple[str, str]:
    """Returns the reason in our own words, and in the library's."""
    if isinstance(error, httpx.LocalProtocolError):  # its message can quote the header that holds the token
        return "cannot be reached", type(error).__name__
    detail = clean(str(error), 200) or type(error).__name__
    if isinstance(error, httpx.TimeoutException):
        return "timed out", detail
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        return "has a certificate that cannot be verified", detail
    if isinstance(error, httpx.ReadError | httpx.WriteError | httpx.RemoteProtocolError):
        return "dropped the connection", detail
    return "cannot be reached", detail


def _describe_status(status: int) -> str:
    if status in (401, 403):
        return "refused access"
    if status == 408:
        return "timed out"
    if status == 429:
        return "applied a rate limit"
    if status >= 500:
        return f"had a server error (HTTP {status})"
    return "answered in an unknown form"
