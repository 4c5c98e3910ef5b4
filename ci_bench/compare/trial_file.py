"""Reads a trial file, and refuses whatever would go wrong only after a run has been paid for."""

import os
import re
import subprocess
from pathlib import Path

import yaml
from msgspec import Struct, field, structs

from ci_bench.config.loading import parse_yaml
from ci_bench.core import files, size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.text import clean, clean_name, code
from ci_bench.guard.messages import why_unguardable

SHELL = ("/bin/sh", "-c", "--")
_NUMBER_AS_COMMENT = re.compile(r" #\d")
_GUARDED_COMMAND = re.compile(r"\b(?:claude|codex|gemini) [^;&|\n]*")


class Setup(Struct, frozen=True):
    env: dict[str, str] = field(default_factory=dict)
    ref: str = "HEAD"
    run: str = ""


class Task(Struct, frozen=True):
    name: str
    prompt: str
    check: str | None = None


class TrialFile(Struct, frozen=True, kw_only=True):
    run: str = ""
    before: Setup
    after: Setup
    tasks: list[Task]

    @property
    def setups(self) -> dict[str, Setup]:
        """By side, each with its command."""
        sides = {"before": self.before, "after": self.after}
        return {side: structs.replace(setup, run=setup.run or self.run) for side, setup in sides.items()}


def read_trial_file(path: Path) -> TrialFile:
    with files.open_bytes(path) as file:
        content = file.read(size_limits.TRIAL_BYTES + 1)
    if len(content) > size_limits.TRIAL_BYTES:
        limit = size_limits.TRIAL_BYTES // size_limits.MIB
        raise InputError(f"{path}: larger than the limit of {limit} MiB; move long prompts into files of their own")
    trial = parse_yaml(content, str(path), TrialFile, InputError)
    trial = structs.replace(trial, tasks=[structs.replace(task, name=clean_name(task.name)) for task in trial.tasks])
    try:
        _refuse_dropped_text(content)
        for side, setup in trial.setups.items():
            _check_setup(side, setup)
        _check_tasks(trial.tasks)
    except UnicodeEncodeError:
        raise InputError(f"{path}: it has characters that this locale cannot encode; set LANG=C.UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    return trial


def _refuse_dropped_text(content: bytes) -> None:
    """YAML silently drops the `!` of `! grep -q TODO x`, and the number of `Fix issue #12`."""
    for event in yaml.parse(content, yaml.SafeLoader):
        if isinstance(event, yaml.ScalarEvent) and isinstance(end := event.end_mark, yaml.Mark):
            loses_number = not event.style and _NUMBER_AS_COMMENT.match(end.buffer or "", end.pointer or 0)
            if (event.tag or "").startswith("!") or loses_number:
                raise ValueError(f"line {end.line + 1}: put quotes around a value that starts with ! or holds a #")


def _check_setup(side: str, setup: Setup) -> None:
    if not setup.run:
        raise ValueError(f"`{side}` has no command; set `run` there, or at the top of the file")
    _check_command(f"the `run` of `{side}`", setup.run)
    for command in _GUARDED_COMMAND.findall(setup.run):
        if cause := why_unguardable(command.split(), setup.env):
            raise ValueError(f"the agent of `{side}` cannot be stopped at the budget: {cause}")
    _check_text(f"`{side}.ref`", setup.ref)
    for name, value in setup.env.items():
        if name == "PROMPT":
            raise ValueError(f"`{side}.env` sets PROMPT, which holds the task's prompt; use another name")
        if not (name.isascii() and name.isidentifier()):
            raise ValueError(f"`{side}.env`: {code(name)} is not a variable's name; use letters, digits and _")
        _check_text(f"`{side}.env.{name}`", value)


def _check_tasks(tasks: list[Task]) -> None:
    if not tasks:
        raise ValueError("`tasks` is empty; give each task a `name` and a `prompt`")
    names = set()
    for number, task in enumerate(tasks, 1):
        if not (task.name and task.prompt.strip()):
            raise ValueError(f"task {number} has an empty `{'prompt' if task.name else 'name'}`; fill it in")
        if task.name in names:
            raise ValueError(f"two tasks are named {code(task.name)}; rename one, or use --repeats")
        names.add(task.name)
        _check_text(f"the `prompt` of {code(task.name)}", task.prompt)
        if task.check is not None:
            _check_command(f"the `check` of {code(task.name)}", task.check)


def _check_command(what: str, command: str) -> None:
    if not command.strip():
        raise ValueError(f"{what} is empty; give a shell command, or leave the key out")
    _check_text(what, command)
    parsed = subprocess.run([SHELL[0], "-n", *SHELL[1:], command], stdin=subprocess.DEVNULL, capture_output=True)
    if parsed.returncode:
        problem = clean(files.decode_text(parsed.stderr), 200)
        raise ValueError(f"{what} is not valid for `sh` ({problem}); fix it, or move it into a script")


def _check_text(what: str, text: str) -> None:
    if re.search(r"[\0\ud800-\udfff]", text):
        raise ValueError(f"{what} holds a NUL or an invalid Unicode character; remove it")
    if len(os.fsencode(text)) > size_limits.TRIAL_TEXT_BYTES:
        raise ValueError(f"{what} is longer than {size_limits.TRIAL_TEXT_BYTES:,} bytes; commit the text as a file")
