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
        if not total.total or total in self._latest:
            return None
        used = self._new_in(total, last)
        if used is not None:
            self._latest.append(total)
            self._passed |= {total, total - last}
            self.is_in_a_new_turn = False
        return used

    def _new_in(self, total: Usage, last: Usage) -> Usage | None:
        if total - last in self._latest:
            self._latest.remove(total - last)
            return last
        is_a_start = total == last
        if total in self._passed and not (is_a_start and self.is_in_a_new_turn):
            return None
        if is_a_start or (self._is_a_childs and last.total and not self._latest):  # a child may go on from its parent
            return last
        below = [each for each in self._latest if total.total > each.total and total.output >= each.output]
        if below:  # events are missing in between
            before = max(below, key=lambda each: each.total)
            self._latest.remove(before)
            return total - before
        return total if self.is_in_a_new_turn else None
