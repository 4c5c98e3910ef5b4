"""The thresholds for a workflow, with a warning for whatever makes them other than the user expects."""

import logging

from ci_bench.config.finding import FoundThresholds, ThresholdsSource, find_thresholds
from ci_bench.render import notes

log = logging.getLogger(__name__)


def thresholds_from(source: ThresholdsSource, *, is_judging: bool = False) -> FoundThresholds:
    found = find_thresholds(source, is_judging=is_judging)
    for note in found.notes:
        if note.kind not in ("checkout differs", "not in base"):  # those two are routine on a pull request
            log.warning("%s", notes.about_thresholds(note))
    return found
