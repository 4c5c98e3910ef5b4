"""Ends a process, as gently as it allows, and then whatever it has started."""

import signal
import time
from collections.abc import Iterable

from ci_bench.guarding.processes import Process, descendants_of

_SECONDS_TO_COMPLY = 4
_SECONDS_IN_FLIGHT = 0.4  # a reply that is written this soon after a signal was already on its way


class Stopping:
    """Each call of `go_on` returns at once, so that other sessions are watched meanwhile."""

    def __init__(self, processes: Iterable[Process], *, is_an_agent: bool) -> None:
        self._targets: set[Process] = set()
        self._descendants: set[Process] = set()
        self._begin(processes, is_an_agent)

    @property
    def is_done(self) -> bool:
        return not (self._targets or self._descendants)

    def go_on(self, *, has_paid_again: bool = False) -> None:
        self._targets = {each for each in self._targets if each.is_alive}
        if not self._targets:
            orphans, self._descendants = self._descendants, set()
            self._begin([each for each in orphans if each.is_alive], is_an_agent=False)
        elif time.monotonic() - self._sent_at > (_SECONDS_IN_FLIGHT if has_paid_again else _SECONDS_TO_COMPLY):
            self._send_the_next()

    def _begin(self, processes: Iterable[Process], is_an_agent: bool) -> None:
        """On SIGINT an agent writes its totals and ends its tools. On SIGTERM, Claude Code writes none."""
        self._targets = set(processes)
        self._signals = [signal.SIGINT] if is_an_agent else []
        self._signals += [signal.SIGTERM, signal.SIGKILL]
        self._send_the_next()

    def _send_the_next(self) -> None:
        self._sent_at = time.monotonic()
        if self._targets and self._signals:
            self._descendants |= descendants_of(self._targets)
            number = self._signals.pop(0)
            self._targets = {each for each in self._targets if each.send(number)}
        else:  # what outlives SIGKILL is stuck in the kernel, and spends nothing
            self._targets = set()
