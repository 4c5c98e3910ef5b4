"""Finds the branch and pull request of a past CI run.

The result should equal what `github.context` gives the Action. That has the event's payload, which is gone by now.
"""

from datetime import timedelta
from urllib.parse import quote

from msgspec import structs

from ci_bench.core.parse import lookup, time_or_none
from ci_bench.core.place import COMMON_DEFAULT_BRANCHES, Place
from ci_bench.core.run import UNIX_EPOCH
from ci_bench.github.client import expect_api_format
from ci_bench.github.context import Payload, queued_pull_request
from ci_bench.importing.actions_api import ActionsApi, CiRun

_PULLS_PERMISSION = "pull-requests: read"
_MAX_CLOCK_SKEW = timedelta(minutes=1)


def is_from_fork(api: ActionsApi, run: CiRun) -> bool:
    """Judges by the run alone. Its pull request, which `find_place` looks up, can still turn out to be a fork's."""
    if run.head_repository is None:
        return True
    return bool(run.head_repository.full_name) and not _is_our_repository(api, run, run.head_repository.full_name)


def find_place(api: ActionsApi, run: CiRun, server_url: str) -> Place:
    name = api.repository.full_name
    if run.repository.full_name.lower() == name.lower():  # prefer GitHub's spelling to the user's
        name = run.repository.full_name
    place = Place(
        repository=name,
        run_url=run.html_url or f"{server_url}/{name}/actions/runs/{run.id}",
        commit=run.head_sha,
        branch=run.head_branch,
        default_branch=api.repository.default_branch or run.repository.default_branch,
        on_default_branch=False,
    )
    with expect_api_format():
        return _apply_event(api, run, place)


def _apply_event(api: ActionsApi, run: CiRun, place: Place) -> Place:
    if run.event in ("issue_comment", "workflow_run"):
        return place  # such a run has the default branch's commit, whichever change it was about
    if run.event == "schedule":
        return structs.replace(place, on_default_branch=True)
    if run.event == "merge_group":
        number = queued_pull_request(run.head_branch or "")
        pull = api.look_up(f"/pulls/{number}", _PULLS_PERMISSION) if number else None
        return _apply_pull_request(api, run, structs.replace(place, pull_request=number), pull)
    if run.event.startswith("pull_request"):
        return _apply_pull_request(api, run, place, _find_pull_request(api, run))

    default_branches = (place.default_branch,) if place.default_branch else COMMON_DEFAULT_BRANCHES
    if run.head_branch in default_branches:
        return structs.replace(place, on_default_branch=None)  # `Place` derives it from the branch
    pull = _find_pull_request(api, run) if run.event == "push" else None
    if pull and _was_open(run, pull) and _is_from_branch(api, run, pull):
        return _apply_pull_request(api, run, place, pull)
    if run.event == "release" or _is_tag(api, run.head_branch):
        return structs.replace(place, branch=None)
    return place


def _apply_pull_request(api: ActionsApi, run: CiRun, place: Place, pull: Payload | None) -> Place:
    if pull is None:
        return place
    return structs.replace(
        place,
        pull_request=int(pull["number"]),
        branch=lookup(pull, "head.ref") or place.branch,
        may_be_fork=not _is_from_our_repository(api, run, pull),
    )


def _find_pull_request(api: ActionsApi, run: CiRun) -> Payload | None:
    """Several pull requests can use one branch name in turn, and the run itself lists only those open today."""
    head = f"{api.repository.full_name.partition('/')[0]}:{run.head_branch}"
    listed = api.look_up("/pulls", _PULLS_PERMISSION, state="all", head=head, per_page=100) or []
    pulls = [pull for pull in listed if _is_from_branch(api, run, pull) and _existed(run, pull)]
    if not pulls:
        listed = api.look_up(f"/commits/{run.head_sha}/pulls", _PULLS_PERMISSION) or []
        listed = [*listed, *(pull for pull in run.pull_requests or () if _targets_our_repository(run, pull))]
        pulls = [pull for pull in listed if _has_same_head(run, pull) and _existed(run, pull)]

    def likelihood(pull: Payload) -> tuple[bool, bool, int]:
        return _was_open(run, pull), lookup(pull, "head.sha") == run.head_sha, int(pull["number"])

    return max(pulls, key=likelihood, default=None)


def _is_tag(api: ActionsApi, name: str | None) -> bool:
    return bool(name and api.look_up(f"/git/ref/tags/{quote(name)}", "contents: read"))


def _is_from_branch(api: ActionsApi, run: CiRun, pull: Payload) -> bool:
    return lookup(pull, "head.ref") == run.head_branch and _is_from_our_repository(api, run, pull)


def _is_from_our_repository(api: ActionsApi, run: CiRun, pull: Payload) -> bool:
    head = pull["head"].get("repo", {})
    if head is None:  # a deleted fork
        return False
    if "full_name" in head:
        return _is_our_repository(api, run, head["full_name"])
    return head.get("id") in (None, lookup(pull, "base.repo.id"))  # a run's own list gives only ids


def _is_our_repository(api: ActionsApi, run: CiRun, name: str) -> bool:
    return name.lower() in (api.repository.full_name.lower(), run.repository.full_name.lower())


def _targets_our_repository(run: CiRun, pull: Payload) -> bool:
    """A run also lists pull requests from its branch to other repositories."""
    return run.repository.id is None or lookup(pull, "base.repo.id") in (None, run.repository.id)


def _has_same_head(run: CiRun, pull: Payload) -> bool:
    """A commit is also part of every pull request that is stacked on its own."""
    if branch := lookup(pull, "head.ref"):
        return bool(branch == run.head_branch)
    return bool(lookup(pull, "head.sha") == run.head_sha)


def _existed(run: CiRun, pull: Payload) -> bool:
    return (time_or_none(pull.get("created_at")) or UNIX_EPOCH) <= run.created_at + _MAX_CLOCK_SKEW


def _was_open(run: CiRun, pull: Payload) -> bool:
    return (time_or_none(pull.get("closed_at")) or run.created_at) >= run.created_at
