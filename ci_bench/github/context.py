"""Works out from the event which commit, branch and pull request a job is about.

GITHUB_REF and GITHUB_SHA are not enough: on several events they name the default branch.
"""

import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct

from ci_bench.core.errors import GitHubError
from ci_bench.core.parse import lookup, time_or_none
from ci_bench.github.client import GitHub, expect_api_format

log = logging.getLogger(__name__)

Payload = Mapping[str, Any]


class EventContext(Struct, kw_only=True):
    repository: str
    run_url: str | None
    commit: str | None
    branch: str | None
    default_branch: str | None
    on_default_branch: bool | None = None
    pull_request: int | None = None
    head: str | None = None  # the pull request's commit, which in a merge queue is not the one that is tested
    base: str | None = None  # the commit or ref that the change builds on
    base_branch: str | None = None  # its tip can be ahead of `base`
    may_be_fork: bool = False
    lookup_failed: bool = False  # there may be a pull request, but the API did not say
    pushed_at: str | None = None  # when the pull request got this commit
    opened_at: datetime | None = None
    changed_lines: int | None = None
    workflow: str | None = None  # the path of the workflow that ran the agent
    run_id: int = 0  # of the CI run that ran the agent; a later one has a higher id
    attempt: str = ""

    @property
    def thresholds_refs(self) -> tuple[str, ...]:
        """The refs to read the thresholds from, instead of the checkout. The commit is for a deleted base branch."""
        if self.on_default_branch is not False and not (self.base or self.lookup_failed):
            return ()
        return tuple(dict.fromkeys(filter(None, (self.base_branch, self.base, self.default_branch)))) or ("HEAD",)


def read_context(environ: Mapping[str, str], event: Payload, github: GitHub) -> EventContext:
    repository, run_id = environ.get("GITHUB_REPOSITORY", ""), environ.get("GITHUB_RUN_ID")
    event_name, ref = environ.get("GITHUB_EVENT_NAME", ""), environ.get("GITHUB_REF", "")
    context = EventContext(
        repository=repository,
        run_url=f"{server_url(environ)}/{repository}/actions/runs/{run_id}" if run_id else None,
        commit=environ.get("GITHUB_SHA"),
        branch=ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None,
        default_branch=lookup(event, "repository.default_branch"),
        workflow=_workflow_path(environ, event),
        run_id=_int_or_zero(lookup(event, "workflow_run.id") or run_id),
        attempt=_attempt(environ, event),
    )
    try:
        with expect_api_format():
            pull = _find_pull_request(event_name, event, context, github)
            if pull:
                _add_pull_request(context, pull)
    except GitHubError as error:
        context.lookup_failed = True
        log.warning("The pull request could not be looked up (%s); %s", error, error.advice("`pull-requests: read`"))

    merge_group = event.get("merge_group")
    if merge_group:
        context.commit, context.base = merge_group.get("head_sha"), merge_group.get("base_sha") or context.base
        context.base_branch = None  # the queue's base also holds the changes that are ahead in it
    context.on_default_branch = _is_on_default_branch(context, event_name)
    return context


def count_changed_lines(context: EventContext, github: GitHub) -> int | None:
    """Returns the pull request's size, which most events leave out. It only raises limits, so errors are ignored."""
    if context.changed_lines is not None or not context.pull_request or context.lookup_failed:
        return context.changed_lines
    path = f"/repos/{context.repository}/pulls/{context.pull_request}"
    with suppress(GitHubError), expect_api_format():
        return _count_lines(github.request("GET", path))
    with suppress(GitHubError), expect_api_format():  # so that one failed request does not lose the raised limit
        return sum(_count_lines(file) or 0 for file in github.pages(f"{path}/files")) or None
    return None


def server_url(environ: Mapping[str, str]) -> str:
    return (environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")


def _attempt(environ: Mapping[str, str], event: Payload) -> str:
    """Returns the attempt's number. On `workflow_run` it has two parts, since either CI run can be run again."""
    own, triggering = environ.get("GITHUB_RUN_ATTEMPT", ""), lookup(event, "workflow_run.run_attempt") or 1
    return own if triggering == 1 else f"{triggering}.{own}"


def _int_or_zero(value: object) -> int:
    return int(str(value)) if str(value).isdecimal() else 0


def _workflow_path(environ: Mapping[str, str], event: Payload) -> str | None:
    """GITHUB_WORKFLOW_REF is OWNER/NAME/PATH@REF. In a reusable workflow it names the caller."""
    reference = lookup(event, "workflow_run.path") or environ.get("GITHUB_WORKFLOW_REF", "")
    found = re.search(r"\.github/workflows/[^/]+?\.ya?ml(?=@|$)", str(reference))
    return found[0] if found else None


def _is_on_default_branch(context: EventContext, event_name: str) -> bool | None:
    if context.pull_request:
        return False
    if context.default_branch:
        return context.branch == context.default_branch and not context.may_be_fork
    if event_name == "schedule":  # its payload can lack the repository, but it always runs there
        return True
    return None


def _find_pull_request(event_name: str, event: Payload, context: EventContext, github: GitHub) -> Payload | None:
    """Copies what the event says into the context first, so that it remains if the API then fails."""
    if event.get("pull_request"):
        if event.get("action") in ("opened", "synchronize"):
            context.pushed_at = event["pull_request"].get("updated_at")
        return dict(event["pull_request"])

    number = _pull_request_number(event)
    if number is not None:
        context.pull_request, context.may_be_fork, context.base = number, True, context.commit
        return dict(github.request("GET", f"/repos/{context.repository}/pulls/{number}"))

    if event.get("workflow_run"):
        return _triggering_pull_request(event["workflow_run"], context, github)

    if event_name == "push" and context.branch not in (None, context.default_branch):
        pulls = github.pages(f"/repos/{context.repository}/commits/{context.commit}/pulls")
        from_branch = (
            pull for pull in pulls if pull["state"] == "open" and _is_from_branch(pull, context.repository, context)
        )
        return _best_match(from_branch, context.commit)
    return None


def _pull_request_number(event: Payload) -> int | None:
    """Returns the number of the pull request that a merge queue or a comment is about."""
    queued = queued_pull_request(lookup(event, "merge_group.head_ref") or "")
    if queued:
        return queued
    if lookup(event, "issue.pull_request") is not None:
        return int(event["issue"]["number"])
    return None


def queued_pull_request(ref: str) -> int | None:
    """Returns the pull request's number in the name of a merge queue's branch."""
    found = re.search(r"/pr-(\d+)-[0-9a-f]+$", ref)
    return int(found[1]) if found else None


def _triggering_pull_request(run: Payload, context: EventContext, github: GitHub) -> Payload | None:
    """On `workflow_run`, the job is about the change that the triggering run was about."""
    head_repository = lookup(run, "head_repository.full_name") or ""
    context.base = context.commit
    context.commit, context.branch = run.get("head_sha"), run.get("head_branch")
    context.run_url = run.get("html_url") or context.run_url
    context.may_be_fork = head_repository.lower() != context.repository.lower()
    is_pull_request = str(run.get("event")).startswith("pull_request")
    if not (context.may_be_fork or is_pull_request) and context.branch == context.default_branch:
        context.may_be_fork = run.get("event") == "issue_comment"  # the payload does not say what that was about
        return None

    # The event's list is empty for a fork, and can hold pull requests to other repositories.
    our_id = lookup(run, "repository.id")
    pulls = list(run.get("pull_requests") or ())
    if our_id:
        pulls = [pull for pull in pulls if lookup(pull, "base.repo.id") in (None, our_id)]
    if not pulls:
        owner = head_repository.partition("/")[0]
        head_filter = {"head": f"{owner}:{context.branch}"} if owner else {}
        listed = github.pages(f"/repos/{context.repository}/pulls", **head_filter)
        pulls = [pull for pull in listed if _is_from_branch(pull, head_repository, context)]
    pull = _best_match(pulls, context.commit)
    if not pull:
        return None
    return {**pull, "head": {"sha": context.commit, "ref": context.branch, "repo": {"full_name": head_repository}}}


def _is_from_branch(pull: Payload, head_repository: str, context: EventContext) -> bool:
    """Whether its head is the context's branch in that repository. Of a deleted fork only the commit is known."""
    if lookup(pull, "head.ref") != context.branch:
        return False
    if not head_repository:
        return bool(lookup(pull, "head.sha") == context.commit)
    return str(lookup(pull, "head.repo.full_name")).lower() == head_repository.lower()


def _best_match(pulls: Iterable[Payload], commit: str | None) -> Payload | None:
    """Returns the pull request whose head is the commit, else the first."""
    return min(pulls, key=lambda pull: lookup(pull, "head.sha") != commit, default=None)


def _add_pull_request(context: EventContext, pull: Payload) -> None:
    context.pull_request = int(pull["number"])
    context.commit, context.branch = lookup(pull, "head.sha") or context.commit, lookup(pull, "head.ref")
    context.head, context.base_branch = context.commit, lookup(pull, "base.ref")
    context.base = lookup(pull, "base.sha") or context.base_branch
    context.opened_at, context.changed_lines = time_or_none(pull.get("created_at")), _count_lines(pull)
    head_repository = lookup(pull, "head.repo.full_name") or ""  # a deleted fork has none
    context.may_be_fork = head_repository.lower() != context.repository.lower()


def _count_lines(pull: Payload) -> int | None:
    if pull.get("additions") is None or pull.get("deletions") is None:
        return None
    return int(pull["additions"]) + int(pull["deletions"])
