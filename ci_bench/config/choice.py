"""Which copy of the thresholds file applies. A pull request gets its base's, so it cannot loosen its own gate."""

from typing import Literal

# What came of asking the repository for the file: at a pull request's base, else at the job's own commit.
RepositoryCopy = Literal["found", "missing", "unreadable", "not asked"]
Choice = Literal["repository", "checkout", "built-in", "error: unreadable", "error: missing"]


def choose_thresholds(
    repository_copy: RepositoryCopy, *, in_checkout: bool, is_named: bool, is_required: bool, is_judging: bool
) -> Choice:
    """The first case that fits decides.

    | The repository's copy | And                                             | Choice            |
    |-----------------------|-------------------------------------------------|-------------------|
    | found                 |                                                 | repository        |
    | unreadable            | we judge, and a file is named or checked out    | error: unreadable |
    | any other             | the checkout has the file                       | checkout          |
    | any other             | the file is required                            | error: missing    |
    | any other             |                                                 | built-in          |
    """
    if repository_copy == "found":
        return "repository"
    if repository_copy == "unreadable" and is_judging and (is_named or in_checkout):
        return "error: unreadable"
    if in_checkout:
        return "checkout"
    if is_required:
        return "error: missing"
    return "built-in"
