"""Finds the requests in a rollout's running totals.

Events repeat and come out of order, the count starts again after a resume, and two counts can take turns in one file.
"""

from collections import deque

from ci_bench.model.session import Usage

_MOST_COUNTS = 8


class Counter:
    def __init__(self, *, is_a_childs: bool) -> None:
        self.is_in_a_new_turn = True
        self._is_a_childs = is_a_childs
        self._latest: deque[Usage] = deque(maxlen=_MOST_COUNTS)  # of each count
        self._passed: set[Usage] = set()

    def step(self, total: Usage, last: Usage) -> Usage | None:
        """What is new in an event, which gives the running total and the last request. The latter can be false."""
        goes_on = last.total > 0 and total - last in self._latest
        if not total.total or total in self._latest or (total in self._passed and not goes_on):
            return None
        before = total - last if goes_on else self._total_before(total, last)
        if before is None:
            return None
        if before in self._latest:
            self._latest.remove(before)
        self._latest.append(total)
        self._passed |= {total, total - last}
        self.is_in_a_new_turn = False
        return total - before

    def _total_before(self, total: Usage, last: Usage) -> Usage | None:
        """For an event that does not follow straight on another. None if it is a late one, and has been counted."""
        if total == last:  # a new count
            return Usage()
        if not self._latest:  # a child may go on from its parent's total
            return total - last if self._is_a_childs and last.total else Usage()
        below = [each for each in self._latest if total.total > each.total and total.output >= each.output]
        if below:  # events are missing in between
            return max(below, key=lambda each: each.total)
        may_be_a_new_count = self.is_in_a_new_turn and not last.total
        return Usage() if may_be_a_new_count else None
