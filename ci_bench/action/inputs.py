"""The Action's inputs. action.yml passes each as CI_BENCH_<NAME>; an empty one is unset."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from ci_bench.check.comment import WhenToComment
from ci_bench.core import parse
from ci_bench.core.errors import InputError
from ci_bench.core.place import default_series
from ci_bench.core.text import code


@dataclass(frozen=True, kw_only=True)
class ActionInputs:
    session: str = ""
    run: str = ""
    mode: Literal["check", "measure", "estimate", "guard"] = "check"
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
                values[each.name] = _parse(text, each.type)
            except ValueError as error:
                raise InputError(f"the input `{each.name.replace('_', '-')}`: {code(text)} {error}") from None
        workflow, job = environ.get("GITHUB_WORKFLOW"), environ.get("GITHUB_JOB")
        values.setdefault("series", default_series(workflow, job, values.get("matrix", "")))
        return cls(**values)

    @property
    def paths(self) -> list[str]:
        """`session` holds one path a line."""
        return [line.strip() for line in self.session.splitlines() if line.strip().lower() not in ("", "auto")]

    @property
    def finds_sessions(self) -> bool:
        return any(line.strip().lower() == "auto" for line in self.session.splitlines())


def _parse(text: str, kind: object) -> str | bool:
    if kind is bool:
        return parse.boolean(text)
    if kind is str:
        return text
    if text.lower() == "false" and "off" in get_args(kind):  # some YAML readers turn `off` into that
        return "off"
    return parse.choice(text, get_args(kind))
