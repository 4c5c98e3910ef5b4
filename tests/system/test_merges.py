"""The look-up of merges, held to GitHub's published description."""

from contextlib import closing

import pytest

from ci_bench.github.client import GitHub
from ci_bench.github.repository import merge_states
from tests.support.github import READ_TOKEN, REPOSITORY, closed_pull
from tests.support.openapi import Description

pytestmark = pytest.mark.system


def test_the_requests_are_ones_that_github_takes(github, cache_folder):
    github.description = Description(cache_folder / "npm/node_modules/@octokit/openapi/generated/api.github.com.json")
    github.pulls = {number: closed_pull(number, is_merged=number % 2 == 0) for number in (2, *range(5000, 5150))}
    with closing(GitHub(f"{github.url}/api/v3", READ_TOKEN)) as client:
        assert dict(merge_states(client, REPOSITORY, [5000, 5149])) == {5000: True, 5149: False}
        assert dict(merge_states(client, REPOSITORY, [2])) == {2: True}
    assert github.description.violations == [] and github.description.operations == {"pulls/list", "pulls/get"}
