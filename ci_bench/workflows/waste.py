"""`waste`: the Token Waste Index of the sessions that hold messages."""

import logging
from collections.abc import Sequence

from msgspec import Struct

from ci_bench.errors import InputError
from ci_bench.measuring.waste import BUDGET, KEEP, SessionWaste, cached_share_of_replay, waste_of
from ci_bench.model.session import Session
from ci_bench.progress import Progress, silent
from ci_bench.readers.files import read_files
from ci_bench.readers.format import ReadOptions
from ci_bench.text.escape import clean_name
from ci_bench.text.phrases import counted

log = logging.getLogger(__name__)


class WasteRequest(Struct, frozen=True, kw_only=True):
    paths: Sequence[str]
    format: str | None = None
    keep: int = KEEP
    budget: int = BUDGET
    workers: int = 1
    progress: Progress = silent


def measure_waste(request: WasteRequest) -> list[SessionWaste]:
    options = ReadOptions(request.format, plain_messages=True)
    items = read_files(request.paths, options, request.workers, request.progress).items
    results = []
    for session, file_stem in items:
        if not isinstance(session, Session) or not any(session.conversations):
            continue
        name = file_stem if file_stem and session.id_is_digest else session.id
        waste = waste_of(session.conversations, request.keep, request.budget)
        results.append(SessionWaste(clean_name(name), waste, cached_share_of_replay(waste, session.usage)))
    if not results:
        paths = ", ".join(request.paths[:3])
        raise InputError(f"{paths}: no messages, only totals; pass a transcript, a stream or a list of messages")
    if len(results) < len(items):
        log.info("Skipped %s with totals and no messages", counted(len(items) - len(results), "run"))
    return results
