"""Which copy of the thresholds file applies."""

import pytest

from ci_bench.config.files import CommittedFiles, ThresholdsSource
from ci_bench.config.lookup import resolve_thresholds
from ci_bench.core.errors import BrokenThresholds, GitHubError, ThresholdsError

TOLERATING = "judge, tolerating errors"
COPIES = {11: "repository", 22: "checkout"}  # told apart by `baseline.last`


def repository_whose_copy_is(state, folder):
    def file_at(path, ref):
        if state in ("refused", "unreachable"):
            raise GitHubError("no", 403 if state == "refused" else 502)
        return b"baseline: {last: 11}" if state == "found" else None

    return None if state == "not asked" else CommittedFiles(root=folder, file_at=file_at, bases=("main",))


@pytest.mark.parametrize(
    ("repository_copy", "purpose", "facts", "choice"),
    [
        ("found", "judge", "in_checkout is_named is_required", "repository"),
        ("found", "measure", "", "repository"),
        ("unreachable", TOLERATING, "in_checkout", "checkout"),
        ("unreachable", "judge", "in_checkout", "error: unreadable"),
        ("refused", "judge", "is_named", "error: unreadable"),
        ("unreachable", TOLERATING, "", "error: unreadable"),
        ("unreachable", "judge", "", "built-in"),
        ("refused", TOLERATING, "", "built-in"),
        ("unreachable", "measure", "in_checkout is_named", "checkout"),
        ("unreachable", "measure", "is_named is_required", "error: missing"),
        ("missing", "judge", "in_checkout", "checkout"),
        ("not asked", "judge", "in_checkout is_named is_required", "checkout"),
        ("missing", "judge", "is_named is_required", "error: missing"),
        ("missing", "judge", "is_named", "built-in"),
        ("not asked", "judge", "", "built-in"),
    ],
)
def test_which_thresholds_apply(tmp_path, repository_copy, purpose, facts, choice):
    name = "custom.yaml" if "is_required" in facts else "thresholds.yaml"
    if "in_checkout" in facts:
        (tmp_path / name).write_text("baseline: {last: 22}", encoding="utf-8")
    repository = repository_whose_copy_is(repository_copy, tmp_path)
    source = ThresholdsSource(named=name if "is_named" in facts else None, folder=tmp_path, repository=repository)
    try:
        actual = COPIES.get(resolve_thresholds(source, purpose).thresholds.rules(None).baseline.last, "built-in")
    except BrokenThresholds:
        actual = "error: missing"
    except ThresholdsError:
        actual = "error: unreadable"
    assert actual == choice


def test_thresholds_that_only_the_checkout_has_get_no_note(tmp_path):
    (tmp_path / "thresholds.yaml").write_text("strict: true\n", encoding="utf-8")
    found = resolve_thresholds(ThresholdsSource(folder=tmp_path), "judge")
    assert found.thresholds.rules("any").strict
    assert found.notes == []
