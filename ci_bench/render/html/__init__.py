"""The history as one page that needs no network. Jinja escapes every name; Plotly is given only numbers and dates."""

import re
from collections import defaultdict
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from ci_bench.judging.ranks import RECENT
from ci_bench.judging.replay import Step
from ci_bench.model.metrics import METRICS
from ci_bench.render import figures
from ci_bench.render import snapshot as snapshot_table
from ci_bench.summaries.snapshot import Snapshot
from ci_bench.summaries.timelines import Timeline
from ci_bench.text.phrases import counted


def page(snapshot: Snapshot, timelines: list[Timeline]) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"money": _money, "link": _link, "causes": _causes}
    assets = {name: files(__name__).joinpath(name).read_text(encoding="utf-8") for name in ("page.css", "page.js")}
    return environment.get_template("page.html").render(
        snapshot=snapshot,
        timelines=timelines,
        figures=figures,
        counted=counted,
        table=snapshot_table,
        trend_runs=RECENT,
        unpriced=sum(step.run.value("cost_usd") is None for timeline in timelines for step in timeline.steps),
        data={"daily": _daily_spend(timelines), "series": list(map(_chart_data, timelines))},
        style=Markup(assets["page.css"]),
        scripts=[Markup(get_plotlyjs()), Markup(assets["page.js"])] if timelines else [],
    )


def _money(usd: float | None) -> str:
    """A total, for whoever pays it."""
    return f"${usd:,.2f}" if usd and usd >= 1 else figures.figure("cost_usd", usd, "unknown")


def _link(step: Step) -> str | None:
    url = step.run.run_url or ""
    return url if re.match(r"(?i)https?://", url) else None


def _causes(step: Step) -> str:
    over = {name: result for name, result in step.metrics.items() if result.over_limit}
    return "; ".join(
        f"{figures.noun(name)} {figures.figure(name, result.value)} (limit {figures.figure(name, result.limit)})"
        for name, result in over.items()
    )


def _daily_spend(timelines: list[Timeline]) -> dict[str, float]:
    days: dict[str, float] = defaultdict(float)
    for run in (step.run for timeline in timelines for step in timeline.steps):
        cost = run.value("cost_usd")
        if run.date and cost:
            days[f"{run.date:%Y-%m-%d}"] += cost
    return {day: round(usd, 4) for day, usd in days.items()}


def _chart_data(timeline: Timeline) -> dict[str, Any]:
    def short(value: float | None) -> float | None:
        return None if value is None else float(f"{value:.6g}")

    steps = timeline.steps
    dates = [f"{step.run.date:%Y-%m-%d %H:%M:%S}" for step in steps if step.run.date]
    dated = len(dates) == len(steps) and dates[0][:16] != dates[-1][:16]  # an undated import is recorded all at once
    metrics = {}
    for name in steps[0].metrics:
        results = [step.metrics[name] for step in steps]
        metrics[name] = {
            **{key: [short(getattr(result, key)) for result in results] for key in ("value", "median", "limit")},
            "unit": METRICS[name].unit,
            "outliers": [[index, _link(steps[index])] for index, result in enumerate(results) if result.over_limit],
        }
    return {"x": dates if dated else list(range(1, len(steps) + 1)), "dated": dated, "metrics": metrics}
