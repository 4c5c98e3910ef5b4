from collections.abc import Mapping
from pathlib import Path

from ci_bench.agents.agent import Owner
from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, starts_with

_GH_AW_TOKENS = frozenset(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"))
_GH_AW_REQUEST = _GH_AW_TOKENS | {"request_id", "provider", "path", "status", "streaming", "response_bytes"}
_GH_AW_TOTALS = _GH_AW_TOKENS | {"effective_tokens", "ai_credits", "primary_model", "provider"}


def is_gh_aw_request(record: Record, source: Source) -> bool:
    """Early versions name no schema."""
    return starts_with(record.get("_schema"), "token-usage/") or record.keys() >= _GH_AW_REQUEST


def is_gh_aw_totals(record: Record, source: Source) -> bool:
    """Any step log may have the four token fields, so with only those, the file's name must show it."""
    if "ai_credits" in record and "premium_requests" in record:
        return True
    if not record.keys() >= _GH_AW_TOKENS:
        return False
    if "ambient_context" in record or ("ai_credits" in record and "primary_model" in record):
        return True
    return record.keys() <= _GH_AW_TOTALS and source.path is not None and source.path.stem == "agent_usage"


def gh_aw_owner(record: Record, path: Path, workspace: Path) -> Owner | None:
    """The log names no folder. Its place is the same for every job, so a runner can serve only one at a time."""
    if "request_id" not in record:
        return None
    return Owner(str(record["request_id"]), is_in_the_workspace=True)


def gh_aw_logs(environ: Mapping[str, str]) -> list[Path]:
    """The places of the firewall's log, if this is an agentic workflow. Those are compiled to NAME.lock.yml."""
    if ".lock.yml@" not in environ.get("GITHUB_WORKFLOW_REF", ""):
        return []
    sandbox = Path(environ.get("GH_AW_TMP_DIR", "").strip() or "/tmp/gh-aw", "sandbox")
    folders = ("firewall/logs", "firewall/audit", "firewall-audit-logs")
    return [sandbox / folder / "api-proxy-logs/token-usage.jsonl" for folder in folders]
