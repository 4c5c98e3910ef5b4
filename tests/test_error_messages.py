"""The mistakes that a newcomer makes, and the whole message that each gets."""

import re
import socket
import sys
from pathlib import Path

import pytest

from tests.support.data import NORMAL, costing
from tests.support.github import READ_TOKEN

# Each is a command, and the files that it finds.
MISTAKES = [
    ("check sesion.json", {}),
    ("check session.json", {"session.json": ""}),
    ("check answer.txt", {"answer.txt": "The change looks good to me."}),
    ("check package.json", {"package.json": '{"name": "shop", "version": "1.0.0"}'}),
    ("check session.json", {"session.json": '{"type": "result", "subtype": "succ'}),
    ("check session.json", {"session.json": '{"type": "result", "total_cost_'}),
    ("check logs", {"logs/build.txt": "Done."}),
    ("record runs.csv", {"runs.csv": "id,date,minutes\na,2026-12-01,3"}),
    ("record runs.csv", {"runs.csv": "id,cost_usd\na,0.40\nb,free"}),
    ("check run.json --thresholds limits.yaml", {}),
    ("check run.json", {"thresholds.yaml": "metrics: {cost_usd: {maximum: 5}}"}),
    ("check run.json", {"thresholds.yaml": "metrics: {cost_usd: {max: five}}"}),
    ("check run.json", {"thresholds.yaml": "metrics: {cost_usd: 5}"}),
    ("check run.json", {"thresholds.yaml": "setup: {fail_ratio: 0.5}"}),
    ("check run.json", {"thresholds.yaml": "baseline: {min_runs: 2.5}"}),
    ("check run.json", {"thresholds.yaml": "baseline:\n  last: 50\n min_runs: 5"}),
    ("check run.json", {"thresholds.yaml": "extends: policy.yaml"}),
    ("check run.json --baseline notes.jsonl", {"notes.jsonl": "Remember the milk."}),
    ("check run.json --baseline runs.csv", {"runs.csv": "id,date,minutes\na,2026-12-01,3"}),
    ("check run.json --baseline mysql://127.0.0.1:PORT/runs", {}),
    ("check run.json --baseline git+http://127.0.0.1:PORT/runs.git", {}),
    ("check run.json --baseline postgresql://127.0.0.1:PORT/runs", {}),
    ("check latest --monitor http://127.0.0.1:PORT", {}),
]


@pytest.fixture
def closed_port():
    """It is bound, so that nothing else can listen on it."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield str(reserved.getsockname()[1])


def without_quoted_reason(message):
    """The words of git, libpq and the system differ between their versions."""
    return re.sub(
        r"(?:(?<=try again later)|(?<=server is running)) \(.*|(?<=cannot be reached) \(.*\)(?=;)", " (...)", message
    )


@pytest.mark.skipif(sys.platform == "darwin", reason="there, a bound port that does not listen gives no answer")
def test_mistakes_on_the_command_line(cli, snapshot, tmp_path, monkeypatch, closed_port, no_pauses):
    shown = []
    for number, (command, files) in enumerate(MISTAKES):
        for name, text in {"run.json": NORMAL.read_text(encoding="utf-8"), **files}.items():
            path = Path(tmp_path, str(number), name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        monkeypatch.chdir(tmp_path / str(number))
        message = cli(*command.replace("PORT", closed_port).split(), status=2).err.replace(closed_port, "PORT")
        shown += [f"# {name}: {text!r}\n" for name, text in files.items()]
        shown.append(f"$ ci-bench {command}\n{without_quoted_reason(message)}\n")
    snapshot("errors/input.txt", "".join(shown).strip())


def test_a_workflow_without_contents_write(action, github, learnt):
    [warning] = re.findall("::warning.*", action(run=costing(1), github_token=READ_TOKEN, comment="never").log)
    assert "the token lacks `contents: write`; add that to the workflow's `permissions`" in warning
