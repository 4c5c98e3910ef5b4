"""Whose verdict a pull request's comment shows, when several jobs want it."""

from collections.abc import Callable
from typing import Literal

from ci_bench.model.label import FIRST_ATTEMPT, Writer

Precedence = Literal["ours", "theirs", "theirs, beside ours"]


def precedence(ours: Writer, theirs: Writer | None, head: Callable[[], str | None]) -> Precedence:
    """`head` asks for the pull request's commit now. The first case that fits decides.

    | The comment shows                                             | It then shows       |
    |---------------------------------------------------------------|---------------------|
    | Nothing, or what an earlier release wrote                     | Ours                |
    | Another commit, and one of the two is the head                | The head's          |
    | Another commit                                                | The later CI run's  |
    | A run of this commit, and here no agent ran                   | Theirs              |
    | A run of a later CI run, unless ours was started again        | Theirs              |
    | A graver verdict, of another step or job of this very attempt | Theirs, beside ours |
    | Anything else                                                 | Ours                |
    """
    if theirs is None:
        return "ours"
    if ours.commit != theirs.commit:
        return _of_two_commits(ours, theirs, head())
    if not theirs.sessions:
        return "ours"
    if not ours.sessions and ours.status == "warn":
        return "theirs"
    if ours.run_id < theirs.run_id and ours.attempt == FIRST_ATTEMPT:
        return "theirs"
    if ours.is_beside(theirs) and _gravity(theirs) > _gravity(ours):
        return "theirs, beside ours"
    return "ours"


def _of_two_commits(ours: Writer, theirs: Writer, head: str | None) -> Precedence:
    if head in (ours.commit, theirs.commit):
        return "ours" if head == ours.commit else "theirs"
    return "ours" if ours.run_id >= theirs.run_id else "theirs"


def _gravity(writer: Writer) -> int:
    return {"fail": 3, "error": 2, "warn": 1}.get(writer.status, 0)
