"""Where each span stands among the others. Children come before their parents in a file, and some never get one."""

from msgspec import Struct, structs

from ci_bench.readers.telemetry.facts import Call, Node, Request, Wrapper


class Place(Struct, frozen=True, gc=False):
    """What is around a span."""

    lane: str = ""  # the nearest tool call. Requests within one are a subagent's
    depth: int = 0  # the number of tool calls
    within: str = ""  # the nearest request or tool call, unless an agent began since
    level: int = 0  # the number of requests
    has_an_agent: bool = False
    has_totals: bool = False
    lacks_its_root: bool = False


def places_of(nodes: dict[str, Node]) -> dict[str, Place]:
    places: dict[str, Place] = {}
    for key in nodes:
        unplaced: dict[str, Node] = {}  # from the span upwards
        while key in nodes and key not in places and key not in unplaced:  # parents may form a circle
            unplaced[key] = nodes[key]
            key = nodes[key].parent
        for node in reversed(unplaced.values()):
            if node.parent in places:
                places[node.key] = _inside(nodes[node.parent], places[node.parent])
            else:
                places[node.key] = Place(lacks_its_root=bool(node.parent))
    return places


def _inside(parent: Node, place: Place) -> Place:
    work = parent.work
    if isinstance(work, Request):
        return structs.replace(place, within=parent.key, level=place.level + 1)
    if isinstance(work, Call):
        return structs.replace(place, within=parent.key, lane=parent.key, depth=place.depth + 1)
    if isinstance(work, Wrapper) and work.usage:
        place = structs.replace(place, has_totals=True)
    if isinstance(work, Wrapper) and work.is_an_agent:
        place = structs.replace(place, within="", has_an_agent=True)
    return place
