"""What a job leaves on the runner: where its files go, its log, its step outputs and an annotation."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import structs

from ci_bench.check import budgets
from ci_bench.check.output import story, terminal, verdict
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.verdict import NO_AGENT
from ci_bench.check.report import Report
from ci_bench.core import console, size_limits
from ci_bench.core.run import Run, recorded
from ci_bench.core.text import counted
from ci_bench.github import runner
from ci_bench.history.run_lines import encode
from ci_bench.reading.discovery import Discovery
from ci_bench.reading.sources import AGENT_NOT_STARTED, NO_AGENT_RAN, NO_SESSION_FOUND, about_the_search, packed

log = logging.getLogger(__name__)


def measured_for_a_later_job(count: int) -> str:
    return f"Measured {counted(count, 'run')}; pass the output `packed-run` to a later job."


_OUTPUT_CHARS = 120_000  # `run` comes back as an environment variable, and Linux takes 128 KiB for one
# The metrics that are step outputs, and how the figures of several runs become one.
_COMBINED_BY: dict[str, Callable[[list[float]], float]] = {
    "cost_usd": sum,
    "total_tokens": sum,
    "tool_calls": sum,
    "complexity": max,
}


def files_for_an_error(environ: Mapping[str, str]) -> OutputFiles:
    """This reads the environment itself, because the error may be that the inputs cannot be parsed."""
    junit, summary = environ.get("CI_BENCH_JUNIT", "").strip(), environ.get("GITHUB_STEP_SUMMARY")
    return OutputFiles(
        junit=Path(junit).absolute() if junit else None,
        summary=Path(summary) if summary else None,
        summary_is_shared=True,
        excuses_errors=environ.get("CI_BENCH_ON_ERROR", "").strip().lower() == "warn",
    )


def files_for_a_report(environ: Mapping[str, str]) -> OutputFiles:
    files = files_for_an_error(environ)
    folder = Path(tempfile.mkdtemp(prefix="ci-bench-report-", dir=environ.get("RUNNER_TEMP") or None)).absolute()
    return structs.replace(files, junit=files.junit or folder / "junit.xml", json=folder / "report.json")


def error_outputs(files: OutputFiles) -> dict[str, str]:
    outputs = {"status": "error", "verdict": verdict.COULD_NOT_JUDGE}
    if files.junit and files.junit.is_file():
        outputs["junit-path"] = str(files.junit)
    return outputs


def show(
    environ: Mapping[str, str], files: OutputFiles, fails_the_step: bool, report: Report, how_to_accept: str | None
) -> None:
    console.show(terminal.report_parts(report, how_to_accept))
    outputs = {
        "status": report.status,
        "verdict": report.verdict,
        "junit-path": str(files.junit),
        "report-path": str(files.json),
    }
    runner.set_outputs(environ, outputs | figure_outputs([each.run for each in report.runs]))

    levels = {"fail": "error" if fails_the_step else "warning", "warn": "warning", "learning": "notice"}
    if report.status in levels:
        runner.annotate(levels[report.status], story.annotation(report))


def show_figures(environ: Mapping[str, str], runs: list[Run], search: Discovery | None, *, was_refused: bool) -> None:
    """For `mode: measure`."""
    if runs:
        runner.set_outputs(environ, figure_outputs(runs))
        log.info("%s", measured_for_a_later_job(len(runs)))
        return
    said, run = (budgets.refusal([]), AGENT_NOT_STARTED) if was_refused else (NO_AGENT, NO_AGENT_RAN)
    none = {"status": "warn", "verdict": said, "run": run, "packed-run": packed(run)}
    runner.set_outputs(environ, figure_outputs([]) | none)
    sentences = [f"{said}."] if was_refused else [f"{said}.", NO_SESSION_FOUND]
    if search:
        sentences += about_the_search(search, has_runs=False)
    log.warning("%s", " ".join(sentences))


def figure_outputs(runs: list[Run]) -> dict[str, str]:
    """A figure that any of the runs lacks is empty, never 0."""
    outputs = {}
    for metric, combine in _COMBINED_BY.items():
        values = recorded(runs, metric)
        name = metric.replace("_", "-")
        outputs[name] = as_output(combine(values)) if values and len(values) == len(runs) else ""
    if not runs:
        return outputs | {"run": "", "packed-run": ""}
    return outputs | {"run": _that_fits(runs, "run", str), "packed-run": _that_fits(runs, "packed-run", packed)}


def as_output(figure: float) -> str:
    return f"{figure:.10f}".rstrip("0").rstrip(".")


def _that_fits(runs: list[Run], name: str, spell: Callable[[str], str]) -> str:
    dropped = dict.fromkeys(("models", "tools", "loaded_tools", "mcp_servers"))
    for changes in ({}, dropped):
        lines = "\n".join(encode(structs.replace(run, **changes)) for run in runs)
        output = spell(lines)
        if len(output) <= _OUTPUT_CHARS and len(lines) <= size_limits.RUN_INPUT_CHARS:
            return output
    log.warning("Too many runs for the output `%s`, which is empty; pass the sessions on as an artifact instead", name)
    return ""
