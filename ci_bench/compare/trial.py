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
_MAX_LEFT_OUT = 2  # pairs in one start; beyond that, the tasks are hardly at fault
_INTERRUPTED = "it was interrupted. Run the same command again to continue"
_SPENT = "its budget is spent. Run it again with a higher --max-usd to continue"


class _Attempt(Struct, kw_only=True):
    """One start of an agent. It is saved before the agent starts, so that even a killed one is counted."""

    digest: str
    side: str
    began_at: float
    scratch: str | None  # until its spend has been counted
    usd: float | None = None  # with what its check spent; None if no session shows it
    run: Run | None = None  # if it finished
    was_empty: bool = False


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


class _EmptyRun(_Halt):
    """A run did no work that we can measure, so it says nothing about its setup."""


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
        self._all_attempts: list[_Attempt] = []  # also those of other commits, and of edited setups and tasks
        self._halts: list[_Halt] = []

    def run(self) -> tuple[list[Run], list[Run]]:
        """Returns the finished pairs' runs, before and after. Raises if there are none."""
        with self._open_output(), Interrupt() as self._interrupt:
            try:
                self._count_abandoned_attempts()
                self._announce()
                self._run_missing()
            except _Halt as halt:
                self._halts.append(halt)
            finally:
                self._count_abandoned_attempts()
        before, after = self._finished("before"), self._finished("after")
        if not before:
            raise CiBenchError(f"no task has finished with both setups. {' '.join(self.notes())}")
        return before, after

    def notes(self) -> list[str]:
        """Says what is missing and what was spent. The notes may be published, so they hold no full path."""
        pairs = f"{len(self._finished('after'))} of {counted(len(self._pairs), 'pair')}"
        notes = [f"The trial finished {pairs} of runs, since {halt}." for halt in self._halts[-1:]]
        notes += [f"A pair is left out, since {halt}." for halt in self._halts[:-1]]
        notes.append(f"The trial has spent {self._describe_spend()}.")
        compared = {run.id for side in self._setups for run in self._finished(side)}
        if others := [each.usd for each in self._attempts if each.usd and not (each.run and each.run.id in compared)]:
            usd = format_usd(sum(others))
            notes[-1] += f" That includes {usd} for {counted(len(others), 'run')} that could not be compared."
        if unknown := sum(each.usd is None for each in self._attempts):
            notes[-1] += f" It leaves out the unknown cost of {counted(unknown, 'run')}."
        return notes

    @property
    def has_failed_to_run(self) -> bool:
        return any(halt.is_error for halt in self._halts)

    def _slot(self, task: Task, side: str, repeat: int) -> _Slot:
        setup, place = self._setups[side], [self._checkout.commits[side], ascii(self._checkout.subfolder)]
        return _Slot(task, side, _digest([task, side, repeat, setup.run, sorted(setup.env.items()), place]))

    def _announce(self) -> None:
        ours = (self._path, self._output.resolve())
        changed = [path.name for path in self._checkout.list_uncommitted() if not any(map(path.is_relative_to, ours))]
        if changed:
            log.warning("The trial ignores your uncommitted changes to %s; commit them first", list_names(changed))
        log.info("Results and logs are in %s", self._output)
        if self._all_attempts:
            earlier = counted(len(self._all_attempts), "earlier run")
            log.info("Reusing %d of %s. Spent %s.", len(self._results), earlier, self._describe_spend())

    def _run_missing(self) -> None:
        """A pair with an empty run must not hold up the others. It is left out, and comes last on the next start."""
        empty = [attempt.digest for attempt in self._attempts if attempt.was_empty]
        finished, numbered = self._results, enumerate(self._pairs, 1)
        for number, pair in sorted(numbered, key=lambda each: sum(empty.count(slot.digest) for slot in each[1])):
            try:
                for slot in pair:
                    if slot.digest not in finished:
                        self._run_slot(slot, number)
            except _EmptyRun as halt:
                has_worked = any(attempt.run for attempt in self._attempts if attempt.side == slot.side)
                if not has_worked or len(self._halts) == _MAX_LEFT_OUT:  # it may spend money that we cannot see
                    raise _Halt(f"{halt}. The next start tries the other tasks first", is_error=True) from None
                log.warning("A pair is left out, since %s.", halt)
                self._halts.append(halt)

    def _run_slot(self, slot: _Slot, pair_number: int) -> None:
        if self._usd_left <= 0:
            raise _Halt(_SPENT)
        heading = f"Pair {pair_number} of {len(self._pairs)}, {code(slot.task.name)}, {slot.side}"
        log.info("%s: running", heading)
        log_name = f"logs/{len(self._all_attempts) + 1}-{slot.side}.log"
        scratch = make_scratch()
        try:
            run = self._attempt(slot, self._prepare_copy(slot, scratch, log_name))
        finally:
            remove_scratch(scratch)
        usd, result = format_usd(run.cost_usd or 0), "passed" if run.passed else f"not passed (see {log_name})"
        log.info("%s: %s, %s. Spent %s.", heading, usd, result, self._describe_spend())

    def _prepare_copy(self, slot: _Slot, scratch: Path, log_name: str) -> Supervisor:
        environ = self._checkout.environ_for(scratch, self._environ)
        is_copied = self._checkout.make_copy(slot.side, scratch, environ, self._output / log_name)
        if self._interrupt:
            raise _Halt(_INTERRUPTED)
        if not is_copied:
            raise _Halt(f"git could not copy the `ref` of `{slot.side}`; see {log_name}", is_error=True)
        return Supervisor(
            scratch=scratch,
            workspace=self._checkout.copy_in(scratch),
            subfolder=self._checkout.subfolder,
            environ=environ | self._setups[slot.side].env | {"PROMPT": slot.task.prompt},
            log=self._output / log_name,
            thresholds=self._thresholds,
            limits=self._limits,
            interrupt=self._interrupt,
        )

    def _attempt(self, slot: _Slot, supervisor: Supervisor) -> Run:
        attempt = _Attempt(digest=slot.digest, side=slot.side, began_at=time.time(), scratch=str(supervisor.scratch))
        self._all_attempts.append(attempt)
        self._save()
        ending = supervisor.run([*SHELL, self._setups[slot.side].run], self._usd_left)
        attempt.usd, attempt.scratch = ending.usd, None
        _halt_if_cut(ending)
        paid = [run for run in ending.sessions if run.cost_usd]
        if not paid or _failed_at_once(last_to_end(ending.sessions)):
            attempt.was_empty = True
            raise _EmptyRun(_describe_empty_run(slot, ending, supervisor.log.name), is_error=True)
        run = join_sessions(paid)
        if ending.cut_by == "guard":
            passed = False
        elif slot.task.check is None:
            passed = ending.status == 0 and run.succeeded
        else:
            check = supervisor.run([*SHELL, slot.task.check], self._usd_left)
            attempt.usd = (ending.usd or 0) + (check.usd or 0)
            _halt_if_cut(check)
            passed = check.status == 0 and not check.cut_by
        commit, id = self._checkout.commits[slot.side], supervisor.scratch.name
        attempt.run = structs.replace(run, id=id, has_agent_id=False, task=slot.task.name, passed=passed, commit=commit)
        self._save()
        return attempt.run

    def _count_abandoned_attempts(self) -> None:
        """The transcripts show what a run had spent when the trial or its supervisor was killed."""
        for attempt in self._all_attempts:
            if attempt.scratch:
                scratch, environ = Path(attempt.scratch), {**self._environ, **self._setups[attempt.side].env}
                end_survivors(scratch)
                copy = self._checkout.copy_in(scratch)
                window = SearchWindow(environ=environ, workspace=copy, since=attempt.began_at, is_new_workspace=True)
                attempt.usd, attempt.scratch = measure_spend(window, self._thresholds)[1], None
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
                    self._all_attempts = msgspec.json.decode(path.read_bytes(), type=list[_Attempt])
            except BlockingIOError:
                raise InputError(f"another trial is using {self._output}; wait, or choose another --output") from None
            except OSError as error:
                problem = f"{self._output} cannot be written ({error.strerror})"
                raise InputError(f"{problem}; choose another --output") from None
            except msgspec.DecodeError:
                raise InputError(f"{path} is damaged, so the spend is unknown; choose another --output") from None
            yield

    def _save(self) -> None:
        files.write_output(self._output / _ATTEMPTS_FILE, msgspec.json.encode(self._all_attempts))
        for side in self._setups:
            lines = (f"{encode(run)}\n" for run in self._finished(side))
            files.write_output(self._output / f"{side}.jsonl", "".join(lines))

    @property
    def _attempts(self) -> list[_Attempt]:
        digests = {slot.digest for pair in self._pairs for slot in pair}
        return [attempt for attempt in self._all_attempts if attempt.digest in digests]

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
        return f"{format_usd(self._max_usd - self._usd_left)} of {format_usd(self._max_usd)}"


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
        cause = "a run's cost is unknown, so the budget cannot be enforced"
        raise _Halt(f"{cause}. Check that `prices` covers {models} in thresholds.yaml", is_error=True)
    if ending.cut_by == "budget":
        raise _Halt(_SPENT)


def _failed_at_once(run: Run) -> bool:
    return run.outcome == "error" and not run.cost_usd


def _describe_empty_run(slot: _Slot, ending: Ending, log_name: str) -> str:
    if any(map(_failed_at_once, ending.sessions)):
        cause = "failed before the model answered. Check the API key, the model's name and the provider's status"
    else:
        cause = f"exited with status {ending.status} and left no session with a cost"
        cause += ". Check that the agent is installed, has its API key, and is listed in docs/sources.md"
    return f"the `{slot.side}` run of {code(slot.task.name)} {cause}; see logs/{log_name}"
