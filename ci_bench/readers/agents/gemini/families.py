"""Joins chat files into Sessions. A family is a session's chat with those of its subagents."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from ci_bench.model.session import Session
from ci_bench.readers.format import Part


class Chat(Part):
    parent_id: str | None

    def subagent_files(self, path: Path) -> list[Path]:
        return subagent_files(path, self.session.id)

    @classmethod
    def join(cls, parts: list["Chat"]) -> Iterator[Session]:
        # Of two copies of one chat, the one that got further stays.
        chats = {chat.session.id: chat for chat in sorted(parts, key=lambda chat: chat.session.usage.total)}
        roots = {id: chat.session for id, chat in chats.items() if chat.parent_id not in chats or chat.parent_id == id}
        for id, chat in chats.items():
            lineage = [id]
            while lineage[-1] not in roots and len(lineage) <= len(chats):
                lineage.append(chats[lineage[-1]].parent_id or "")
            root_id = lineage[-1]
            if root_id not in roots:  # the parents form a circle
                yield chat.session
            elif root_id != id:
                roots[root_id] = _with_subagent(roots[root_id], chat.session, depth=len(lineage) - 1)
        yield from map(_with_subagents_counted, roots.values())


def subagent_files(chat: Path, session: str) -> list[Path]:
    """They lie in a folder that is named after the session. The id is compared, never used as a path."""
    folders = (folder for folder in chat.parent.iterdir() if folder.name == session)
    return sorted(file for folder in folders for file in folder.glob("*.jsonl"))


def _with_subagent(root: Session, subagent: Session, depth: int) -> Session:
    spend = [*(root.spend or ()), *(structs.replace(item, subagent_share=1) for item in subagent.spend or ())]
    calls = [structs.replace(call, lane=subagent.id) for call in subagent.tools or ()]
    return structs.replace(
        root,
        spend=spend,
        model_calls=len(spend),
        tools=[*(root.tools or ()), *calls],
        conversations=root.conversations + subagent.conversations,
        earlier_ids=root.earlier_ids | {subagent.id},
        depth=max(root.depth or 0, depth),
    )


def _with_subagents_counted(root: Session) -> Session:
    started, with_a_file = root.subagents or 0, len(root.earlier_ids)
    if started > with_a_file:
        return structs.replace(root, notes=root.notes | {"subagents_missing"})
    return structs.replace(root, subagents=with_a_file)
