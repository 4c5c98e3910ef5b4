"""What a public comment says about an error."""

import pytest

from ci_bench.check.notes import only_caps
from ci_bench.core.errors import HistoryError, InputError


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (HistoryError("db.internal is down", "it timed out"), "The history could not be read because it timed out"),
        (HistoryError("db.internal is down"), "The history could not be read"),
        (InputError("/private/session.jsonl is empty"), "There was an error"),
    ],
)
def test_a_note_names_the_cause_without_the_errors_own_text(error, cause):
    assert only_caps(error) == f"{cause}, so only the caps were applied. The log says more."
