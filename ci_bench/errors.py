"""Every failure that a user can mend. Each message names the cause and what to do; the exit status is 2."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CiBenchError(Exception):
    """ci-bench could not judge."""


class InputError(CiBenchError):
    """A session, a Run line, a CSV row or an option is wrong."""


class NotASession(InputError):
    """A file is in no format that we read: an error if it was named, skipped if it only lay in a folder."""


class CutOff(NotASession):
    """A file began as JSON, and ends before its first record does."""


class ThresholdsError(CiBenchError):
    """The thresholds file is wrong."""


class HistoryError(CiBenchError):
    """The history cannot be read or written."""


class GitHubError(CiBenchError):
    """GitHub refused a request, or did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def bugs_as_errors() -> Iterator[None]:
    """Python would exit with 1, which means "outlier". The bug's message is left out: it could quote a session."""
    try:
        yield
    except CiBenchError:
        raise
    except MemoryError:
        raise CiBenchError("out of memory; the input is too large for this machine") from None
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
        raise CiBenchError(f"a bug in ci-bench ({where}); please report it") from error


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn the failed import of an optional library into advice."""
    try:
        yield
    except ImportError as error:
        raise CiBenchError(
            f"{purpose} needs the extra ci-bench[{extra}]: run `pip install '.[{extra}]'` in a clone of ci-bench"
        ) from error
