"""Makes sessions of what several files hold, so that each session counts once."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec import structs

from ci_bench.model.run import Run
from ci_bench.model.session import Session, spent_since
from ci_bench.readers.feed import FileContent
from ci_bench.readers.format import Part
from ci_bench.readers.unpacking import without_packing_suffix

# An action gives its file the same name for every task, so there the folder tells the tasks apart.
_FIXED_NAMES = ("claude-execution-output.json", "stdout.log")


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
    for file in files:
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
        sessions += [_Found(session, kind.__name__, stems_by_id.get(session.id)) for session in kind.join(parts)]
    return [Item(each.session, each.file_stem) for each in _fullest_forms(sessions)] + runs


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

    kept = []
    for forms in forms_by_session.values():
        fullest = max(map(_with_own_spend, forms.values()), key=_fullness)
        kept += fullest
    return kept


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
            own = structs.replace(later, spend=spent_since(later.spend or [], earlier.spend or []))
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
