"""The command line: its entry point, which loads each command on demand."""

import gc
import io
import logging
import sys
from importlib import import_module

import click

from ci_bench import __version__
from ci_bench.cli.command import CliState, debug_option
from ci_bench.core.errors import EXIT_ERROR, Bug, CiBenchError, bugs_as_errors, traceback_of
from ci_bench.core.text import for_log

# Each command's module and function, in the order of the help.
_COMMANDS = {
    "check": ("check", "command"),
    "estimate": ("spend", "estimate_command"),
    "guard": ("guard", "command"),
    "spend": ("spend", "spend_command"),
    "measure": ("measure", "command"),
    "record": ("record", "command"),
    "backtest": ("analysis", "backtest_command"),
    "stats": ("stats", "command"),
    "waste": ("analysis", "waste_command"),
    "export": ("spend", "export_command"),
    "report": ("spend", "report_command"),
    "import": ("import_", "command"),
}


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        click.echo(for_log(prefix + record.getMessage()), err=True)


class _LazyGroup(click.Group):
    """Imports a command only when it is run, so that each loads just the libraries that it needs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"ci_bench.cli.{module}"), name)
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
    # A command's objects live until it ends, so collecting cycles during the run or at exit would waste time.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status."""
    logger, handler, invocation = logging.getLogger("ci_bench"), _StderrHandler(), CliState()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with bugs_as_errors():
            cli.main(arguments, prog_name="ci-bench", obj=invocation)
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except CiBenchError as error:
        if invocation.debug:
            logger.info("%s", traceback_of(error))
        hint = ", with the traceback that --debug prints" if isinstance(error, Bug) else ""
        logger.error("%s%s", error, hint)
    finally:
        logger.removeHandler(handler)
    return EXIT_ERROR
