"""The formats that users write themselves: Run lines, CSV, message lists and step logs.

A step log is only recognised here. Its Reader is in `step_log`, which is loaded on demand.
"""

from ci_bench.core.errors import InputError, NotASession
from ci_bench.core.metrics import METRICS
from ci_bench.core.run import Run
from ci_bench.core.session import Message, Role, Session
from ci_bench.history.run_lines import BadField, field_name, to_run
from ci_bench.history.run_table import find_header, read_table
from ci_bench.parsing import values
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.values import BadValue, Digest, Record
from ci_bench.reading.step_fields import TOKEN_FIELDS, find_reply, find_step_fields, normalize_name

_PROSE_SUFFIXES = (".md", ".rst", ".html")
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def is_run_line(record: Record, source: Source) -> bool:
    """A Run has an `id`, and either a `schema` or only fields that a Run has."""
    names = set(map(field_name, record))
    if "id" not in names or ("schema" not in names and None in names):
        return False
    return source.is_explicit or any(name in METRICS for name in names)


class RunLinesReader:
    """Reads what `measure --json` prints and a history file holds."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._runs: list[Run] = []

    def add(self, record: Record, line: int) -> None:
        try:
            self._runs.append(to_run(record))
        except BadField as error:
            raise BadValue(str(error)) from None

    def contents(self, damage: Damage) -> list[Run]:
        damage.refuse_typos(self._source)
        return list(self._runs)


def is_csv(text: str, source: Source) -> bool:
    """Whether the text, or its start, is a table of runs."""
    header = find_header(text)
    if header is None:
        return False
    has_table_suffix = source.path is not None and source.path.suffix.lower() in (".csv", ".tsv")
    return source.is_explicit or (has_table_suffix and header.names_a_figure_exactly)


def read_csv(text: str, source: Source) -> list[Run]:
    if "\N{REPLACEMENT CHARACTER}" in text:
        raise InputError(f'{source.name}: not UTF-8; save it as "CSV UTF-8"')
    runs = read_table(text, source.name)
    if not runs:
        raise NotASession(f"{source.name}: no session: the table has a header and no rows")
    return runs


def is_message(record: Record, source: Source) -> bool:
    is_single_message = "role" in record and "content" in record
    return source.options.plain_messages and (is_single_message or isinstance(record.get("messages"), list))


class MessagesReader:
    """Reads a list of `{role, content, name}` messages. It has no token counts, so only `waste` uses it."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._digest = Digest()
        self._messages: list[Message] = []

    def add(self, record: Record, line: int) -> None:
        for message in values.records(record.get("messages", [record])):
            role = _ROLES.get(str(message.get("role")).lower())
            if role is None:
                raise BadValue("`role` is not system, user, assistant or tool")
            self._digest.add(message)
            self._messages.append(
                Message(role, values.length(message.get("content")), values.name(message.get("name")))
            )

    def contents(self, damage: Damage) -> list[Session]:
        if damage.broken_lines:
            raise InputError(f"{self._source.name}, line {damage.broken_lines[0]}: not valid JSON")
        return [Session(id=str(self._digest), agent=None, id_is_digest=True, conversations=[self._messages])]


def is_step(record: Record, source: Source) -> bool:
    if not source.is_explicit and source.path and source.path.suffix.lower() in _PROSE_SUFFIXES:
        return False
    step, paths = find_step_fields(record, source.options.step_fields)
    if any(name in step for name in TOKEN_FIELDS) or ("kind" in step and "tool" in step):
        return True
    reply = find_reply(record)
    if reply and (source.is_explicit or "model" in reply[1] or "model" in step):
        return True
    # A shopping list has a cost too, and a test report a duration.
    has_ambiguous_cost = normalize_name(paths.get("cost_usd", "")) in ("cost", "usd") and "model" not in step
    is_mapped = "cost_usd" in source.options.step_fields
    if "cost_usd" in step and (is_mapped or not has_ambiguous_cost):
        return True
    return source.is_explicit and ("duration_ms" in step or "cost_usd" in step)
