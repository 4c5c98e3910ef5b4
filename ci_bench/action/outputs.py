"""Writes what a step leaves on the runner: its log, its outputs and an annotation."""

import logging
import secrets
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from ci_bench.check import budgets
from ci_bench.check.output import terminal, wording
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.verdict import COULD_NOT_JUDGE, NO_AGENT
from ci_bench.check.pipeline import Decision
from ci_bench.check.report import Report
from ci_bench.core import console, size_limits
from ci_bench.core.errors import CiBenchError, safe_traceback
from ci_bench.core.files import write_output
from ci_bench.core.run import Run, metric_values
from ci_bench.core.text import counted, escape_command_message, for_log
from ci_bench.guard.prepare import GuardBriefing
from ci_bench.history.run_lines import encode
from ci_bench.reading.discovery import Discovery
from ci_bench.reading.sources import AGENT_NOT_STARTED, NO_AGENT_RAN, NO_SESSION_FOUND, discovery_notes, pack_run_output

log = logging.getLogger(__name__)

CANCELLED = "cancelled"  # a job's status, a run's `stopped_by`, and the output `run` of such a job if it has no run

_MAX_OUTPUT_CHARS = 120_000  # `run` comes back as an environment variable, and Linux takes 128 KiB for one
# The metrics that are step outputs, and how the figures of several runs become one.
_COMBINED_BY: dict[str, Callable[[list[float]], float]] = {
    "cost_usd": sum,
    "total_tokens": sum,
    "tool_calls": sum,
    "complexity": max,
}


class AnnotationHandler(logging.Handler):
    """Prints warnings as annotations, and other records as plain log lines."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            annotate("warning", record.getMessage())
        else:
            print(for_log(record.getMessage()), flush=True)


def annotate(level: str, message: str) -> None:
    print(f"::{level} title=ci-bench::{escape_command_message(message[:4000])}", flush=True)


def error_files(environ: Mapping[str, str]) -> OutputFiles:
    """Reads the environment itself, because the error may be that the inputs cannot be parsed."""
    junit, summary = environ.get("CI_BENCH_JUNIT", "").strip(), environ.get("GITHUB_STEP_SUMMARY")
    return OutputFiles(
        junit=Path(junit).absolute() if junit else None,
        summary=Path(summary) if summary else None,
        summary_is_shared=True,
    )


def report_files(environ: Mapping[str, str]) -> OutputFiles:
    files = error_files(environ)
    folder = Path(tempfile.mkdtemp(prefix="ci-bench-report-", dir=environ.get("RUNNER_TEMP") or None)).absolute()
    return structs.replace(files, junit=files.junit or folder / "junit.xml", json=folder / "report.json")


def show_report(
    environ: Mapping[str, str], files: OutputFiles, is_enforced: bool, report: Report, how_to_accept: str | None
) -> None:
    console.show(terminal.render_report(report, how_to_accept))
    _set_outputs(environ, _figure_outputs([each.run for each in report.runs]))
    message = wording.describe_report(report, how_to_accept)
    annotation = "\n".join([message.title, *message.paragraphs()])
    show_verdict(environ, files, is_enforced, report.status, report.verdict, annotation)


def show_verdict(
    environ: Mapping[str, str], files: OutputFiles, is_enforced: bool, status: str, verdict: str, annotation: str
) -> None:
    paths = {"junit-path": str(files.junit), "report-path": str(files.json)}
    _set_outputs(environ, {"status": status, "verdict": verdict} | paths)
    levels = {"fail": "error" if is_enforced else "warning", "warn": "warning", "learning": "notice"}
    if status in levels:
        annotate(levels[status], annotation)


def show_error(environ: Mapping[str, str], decision: Decision, files: OutputFiles, prefix: str = "") -> None:
    if decision.error and environ.get("RUNNER_DEBUG") == "1":  # the job was run with debug logging
        print(for_log(safe_traceback(decision.error)))
    for estimate in decision.estimates:
        log.info("%s", estimate)
    annotate("warning" if decision.is_tolerated else "error", f"{prefix}{decision.error}")

    outputs = {"status": "error", "verdict": COULD_NOT_JUDGE}
    if files.junit and files.junit.is_file():
        outputs["junit-path"] = str(files.junit)
    with suppress(CiBenchError):
        _set_outputs(environ, outputs)


def show_guard(environ: Mapping[str, str], briefing: GuardBriefing, verdict: str) -> None:
    limit = briefing.limits.usd
    limit_usd = _format_number(round(limit.value, 4) or limit.value) if limit else ""
    _set_outputs(environ, {"status": briefing.status, "verdict": verdict, "limit-usd": limit_usd})


def show_figures(environ: Mapping[str, str], runs: list[Run], search: Discovery | None, *, was_refused: bool) -> None:
    """Shows the result of `mode: measure`."""
    if runs:
        _set_outputs(environ, _figure_outputs(runs))
        log.info("Measured %s; pass the output `packed-run` to a later job.", counted(len(runs), "run"))
        return
    if was_refused:
        verdict, run, hints = budgets.refusal_verdict([]), AGENT_NOT_STARTED, []
    else:
        verdict, run, hints = NO_AGENT, NO_AGENT_RAN, [NO_SESSION_FOUND]
    outputs = {"status": "warn", "verdict": verdict, "run": run, "packed-run": pack_run_output(run)}
    _set_outputs(environ, _figure_outputs([]) | outputs)
    if search:
        hints += discovery_notes(search, has_runs=False)
    log.warning("%s", " ".join([f"{verdict}.", *hints]))


def show_cancelled(environ: Mapping[str, str], runs: list[Run]) -> None:
    """Sets no `status` and no `verdict`. Even without a run, it tells a later gate that the job was cancelled."""
    log.info("The agent's job was cancelled or timed out, so nothing is judged. It had %s.", counted(len(runs), "run"))
    without_runs = {} if runs else {"run": CANCELLED, "packed-run": pack_run_output(CANCELLED)}
    _set_outputs(environ, _figure_outputs(runs) | without_runs)


def _set_outputs(environ: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    path = environ.get("GITHUB_OUTPUT")
    if path:
        end = secrets.token_hex(16)  # random, so that a value cannot end its block early by containing the marker
        blocks = (f"{name}<<{end}\n{value}\n{end}\n" for name, value in outputs.items())
        write_output(Path(path), "".join(blocks), append=True)


def _figure_outputs(runs: list[Run]) -> dict[str, str]:
    """A figure that any of the runs lacks is empty, never 0."""
    outputs = {}
    for metric, combine in _COMBINED_BY.items():
        values = metric_values(runs, metric)
        name = metric.replace("_", "-")
        outputs[name] = _format_number(combine(values)) if values and len(values) == len(runs) else ""
    if not runs:
        return outputs | {"run": "", "packed-run": ""}
    return outputs | {
        "run": _runs_output(runs, "run", str),
        "packed-run": _runs_output(runs, "packed-run", pack_run_output),
    }


def _format_number(figure: float) -> str:
    return f"{figure:.10f}".rstrip("0").rstrip(".")


def _runs_output(runs: list[Run], name: str, convert: Callable[[str], str]) -> str:
    """Returns the runs as a step output. If that is too long, they lose their details; if it still is, it is empty."""
    dropped = dict.fromkeys(("models", "tools", "loaded_tools", "mcp_servers"))
    for changes in ({}, dropped):
        lines = "\n".join(encode(structs.replace(run, **changes)) for run in runs)
        output = convert(lines)
        if len(output) <= _MAX_OUTPUT_CHARS and len(lines) <= size_limits.RUN_INPUT_CHARS:
            return output
    log.warning("Too many runs for the output `%s`, which is empty; pass the sessions on as an artifact instead", name)
    return ""
