"""The base class of every command. It adds `--debug`, and makes sure that no option is silently ignored."""

import copy
import logging
from typing import Any

import click
from click.core import ParameterSource
from msgspec import Struct

from ci_bench.core.errors import InputError

log = logging.getLogger(__name__)
# A user who repeats one of these expects both values to apply, so using only the last would give misleading figures.
# Any other option may be repeated, since that is how a script overrides its own default.
_REFUSED_IF_REPEATED = (
    *("--baseline", "--thresholds", "--monitor", "--monitor-cwd", "--series", "--repository", "--pull-request"),
    *("--thresholds-ref", "--diff", "--workflow", "--by", "--job", "--kind", "--lane", "--month", "--from", "--to"),
)


class CliState(Struct):
    """Click's context object. It tells the error handler whether `--debug` was given."""

    debug: bool = False


def debug_option() -> click.Option:
    def remember(context: click.Context, parameter: click.Parameter, is_on: bool) -> None:
        context.ensure_object(CliState).debug |= is_on

    return click.Option(
        ["--debug"], is_flag=True, expose_value=False, callback=remember, help="On an error, print the traceback."
    )


class Command(click.Command):
    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params.append(debug_option())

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
