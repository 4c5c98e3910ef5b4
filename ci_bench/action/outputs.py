"""What a job leaves on the runner: where its files go, its log, its step outputs and an annotation."""

import gzip
import logging
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import structs

from ci_bench.github import runner
from ci_bench.history.codec.lines import encode
from ci_bench.model.report import Report
from ci_bench.model.run import Run, recorded
from ci_bench.render import console, story, terminal, verdict
from ci_bench.workflows.outputs import OutputFiles

log = logging.getLogger(__name__)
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


def figure_outputs(runs: list[Run]) -> dict[str, str]:
    """A figure that any of the runs lacks is empty, never 0."""
    outputs = {}
    for metric, combine in _COMBINED_BY.items():
        values = recorded(runs, metric)
        name = metric.replace("_", "-")
        if values and len(values) == len(runs):
            outputs[name] = f"{combine(values):.10f}".rstrip("0").rstrip(".")
        else:
            outputs[name] = ""
    lines = _run_lines(runs)
    return outputs | {"run": lines, "packed-run": gzip.compress(lines.encode(), mtime=0).hex()}


def _run_lines(runs: list[Run]) -> str:
    whole = "\n".join(map(encode, runs))
    if len(whole) <= _OUTPUT_CHARS:
        return whole
    dropped = dict.fromkeys(("models", "tools", "loaded_tools", "mcp_servers"))
    without_breakdowns = "\n".join(encode(structs.replace(run, **dropped)) for run in runs)
    if len(without_breakdowns) <= _OUTPUT_CHARS:
        return without_breakdowns
    log.warning("Too many runs for the output `run`, which is empty; pass the sessions on as an artifact instead")
    return ""
