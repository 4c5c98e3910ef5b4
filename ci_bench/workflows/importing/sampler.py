"""Most of a repository's logs are of tests and builds, and reading them all would take days of the rate limit."""

from collections.abc import Callable

_SAMPLES = 3
_HAS_AN_AGENT = -1


class Sampler:
    """Gives up on a workflow or a job once a few of its runs have shown no agent, if its file names none either."""

    def __init__(self, reads_without_an_agent: dict[str, int], passed_over: list[str]) -> None:
        self._reads, self._passed_over = reads_without_an_agent, passed_over

    def passes_over(self, name: str, names_no_agent: Callable[[], bool]) -> bool:
        if self._reads.get(name, 0) < _SAMPLES or not names_no_agent():
            return False
        if name not in self._passed_over:
            self._passed_over.append(name)
        return True

    def note(self, name: str, *, has_an_agent: bool) -> None:
        reads = self._reads.get(name, 0)
        self._reads[name] = _HAS_AN_AGENT if has_an_agent or reads == _HAS_AN_AGENT else reads + 1
