"""The command line: its entry point, which loads each command on demand, and the base class of the commands."""

import copy
import gc
import logging
import re
import sys
from collections.abc import Sequence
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

# Each command's module, function and line in the help, under its heading. So the help needs to load no command.
_COMMANDS_BY_HEADING = {
    "Gate and guard your runs": {
        "check": ("check", "command", "Fail a run that costs far more than its job usually does."),
        "guard": ("guard", "command", "Run an agent, and stop it if it loops or costs too much."),
    },
    "Test a change": {
        "estimate": ("spend", "estimate_command", "Predict what a new model or a longer prompt would cost."),
        "trial": ("trial", "command", "Run your tasks with and without a change, and compare them."),
        "compare": ("compare", "command", "Compare the cost and success of runs that you already have."),
    },
    "Follow the bill": {
        "spend": ("spend", "spend_command", "Show what was spent in a month, and on what."),
        "savings": ("spend", "savings_command", "Show which spend you could avoid, and how."),
        "report": ("spend", "report_command", "Write the spend and each job's charts as an HTML page."),
    },
    "Fill the history of past runs": {
        "import": ("import_", "command", "Add past runs from GitHub's logs and artifacts."),
        "record": ("runs", "record_command", "Add runs from files or another history, without judging them."),
    },
    "Look deeper": {
        "measure": ("runs", "measure_command", "Show each run's cost, tokens and tool calls."),
        "backtest": ("analysis", "backtest_command", "Show which past runs your thresholds.yaml would have failed."),
        "export": ("spend", "export_command", "Show the typical cost of a run, for each model and job."),
        "stats": ("stats", "command", "Show the distribution of any number in a JSONL file."),
        "waste": ("analysis", "waste_command", "Show how many of a session's tokens repeat earlier turns."),
    },
}
_COMMANDS = {name: entry for commands in _COMMANDS_BY_HEADING.values() for name, entry in commands.items()}
_NUMBER_RANGE = re.compile(r"(; )?([\d.]+<=)?x[<>]=[\d.]+")  # as click adds it to an option's help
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

    def __init__(self, *arguments: Any, everyday: Sequence[str] = (), **settings: Any) -> None:
        """The help lists the `everyday` options first, in that order."""
        super().__init__(*arguments, **settings)
        self.params.append(_debug_option())
        self.everyday = everyday

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows[option.opts[0]] = (row[0], _NUMBER_RANGE.sub("", row[1]).removesuffix("  []"))
        if self.everyday:
            with formatter.section("Everyday options"):
                formatter.write_dl([rows.pop(name) for name in self.everyday])
        with formatter.section("More options" if self.everyday else "Options"):
            formatter.write_dl(list(rows.values()))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reports repeated options, of which click would silently keep the last value."""
        for option, values in self.typed_values(args).items():
            if option.multiple or len(set(values)) == 1 or ctx.resilient_parsing:
                continue
            name = option.opts[0]
            if name in _REFUSED_IF_REPEATED:
                raise click.UsageError(f"{name} is given more than once, but takes one value; keep only one", ctx)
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
        module, name, _ = _COMMANDS[cmd_name]
        command: click.Command = getattr(import_module(f"ci_bench.cli.{module}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for heading, commands in _COMMANDS_BY_HEADING.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, (_, _, text) in commands.items()])


@click.group(
    cls=_LazyGroup,
    params=[_debug_option()],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="ci-bench")
def cli() -> None:
    """Keep the cost of AI agents in CI under control.

    Run `ci-bench COMMAND --help` to see a command's options.

    The exit status is 1 if a check fails, 2 on an error, and otherwise 0.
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
