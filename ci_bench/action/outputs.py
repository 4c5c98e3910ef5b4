"""What a job leaves on the runner: the log, files, the summary, outputs and an annotation."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path

from msgspec import structs

from ci_bench.action.inputs import Inputs
from ci_bench.github import runner
from ci_bench.records.lines import encode
from ci_bench.render import console, files, junit, markdown, terminal, wording
from ci_bench.report import Report
from ci_bench.run import Run

log = logging.getLogger(__name__)
_OUTPUT_CHARS = 120_000  # `run` comes back as an environment variable, and Linux takes 128 KiB for one


def publish(report: Report, inputs: Inputs, label: str | None, environ: Mapping[str, str]) -> None:
    """`label` is the one that would accept a rise, on a pull request."""
    folder = Path(tempfile.mkdtemp(prefix="ci-bench-report-", dir=environ.get("RUNNER_TEMP") or None))
    junit_path, report_path = Path(inputs.junit or folder / "junit.xml").absolute(), folder / "report.json"
    console.show(terminal.report_parts(report, label))
    files.write(junit_path, junit.junit(report))
    files.write(report_path, files.as_json(report))
    runner.add_summary(environ, markdown.summary(report, label))
    outputs = {
        "status": report.status,
        "verdict": report.verdict,
        "junit-path": str(junit_path),
        "report-path": str(report_path),
    }
    runner.set_outputs(environ, outputs | figure_outputs([each.run for each in report.runs]))

    level = {"fail": "error" if inputs.fail_on_outlier else "warning", "warn": "warning", "learning": "notice"}
    if report.status in level:
        details = [wording.headline(report.runs[0]), *wording.why(report.runs[0])] if len(report.runs) == 1 else []
        runner.annotate(level[report.status], "\n".join(map(str, [report.verdict, *details])))


def figure_outputs(runs: list[Run]) -> dict[str, str]:
    """Several runs add up, but for complexity. A figure that any run lacks is empty, never 0."""
    outputs = {}
    for metric in ("cost_usd", "total_tokens", "tool_calls", "complexity"):
        values = [value for run in runs if (value := run.value(metric)) is not None]
        total = (max if metric == "complexity" else sum)(values) if len(values) == len(runs) else None
        outputs[metric.replace("_", "-")] = "" if total is None else f"{total:.10f}".rstrip("0").rstrip(".")
    lines = "\n".join(map(encode, runs))
    if len(lines) > _OUTPUT_CHARS:
        lines = "\n".join(encode(structs.replace(run, models=None, tools=None)) for run in runs)
    if len(lines) > _OUTPUT_CHARS:
        log.warning("Too many runs for the output `run`, which is empty; pass the sessions on as an artifact instead")
    return outputs | {"run": lines if len(lines) <= _OUTPUT_CHARS else ""}
