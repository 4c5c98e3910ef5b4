"""`mode: guard`: refuses the agent, or leaves a watcher behind for it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from ci_bench.action.outputs import as_output
from ci_bench.check import budgets
from ci_bench.check.output import markdown
from ci_bench.core import files
from ci_bench.core.errors import CiBenchError
from ci_bench.github import runner
from ci_bench.guard import records
from ci_bench.guard.launch import end_watchers, start_watcher
from ci_bench.guard.limits import Briefing
from ci_bench.guard.messages import NOT_ENFORCED, announcement, gaps, refusal, verdict, why_refused
from ci_bench.guard.plan import Plan
from ci_bench.reading.guard_records import GuardRecord

log = logging.getLogger(__name__)


def begin_record(environ: Mapping[str, str]) -> Path:
    """If the step gets no further, the record tells the check that the guard has died."""
    folder = records.records_folder(environ)
    end_watchers(folder)  # an earlier step's limits are not this agent's
    path = records.new_record_path(folder)
    records.write_record(path, GuardRecord(began_at=datetime.now(UTC)))
    (folder / records.STARTING).unlink(missing_ok=True)
    return path


def refuse(environ: Mapping[str, str], record_path: Path, plan: Plan, briefing: Briefing, how_to_accept: str) -> None:
    records.write_record(record_path, plan.unwatched_record(has_refused=True))
    verdict = budgets.refusal(briefing.spent_budgets)
    runner.annotate("error", refusal(briefing, how_to_accept))
    _set_outputs(environ, briefing, verdict)
    if environ.get("GITHUB_STEP_SUMMARY"):
        summary = markdown.refusal(verdict, why_refused(briefing, how_to_accept))
        with suppress(CiBenchError):  # an error would let the agent start
            files.write_output(Path(environ["GITHUB_STEP_SUMMARY"]), summary, append=True)


def watch(environ: Mapping[str, str], record_path: Path, plan: Plan, briefing: Briefing) -> None:
    if "guard_unsupported" in plan.gaps:
        records.write_record(record_path, plan.unwatched_record())
    elif not start_watcher(plan, record_path, environ):
        briefing = structs.replace(briefing, gaps=briefing.gaps | {"guard_died"})

    for warning in gaps(briefing) + [f"{each.text} {NOT_ENFORCED}" for each in briefing.spent_budgets]:
        log.warning("%s", warning)
    log.info("%s", announcement(briefing))
    _set_outputs(environ, briefing, verdict(briefing))


def _set_outputs(environ: Mapping[str, str], briefing: Briefing, verdict: str) -> None:
    limit = briefing.limits.usd
    limit_usd = as_output(round(limit.value, 4) or limit.value) if limit else ""
    runner.set_outputs(environ, {"status": briefing.status, "verdict": verdict, "limit-usd": limit_usd})
