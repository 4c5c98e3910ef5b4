"""The `guard` command, which runs an agent's command under the guard."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import click
from msgspec import structs

from ci_bench.check.label import Label
from ci_bench.check.output import message
from ci_bench.check.output.run_notes import GUARD_GAP_NOTES
from ci_bench.cli import Command, options
from ci_bench.config.files import ThresholdsSource
from ci_bench.core.errors import HistoryError
from ci_bench.core.place import Place
from ci_bench.guard.launch import run_unwatched, run_watched
from ci_bench.guard.messages import announcement, describe_stop, gap_warnings, refusal_message, why_unguardable
from ci_bench.guard.prepare import prepare_guard
from ci_bench.guard.tracking import GuardPlan
from ci_bench.guard.watch import write_record
from ci_bench.history.store import History, UnopenedHistory
from ci_bench.reading.guard_records import GuardRecord, delete_if_only_record, new_record_path, records_folder

log = logging.getLogger(__name__)

_EXIT_STOPPED = 1
_EXIT_CANNOT_RUN, _EXIT_NOT_FOUND, _EXIT_SIGNAL_BASE = 126, 127, 128  # as in a shell


@click.command(
    "guard",
    cls=Command,
    everyday=("--limit", "--series", "--baseline"),
    context_settings={"allow_interspersed_args": False},
)
@click.argument("agent", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--limit", metavar="USD", callback=options.parse_usd, help="Stop at this cost, not the learned stop limit."
)
@options.baseline
@options.thresholds
@options.thresholds_ref
@options.place_before_run
@options.monitor
@click.option("--model", metavar="NAME", help="The model whose prices apply, if the agent names none.")
@click.option("--accept", is_flag=True, help="Lift the learned stop limit and the pull request's budget.")
def command(
    agent: tuple[str, ...],
    limit: float | None,
    baseline: str,
    thresholds: ThresholdsSource,
    thresholds_ref: str | None,
    place: Place,
    monitor: options.MonitorOptions,
    model: str | None,
    accept: bool,
) -> None:
    """Run an agent's command, and stop the agent if it loops or costs too much.

    The command keeps its own input, output, signals and exit status. The status is 1 if the guard stopped the agent,
    or did not start it because a budget is spent. A later `check` in the same folder reports that too.

    Example: ci-bench guard --limit 5 -- claude -p "Review this change"
    """
    thresholds = options.thresholds_at_ref(thresholds, thresholds_ref)
    with _open_history(baseline, monitor) as history:
        plan, briefing = prepare_guard(
            place,
            thresholds,
            history,
            label=Label("on" if accept else "off"),
            limit_usd=limit,
            model=model,
            refuses_wrong_thresholds=True,  # no check may follow to report them
        )
    os.environ.pop("CI_BENCH_BASELINE_TOKEN", None)  # the agent must not get it
    plan = structs.replace(plan, output=os.path.realpath("/dev/stdout"))
    record_path = new_record_path(records_folder(os.environ))
    if briefing.spent_budgets:
        write_record(record_path, plan.unwatched_record(has_refused=True))
        log.error("%s", refusal_message(briefing, message.ACCEPT_IN_GUARD))
        raise SystemExit(_EXIT_STOPPED)

    for warning in gap_warnings(briefing):
        log.warning("%s", warning)
    cause = why_unguardable(agent, os.environ)
    if cause:
        log.warning("This agent cannot be guarded: %s. A later `check` still applies the caps.", cause)
    else:
        log.info("%s", announcement(briefing))
    status, record = _run(agent, plan, record_path)
    _report_outcome(record, record_path)
    if record.stopped:
        raise SystemExit(_EXIT_STOPPED)
    raise SystemExit(_EXIT_SIGNAL_BASE - status if status < 0 else status)


def _open_history(baseline: str, monitor: options.MonitorOptions) -> History:
    try:
        return monitor.open() or options.history_at(baseline)
    except HistoryError as error:
        return UnopenedHistory(error)


def _run(agent: Sequence[str], plan: GuardPlan, record_path: Path) -> tuple[int, GuardRecord]:
    try:
        if "guard_unsupported" not in plan.gaps:
            return run_watched(agent, os.environ, plan, record_path)
        write_record(record_path, plan.unwatched_record())
        return run_unwatched(agent), plan.unwatched_record()
    except OSError as error:
        delete_if_only_record(record_path)
        log.error("%s cannot be started (%s); check the command after --", agent[0], error.strerror)
        raise SystemExit(_EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else _EXIT_CANNOT_RUN) from None


def _report_outcome(record: GuardRecord, record_path: Path) -> None:
    new_gaps = set().union(*record.sessions.values())
    if record.ended_at is None:
        new_gaps.add("guard_died")
    elif not record.sessions and "guard_unsupported" not in record.gaps:
        new_gaps.add("guard_no_session")
    for gap in sorted(new_gaps):
        log.warning("%s", GUARD_GAP_NOTES[gap])
    for run in record.stopped.values():
        log.error("%s", describe_stop(run, message.ACCEPT_IN_GUARD))
    if not (new_gaps or record.gaps or record.stopped):
        delete_if_only_record(record_path)
