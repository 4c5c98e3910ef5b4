"""The shape of every report: a title, then what happened, what it costs and what to do, and then the details.

Names are in Markdown code spans, which also read well as plain text.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ci_bench.core.text import code, counted

# Ways to accept a failure, passed to the renderers as `how_to_accept`.
ACCEPT_IN_CHECK = "If this is intended, run the check again with `--accept`."
ACCEPT_IN_GUARD = "If this is intended, run the guard again with `--accept`."
ACCEPT_IN_GUARD_AND_CHECK = "If this is intended, run the guard and the check again with `--accept`."
NOT_ENFORCED = "Nothing is blocked, since `fail-on-outlier` is off."

ONLY_A_WARNING = "This warning does not fail the check."
WAIT_OR_RAISE_BUDGET = "Wait until the budget resets, or have its owner raise `budget` in `thresholds.yaml`."
WHAT_TO_DO = "What to do:"
_MAX_LEADING_POINTS = 2


class Point(NamedTuple):
    """One thing to tell the reader. Each part is whole sentences, or empty."""

    happened: str = ""
    cost: str = ""
    to_do: str = ""
    status: str = "warn"

    def __str__(self) -> str:
        return sentences([self.happened, self.cost, self.to_do])


class Message(NamedTuple):
    status: str
    title: str
    happened: str = ""
    cost: str = ""
    to_do: str = ""
    details: Sequence[str] = ()

    def paragraphs(self, label: str = WHAT_TO_DO) -> list[str]:
        return list(filter(None, (self.happened, self.cost, self.to_do and f"{label} {self.to_do}")))


def compose(
    status: str,
    title: str,
    points: Sequence[Point],
    *,
    cost: str = "",
    last_step: str = "",
    details: Iterable[Point] = (),
) -> Message:
    """Leads with up to two of the most severe points. The others go to the details, to keep the message short."""
    worst = next((each for each in ("fail", "warn") if any(point.status == each for point in points)), "pass")
    leading = [point for point in dict.fromkeys(points) if point.status == worst][:_MAX_LEADING_POINTS]
    to_do = sentences(point.to_do for point in leading) or ("Nothing." if status == "warn" and last_step else "")
    message = Message(
        status=status,
        title=title,
        happened=sentences(point.happened for point in leading),
        cost=sentences([*(point.cost for point in leading), cost]),
        to_do=sentences([to_do, last_step]),
    )
    opening = " ".join(message.paragraphs())

    def is_left(point: Point) -> bool:
        return any(part not in opening for part in (point.happened, point.cost, point.to_do))

    rest = list(filter(is_left, dict.fromkeys([*points, *details])))
    if more := sum(point.status != "pass" for point in rest):
        message = message._replace(
            happened=sentences([message.happened, f"The details have {counted(more, 'more finding')}."])
        )
    return message._replace(details=list(dict.fromkeys(map(str, rest))))


def remark(text: str) -> Point:
    """Returns a point that only informs."""
    return Point(text, status="pass")


def sentences(parts: Iterable[str]) -> str:
    """Joins the parts that are not empty, each once."""
    return " ".join(dict.fromkeys(filter(None, parts)))


def accept_by_label(name: str) -> str:
    return f"If this is intended, add the label {code(name)} to the pull request and re-run the failed job."


def accept_by_label_with_guard(name: str) -> str:
    return f"If this is intended, add the label {code(name)} and re-run all jobs, so that the agent starts again."
