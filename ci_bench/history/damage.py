"""What a store had to skip. A job reads its history several times, and says each thing once."""

import logging
from collections.abc import Hashable, Mapping

from ci_bench.history.codec.lines import warn_of_skipped_lines
from ci_bench.history.protocol import Skipped
from ci_bench.text.escape import clean

log = logging.getLogger(__name__)
_MOST_NAMED_FILES = 10


class Damage:
    def __init__(self, history_name: str) -> None:
        self._name = history_name
        self._lines: set[Hashable] = set()
        self._files: set[str] = set()

    def note_lines(self, problems: Mapping[Hashable, str]) -> None:
        """Each key identifies a line, and its value says where the line is and what is wrong with it."""
        warn_of_skipped_lines(self._name, [problem for line, problem in problems.items() if line not in self._lines])
        self._lines.update(problems)

    def note_files(self, paths: list[str], problem: str) -> None:
        new = [path for path in paths if path not in self._files]
        for path in new[:_MOST_NAMED_FILES]:
            log.warning("%s: %s %s", self._name, clean(path, 300), problem)
        if len(new) > _MOST_NAMED_FILES:
            log.warning("%s: the same goes for %d more files", self._name, len(new) - _MOST_NAMED_FILES)
        self._files.update(new)

    def skipped(self) -> Skipped:
        return Skipped(lines=len(self._lines), files=len(self._files))
