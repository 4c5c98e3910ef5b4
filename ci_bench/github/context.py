"""Which change a job is about. On several events GITHUB_REF and GITHUB_SHA name the default branch instead."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.spelling import lookup

log = logging.getLogger(__name__)
Payload = Mapping[str, Any]


class Context(Struct, kw_only=True):
    repository: str
    run_url: str | None
    commit: str | None
    branch: str | None
    on_default_branch: bool | None = None
    pull_request: int | None = None
    base: str | None = None  # the commit or ref whose thresholds apply, where that is not the checkout
    may_be_fork: bool = False
    lookup_failed: bool = False
    pushed_at: str | None = None


def resolve(environ: Mapping[str, str], event: Payload, github: GitHub) -> Context:
    repository, run_id = environ.get("GITHUB_REPOSITORY", ""), environ.get("GITHUB_RUN_ID")
    ref = environ.get("GITHUB_REF", "")
    context = Context(
        repository=repository,
        run_url=f"{server_url(environ)}/{repository}/actions/runs/{run_id}" if run_id else None,
        commit=environ.get("GITHUB_SHA"),
        branch=ref.removeprefix("refs/heads/") if ref.startswith("refs/heads/") else None,
    )
    default_branch = lookup(event, "repository.default_branch")
    try:
        with expecting_the_api():
            if pull := _pull_request(environ.get("GITHUB_EVENT_NAME", ""), event, context, default_branch, github):
                _describe(context, pull)
    except GitHubError as error:
        context.lookup_failed = True
        log.warning("The pull request could not be looked up (%s); that needs `pull-requests: read`", error)
    if group := event.get("merge_group"):
        context.commit, context.base = group.get("head_sha"), group.get("base_sha") or context.base
    if default_branch or context.pull_request:
        context.on_default_branch = (
            not (context.pull_request or context.may_be_fork) and context.branch == default_branch
        )
    elif environ.get("GITHUB_EVENT_NAME") == "schedule":  # whose payload can lack the repository
        context.on_default_branch = True
    return context


def server_url(environ: Mapping[str, str]) -> str:
    return (environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")


def _pull_request(
    name: str, event: Payload, context: Context, default_branch: str | None, github: GitHub
) -> Payload | None:
    """What is known without asking goes into the context first, so that it stands if the API then fails."""
    pulls = f"/repos/{context.repository}/pulls"
    if event.get("pull_request"):
        if event.get("action") in ("opened", "synchronize"):
            context.pushed_at = event["pull_request"].get("updated_at")
        return dict(event["pull_request"])
    queued = re.search(r"/pr-(\d+)-[0-9a-f]+$", lookup(event, "merge_group.head_ref") or "")
    if queued or lookup(event, "issue.pull_request") is not None:
        context.pull_request = int(queued[1] if queued else event["issue"]["number"])
        context.may_be_fork, context.base = True, context.commit
        return dict(github.request("GET", f"{pulls}/{context.pull_request}"))
    if run := event.get("workflow_run"):
        return _pull_request_of_run(run, context, default_branch, github)
    if name == "push" and context.branch not in (None, default_branch):
        found = github.pages(f"/repos/{context.repository}/commits/{context.commit}/pulls")
        return _best(
            (pull for pull in found if pull["state"] == "open" and pull["head"]["ref"] == context.branch), context
        )
    return None


def _pull_request_of_run(run: Payload, context: Context, default_branch: str | None, github: GitHub) -> Payload | None:
    head = lookup(run, "head_repository.full_name") or ""
    context.base = context.commit
    context.commit, context.branch = run.get("head_sha"), run.get("head_branch")
    context.run_url = run.get("html_url") or context.run_url
    context.may_be_fork = head.lower() != context.repository.lower()
    for_a_pull_request = str(run.get("event")).startswith("pull_request")
    if not (context.may_be_fork or for_a_pull_request) and context.branch == default_branch:
        context.may_be_fork = run.get("event") == "issue_comment"  # the payload does not say what it was about
        return None
    # The list is empty for a fork, and can hold pull requests to other repositories.
    ours = lookup(run, "repository.id")
    listed = [
        pull for pull in run.get("pull_requests") or () if not ours or lookup(pull, "base.repo.id") in (None, ours)
    ]
    if not listed:
        listed = list(
            github.pages(f"/repos/{context.repository}/pulls", head=f"{head.partition('/')[0]}:{context.branch}")
        )
    pull = _best(listed, context)
    return pull and {**pull, "head": {"sha": context.commit, "ref": context.branch, "repo": {"full_name": head}}}


def _best(pulls: Iterable[Payload], context: Context) -> Payload | None:
    return min(pulls, key=lambda pull: lookup(pull, "head.sha") != context.commit, default=None)


def _describe(context: Context, pull: Payload) -> None:
    context.pull_request = int(pull["number"])
    context.commit, context.branch = lookup(pull, "head.sha") or context.commit, lookup(pull, "head.ref")
    context.base = lookup(pull, "base.sha") or lookup(pull, "base.ref")
    # A deleted fork has no repository.
    context.may_be_fork = (lookup(pull, "head.repo.full_name") or "").lower() != context.repository.lower()
