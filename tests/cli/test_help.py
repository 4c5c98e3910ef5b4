"""The help, as users read it."""

import subprocess
import sys

import click
import pytest

from ci_bench.cli import cli as group

COMMANDS = group.list_commands(click.Context(group))


@pytest.fixture
def unwrapped(monkeypatch):
    """Where lines wrap depends on click's version."""
    monkeypatch.setitem(group.context_settings, "terminal_width", 1000)


def test_the_list_of_commands(cli, snapshot):
    snapshot("help/ci-bench.txt", cli("--help").out)


@pytest.mark.parametrize("command", ["check", "guard", "trial", "compare", "import", "record", "measure"])
def test_a_commands_help(cli, snapshot, unwrapped, command):
    snapshot(f"help/{command}.txt", cli(command, "--help").out)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_listed_and_explained_without_its_range(cli, unwrapped, command):
    text = cli(command, "--help").out
    for option in group.get_command(click.Context(group), command).params:
        if isinstance(option, click.Option):
            assert option.help[0].isalpha() and option.help in text
    assert "<=" not in text and ">=" not in text and "[]" not in text


def test_the_list_of_commands_loads_none_of_them():
    script = "import sys, ci_bench.cli; ci_bench.cli.run(['--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "ci_bench.cli." not in printed
