"""Lists what programs and workflows can rely on, one fact a line, for whichever ci_bench is imported."""

import contextlib
import dataclasses
import inspect
import io
import json
import os
from datetime import timedelta
from pathlib import Path
from unittest import mock

import click
import msgspec

import ci_bench
from ci_bench.cli import cli, run
from tests.released import AT_760A215, AT_C4CE732
from tests.support.data import ACTION, DAY, HISTORY, LOOPING, ordinary, write_lines
from tests.support.github import REPOSITORY, WRITE_TOKEN, FakeGitHub, commit_trees
from tests.support.http import serve
from tests.support.job_logs import claude_log
from tests.support.past_runs import PastRuns
from tests.support.work import OPUS, SONNET, work

# As the manual shows them. It gives the last three functions only arguments without names.
DOCUMENTED_PARAMETERS = {
    "measure": ("paths", "thresholds", "format", "model", "date"),
    "load_thresholds": ("path", "github_token", "github_api_url"),
    "judge": ("runs", "baseline", "thresholds", "suite"),
    "load_jsonl": (),
    "field_stats": (),
    "multi_field_stats": (),
}


def facts(release):
    """It writes files, and a git repository, into the working directory."""
    python_names = every_python_name if release == AT_C4CE732 else documented_python_names
    return list(dict.fromkeys([*options(), *action(), *json_fields(), *python_names()]))


def options():
    context = click.Context(cli)
    for name in cli.list_commands(context):
        for parameter in cli.get_command(context, name).params:
            if isinstance(parameter, click.Argument):
                yield f"argument {name} {parameter.make_metavar(context)}"
                continue
            for spelling in parameter.opts:
                yield f"{'flag' if parameter.is_flag else 'option'} {name} {spelling}"
            default = " ".join(parameter.default) if isinstance(parameter.default, list) else parameter.default
            if isinstance(default, str | int | float) and not parameter.is_flag:
                yield f"default {name} {parameter.opts[0]} {default}"
            for choice in getattr(parameter.type, "choices", ()):
                yield f"choice {name} {parameter.opts[0]} {choice}"
            if parameter.envvar:
                yield f"variable {name} {parameter.opts[0]} {parameter.envvar}"


def action():
    for name, entry in ACTION["inputs"].items():
        yield f"input {name} {entry.get('default', '')}".strip()
    for name in ACTION["outputs"]:
        yield f"output {name}"


def json_fields():
    figures = {"series": "a", "model": "m", "total_tokens": 1000, "model_calls": 2}
    drifted = ordinary(40, 0.01, started_at=None, **figures) + ordinary(20, 0.02, seed=2, **figures)
    history = write_lines(Path("drifted.jsonl"), drifted)
    suite = write_lines(Path("suite.jsonl"), ordinary(5, seed=3, **figures))
    commands = [
        ["check", LOOPING, "--baseline", history, "--series", "a"],
        ["check", suite, "--baseline", history, "--suite"],
        ["measure", LOOPING],
        ["record", LOOPING, "--baseline", "recorded.jsonl"],
        ["backtest", "--baseline", HISTORY],
        ["stats", HISTORY, "cost_usd"],
        ["waste", LOOPING],
        ["export", "--baseline", HISTORY, "--as-of", "2026-12-25", "--min-model-runs", 1],
        ["measure", AT_760A215.folder / "history.jsonl"],
        ["export", "--baseline", AT_760A215.folder / "history.jsonl", "--as-of", "2026-12-25", "--min-pair-runs", 1],
        ["backtest", "--baseline", AT_760A215.folder / "history.jsonl"],
        *commands_on_a_switch_of_model(),
    ]
    for arguments in commands:
        yield from fields_printed_by(*arguments)
    yield from fields_of_import()


def commands_on_a_switch_of_model():
    """The job took a more expensive model in November. The commands fill the lists that are otherwise empty."""

    def on(day, **fields):
        return work(f"day-{day}", started_at=DAY - timedelta(days=day), repository=REPOSITORY, **fields)

    runs = [on(day, model=SONNET if day > 45 else OPUS, pull_request=day) for day in range(85, 0, -1)]
    Path("budgets.yaml").write_text("budget: {pull_request_usd: 1, daily_usd: 1, monthly_usd: 1}", encoding="utf-8")
    history = ("--baseline", write_lines(Path("switched.jsonl"), runs), "--thresholds", "budgets.yaml")
    place = ("--series", "review", "--repository", REPOSITORY, "--pull-request", 1)
    diff = ("--diff", "..".join(commit_trees({"CLAUDE.md": "a"}, {"CLAUDE.md": "abc\n" * 40_000})))
    expensive = [on(-day, model=OPUS, calls=90, lost=1) for day in range(5)]
    return [
        ["check", write_lines(Path("expensive.jsonl"), expensive[:1]), *history, *place, *diff],
        ["check", write_lines(Path("expensive-suite.jsonl"), expensive), *history, *place, "--suite"],
        ["check", "--no-agent", *history, *place, *diff],
        ["estimate", "--model", SONNET, "--as-of", "2026-12-25", *history],
        ["backtest", *history],
        ["spend", "--month", "2026-11", *history],
        [
            "spend",
            "--month",
            "2026-11",
            *history,
            *(f"--by={key}" for key in ("month", "day", "pull-request", "model")),
        ],
    ]


def fields_of_import():
    github = FakeGitHub(Path("imported-from").absolute())
    with serve(github) as github.url:
        past = PastRuns(github)
        past.workflow("name: Review\njobs: {review: {steps: [uses: anthropics/claude-code-action@v1]}}")
        past.run({"review": claude_log(1)})
        past.run({"Not in the file": claude_log(2)})
        with mock.patch.dict(os.environ, GITHUB_API_URL=f"{github.url}/api/v3", GITHUB_TOKEN=WRITE_TOKEN):
            return fields_printed_by("import", "--repository", REPOSITORY, "--baseline", "imported.jsonl")


def fields_printed_by(command, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        run([command, *map(str, arguments), "--json"])
    documents = printed.getvalue().splitlines() if command == "measure" else [printed.getvalue()]
    return [f"json {command} {path}" for document in documents for path in paths_in(json.loads(document))]


def paths_in(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from paths_in(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from paths_in(item, f"{path}[]")


def documented_python_names():
    """Any other method, property or parameter may be renamed."""
    yield from (f"python {name}" for name in ci_bench.__all__ if hasattr(ci_bench, name))
    for name, documented in DOCUMENTED_PARAMETERS.items():
        yield from parameters_of(name, getattr(ci_bench, name), only=documented)
    for name in ("CiBenchError", "TraceStatsError"):
        bases = (base for base in (Exception, ci_bench.CiBenchError) if base in getattr(ci_bench, name).__mro__[1:])
        yield from (f"python {name} is a {base.__name__}" for base in bases)
    for name in ("FieldStats", "Run", "Report"):
        yield from attributes_of(f"python {name}", msgspec.inspect.type_info(getattr(ci_bench, name)))
    yield from parameters_of("Run", ci_bench.Run)


def attributes_of(path, kind):
    """The fields of a type at any depth. `[]` stands for an item of a list or a value of a dict."""
    for field in getattr(kind, "fields", ()):
        yield f"{path}.{field.name}"
        if getattr(field.type, "cls", None) is not ci_bench.Run:  # which is listed by itself
            yield from attributes_of(f"{path}.{field.name}", field.type)
    for member in getattr(kind, "types", ()):
        yield from attributes_of(path, member)
    if item := getattr(kind, "item_type", None) or getattr(kind, "value_type", None):
        yield from attributes_of(f"{path}[]", item)


def every_python_name():
    """The list of c4ce732 also holds names that no manual shows."""
    for name in ci_bench.__all__:
        thing = getattr(ci_bench, name)
        yield f"python {name}"
        if inspect.isfunction(thing):
            yield from parameters_of(name, thing)
        elif issubclass(thing, Exception):
            yield from (f"python {name} is a {base.__name__}" for base in thing.__mro__[1:-2])
        else:
            yield from members_of(name, thing)
    rules = ci_bench.load_thresholds(AT_C4CE732.thresholds).rules("nightly/big")
    for path in paths_in(msgspec.to_builtins(rules)):
        yield f"python Thresholds.rules(){path}"


def members_of(name, cls):
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    for member in dict.fromkeys([*fields, *dir(cls)]):
        if not member.startswith("_"):
            yield f"python {name}.{member}"
            if inspect.isfunction(getattr(cls, member, None)):
                yield from parameters_of(f"{name}.{member}", getattr(cls, member))
    yield from parameters_of(name, cls)


def parameters_of(name, function, only=None):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        need = "required" if parameter.default is parameter.empty else "optional"
        if only is None or parameter.name in only:
            yield f"python {name}({parameter.name}) {place}, {need}"
