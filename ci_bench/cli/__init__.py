"""The command line: one thin module for each command, loaded when it is run."""

import gc
import io
import logging
import sys
from importlib import import_module

import click

from ci_bench import __version__
from ci_bench.errors import CiBenchError, bugs_as_errors
from ci_bench.escape import for_log

_COMMANDS = ["check", "measure", "record", "backtest", "stats", "waste", "export", "report"]
_CANNOT_JUDGE = 2


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        click.echo(for_log(prefix + record.getMessage()), err=True)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"ci_bench.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="ci-bench")
def cli() -> None:
    """A cost gate for AI coding agents in CI.

    Exit status: 0 for pass, warn and learning; 1 for fail; 2 when it could not judge.
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a redirected stream on Windows is not UTF-8 by itself
            stream.reconfigure(encoding="utf-8", errors="replace")
    # What a command builds lives until it ends, so searching it for cycles, during the run or at exit, is wasted.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    logger, handler = logging.getLogger("ci_bench"), _Messages()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with bugs_as_errors():
            cli.main(arguments, prog_name="ci-bench")
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except CiBenchError as error:
        logger.error("%s", error)
    finally:
        logger.removeHandler(handler)
    return _CANNOT_JUDGE
