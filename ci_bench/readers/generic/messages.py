"""A plain list of `{role, content, name}` messages. It holds no figures, so only `waste` reads it."""

from ci_bench.errors import InputError
from ci_bench.model.session import Message, Role, Session
from ci_bench.readers import values
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import BadValue, Digest, Record

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}


def recognises(record: Record, source: Source) -> bool:
    is_message = "role" in record and "content" in record
    return source.options.plain_messages and (is_message or isinstance(record.get("messages"), list))


class MessagesReader:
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
