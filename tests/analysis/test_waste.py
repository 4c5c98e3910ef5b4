import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_bench.check.judge import judge
from ci_bench.core.session import Message
from ci_bench.reading.measure import measure
from ci_bench.reading.waste_index import compute_waste
from tests.support.data import LOOPING, RECORDINGS, thresholds

# The table that Muster (Dkm0315/muster, MIT) publishes for the Token Waste Index, after each scenario's three sizes.
PUBLISHED = {
    "codebase-refactor-20": ((20, 120, 39), [21, 8007, 84647, 42662, 49.6, 90.5]),
    "incident-triage-30": ((30, 90, 51), [31, 9290, 144890, 60510, 58.2, 93.6]),
    "erp-data-audit-40": ((40, 70, 41), [41, 9968, 205488, 79488, 61.3, 95.1]),
    "research-synthesis-25": ((25, 150, 49), [26, 12250, 160000, 67655, 57.7, 92.3]),
    "long-support-thread-50": ((50, 60, 59), [51, 10952, 280802, 104852, 62.7, 96.1]),
}
COLUMNS = ("turns", "necessary", "naive", "optimized", "reduction", "replay_overhead")


def scenario(steps, rows, task):
    def message(role, length, **more):
        return {"role": role, "content": "x" * length, **more}

    yield from (message("system", 63), message("user", task))
    for step in range(steps):
        yield message("assistant", 50 + len(str(step + 1)))
        yield message("tool", 13 + len(str(step)) + 12 * rows, name="n" * (10 + len(str(step))))
        yield message("user", 33 + len(str(step + 2)))
    yield message("assistant", 35)


def test_every_cell_of_the_published_table(cli, tmp_path):
    for name, (sizes, _) in PUBLISHED.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(list(scenario(*sizes))), encoding="utf-8")
    result = cli("waste", "*.json", "--json").json
    assert {run["id"]: [run[name] for name in COLUMNS] for run in result["runs"]} == {
        name: row for name, (_, row) in PUBLISHED.items()
    }
    assert [result["aggregate"][name] for name in COLUMNS] == [170, 50467, 875827, 355167, 59.4, 94.2]
    assert cli("waste", "*.json", "--json", "--keep", 99, "--budget", 10**6).json["aggregate"]["reduction"] == 0


def test_length_is_in_utf16_units(cli, tmp_path):
    (tmp_path / "m.json").write_text(json.dumps([{"role": "user", "content": "😀" * 4}]), encoding="utf-8")
    assert cli("waste", "m.json", "--json").json["aggregate"]["naive"] == 6


def turn_by_turn(messages, keep, budget):
    """The policy as it is defined, in quadratic time."""
    sent = 0
    for end in range(1, len(messages) + 1):
        if messages[end - 1].role == "assistant" or end == len(messages):
            results = [index for index in range(end) if messages[index].role == "tool"]
            old = results[: max(0, len(results) - keep)]
            lengths = [
                41 + 1 + len(str(m.length)) if index in old and m.length > 200 else m.length
                for index, m in enumerate(messages[:end])
            ]
            sizes = [-(-length // 4) + 4 for length in lengths]
            for index in range(end - 1):
                if sum(sizes) > budget and messages[index].role != "system":
                    sizes[index] = 0
            sent += min(sum(sizes), budget)
    return sent


message = st.builds(
    Message, st.sampled_from(["system", "user", "assistant", "tool", "tool"]), st.integers(0, 900), st.just("t")
)


@given(st.lists(message, max_size=30), st.integers(0, 4), st.integers(1, 1500))
def test_running_sums_agree_with_the_definition(messages, keep, budget):
    assert compute_waste([messages], keep, budget).optimized == turn_by_turn(messages, keep, budget)


@pytest.mark.parametrize(
    "path",
    ["claude/g_loop/projects", "codex/simple/sessions", "gemini/simple_json/chats", "opencode/subagent/export.json"],
)
def test_real_sessions_say_what_the_cache_discounted(cli, path):
    [run] = cli("waste", RECORDINGS / path, "--json").json["runs"]
    [measured] = measure(RECORDINGS / path)
    assert (run["turns"], run["replay_overhead"]) == (measured.model_calls, measured.replay_overhead)
    assert 50 < run["replay_cached"] <= 100


def test_totals_alone_are_refused(cli):
    assert "no messages" in cli("waste", RECORDINGS / "claude/a_simple_json/result.json", status=2).err


def test_replay_overhead_can_be_gated():
    assert judge(measure(LOOPING), [], thresholds("metrics: {replay_overhead: {max: 70}}")).status == "fail"
