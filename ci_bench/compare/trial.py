"""Runs a trial's tasks under both setups within one budget, and keeps the results so that none is paid for twice."""

import hashlib
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from ci_bench.agents.agent import user_home
from ci_bench.check.setup.comparison import list_names
from ci_bench.check.setup.repricing import used_models
from ci_bench.compare.comparison import TRIAL_INCOMPLETE
from ci_bench.compare.trial_copy import Checkout, make_scratch, remove_scratch
from ci_bench.compare.trial_file import SHELL, Task, read_trial_file
from ci_bench.compare.trial_run import (
    Ending,
    Interrupt,
    Supervisor,
    end_survivors,
    join_sessions,
    last_to_end,
    measure_spend,
)
from ci_bench.config.thresholds import Thresholds
from ci_bench.core import files
from ci_bench.core.errors import CiBenchError, InputError
from ci_bench.core.figures import format_usd
from ci_bench.core.run import Run
from ci_bench.core.text import code, counted
from ci_bench.guard.prepare import limits_without_history
from ci_bench.history.run_lines import encode
from ci_bench.reading.discovery import SearchWindow
from ci_bench.reading.pricing import USD_DECIMALS

log = logging.getLogger(__name__)

_ATTEMPTS_FILE = "attempts.json"
_INTERRUPTED = "it was interrupted. Run the same command again to go on"
_SPENT = "its budget is spent. Run it again with a higher --max-usd to go on"


class _Attempt(Struct, kw_only=True):
    """One start of an agent. It is saved before the agent starts, so that even a killed one is counted."""

    digest: str
    side: str
    began_at: float
    scratch: str | None  # until its spend has been counted
    usd: float | None = None  # with what its check spent; None if it left no session
    run: Run | None = None  # if it finished


class _Slot(NamedTuple):
    """A run that the trial needs."""

    task: Task
    side: str
    digest: str  # of all that decides the result


class _Halt(Exception):
    """The trial cannot go on. The message is the cause, to follow "since"."""

    def __init__(self, cause: str, *, is_error: bool = False) -> None:
        super().__init__(cause)
        self.is_error = is_error


class Trial:
    def __init__(
        self,
        path: Path,
        output: Path | None,
        environ: Mapping[str, str],
        thresholds: Thresholds,
        *,
        series: str | None,
        max_usd: float,
        repeats: int,
    ) -> None:
        file = read_trial_file(path)
        self._path, self._setups, self._environ, self._thresholds = path.resolve(), file.setups, environ, thresholds
        self._limits, self._max_usd = limits_without_history(thresholds.rules(series)), max_usd
        self._checkout = Checkout({side: setup.ref for side, setup in self._setups.items()})
        state = Path(environ.get("XDG_STATE_HOME") or user_home(environ) / ".local/state")
        self._output = output or state / "ci-bench/trials" / _digest(ascii([self._path, self._checkout.root]))[:16]
        self._pairs = [
            [self._slot(task, side, repeat) for side in sorted(self._setups, reverse=(index + repeat) % 2 == 0)]
            for repeat in range(repeats)
            for index, task in enumerate(file.tasks)
        ]
        self._attempts: list[_Attempt] = []
        self._halt: _Halt | None = None

    def run(self) -> tuple[list[Run], list[Run]]:
        """Returns the finished pairs' runs, before and after. Raises if there are none."""
        with self._open_output(), Interrupt() as self._interrupt:
            try:
                self._count_abandoned_attempts()
                self._announce()
                self._run_missing()
            except _Halt as halt:
                self._halt = halt
            finally:
                self._count_abandoned_attempts()
        before, after = self._finished("before"), self._finished("after")
        if not before:
            raise CiBenchError(f"no pair has finished, so there is nothing to compare. {' '.join(self.notes())}")
        return before, after

    def notes(self) -> list[str]:
        """They may be published, so they hold no path."""
        pairs = f"{len(self._finished('after'))} of {counted(len(self._pairs), 'pair')}"
        notes = [f"The trial is incomplete, with {pairs}, since {self._halt}."] if self._halt else []
        notes.append(f"The trial has spent {self._describe_spend()}.")
        compared = {run.id for side in self._setups for run in self._finished(side)}
        if others := [each.usd for each in self._attempts if each.usd and not (each.run and each.run.id in compared)]:
            usd = format_usd(sum(others), "auto")
            notes[-1] += f" That includes {usd} for {counted(len(others), 'run')} outside the finished pairs."
        if unknown := sum(each.usd is None for each in self._attempts):
            notes[-1] += f" It leaves out the unknown cost of {counted(unknown, 'run')} without a session."
        return notes

    @property
    def has_failed_to_run(self) -> bool:
        return self._halt is not None and self._halt.is_error

    def _slot(self, task: Task, side: str, repeat: int) -> _Slot:
        setup, place = self._setups[side], [self._checkout.commits[side], ascii(self._checkout.subfolder)]
        return _Slot(task, side, _digest([task, side, repeat, setup.run, sorted(setup.env.items()), place]))

    def _announce(self) -> None:
        ours = (self._path, self._output.resolve())
        changed = [path.name for path in self._checkout.list_uncommitted() if not any(map(path.is_relative_to, ours))]
        if changed:
            log.warning("The checkout has uncommitted changes, which the copies will lack: %s.", list_names(changed))
        log.info("Results and logs are in %s", self._output)
        if self._attempts:
            reused = sum(slot.digest in self._results for pair in self._pairs for slot in pair)
            earlier = counted(len(self._attempts), "earlier run")
            log.info("Reusing %d of %s. Spent %s.", reused, earlier, self._describe_spend())

    def _run_missing(self) -> None:
        results = self._results
        missing = [(n, slot) for n, pair in enumerate(self._pairs, 1) for slot in pair if slot.digest not in results]
        if missing and len(set(self._checkout.commits.values())) > 1:
            for side in self._setups:  # so that neither side is paid for if the other cannot be copied
                with self._fresh_copy(side, "", "copy.log"):
                    pass
        for number, slot in missing:
            if self._usd_left <= 0:
                raise _Halt(_SPENT)
            heading = f"Pair {number} of {len(self._pairs)}, {code(slot.task.name)}, {slot.side}"
            log.info("%s: running", heading)
            log_name = f"{len(self._attempts) + 1}-{slot.side}.log"
            with self._fresh_copy(slot.side, slot.task.prompt, log_name) as supervisor:
                run = self._attempt(slot, supervisor)
            result = "passed" if run.passed else f"not passed (see logs/{log_name})"
            log.info(
                "%s: %s, %s. Spent %s.", heading, format_usd(run.cost_usd or 0, "auto"), result, self._describe_spend()
            )

    @contextmanager
    def _fresh_copy(self, side: str, prompt: str, log_name: str) -> Iterator[Supervisor]:
        scratch = make_scratch()
        try:
            environ, copy = self._checkout.environ_for(scratch, self._environ), self._checkout.copy_in(scratch)
            supervisor = Supervisor(
                scratch=scratch,
                workspace=copy,
                environ=environ,
                log=self._output / "logs" / log_name,
                thresholds=self._thresholds,
                limits=self._limits,
                interrupt=self._interrupt,
            )
            copy.mkdir(parents=True)
            ending = supervisor.run(self._checkout.copy_command(side))
            if self._interrupt:
                raise _Halt(_INTERRUPTED)
            if ending.status != 0:
                raise _Halt(f"git could not copy the `ref` of `{side}`. See logs/{log_name}", is_error=True)
            environ = environ | self._setups[side].env | {"PROMPT": prompt}
            yield structs.replace(supervisor, environ=environ, subfolder=self._checkout.subfolder)
        finally:
            remove_scratch(scratch)

    def _attempt(self, slot: _Slot, supervisor: Supervisor) -> Run:
        attempt = _Attempt(digest=slot.digest, side=slot.side, began_at=time.time(), scratch=str(supervisor.scratch))
        self._attempts.append(attempt)
        self._save()
        ending = supervisor.run([*SHELL, self._setups[slot.side].run], self._usd_left)
        attempt.usd = ending.usd if ending.sessions else None
        try:
            run = _measure_run(ending, f"a run of `{slot.side}`", f"logs/{supervisor.log.name}")
            if ending.cut_by == "guard":
                passed = False
            elif slot.task.check is None:
                passed = ending.status == 0 and run.succeeded
            else:
                check = supervisor.run([*SHELL, slot.task.check], self._usd_left)
                attempt.usd = ending.usd + check.usd
                _halt_if_cut(check)
                passed = check.status == 0 and not check.cut_by
        except _Halt:
            attempt.scratch = None
            raise
        commit, id = self._checkout.commits[slot.side], supervisor.scratch.name
        attempt.run = structs.replace(run, id=id, has_agent_id=False, task=slot.task.name, passed=passed, commit=commit)
        attempt.scratch = None
        self._save()
        return attempt.run

    def _count_abandoned_attempts(self) -> None:
        """The transcripts show what a run had spent when the trial or its supervisor was killed."""
        for attempt in self._attempts:
            if attempt.scratch:
                scratch, environ = Path(attempt.scratch), {**self._environ, **self._setups[attempt.side].env}
                end_survivors(scratch)
                window = SearchWindow(
                    environ=environ, workspace=self._checkout.copy_in(scratch), since=attempt.began_at
                )
                sessions, usd = measure_spend(window, self._thresholds)
                attempt.usd, attempt.scratch = usd if sessions else attempt.usd, None
                remove_scratch(scratch)
        self._save()

    @contextmanager
    def _open_output(self) -> Iterator[None]:
        import fcntl  # Windows lacks it, and loads this module for the help

        path = self._output / _ATTEMPTS_FILE
        with ExitStack() as stack:
            try:
                if not path.exists() and any((self._output / f"{side}.jsonl").exists() for side in self._setups):
                    raise InputError(f"{self._output} holds runs that no trial wrote; choose another --output")
                (self._output / "logs").mkdir(parents=True, exist_ok=True)
                # Unlike `flock`, this lock does not pass to a supervisor, which may outlive us by a moment.
                fcntl.lockf(stack.enter_context((self._output / "lock").open("ab")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.exists():
                    self._attempts = msgspec.json.decode(path.read_bytes(), type=list[_Attempt])
            except BlockingIOError:
                raise InputError(f"another trial is using {self._output}; wait, or choose another --output") from None
            except OSError as error:
                raise InputError(f"{self._output}: cannot be written: {error.strerror}") from None
            except msgspec.DecodeError:
                raise InputError(f"{path} is damaged, so the spend is unknown; choose another --output") from None
            yield

    def _save(self) -> None:
        files.write_output(self._output / _ATTEMPTS_FILE, msgspec.json.encode(self._attempts))
        for side in self._setups:
            lines = (f"{encode(run)}\n" for run in self._finished(side))
            files.write_output(self._output / f"{side}.jsonl", "".join(lines))

    @property
    def _results(self) -> dict[str, Run]:
        return {attempt.digest: attempt.run for attempt in self._attempts if attempt.run}

    def _finished(self, side: str) -> list[Run]:
        results = self._results
        pairs = [pair for pair in self._pairs if all(slot.digest in results for slot in pair)]
        runs = [results[slot.digest] for pair in pairs for slot in pair if slot.side == side]
        return runs if len(pairs) == len(self._pairs) else [run.with_note(TRIAL_INCOMPLETE) for run in runs]

    @property
    def _usd_left(self) -> float:
        return round(self._max_usd - sum(attempt.usd or 0 for attempt in self._attempts), USD_DECIMALS)

    def _describe_spend(self) -> str:
        return f"{format_usd(self._max_usd - self._usd_left, 'auto')} of {format_usd(self._max_usd, 'auto')}"


def _digest(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()


def _halt_if_cut(ending: Ending) -> None:
    """Raises if the command was ended for a cause that says nothing about its setup, or if its cost is unknown."""
    if ending.cut_by == "interrupt":
        raise _Halt(_INTERRUPTED)
    unpriced = [
        run for run in ending.sessions if run.may_hide_spend or (run.is_unpriced and run.known_part("total_tokens"))
    ]
    if unpriced or ending.cut_by == "no price":
        models = list_names(used_models(unpriced)) or "the model"
        cause = f"a run's cost is unknown, so the budget cannot be kept. Check that `prices` covers {models}"
        raise _Halt(f"{cause} in the thresholds", is_error=True)
    if ending.cut_by == "budget":
        raise _Halt(_SPENT)


def _measure_run(ending: Ending, name: str, log_name: str) -> Run:
    _halt_if_cut(ending)
    paid = [run for run in ending.sessions if run.cost_usd]
    if not ending.sessions:
        cause = f"{name} exited with {ending.status} and left no session, so its cost is unknown"
        advice = "Check that the agent is installed, has its API key and is one that `session: auto` finds"
        raise _Halt(f"{cause}. {advice}; see {log_name}", is_error=True)
    last = last_to_end(ending.sessions)
    if not paid or (last.outcome == "error" and not last.cost_usd):
        advice = "Check the API key, the model's name and the provider's status"
        raise _Halt(f"{name} failed before its first token. {advice}; see {log_name}", is_error=True)
    return join_sessions(paid)
