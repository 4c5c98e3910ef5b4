"""The command line: its entry point, which loads each command on demand, and the base class of the commands."""

import copy
import gc
import logging
import sys
from importlib import import_module
from typing import Any

import click
from click.core import ParameterSource
from msgspec import Struct

from ci_bench import __version__
from ci_bench.core.errors import EXIT_ERROR, Bug, CiBenchError, InputError, bugs_as_errors, safe_traceback
from ci_bench.core.streams import run_with_safe_streams
from ci_bench.core.text import for_log

log = logging.getLogger(__name__)

# Each command's module and function, in the order of the help.
_COMMANDS = {
    "check": ("check", "command"),
    "estimate": ("spend", "estimate_command"),
    "compare": ("compare", "command"),
    "trial": ("trial", "command"),
    "guard": ("guard", "command"),
    "spend": ("spend", "spend_command"),
    "savings": ("spend", "savings_command"),
    "measure": ("runs", "measure_command"),
    "record": ("runs", "record_command"),
    "backtest": ("analysis", "backtest_command"),
    "stats": ("stats", "command"),
    "waste": ("analysis", "waste_command"),
    "export": ("spend", "export_command"),
    "report": ("spend", "report_command"),
    "import": ("import_", "command"),
}
# A user who repeats one of these expects both values to apply, so using only the last would give misleading figures.
# Any other option may be repeated, since that is how a script overrides its own default.
_REFUSED_IF_REPEATED = (
    *("--baseline", "--thresholds", "--monitor", "--monitor-cwd", "--series", "--repository", "--pull-request"),
    *("--thresholds-ref", "--diff", "--workflow", "--by", "--job", "--kind", "--lane", "--month", "--from", "--to"),
    *("--split-at", "--budget"),
)


class _CliState(Struct):
    """Click's context object. It tells the error handler whether `--debug` was given."""

    debug: bool = False


def _debug_option() -> click.Option:
    def remember(context: click.Context, parameter: click.Parameter, is_on: bool) -> None:
        context.ensure_object(_CliState).debug |= is_on

    return click.Option(
        ["--debug"], is_flag=True, expose_value=False, callback=remember, help="On an error, print the traceback."
    )


class Command(click.Command):
    """The base class of every command. It adds `--debug`, and makes sure that no option is silently ignored."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(_debug_option())

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reports repeated options, of which click would silently keep the last value."""
        for option, values in self.typed_values(args).items():
            if option.multiple or len(set(values)) == 1 or ctx.resilient_parsing:
                continue
            name = option.opts[0]
            if name in _REFUSED_IF_REPEATED:
                raise click.UsageError(f"{name} is given more than once, but it takes one value", ctx)
            log.warning("%s is given more than once; the last value applies", name)
        return super().parse_args(ctx, args)

    def typed_values(self, args: list[str]) -> dict[click.Option, list[str]]:
        """Returns every value that was typed for each option, unchecked. It never fails, even on invalid arguments."""
        options = {each.name: each for each in self.params if isinstance(each, click.Option) and not each.is_flag}
        repeatable = [copy.copy(option) for option in options.values()]
        for option in repeatable:
            option.multiple = True
        lenient = click.Command(self.name, params=list(repeatable), add_help_option=False)
        context = click.Context(lenient, resilient_parsing=True, ignore_unknown_options=True, **self.context_settings)
        values_by_name = lenient.make_parser(context).parse_args(list(args))[0]
        return {options[name]: values for name, values in values_by_name.items()}


def refuse_options(*names: str, because: str) -> None:
    """Raises if the user typed one of these options, which would have no effect. Defaults and variables are ignored."""
    context = click.get_current_context()
    for option in context.command.params:
        is_typed = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_typed and option.opts[0] in names:
            raise InputError(f"{option.opts[0]} has no effect {because}; leave it out")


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
    params=[_debug_option()],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="ci-bench")
def cli() -> None:
    """A cost gate for AI coding agents in CI.

    Exit status: 0 for pass, warn and learning; 1 for fail; 2 when it could not judge.
    """


def main() -> None:
    # A command's objects live until it ends, so collecting cycles during the run or at exit would waste time.
    gc.set_threshold(200_000)
    status = run_with_safe_streams(lambda: run(sys.argv[1:]))
    gc.freeze()
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status."""
    logger, handler, state = logging.getLogger("ci_bench"), _StderrHandler(), _CliState()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with bugs_as_errors():
            cli.main(arguments, prog_name="ci-bench", obj=state)
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except CiBenchError as error:
        if state.debug:
            logger.info("%s", safe_traceback(error))
        hint = ", with the traceback that --debug prints" if isinstance(error, Bug) else ""
        logger.error("%s%s", error, hint)
    finally:
        logger.removeHandler(handler)
    return EXIT_ERROR
