"""Small inputs after public bug reports against tools like this one."""

import json

import pytest

from tests.support.data import CASES

EXPECTED = json.loads((CASES / "expected.json").read_bytes())
ABOUT_A_CASE = {"path", "why", "how", "or_unknown", "runs", "outcome"}


@pytest.mark.parametrize("entry", EXPECTED, ids=lambda entry: entry["path"][:30])
def test_each_case_comes_out_right(entry, cli):
    said = cli("measure", CASES / entry["path"], "--json")
    runs = said.lines
    assert len(runs) == entry.get("runs", 1) and "warning" not in said.err
    assert runs[-1]["outcome"] == entry.get("outcome", runs[-1]["outcome"])
    for name in entry.keys() - ABOUT_A_CASE:
        known = [run[name] for run in runs if run[name] is not None]
        assert (sum(known) if known else None) == pytest.approx(entry[name], abs=1e-9), name
