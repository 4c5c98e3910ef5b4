"""Every failure that a user can mend. Each message names the cause and what to do; the exit status is 2."""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


class CiBenchError(Exception):
    """ci-bench could not judge."""

    is_excusable = True  # it is not the pull request's doing, so `on-error: warn` covers it


class InputError(CiBenchError):
    """A session, a Run line, a CSV row or an option is wrong."""

    is_excusable = False  # a wrong option would turn the gate off for good, and a wrong session can hide any spend


class NoSession(InputError):
    """There is no run to judge. What the pull request's diff will cost may be known all the same."""

    is_excusable = True
    estimates: Sequence[str] = ()


class NotASession(NoSession):
    """A file is in no format that we read. That is an error if the user named it; in a folder it is skipped."""

    is_excusable = False
    may_hold_spend = False


class UnreadSpend(NotASession):
    """A file has figures, or may have, but they cannot be read. Skipping it is worth a warning."""

    may_hold_spend = True


class TooMuchPacked(UnreadSpend):
    """A packed file is beyond a limit. In a folder, it may have nothing to do with any agent."""


class EmptyFile(NotASession):
    """The agent failed before it wrote anything."""

    is_excusable = True


class CutOff(UnreadSpend):
    """A file began as JSON, and ends before its first record does."""


class ThresholdsError(CiBenchError):
    """The thresholds file is wrong."""


class ThresholdsUnreachable(ThresholdsError):
    """An outage or an expired token keeps the file, or one that it extends, from being read."""


class BrokenThresholds(ThresholdsError):
    """The pull request breaks the file, or the workflow names a missing one. Either would stop every check."""

    is_excusable = False


class HistoryError(CiBenchError):
    """The history cannot be read or written."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause  # in our own words and with no server or path, so that a public comment can show it


class GitHubError(CiBenchError):
    """GitHub refused a request, or did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # None if there was no answer, a rate limit, or an answer that was not GitHub's

    @property
    def is_outage(self) -> bool:
        return self.status is None or self.status == 408 or self.status >= 500

    def advice(self, permission: str) -> str:
        """A permission is named only where its lack can be the cause."""
        if self.status == 401:
            return "the token is wrong or has expired"
        if self.status in (403, 404):
            return f"that needs {permission}"
        return "try again later" if self.is_outage else "trying again will not help"


class Bug(CiBenchError):
    """A fault of ours. It holds its traceback as text, which survives the way back from a worker process."""

    traceback = ""


def as_ci_bench_error(error: Exception) -> CiBenchError:
    """Any exception as an error that may be shown. A bug's own message is left out: it could quote a session."""
    if isinstance(error, CiBenchError):
        return error
    if isinstance(error, MemoryError):
        return InputError("out of memory; the input is too large for this machine")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
    bug = Bug(f"a bug in ci-bench ({where}); please report it")
    bug.traceback = traceback_of(error)
    return bug


@contextmanager
def errors_are_fatal() -> Iterator[None]:
    """Once a run has failed, no later error may leave the check green."""
    try:
        with bugs_as_errors():
            yield
    except CiBenchError as error:
        error.is_excusable = False
        raise


def estimates_in(error: Exception) -> Sequence[str]:
    return error.estimates if isinstance(error, NoSession) else ()


def traceback_of(error: Exception) -> str:
    """The calls that led to an error, and its type. Messages are left out, so that it is safe in a public log."""
    if isinstance(error, Bug):
        return error.traceback
    calls = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{calls}{type(error).__name__}"


@contextmanager
def bugs_as_errors() -> Iterator[None]:
    """An exception that escaped would make Python exit with 1, which means "outlier"."""
    try:
        yield
    except CiBenchError:
        raise
    except Exception as error:
        raise as_ci_bench_error(error) from error


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn the failed import of an optional library into advice."""
    try:
        yield
    except ImportError as error:
        raise CiBenchError(
            f"{purpose} needs the extra ci-bench[{extra}]: run `pip install '.[{extra}]'` in a clone of ci-bench"
        ) from error
