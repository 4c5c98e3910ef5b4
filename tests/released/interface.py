"""Lists what programs and workflows can rely on, one fact a line, for whichever ci_bench is imported."""

import contextlib
import dataclasses
import inspect
import io
import json
from pathlib import Path

import click
import msgspec

import ci_bench
from ci_bench.cli import cli, run
from tests.released import THRESHOLDS
from tests.support.data import ACTION, HISTORY, LOOPING, ordinary, write_lines


def facts():
    """It writes files into the working directory."""
    return [*options(), *action(), *json_fields(), *python_names()]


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
    ]
    found = {}
    for arguments in commands:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            run([*map(str, arguments), "--json"])
        found |= dict.fromkeys(f"json {arguments[0]} {path}" for path in paths_in(json.loads(printed.getvalue())))
    return found


def paths_in(value, path=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from paths_in(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from paths_in(item, f"{path}[]")


def python_names():
    for name in ci_bench.__all__:
        thing = getattr(ci_bench, name)
        yield f"python {name}"
        if inspect.isfunction(thing):
            yield from parameters_of(name, thing)
        elif issubclass(thing, Exception):
            yield from (f"python {name} is a {base.__name__}" for base in thing.__mro__[1:-2])
        else:
            yield from members_of(name, thing)
    rules = ci_bench.load_thresholds(THRESHOLDS).rules("nightly/big")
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


def parameters_of(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"position {position}"
        need = "required" if parameter.default is parameter.empty else "optional"
        yield f"python {name}({parameter.name}) {place}, {need}"
