"""A plain list of `{role, content, name}` messages. It holds no figures, so only `waste` reads it."""

from collections.abc import Iterator

from ci_bench.readers import values
from ci_bench.readers.format import Format
from ci_bench.readers.source import Digest, Record, Source
from ci_bench.session import Message, Role, Session

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def _recognises(record: Record, _: Source) -> bool:
    return ("role" in record and "content" in record) or isinstance(record.get("messages"), list)


def _read(source: Source) -> Iterator[Session]:
    digest, messages = Digest(), []
    for record in (each for outer in source for each in outer.get("messages", [outer])):
        role = _ROLES.get(str(record.get("role")).lower())
        if role is None:
            raise values.BadValue("`role` is not system, user, assistant or tool")
        digest.add(record)
        messages.append(Message(role, values.length(record.get("content")), values.name(record.get("name"))))
    if source.damaged:
        source.line = source.damaged[0]
        raise values.BadValue("not valid JSON")
    yield Session(id=str(digest), agent=None, id_is_digest=True, conversations=[messages])


MESSAGES = Format("messages", _recognises, _read)
