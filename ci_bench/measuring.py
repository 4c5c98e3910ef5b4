"""Sessions in, Runs out: the step at which only numbers and names remain."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from ci_bench import limits, spelling
from ci_bench.analysis import signals, waste
from ci_bench.errors import InputError
from ci_bench.escape import clean, clean_name
from ci_bench.pricing import cost_of
from ci_bench.progress import Progress, silent
from ci_bench.readers.files import read_files
from ci_bench.readers.format import ReadOptions
from ci_bench.readers.joining import Item
from ci_bench.run import ModelUse, Run
from ci_bench.session import Note, Session, Spend
from ci_bench.thresholds import Price, Thresholds

PathArgument = str | os.PathLike[str]


def measure(
    paths: PathArgument | Iterable[PathArgument],
    *,
    thresholds: Thresholds | None = None,
    format: str | None = None,
    model: str | None = None,
    date: datetime | str | None = None,
    task_from_file: bool = False,
    workers: int = 1,
    progress: Progress = silent,
) -> list[Run]:
    """The runs in files, folders and globs. `model` and `date` stand in where a file has none."""
    thresholds = thresholds or Thresholds()
    arguments = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    started = None if date is None else spelling.moment(date)
    items = read_files(arguments, ReadOptions(format, thresholds.fields), workers, progress)
    return runs_of(items, thresholds.prices, model, started, task_from_file=task_from_file)


def runs_of(
    items: Iterable[Item],
    prices: Mapping[str, Price],
    model: str | None = None,
    date: datetime | None = None,
    *,
    task_from_file: bool = False,
) -> list[Run]:
    runs = []
    for content, file_stem in items:
        run = content if isinstance(content, Run) else run_of(content, prices, model, date)
        runs.append(with_stand_ins(run, model=model, date=date, task=file_stem if task_from_file else None))
    return runs


def with_stand_ins(run: Run, *, model: str | None = None, date: datetime | None = None, task: str | None = None) -> Run:
    """Fill in the model, the date and the task where the run has none of its own."""
    started_at = run.started_at if run.date else date
    return structs.replace(run, task=run.task or _name(task), model=run.model or _name(model), started_at=started_at)


def run_of(
    session: Session, prices: Mapping[str, Price], model: str | None = None, date: datetime | None = None
) -> Run:
    notes = set(session.notes)
    started_at = session.started_at or date
    fields = _spend_fields(session, prices, session.model or model, started_at or datetime.now(UTC), notes)
    if session.tools is not None:
        calls = Counter(call.name for call in session.tools)
        fields |= {
            "tool_calls": len(session.tools) + session.unlisted_tool_calls,
            "distinct_tools": len(calls) if calls or not session.unlisted_tool_calls else None,
            "tools": {clean(name): count for name, count in calls.most_common(limits.BREAKDOWN_ENTRIES)},
            "repeated_call": signals.most_repeated(session.tools),
            "failing_tool": signals.most_failing(session.tools),
        }
    run = Run(
        id=clean_name(session.id) or "unknown",
        agent=session.agent,
        agent_version=_name(session.agent_version),
        started_at=started_at,
        outcome=session.outcome,
        model_calls=session.model_calls,
        duration_ms=session.duration_ms,
        subagents=session.subagents,
        depth=session.depth,
        replay_overhead=waste.replay_overhead(session.conversations),
        largest_output=signals.largest_output(session.conversations),
        notes=sorted(notes) or None,
        **fields,
    )
    if max(run.cost_usd or 0, run.total_tokens or 0, run.duration_ms or 0, run.complexity or 0) > limits.NUMBER:
        raise InputError(f"session {run.id}: its figures add up to more than the limit of 1e15")
    return run


def _name(text: str | None) -> str | None:
    return clean_name(text or "") or None


def _spend_fields(
    session: Session, prices: Mapping[str, Price], default_model: str | None, date: datetime, notes: set[Note]
) -> dict[str, Any]:
    usage = session.usage
    fields: dict[str, Any] = {"model": _name(default_model)}
    spent_nothing = session.spend is not None and session.outcome == "error"
    if usage.total or spent_nothing:
        fields |= {
            "input_tokens": usage.input,
            "output_tokens": usage.output,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
        }
    by_model: dict[str | None, list[Spend]] = defaultdict(list)
    for item in session.spend or ():
        by_model[item.model or default_model].append(item)
    costs = {model: cost_of(model, spend, prices, date) for model, spend in by_model.items()}
    tokens = {model: sum(item.usage.total for item in spend) for model, spend in by_model.items()}
    known = {model: cost for model, cost in costs.items() if cost}
    priced = len(known) == len(costs)

    # An unpriced model comes first, so that it is never cut from the breakdown.
    ranked = sorted(
        costs, key=lambda model: (model in known, -known[model].usd if model in known else 0, -tokens[model])
    )
    if named := [model for model in ranked if model]:
        fields["model"] = _name(named[0] if priced else max(named, key=lambda model: tokens[model]))
        fields["models"] = {
            clean_name(model): ModelUse(
                tokens[model] or None, (round(known[model].usd, 10) or None) if model in known else None
            )
            for model in named[: limits.BREAKDOWN_ENTRIES]
        }
    total = sum(cost.usd for cost in known.values())
    notes.update(cost.doubt for cost in known.values() if cost.doubt)
    if not priced:
        notes.add("no_price")
    elif total or (spent_nothing and not usage.total):
        fields["cost_usd"] = round(total, 10)
        fields["cost_source"] = "+".join(sorted({source for cost in known.values() for source in cost.sources})) or None
        if session.subagents:
            by_subagents = sum(cost.usd * _subagent_share(by_model[model]) for model, cost in known.items())
            fields["subagent_cost_usd"] = round(by_subagents, 10) or None
    return fields


def _subagent_share(spend: list[Spend]) -> float:
    weights = (
        [item.cost or 0 for item in spend] if all(item.cost for item in spend) else [item.usage.total for item in spend]
    )
    return sum(weight * item.subagent_share for weight, item in zip(weights, spend, strict=True)) / (sum(weights) or 1)
