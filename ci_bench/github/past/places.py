"""Where a past CI run happened. It follows `github.context`, which has the event, while here only the run is left."""

from datetime import timedelta
from typing import Any
from urllib.parse import quote

from msgspec import structs

from ci_bench.github.client import expecting_the_api
from ci_bench.github.context import Payload, queued_pull_request
from ci_bench.github.past.actions import Actions, CiRun
from ci_bench.model.place import USUAL_DEFAULT_BRANCHES, Place
from ci_bench.model.run import LONG_AGO
from ci_bench.text.parse import lookup, time_or_none

# Such a run carries the default branch's commit, whichever change it was about.
_ABOUT_AN_UNKNOWN_CHANGE = ("issue_comment", "workflow_run")
_LEEWAY = timedelta(minutes=1)


class Places:
    def __init__(self, actions: Actions, server_url: str) -> None:
        self._actions, self._server_url = actions, server_url
        self._answers: dict[object, Any] = {}

    def is_a_forks(self, run: CiRun) -> bool:
        """As far as the run itself shows it. Its place may show more."""
        if run.head_repository is None:
            return True
        return bool(run.head_repository.full_name) and not self._is_ours(run.head_repository.full_name, run)

    def of(self, run: CiRun) -> Place:
        repository = self._actions.repository
        name = repository.full_name
        if run.repository.full_name.lower() == name.lower():  # as GitHub spells it
            name = run.repository.full_name
        default_branch = repository.default_branch or run.repository.default_branch
        place = Place(
            repository=name,
            run_url=run.html_url or f"{self._server_url}/{name}/actions/runs/{run.id}",
            commit=run.head_sha,
            branch=run.head_branch,
            default_branch=default_branch,
        )
        with expecting_the_api():
            return self._with_its_change(place, run)

    def _with_its_change(self, place: Place, run: CiRun) -> Place:
        if run.event in _ABOUT_AN_UNKNOWN_CHANGE:
            return structs.replace(place, on_default_branch=False)
        if run.event == "schedule":
            return structs.replace(place, on_default_branch=True)
        if run.event == "merge_group":
            number = queued_pull_request(run.head_branch or "")
            pull = self._look_up(f"/pulls/{number}") if number else None
            return self._of_pull_request(structs.replace(place, pull_request=number), pull, run)
        if run.event.startswith("pull_request"):
            return self._of_pull_request(place, self._pull_request_of(run), run)

        default_branches = (place.default_branch,) if place.default_branch else USUAL_DEFAULT_BRANCHES
        if run.head_branch in default_branches:
            return place
        pull = self._pull_request_of(run) if run.event == "push" else None
        if pull and _was_open(pull, run) and self._is_from_the_branch(pull, run):
            return self._of_pull_request(place, pull, run)
        if run.event == "release" or self._is_a_tag(run.head_branch):
            place = structs.replace(place, branch=None)
        return structs.replace(place, on_default_branch=False)

    def _of_pull_request(self, place: Place, pull: Payload | None, run: CiRun) -> Place:
        place = structs.replace(place, on_default_branch=False)
        if pull is None:
            return place
        return structs.replace(
            place,
            pull_request=int(pull["number"]),
            branch=lookup(pull, "head.ref") or place.branch,
            may_be_fork=not self._is_from_here(pull, run),
        )

    def _pull_request_of(self, run: CiRun) -> Payload | None:
        """A branch's name can serve several pull requests in turn, and the run itself lists only today's open ones."""
        owner = self._actions.repository.full_name.partition("/")[0]
        listed = self._look_up("/pulls", state="all", head=f"{owner}:{run.head_branch}", per_page=100) or []
        pulls = [pull for pull in listed if self._is_from_the_branch(pull, run) and _may_have_started(pull, run)]
        if not pulls:
            listed = self._look_up(f"/commits/{run.head_sha}/pulls") or []
            listed = [*listed, *(pull for pull in run.pull_requests or () if _is_to(pull, run))]
            pulls = [pull for pull in listed if _has_the_head_of(pull, run) and _may_have_started(pull, run)]

        def likelihood(pull: Payload) -> tuple[bool, bool, int]:
            return _was_open(pull, run), lookup(pull, "head.sha") == run.head_sha, int(pull["number"])

        return max(pulls, key=likelihood, default=None)

    def _is_a_tag(self, name: str | None) -> bool:
        return bool(name and self._look_up(f"/git/ref/tags/{quote(name)}", "contents: read"))

    def _is_from_the_branch(self, pull: Payload, run: CiRun) -> bool:
        return lookup(pull, "head.ref") == run.head_branch and self._is_from_here(pull, run)

    def _is_from_here(self, pull: Payload, run: CiRun) -> bool:
        """The pull requests that a run lists name their repositories only by id. A deleted fork is null."""
        head = pull["head"].get("repo", {})
        if head is None:
            return False
        if "full_name" in head:
            return self._is_ours(head["full_name"], run)
        return head.get("id") in (None, lookup(pull, "base.repo.id"))

    def _is_ours(self, name: str, run: CiRun) -> bool:
        return name.lower() in (self._actions.repository.full_name.lower(), run.repository.full_name.lower())

    def _look_up(self, path: str, permission: str = "pull-requests: read", **parameters: str | int) -> Any:
        key = (path, *parameters.values())
        if key not in self._answers:
            self._answers[key] = self._actions.look_up(path, permission, **parameters)
        return self._answers[key]


def _is_to(pull: Payload, run: CiRun) -> bool:
    """A run also lists pull requests from its branch to other repositories."""
    return run.repository.id is None or lookup(pull, "base.repo.id") in (None, run.repository.id)


def _has_the_head_of(pull: Payload, run: CiRun) -> bool:
    """A commit is also part of the pull requests that are stacked on its own."""
    branch = lookup(pull, "head.ref")
    return bool(branch == run.head_branch if branch else lookup(pull, "head.sha") == run.head_sha)


def _may_have_started(pull: Payload, run: CiRun) -> bool:
    return (time_or_none(pull.get("created_at")) or LONG_AGO) <= run.created_at + _LEEWAY


def _was_open(pull: Payload, run: CiRun) -> bool:
    return (time_or_none(pull.get("closed_at")) or run.created_at) >= run.created_at
