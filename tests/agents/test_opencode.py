"""opencode's exports."""

import json

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import CASES, write_lines


def test_opencode_exports_nest_to_any_depth(tmp_path):
    parent, child = (json.loads((CASES / f"opencode-child/{name}.json").read_bytes()) for name in ("parent", "child"))
    grandchild = child | {"info": {"id": "ses_g", "parentID": "ses_c"}}
    [run] = measure(write_lines(tmp_path / "all", [grandchild, parent, child]))
    assert (run.id, run.cost_usd, run.subagent_cost_usd) == ("ses_p", pytest.approx(0.912), pytest.approx(0.9))
    assert (run.subagents, run.depth, run.notes) == (2, 2, None)
    assert measure(CASES / "opencode-child/parent.json")[0].notes == ["subagents_missing"]
