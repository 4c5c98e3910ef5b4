"""`mode: guard`: refuses the agent, or leaves a watcher behind for it."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from msgspec import structs

from ci_bench.action.outputs import as_output
from ci_bench.errors import CiBenchError
from ci_bench.github import runner
from ci_bench.guarding import records
from ci_bench.guarding.detached import end_watchers, start_watcher
from ci_bench.guarding.plan import Plan
from ci_bench.model.guard import Briefing, GuardRecord
from ci_bench.render import budgets, files, guard, markdown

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
    runner.annotate("error", guard.refusal(briefing, how_to_accept))
    _set_outputs(environ, briefing, verdict)
    if environ.get("GITHUB_STEP_SUMMARY"):
        summary = markdown.refusal(verdict, guard.why_refused(briefing, how_to_accept))
        with suppress(CiBenchError):  # an error would let the agent start
            files.write(Path(environ["GITHUB_STEP_SUMMARY"]), summary, append=True)


def watch(environ: Mapping[str, str], record_path: Path, plan: Plan, briefing: Briefing) -> None:
    if "guard_unsupported" in plan.gaps:
        records.write_record(record_path, plan.unwatched_record())
    elif not start_watcher(plan, record_path, environ):
        briefing = structs.replace(briefing, gaps=briefing.gaps | {"guard_died"})

    for warning in guard.gaps(briefing) + [f"{each.text} {guard.NOT_ENFORCED}" for each in briefing.spent_budgets]:
        log.warning("%s", warning)
    log.info("%s", guard.announcement(briefing))
    _set_outputs(environ, briefing, guard.verdict(briefing))


def _set_outputs(environ: Mapping[str, str], briefing: Briefing, verdict: str) -> None:
    limit = briefing.limits.usd
    limit_usd = as_output(round(limit.value, 4) or limit.value) if limit else ""
    runner.set_outputs(environ, {"status": briefing.status, "verdict": verdict, "limit-usd": limit_usd})
