"""Which copy of the thresholds file applies. A pull request gets its base's, so it cannot loosen its own gate."""

from typing import Literal

# What came of asking the repository for the file: at a pull request's base, else at the job's own commit.
RepositoryCopy = Literal["found", "missing", "refused", "unreachable", "not asked"]
Choice = Literal["repository", "checkout", "built-in", "error: unreadable", "error: missing"]
Purpose = Literal["measure", "judge", "judge, excusing errors"]


def choose_thresholds(
    repository_copy: RepositoryCopy, purpose: Purpose, *, in_checkout: bool, is_named: bool, is_required: bool
) -> Choice:
    """The first case that fits decides.

    | The repository's copy  | And                                               | Choice            |
    |------------------------|---------------------------------------------------|-------------------|
    | found                  |                                                   | repository        |
    | refused or unreachable | errors are excused, and the checkout has the file | checkout          |
    | refused or unreachable | we judge, and a file is named or checked out      | error: unreadable |
    | unreachable            | errors are excused                                | error: unreadable |
    | any other              | the checkout has the file                         | checkout          |
    | any other              | the file is required                              | error: missing    |
    | any other              |                                                   | built-in          |

    A stand-in for an unreachable copy can fail a run, but never pass one. Where errors are excused, the built-in values
    do not stand in, since they could fail a run that the team's own allow.
    """
    is_unreadable, excuses_errors = repository_copy in ("refused", "unreachable"), purpose == "judge, excusing errors"
    if repository_copy == "found":
        return "repository"
    if is_unreadable and excuses_errors and in_checkout:
        return "checkout"
    if is_unreadable and purpose != "measure" and (is_named or in_checkout):
        return "error: unreadable"
    if repository_copy == "unreachable" and excuses_errors:
        return "error: unreadable"
    if in_checkout:
        return "checkout"
    if is_required:
        return "error: missing"
    return "built-in"
