"""The Action's inputs. action.yml hands each over as CI_BENCH_<NAME>; an empty one is unset."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from typing import Any

from ci_bench import spelling
from ci_bench.errors import InputError
from ci_bench.escape import clean, code

_CHOICES = {"comment": ("always", "on-problem", "never"), "mode": ("check", "measure")}
_SERIES_CHARS = 200


@dataclass(frozen=True, kw_only=True)
class Inputs:
    session: str = ""
    run: str = ""
    mode: str = "check"
    series: str = ""
    matrix: str = ""
    thresholds: str = ""
    baseline: str = field(default="", repr=False)
    baseline_token: str = field(default="", repr=False)
    save: bool = True
    junit: str = ""
    comment: str = "always"
    github_token: str = field(default="", repr=False)
    accept_label: str = "ci-bench-accept"
    fail_on_outlier: bool = True
    model: str = ""
    suite: bool = False
    task: str = ""
    monitor_url: str = ""
    monitor_token: str = field(default="", repr=False)
    monitor_cwd: str = ""

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> "Inputs":
        given: dict[str, Any] = {}
        for each in fields(cls):
            if text := environ.get(f"CI_BENCH_{each.name.upper()}", "").strip():
                try:
                    given[each.name] = spelling.boolean(text) if each.type is bool else _checked(each.name, text)
                except ValueError as error:
                    raise InputError(f"the input `{each.name.replace('_', '-')}`: {code(text)} {error}") from None
        given["series"] = _short(given.get("series") or _default_series(environ, given.get("matrix", "")))
        return cls(**given)

    @property
    def paths(self) -> list[str]:
        """One a line."""
        return [line.strip() for line in self.session.splitlines() if line.strip()]


def _checked(name: str, text: str) -> str:
    if name not in _CHOICES:
        return text
    if (choice := spelling.key(text).replace("_", "-")) not in _CHOICES[name]:
        raise ValueError(f"is not one of {', '.join(_CHOICES[name])}")
    return choice


def _default_series(environ: Mapping[str, str], matrix: str) -> str:
    """The legs of a matrix share a job id, so their values tell them apart."""
    with suppress(ValueError):  # anything but JSON is taken as it is
        matrix = ",".join(_leaves(json.loads(matrix) or {}))
    return "/".join(filter(None, (environ.get("GITHUB_WORKFLOW"), environ.get("GITHUB_JOB"), matrix))) or "default"


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in [value[key] for key in sorted(value)] if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def _short(series: str) -> str:
    if len(series) <= _SERIES_CHARS:
        return clean(series, _SERIES_CHARS)
    return clean(series, _SERIES_CHARS - 8) + hashlib.sha256(series.encode(errors="replace")).hexdigest()[:8]
