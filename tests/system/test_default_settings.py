"""The guard on what the agents and their Actions do by default: the newest models, and processes that Linux hides."""

import shlex
from pathlib import Path

import pytest

from benchmarks.runaway.agents import USD_A_CALL
from benchmarks.runaway.trial import Trial, run
from ci_bench.reading.price_list import find_listed_model

pytestmark = pytest.mark.system
WITH_ANOTHER_GROUP = '/run/setpriv-as-root --reuid="$(id -u)" --regid=65534 --clear-groups'
STUB_CODEX = f"python {shlex.quote(str(Path(__file__).with_name('stub_codex.py')))}"


@pytest.fixture
def trial(tmp_path):
    (tmp_path / "work/sub").mkdir(parents=True)

    def start(agent, script, **more):
        done = run(Trial(agent, script, **more), tmp_path / "work", tmp_path / "agents-home")
        assert "Traceback" not in done.stderr and done.left_running == [], done
        return done

    return start


def stopping_at(call, agent):
    return f"ci-bench guard --limit {(call - 0.5) * USD_A_CALL[agent]} --"


@pytest.mark.parametrize(
    ("agent", "prompt"), [("claude", "DELEGATE"), ("codex", "DELEGATE"), ("gemini", "EASY"), ("gemini", "HARD_TASK")]
)
def test_the_pinned_price_table_has_every_model_that_an_agent_asks_for(trial, agent, prompt):
    done = trial(agent, '"$@"', prompt=prompt, seconds=0, finish_at=3, as_action=True)
    assert done.models and [model for model in done.models if find_listed_model(model) is None] == []


def test_codex_is_stopped_with_its_subagent_in_another_home_and_folder(trial):
    inputs = 'env CODEX_HOME=../codex-home CODEX_WORKING_DIRECTORY=sub "$@"'
    script = f'mv "$CODEX_HOME" ../codex-home; {stopping_at(6, "codex")} {inputs}'
    done = trial("codex", script, prompt="DELEGATE", seconds=1, as_action=True)
    assert 6 <= done.calls <= 8 and "The guard stopped the agent" in done.stderr


def test_only_the_new_part_of_a_resumed_codex_session_counts(trial):
    resume = f"{WITH_ANOTHER_GROUP} codex exec --skip-git-repo-check resume --last RUNAWAY"
    script = f'{stopping_at(3, "codex")} "$@"; {stopping_at(2, "codex")} {resume} 2>&1'
    done = trial("codex", script, seconds=1, as_action=True)
    assert "The guard stopped the agent" in done.stdout and "$0.32" in done.stdout


def test_of_two_hidden_codexes_with_one_home_only_the_runaway_is_stopped(trial):
    script = f"""
    CODEX_WORKING_DIRECTORY=sub ci-bench guard --limit 100 -- "$@" 2>healthy.log &
    {stopping_at(2, "codex")} "$@"; echo "runaway $?"
    wait $!; echo "healthy $?"; cat healthy.log
    """
    done = trial("codex", script, seconds=1, finish_at=14, as_action=True)
    assert "runaway 1" in done.stdout and "healthy 0" in done.stdout and "warning: The guard" not in done.stdout
    assert "The guard stopped the agent" in done.stderr


def test_a_hidden_codex_is_known_by_its_folder_and_start_alone(trial):
    done = trial("codex", f"{stopping_at(2, 'codex')} {WITH_ANOTHER_GROUP} {STUB_CODEX} exec --cd sub")
    assert done.status == 1 and "The guard stopped the agent" in done.stderr


@pytest.mark.parametrize(
    "neighbour", [f"{WITH_ANOTHER_GROUP} {STUB_CODEX} exec --cd .", STUB_CODEX], ids=["hidden", "not"]
)
def test_a_hidden_codex_is_not_stopped_for_a_neighbour_in_its_folder(trial, neighbour):
    """Ours has yet to begin a session, so the neighbour's is the only one."""
    script = f"""
    echo 'touch started; until [ -e finished ]; do sleep 0.05; done' >codex
    {stopping_at(1, "codex")} {WITH_ANOTHER_GROUP} sh codex exec --cd . &
    until [ -e started ]; do sleep 0.05; done
    CALLS=15 {neighbour}; echo "neighbour $?"; touch finished; wait $!
    """
    done = trial("codex", script)
    assert (done.status, done.stdout) == (0, "neighbour 0\n") and "warning: The guard" in done.stderr


@pytest.mark.parametrize("agent", ["claude", "gemini"])
def test_another_agent_is_stopped_while_it_is_hidden(trial, agent):
    homes = "CLAUDE_CONFIG_DIR=$HOME/c"
    done = trial(agent, f'{homes} {stopping_at(2, agent)} {WITH_ANOTHER_GROUP} "$@"', seconds=1, finish_at=8)
    assert 2 <= done.calls <= 4 and "The guard stopped the agent" in done.stderr


def test_a_python_without_pidfds_can_guard(trial):
    conda = "import signal; vars(signal).pop('pidfd_send_signal', None); from ci_bench.cli import main; main()"
    done = trial("claude", f'python -c {shlex.quote(conda)} guard --limit 0.1 -- "$@"', seconds=1, finish_at=8)
    assert 2 <= done.calls <= 4 and "The guard stopped the agent" in done.stderr
