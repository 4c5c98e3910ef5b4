"""Joins the files of an agent that writes one for each subagent, and names its parent there."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from ci_bench.model.session import Session
from ci_bench.readers.format import Part


class Nested(Part):
    parent_id: str | None

    @classmethod
    def join(cls, parts: Sequence["Nested"]) -> Iterator[Session]:
        # Of two copies of one session, the one that got further stays.
        by_id = {part.session.id: part for part in sorted(parts, key=lambda part: part.session.usage.total)}
        roots = {id: part.session for id, part in by_id.items() if part.parent_id not in by_id or part.parent_id == id}
        for id, part in by_id.items():
            lineage = [id]
            while lineage[-1] not in roots and len(lineage) <= len(by_id):
                lineage.append(by_id[lineage[-1]].parent_id or "")
            root_id = lineage[-1]
            if root_id not in roots:  # the parents form a circle
                yield part.session
            elif root_id != id:
                roots[root_id] = _with_subagent(roots[root_id], part.session, depth=len(lineage) - 1)
        yield from map(with_subagents_counted, roots.values())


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
        subagents=(root.subagents or 0) + (subagent.subagents or 0),
        notes=root.notes | subagent.notes,
        depth=max(root.depth or 0, depth),
    )


def with_subagents_counted(root: Session) -> Session:
    started, with_a_file = root.subagents or 0, len(root.earlier_ids)
    if started > with_a_file:
        return structs.replace(root, notes=root.notes | {"subagents_missing"})
    return structs.replace(root, subagents=with_a_file)
