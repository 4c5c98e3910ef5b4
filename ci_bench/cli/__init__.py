"""The command line: one module for each command, which turns options into a request and prints the result."""

import gc
import io
import keyword
import logging
import sys
from importlib import import_module

import click

from ci_bench import __version__
from ci_bench.cli.command import Invocation, debug_option
from ci_bench.core.errors import Bug, CiBenchError, bugs_as_errors, estimates_in, traceback_of
from ci_bench.core.text import for_log

_COMMANDS = [
    "check",
    "estimate",
    "guard",
    "spend",
    "measure",
    "record",
    "backtest",
    "stats",
    "waste",
    "export",
    "report",
    "import",
]
_CANNOT_JUDGE = 2


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        click.echo(for_log(prefix + record.getMessage()), err=True)


class _LazyGroup(click.Group):
    """Imports a command only when it is run, so that each loads just the libraries that it needs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = f"{cmd_name}_" if keyword.iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"ci_bench.cli.{module}").command
        return command


@click.group(
    cls=_LazyGroup,
    params=[debug_option()],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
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
    logger, handler, invocation = logging.getLogger("ci_bench"), _ToStandardError(), Invocation()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with bugs_as_errors():
            cli.main(arguments, prog_name="ci-bench", obj=invocation)
    except SystemExit as leaving:
        return int(leaving.code or 0)
    except CiBenchError as error:
        if invocation.debug:
            logger.info("%s", traceback_of(error))
        for estimate in estimates_in(error):
            logger.info("%s", estimate)
        hint = ", with the traceback that --debug prints" if isinstance(error, Bug) else ""
        logger.error("%s%s", error, hint)
    finally:
        logger.removeHandler(handler)
    return _CANNOT_JUDGE
