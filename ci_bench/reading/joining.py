"""Makes sessions of what several files hold, so that each session counts once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ci_bench.core.run import Run
from ci_bench.core.session import Session, Usage, total_usage
from ci_bench.parsing.archives import without_packing_suffix
from ci_bench.parsing.reader import Part
from ci_bench.parsing.totals import subtract_totals
from ci_bench.reading.feed import FileContent

# These files have the same name for every task, so there the folder tells the tasks apart.
_FIXED_NAMES = ("claude-execution-output.json", "stdout.log")
_TIME_TO_START = timedelta(minutes=2)  # from an agent's start to its first request


class Item(NamedTuple):
    content: Session | Run
    file_stem: str | None  # None if its file holds other runs too


class _Found(NamedTuple):
    session: Session
    format: str
    file_stem: str | None


def join_files(files: Iterable[FileContent]) -> list[Item]:
    runs: list[Item] = []
    sessions: list[_Found] = []
    parts_by_kind: dict[type[Part], list[Part]] = defaultdict(list)
    stems_by_id: dict[str, str | None] = {}
    for file in _without_packed_copies(files):
        stem = _stem(file)
        for format, contents in file.by_format.items():
            for content in contents:
                if isinstance(content, Run):
                    runs.append(Item(content, stem))
                elif isinstance(content, Session):
                    sessions.append(_Found(content, format, stem))
                else:
                    parts_by_kind[type(content)].append(content)
                    stems_by_id.setdefault(content.session.id, stem)
    for kind, parts in parts_by_kind.items():
        unread = {part.session.id: part.session.unread_fields for part in parts if part.session.unread_fields}
        for session in kind.join(parts):
            fields = session.unread_fields.union(*(unread.get(id, ()) for id in (session.id, *session.earlier_ids)))
            sessions.append(
                _Found(structs.replace(session, unread_fields=fields), kind.__name__, stems_by_id.get(session.id))
            )
    return [Item(each.session, each.file_stem) for each in _fullest_forms(sessions)] + runs


def _without_packed_copies(files: Iterable[FileContent]) -> Iterator[FileContent]:
    """`gzip --keep` leaves a file twice. A session without an id could not be told from an equal one."""
    by_name: dict[Path, FileContent] = {}
    for file in files:
        first = by_name.setdefault(without_packing_suffix(Path(file.source.name)), file)
        if first is file or first.source == file.source or first.contents != file.contents:
            yield file


def _stem(file: FileContent) -> str | None:
    path = file.source.path
    if path is None or len({each.session.id if isinstance(each, Part) else id(each) for each in file.contents}) > 1:
        return None
    path = without_packing_suffix(path)
    if path.name in _FIXED_NAMES:
        return path.absolute().parent.name
    return path.stem


def _fullest_forms(found: list[_Found]) -> list[_Found]:
    """A session can come in several forms, such as its stream and its transcript. Only the fullest is kept.

    One form can be several runs: a resumed session has a stream for each invocation.
    """
    included_in = {earlier: each.session.id for each in found for earlier in each.session.earlier_ids}
    forms_by_session: dict[object, dict[str, list[_Found]]] = defaultdict(dict)
    for index, each in enumerate(found):
        session = each.session
        identity = index if session.id_is_digest else (session.agent, included_in.get(session.id, session.id))
        invocations = forms_by_session[identity].setdefault(each.format, [])
        if not any(session == other.session for other in invocations):
            invocations.append(each)

    fullest = [max(map(_with_own_spend, forms.values()), key=_fullness) for forms in forms_by_session.values()]
    return list(_without_retellings(fullest))


def _without_retellings(sessions: list[list[_Found]]) -> Iterator[_Found]:
    """A copy or a proxy's log has no id to go by. It is the same session if every kind of token agrees."""
    first_hand = [invocations for invocations in sessions if invocations[0].session.told_by == "agent"]
    if len(first_hand) == len(sessions):
        yield from chain.from_iterable(sessions)
        return
    not_yet_retold = {teller: Counter(map(_tokens, first_hand)) for teller in ("copy", "proxy")}
    for invocations in sessions:
        first, tokens = invocations[0], _tokens(invocations)
        teller = first.session.told_by
        if teller != "agent" and tokens.total and not_yet_retold[teller][tokens]:
            not_yet_retold[teller][tokens] -= 1
        elif teller == "proxy" and any(_may_lie_within(other[0].session, first.session) for other in first_hand):
            yield first._replace(session=structs.replace(first.session, notes=first.session.notes | {"may_repeat"}))
        else:
            yield from invocations


def _tokens(invocations: list[_Found]) -> Usage:
    usage = total_usage([each.session.usage for each in invocations])
    return Usage(usage.input, usage.output, usage.cache_read, usage.cache_write)


def _may_lie_within(session: Session, log: Session) -> bool:
    """A proxy also sees the requests that an agent leaves out of its own file."""
    if not (session.started_at and log.started_at):
        return session.usage.total > 0 and log.usage.covers(session.usage)
    ends_at = log.started_at + timedelta(milliseconds=log.duration_ms or 0)
    return log.started_at - _TIME_TO_START <= session.started_at <= ends_at


def _with_own_spend(invocations: list[_Found]) -> list[_Found]:
    """Where each invocation reports the session's running total, take off what came before it."""
    sessions = [each.session for each in invocations]
    cumulative = [index for index, session in enumerate(sessions) if session.cumulative and session.spend]
    if len(cumulative) < 2:
        return invocations
    cumulative.sort(key=lambda index: sessions[index].usage.total, reverse=True)
    result = list(invocations)
    for later_index, earlier_index in pairwise(cumulative):
        later, earlier = sessions[later_index], sessions[earlier_index]
        if _continues(later, earlier):
            own = structs.replace(later, spend=subtract_totals(later.spend or [], earlier.spend or []))
            result[later_index] = invocations[later_index]._replace(session=own)
    return result


def _continues(later: Session, earlier: Session) -> bool:
    """It is the same session, and its total has room for the earlier one beside its own requests."""
    has_room = later.usage.covers(earlier.usage + later.own_usage)
    return later.id == earlier.id and has_room and later.usage.total > earlier.usage.total


def _fullness(invocations: list[_Found]) -> tuple[int, int, int]:
    """More tokens count first, then more known details, then more messages."""
    sessions = [each.session for each in invocations]
    tokens = sum(session.usage.total for session in sessions)
    details = max(sum(map(bool, (session.model_calls, session.started_at, session.tools))) for session in sessions)
    messages = sum(len(conversation) for session in sessions for conversation in session.conversations)
    return tokens, details, messages
