"""`export --github` and `report --github`."""

import time

import pytest

from tests.support.data import run, write_lines
from tests.support.github import REPOSITORY, closed_pull, pull

RATE_LIMIT = (
    403,
    {"message": "API rate limit exceeded"},
    {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 10**5)},
)


@pytest.fixture
def export(cli, github, monkeypatch, tmp_path):
    """Of 2,000 pull requests, the last is open and the other even ones are merged."""
    monkeypatch.setenv("GITHUB_API_URL", f"{github.url}/api/v3")
    github.pulls = {number: closed_pull(number, is_merged=number % 2 == 0) for number in range(1, 2000)}
    github.pulls[2000] = pull(2000)

    def invoke(numbers, *other_runs, command=("export", "--json"), status=0):
        runs = [run(id=str(number), repository=REPOSITORY, pull_request=number) for number in numbers]
        path = write_lines(tmp_path / "h.jsonl", [*runs, *other_runs])
        return cli(*command, "--github", "--baseline", path, "--as-of", "2026-12-25", status=status)

    return invoke


def test_the_list_is_read_only_as_far_as_the_oldest_wanted(export, github):
    snapshot = export(range(1700, 2002)).json
    assert snapshot["cost_per_merged_pr"]["n"] == 150 and "merged" not in str(snapshot["notes"])
    assert [request.path for request in github.requests] == [f"/repos/{REPOSITORY}/pulls"] * 3


def test_a_few_old_pull_requests_do_not_take_the_whole_list(export, github):
    del github.pulls[6]
    assert export([2, 3, 6, 1998]).json["cost_per_merged_pr"]["n"] == 2
    assert len(github.requests) == 4


def test_at_the_rate_limit_the_rest_are_unknown(export, github):
    github.interfere = lambda request: RATE_LIMIT if len(github.requests) > 1 else None
    snapshot = export(range(1700, 2000), run(repository="acme/other", pull_request=1)).json
    assert snapshot["cost_per_merged_pr"]["n"] == 50 and len(github.requests) == 2
    note = snapshot["notes"][-1]
    assert "201 pull requests of `acme/other` and `acme/shop`" in note and "rate limit" in note


@pytest.mark.parametrize("name", ["acme/private", "acme/../../user", "shop"])
def test_a_repository_that_cannot_be_read_costs_only_its_own(export, github, name):
    snapshot = export([], run(repository=name, pull_request=1), run(repository=REPOSITORY, pull_request=1998)).json
    assert snapshot["cost_per_merged_pr"]["n"] == 1 and f"1 pull request of `{name}`" in snapshot["notes"][-1]
    assert all(request.path.startswith("/repos/acme/") for request in github.requests)


def test_a_run_without_a_repository_needs_one(export, monkeypatch):
    unnamed = run(pull_request=1998)
    assert "pass `--repository`" in export([], unnamed).json["notes"][-1]
    monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
    assert export([], unnamed).json["cost_per_merged_pr"]["n"] == 1


def test_the_page_says_what_is_unknown(export, github, tmp_path):
    github.faults["pulls"] = RATE_LIMIT
    export([2], command=("report", "--output", "page.html"))
    assert "rate limit" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_wrong_token_is_an_error(export, github):
    github.faults["pulls"] = 401, {"message": "Bad credentials"}
    assert "token, which is wrong or has expired" in export([2], status=2).err
