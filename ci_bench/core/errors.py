"""The errors that users see. Each message names the cause and says what to do."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXIT_ERROR = 2  # 1 means that a run failed


class CiBenchError(Exception):
    """ci-bench could not judge."""

    is_tolerable = True  # `on-error: warn` lets it pass, since the pull request is not the cause


class InputError(CiBenchError):
    """A session, a Run line, a CSV row or an option is wrong."""

    is_tolerable = False  # a wrong option would turn the gate off for good, and a wrong session can hide any spend


class NoSession(InputError):
    """There is no run to judge."""

    is_tolerable = True


class NotASession(NoSession):
    """A file is in no format that we read. That is an error if the user named it; in a folder it is skipped."""

    is_tolerable = False
    may_hold_spend = False


class UnreadSpend(NotASession):
    """A file has figures, or may have, but they cannot be read. Skipping it is worth a warning."""

    may_hold_spend = True


class ArchiveTooLarge(UnreadSpend):
    """A compressed file or an archive exceeds a size limit. In a folder, it may have nothing to do with any agent."""


class EmptyFile(NotASession):
    """The agent failed before it wrote anything."""

    is_tolerable = True


class TruncatedFile(UnreadSpend):
    """A file began as JSON, and ends before its first record does."""


class ThresholdsError(CiBenchError):
    """The thresholds file is wrong."""


class ThresholdsUnreachable(ThresholdsError):
    """An outage or an expired token keeps the file, or one that it extends, from being read."""


class BrokenThresholds(ThresholdsError):
    """The pull request breaks the file, or the workflow names a missing one. Either would stop every check."""

    is_tolerable = False


class UnappliedLimit(CiBenchError):
    """A cap or a budget cannot be applied. A public comment shows the message as Markdown: no path or server."""

    def __init__(self, problem: str, advice: str = "") -> None:
        super().__init__(f"{problem} {advice}".strip())
        self.problem, self.advice = problem, advice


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
            return "replace the token, which is wrong or has expired"
        if self.status in (403, 404):
            return f"grant {permission}"
        return "try again later" if self.is_outage else "check the inputs, since trying again will not help"


class Bug(CiBenchError):
    """A bug in ci-bench. It holds its traceback as text, so that a worker process can send it back."""

    traceback = ""


def as_ci_bench_error(error: Exception) -> CiBenchError:
    """Converts any exception to an error that is safe to show. A bug's own message could quote a session."""
    if isinstance(error, CiBenchError):
        return error
    if isinstance(error, MemoryError):
        return InputError("out of memory; give fewer files at once, or use a machine with more memory")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{type(error).__name__} in {Path(frame.filename).name}, line {frame.lineno}"
    bug = Bug(f"a bug in ci-bench ({where}); please report it")
    bug.traceback = safe_traceback(error)
    return bug


def safe_traceback(error: Exception) -> str:
    """Returns the traceback without any messages, so that it is safe in a public log."""
    if isinstance(error, Bug):
        return error.traceback
    calls = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{calls}{type(error).__name__}"


@contextmanager
def bugs_as_errors() -> Iterator[None]:
    """Raises any exception as a CiBenchError. An uncaught one would exit with 1, which means that a run failed."""
    try:
        yield
    except CiBenchError:
        raise
    except Exception as error:
        raise as_ci_bench_error(error) from error


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns the failed import of an optional library into advice."""
    try:
        yield
    except ImportError as error:
        raise CiBenchError(
            f"{purpose} needs the extra ci-bench[{extra}]; run `pip install '.[{extra}]'` in a clone of ci-bench"
        ) from error
