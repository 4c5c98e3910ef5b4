"""GitHub Agentic Workflows: the firewall's log of model requests, and its totals. It is a proxy for other agents."""

import re
from collections.abc import Mapping
from pathlib import Path

from ci_bench.agents.agent import Agent, SessionHeader
from ci_bench.core.session import Note
from ci_bench.parsing.reader import Format, Source
from ci_bench.parsing.values import Record, starts_with

_TOKEN_FIELDS = frozenset(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"))
_REQUEST_FIELDS = _TOKEN_FIELDS | {"request_id", "provider", "path", "status", "streaming", "response_bytes"}
_TOTALS_FIELDS = _TOKEN_FIELDS | {"effective_tokens", "ai_credits", "primary_model", "provider"}
# Two further jobs check the agent's output. Only the path shows that a file is theirs.
_SIDE_JOB_PATHS: dict[Note, str] = {
    "detection_job": r"detection(/token_usage|_usage|/sandbox/.+/token-usage)\.json[^/]*$",
    "evals_job": r"evals[/_]token_usage\.json[^/]*$",
}


def side_job_notes(path: Path | None) -> set[Note]:
    return {note for note, pattern in _SIDE_JOB_PATHS.items() if path and re.search(pattern, path.as_posix())}


def _is_request(record: Record, source: Source) -> bool:
    """Early versions name no schema, and nor does a request of the job `evals` that bypasses the firewall."""
    if record.keys() & {"ai_credits", "input_tokens_include_cache"} and "evals_job" in side_job_notes(source.path):
        return True
    return starts_with(record.get("_schema"), "token-usage/") or record.keys() >= _REQUEST_FIELDS


def _is_totals(record: Record, source: Source) -> bool:
    """Any step log may have the four token fields, so a record with only those counts only in `agent_usage.*`."""
    if "ai_credits" in record and "premium_requests" in record:
        return True
    if not record.keys() >= _TOKEN_FIELDS:
        return False
    if "ambient_context" in record or ("ai_credits" in record and "primary_model" in record):
        return True
    return record.keys() <= _TOTALS_FIELDS and source.path is not None and source.path.stem == "agent_usage"


def _parse_header(record: Record, path: Path, workspace: Path) -> SessionHeader | None:
    """The log names no workspace. Every job writes to the same path, so a runner can serve only one at a time."""
    if "request_id" not in record:
        return None
    return SessionHeader(str(record["request_id"]), is_in_workspace=True)


def _find_firewall_logs(environ: Mapping[str, str], workspace: Path) -> list[Path]:
    """Returns the log's possible paths if this is an agentic workflow, which is compiled to NAME.lock.yml."""
    if ".lock.yml@" not in environ.get("GITHUB_WORKFLOW_REF", ""):
        return []
    sandbox = Path(environ.get("GH_AW_TMP_DIR", "").strip() or "/tmp/gh-aw", "sandbox")
    folders = ("firewall/logs", "firewall/audit", "firewall-audit-logs")
    return [sandbox / folder / "api-proxy-logs/token-usage.jsonl" for folder in folders]


AGENT = Agent(
    name="gh-aw",
    title="GitHub Agentic Workflows",
    formats=(
        Format("gh-aw-token-usage", "agents.gh_aw.reader.FirewallLogReader", _is_request),
        Format("gh-aw-agent-usage", "agents.gh_aw.reader.FirewallTotalsReader", _is_totals),
    ),
    parse_header=_parse_header,
    find_proxy_logs=_find_firewall_logs,
)
