"""Joins the contents of several files into sessions, so that each session counts once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ci_bench.agents import AGENTS
from ci_bench.core.run import Run
from ci_bench.core.session import Session, Spend, Usage, add_usages, count_tokens, sum_usage
from ci_bench.parsing.paths import strip_compression_suffix
from ci_bench.parsing.reader import SessionPart
from ci_bench.parsing.totals import itemize_totals, subtract_totals
from ci_bench.reading.file_parser import FileContent

# These files have the same name for every task, so their folder names the task.
_OUTPUT_NAMES = {agent.output_name for agent in AGENTS}
_MAX_STARTUP_TIME = timedelta(minutes=2)  # from an agent's start to its first request


class JoinedItem(NamedTuple):
    """A session or a run, with the name of the file that it came from."""

    content: Session | Run
    file_stem: str | None  # None if its file holds other runs too


class _SessionForm(NamedTuple):
    """A session as one format describes it."""

    session: Session
    format: str
    file_stem: str | None


def join_files(files: Iterable[FileContent]) -> list[JoinedItem]:
    """Returns the sessions, each counted once, followed by the runs that the files list."""
    runs: list[JoinedItem] = []
    sessions: list[_SessionForm] = []
    parts_by_type: dict[type[SessionPart], list[SessionPart]] = defaultdict(list)
    stems_by_id: dict[str, str | None] = {}
    for file in _drop_compressed_copies(files):
        stem = _find_stem(file)
        for format, contents in file.by_format.items():
            for content in contents:
                if isinstance(content, Run):
                    runs.append(JoinedItem(content, stem))
                elif isinstance(content, Session):
                    sessions.append(_SessionForm(content, format, stem))
                else:
                    parts_by_type[type(content)].append(content)
                    stems_by_id.setdefault(content.session.id, stem)
    for kind, parts in parts_by_type.items():
        unread = {part.session.id: part.session.unread_fields for part in parts if part.session.unread_fields}
        for session in kind.join(parts):
            fields = session.unread_fields.union(*(unread.get(id, ()) for id in (session.id, *session.included_ids)))
            session = structs.replace(session, unread_fields=fields)
            sessions.append(_SessionForm(session, kind.__name__, stems_by_id.get(session.id)))
    return [JoinedItem(each.session, each.file_stem) for each in _keep_most_complete(sessions)] + runs


def _drop_compressed_copies(files: Iterable[FileContent]) -> Iterator[FileContent]:
    """`gzip --keep` leaves two copies of a file. A session without an id would otherwise count twice."""
    by_name: dict[Path, FileContent] = {}
    for file in files:
        first = by_name.setdefault(strip_compression_suffix(Path(file.source.name)), file)
        if first is file or first.source == file.source or first.contents != file.contents:
            yield file


def _find_stem(file: FileContent) -> str | None:
    """Returns the name from which a task can be taken. None unless the file holds one session or run."""
    if file.source.path is None:
        return None
    identities = {each.session.id if isinstance(each, SessionPart) else id(each) for each in file.contents}
    if len(identities) > 1:
        return None
    path = strip_compression_suffix(file.source.path)
    if path.name in _OUTPUT_NAMES:
        return path.absolute().parent.name
    return path.stem


def _keep_most_complete(found: list[_SessionForm]) -> list[_SessionForm]:
    """Keeps the most complete of each session's forms, such as its stream and its transcript.

    One form can be several runs: a resumed session has a stream for each invocation.
    """
    included_in = {earlier: each.session.id for each in found for earlier in each.session.included_ids}
    forms_by_session: dict[object, dict[str, list[_SessionForm]]] = defaultdict(dict)
    for index, each in enumerate(found):
        session = each.session
        identity = index if session.id_is_digest else (session.agent, included_in.get(session.id, session.id))
        invocations = forms_by_session[identity].setdefault(each.format, [])
        if not any(session == other.session for other in invocations):
            invocations.append(each)

    cumulative = (each.session for each in found if each.session.cumulative)
    by_tokens = {_token_counts(usage): session for session in cumulative if (usage := session.usage).total}
    most_complete = [
        max((_subtract_earlier_invocations(form, by_tokens) for form in forms.values()), key=_completeness)
        for forms in forms_by_session.values()
    ]
    return list(_drop_secondhand_copies(most_complete))


def _drop_secondhand_copies(sessions: list[list[_SessionForm]]) -> Iterator[_SessionForm]:
    """A copy or a proxy's log does not have the agent's id. It is the same session if all token counts match."""
    first_hand = [invocations for invocations in sessions if invocations[0].session.reported_by == "agent"]
    if len(first_hand) == len(sessions):
        yield from chain.from_iterable(sessions)
        return
    unmatched = {reporter: Counter(map(_sum_token_counts, first_hand)) for reporter in ("copy", "proxy")}
    for invocations in sessions:
        first, tokens = invocations[0], _sum_token_counts(invocations)
        reporter = first.session.reported_by
        if reporter != "agent" and tokens.total and unmatched[reporter][tokens]:
            unmatched[reporter][tokens] -= 1
        elif reporter == "proxy" and any(_log_may_include(other[0].session, first.session) for other in first_hand):
            yield first._replace(session=structs.replace(first.session, notes=first.session.notes | {"may_repeat"}))
        else:
            yield from invocations


def _sum_token_counts(invocations: list[_SessionForm]) -> Usage:
    return _token_counts(add_usages([each.session.usage for each in invocations]))


def _token_counts(usage: Usage) -> Usage:
    return Usage(usage.input, usage.output, usage.cache_read, usage.cache_write)


def _log_may_include(session: Session, log: Session) -> bool:
    """Whether a proxy's log may include the session. It also has requests that the agent's file omits."""
    if not (session.started_at and log.started_at):
        return session.usage.total > 0 and log.usage.covers(session.usage)
    ends_at = log.started_at + timedelta(milliseconds=log.duration_ms or 0)
    return log.started_at - _MAX_STARTUP_TIME <= session.started_at <= ends_at


def _subtract_earlier_invocations(
    invocations: list[_SessionForm], by_tokens: dict[Usage, Session]
) -> list[_SessionForm]:
    """Subtracts the previous invocation's spend, where each reports the session's running total."""
    tokens = {index: each.session.usage.total for index, each in enumerate(invocations) if each.session.cumulative}
    result, previous = list(invocations), None
    for index in sorted(filter(tokens.get, tokens), key=tokens.__getitem__):
        session = invocations[index].session
        result[index] = invocations[index]._replace(session=_reduce_to_own_spend(session, previous, by_tokens))
        previous = session
    return result


def _reduce_to_own_spend(session: Session, previous: Session | None, by_tokens: dict[Usage, Session]) -> Session:
    """A fork has its own id, so its parent is the session whose tokens make up exactly the rest of its total."""
    spend, usage, own = session.spend or [], session.usage, session.min_own_usage
    is_resumed = previous and previous.id == session.id and usage.covers(previous.usage + own)
    earlier = previous if is_resumed else own.total and by_tokens.get(_token_counts(usage - own))
    if earlier:
        new = itemize_totals(subtract_totals(spend, earlier.spend or []), spend)
        if searches := (own - sum_usage(new)).web_searches:  # Codex's searches are not part of its running total
            new.append(Spend(None, Usage(web_searches=searches), requests=0))
        return structs.replace(session, spend=new, earlier_tokens=earlier.usage.total)
    if session.own_spend:
        inherited = usage.total - count_tokens(session.own_spend)
        notes = session.notes | {"unclear_total"}
        return structs.replace(session, spend=session.own_spend, earlier_tokens=inherited, notes=notes)
    return structs.replace(session, earlier_tokens=None) if previous else session


def _completeness(invocations: list[_SessionForm]) -> tuple[int, int, int]:
    """Returns a sort key: tokens first, then known details, then messages."""
    sessions = [each.session for each in invocations]
    tokens = sum(session.usage.total for session in sessions)
    details = max(sum(map(bool, (session.model_calls, session.started_at, session.tools))) for session in sessions)
    messages = sum(len(conversation) for session in sessions for conversation in session.conversations)
    return tokens, details, messages
