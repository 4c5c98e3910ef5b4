"""The instruction files of Copilot CLI, Qwen Code and pi."""

import pytest

from tests.check.test_diff import diff_of, tokens


@pytest.mark.parametrize(
    ("agent", "after", "added"),
    [
        ("copilot-cli", {".github/copilot-instructions.md": tokens(5), "AGENTS.md": tokens(6), "QWEN.md": "abcd"}, 11),
        ("qwen-code", {"QWEN.md": tokens(5), "AGENTS.md": tokens(6), "CLAUDE.md": tokens(70)}, 11),
        ("pi", {"AGENTS.md": tokens(6), "CLAUDE.md": tokens(70)}, 6),
    ],
)
def test_what_each_further_agent_loads(agent, after, added):
    diff = diff_of({}, after, agent)
    assert (diff.added_tokens, diff.agent_is_known) == (added, True)
