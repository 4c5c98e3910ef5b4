"""Parses the Action's inputs, and refuses those that do not fit the mode."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from ci_bench.check.comment import WhenToComment
from ci_bench.core import parse
from ci_bench.core.errors import InputError
from ci_bench.core.place import default_series
from ci_bench.core.text import code, listed

# The modes that an input needs, and the inputs that a comparison would ignore.
_MODES = {"passed": ("check", "measure"), "before": ("compare",), "after": ("compare",)}
_NOT_FOR_COMPARE = ("session", "run", "task", "suite", "alerts", "monitor_url")


@dataclass(frozen=True, kw_only=True)
class ActionInputs:
    """action.yml passes each input as CI_BENCH_<NAME>. An empty one is unset."""

    session: str = ""
    run: str = ""
    before: str = ""
    after: str = ""
    mode: Literal["check", "measure", "estimate", "guard", "compare"] = "check"
    series: str = ""
    matrix: str = ""
    thresholds: str = ""
    baseline: str = field(default="", repr=False)
    baseline_token: str = field(default="", repr=False)
    save: bool = True
    junit: str = ""
    comment: WhenToComment = "always"
    alerts: Literal["off", "issue"] = "off"
    github_token: str = field(default="", repr=False)
    accept_label: str = "ci-bench-accept"
    fail_on_outlier: bool = True
    on_error: Literal["fail", "warn"] = "fail"
    model: str = ""
    suite: bool = False
    task: str = ""
    passed: bool | None = None
    monitor_url: str = ""
    monitor_token: str = field(default="", repr=False)
    monitor_cwd: str = ""

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> "ActionInputs":
        values: dict[str, Any] = {}
        for each in fields(cls):
            text = environ.get(f"CI_BENCH_{each.name.upper()}", "").strip()
            if not text:
                continue
            try:
                values[each.name] = _parse_input(text, each.type)
            except ValueError as error:
                raise InputError(f"the input `{each.name.replace('_', '-')}`: {code(text)} {error}") from None
        workflow, job = environ.get("GITHUB_WORKFLOW"), environ.get("GITHUB_JOB")
        values.setdefault("series", default_series(workflow, job, values.get("matrix", "")))
        inputs = cls(**values)
        for name, modes in _MODES.items():
            if name in values and inputs.mode not in modes:
                wanted = listed([f"`mode: {mode}`" for mode in modes], "or")
                raise InputError(f"the input `{name}` needs {wanted}; leave it out, or change the mode")
        for name in _NOT_FOR_COMPARE if inputs.mode == "compare" else ():
            if getattr(inputs, name) != getattr(cls, name):
                raise InputError(f"the input `{name.replace('_', '-')}` has no effect in `mode: compare`; leave it out")
        return inputs

    @property
    def paths(self) -> list[str]:
        return [path for path in split_paths(self.session) if path.lower() != "auto"]

    @property
    def finds_sessions(self) -> bool:
        return "auto" in split_paths(self.session.lower())


def split_paths(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def _parse_input(text: str, kind: object) -> str | bool | None:
    if kind == bool | None:
        return parse.passed(text)
    if kind is bool:
        return parse.boolean(text)
    if kind is str:
        return text
    if text.lower() == "false" and "off" in get_args(kind):  # some YAML readers turn `off` into that
        return "off"
    return parse.choice(text, get_args(kind))
