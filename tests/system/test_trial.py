"""`ci-bench trial` with the real Claude Code, in a network and among process ids of its own."""

import json

import pytest

from benchmarks.runaway.trial import Trial, run

pytestmark = pytest.mark.system
HAIKU, SONNET, OPUS = "claude-haiku-4-5", "claude-sonnet-4-6", "claude-opus-4-6"
USD_A_CALL = {HAIKU: 0.02, SONNET: 0.06, OPUS: 0.1}
# The calls that Sonnet and Opus need.
TASKS = {
    "flaky-test": (9, 3),
    "rename-option": (5, 3),
    "fix-import": (4, 2),
    "add-retry": (11, 5),
    "update-docs": (3, 2),
    "null-check": (7, 3),
}
SCRIPT = """
git init -q && git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m Start
ci-bench trial ../trial.yaml --output ../out --max-usd {usd}
status=$?
ci-bench compare ../out/before.jsonl ../out/after.jsonl --json >../compared.json
test -z "$(git status --porcelain --ignored)" && exit $status
"""


@pytest.fixture
def trial(tmp_path):
    """Compares Sonnet with another model. A task is done once the agent has run a command."""

    def start(model, needed_calls, usd=20, seconds=0):
        tasks = [
            {"name": name, "prompt": f"{SONNET} needs {one} calls, {model} needs {other} calls", "check": "ls done"}
            for name, (one, other) in needed_calls.items()
        ]
        sides = {"before": {"env": {"MODEL": SONNET}}, "after": {"env": {"MODEL": model}}}
        file = {"run": 'claude -p "$PROMPT" --model "$MODEL" --allowedTools Bash', "tasks": tasks} | sides
        (tmp_path / "trial.yaml").write_text(json.dumps(file), encoding="utf-8")
        (tmp_path / "work").mkdir()
        script = Trial("claude", SCRIPT.format(usd=usd), command="echo {n} >>done", seconds=seconds, finish_at=100)
        done = run(script, tmp_path / "work", tmp_path / "agents-home")
        (tmp_path / "terminal.txt").write_text(done.stderr + done.stdout, encoding="utf-8")
        assert done.left_running == [], done
        return done, json.loads((tmp_path / "compared.json").read_bytes())

    return start


def test_a_higher_priced_model_that_needs_fewer_calls_is_cheaper(trial):
    done, compared = trial(OPUS, TASKS)
    sonnet, opus = map(sum, zip(*TASKS.values(), strict=True))
    assert (done.status, done.calls) == (0, sonnet + opus) and "Cost fell" in done.stdout, done
    assert compared["cost"]["ratio"] == pytest.approx(opus * USD_A_CALL[OPUS] / (sonnet * USD_A_CALL[SONNET]))
    assert compared["success"]["before"] == compared["success"]["after"] == 1


def test_a_cheap_model_that_does_not_finish_its_tasks_fails(trial):
    done, compared = trial(HAIKU, dict.fromkeys("abcde", (2, 1)))
    assert done.status == 1 and "Success fell" in done.stdout, done
    assert compared["cost"]["ratio"] < 0.2 and (compared["success"]["before"], compared["success"]["after"]) == (1, 0)


def test_the_budget_stops_a_runaway_in_the_middle_of_its_run(trial, tmp_path):
    done, compared = trial(OPUS, {"easy": (2, 2), "endless": (2, 99), "never": (2, 2)}, usd=0.7, seconds=1)
    assert done.status == 0 and "its budget is spent" in done.stdout and compared["runs"]["after"] == 1, done
    runaway_calls = done.calls - 4  # the fourth of them crosses the budget
    charged = json.loads((tmp_path / "out/attempts.json").read_bytes())[-1]["usd"]
    assert 4 <= runaway_calls <= 7 and round(charged / USD_A_CALL[OPUS], 6) in (runaway_calls - 1, runaway_calls)
