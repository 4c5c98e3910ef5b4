"""Files in, Sessions out; Run lines and CSV rows come out as the Runs that they are."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ci_bench import limits
from ci_bench import units as units
from ci_bench.errors import CutOff, InputError, NotASession
from ci_bench.escape import code
from ci_bench.phrases import counted
from ci_bench.phrases import listed as listed
from ci_bench.progress import Progress, silent
from ci_bench.readers.overlap import Found, without_overlap
from ci_bench.readers.paths import expand
from ci_bench.readers.recognise import FileContent, ReadOptions, formats, read_file
from ci_bench.run import Run
from ci_bench.session import Session

log = logging.getLogger(__name__)
_FIXED_NAMES = ("claude-execution-output.json", "stdout.log")
_WORTH_PROCESSES = 16 * limits.MIB


class Item(NamedTuple):
    content: Session | Run
    stem: str | None  # of its file, where that holds nothing else


def read(arguments: Sequence[str], options: ReadOptions, workers: int = 1, progress: Progress = silent) -> list[Item]:
    known = formats(options)
    runs: list[Item] = []
    found: list[Found] = []
    parts: dict[str, list[Any]] = {}
    stems: dict[str, str | None] = {}
    for path, content in _contents(expand(arguments), options, workers, progress):
        stem = _stem(path) if path and len(content.parts) == 1 else None
        if content.torn_line:
            log.warning("%s, line %d: torn, or not JSON; the line is skipped", path or "-", content.torn_line)
        for part in content.parts:
            if isinstance(part, Run):
                runs.append(Item(part, stem))
            elif isinstance(part, Session):
                found.append(Found(part, content.format, stem))
            else:
                parts.setdefault(content.format, []).append(part)
                stems.setdefault(part.session.id, stem)
    for name, of_format in parts.items():
        if join := known[name].join:
            found += [Found(session, name, stems[session.id]) for session in join(of_format)]
    items = [Item(each.session, each.stem) for each in without_overlap(found)] + runs
    if not items:
        raise InputError(
            f"{', '.join(arguments[:3]) or 'no path was given'}: no session: no file there is in a recognised format"
        )
    return items


def _stem(path: Path) -> str:
    """An action gives its file the same name for every task, so there the folder tells them apart."""
    return path.absolute().parent.name if path.name in _FIXED_NAMES else path.stem


def _contents(
    files: dict[Path | None, bool], options: ReadOptions, workers: int, progress: Progress
) -> Iterator[tuple[Path | None, FileContent]]:
    """The files, then the subagent files that belong to them."""
    known = formats(options)
    seen = {os.path.realpath(path) for path in files if path}
    skipped = []
    while files:
        companions: dict[Path | None, bool] = {}
        results = progress(_read_all(files, options, workers), len(files), "Reading")
        for content, (path, named) in zip(results, files.items(), strict=True):
            if isinstance(content, NotASession):
                if named:
                    raise content
                if isinstance(content, CutOff):
                    log.warning("%s", content)
                skipped.append(code(path.name if path else "-"))
                continue
            yield path, content
            if path and content.format in known and (find := known[content.format].companions):
                new = [other for other in find(path, content.parts[0]) if os.path.realpath(other) not in seen]
                seen.update(map(os.path.realpath, new))
                companions |= dict.fromkeys(new, False)
        files = companions
    if skipped:
        names = ", ".join(skipped[:5]) + (", …" if len(skipped) > 5 else "")
        log.info("Skipped %s with no session: %s", counted(len(skipped), "file"), names)


def _read_all(
    paths: dict[Path | None, bool], options: ReadOptions, workers: int
) -> Iterator[FileContent | NotASession]:
    read_one = partial(_read_or_decline, options=options)
    sizes = [path.stat().st_size for path in paths if path and path.is_file()]
    if workers == 1 or len(sizes) < len(paths) or sum(sizes) - max(sizes) < _WORTH_PROCESSES:
        yield from map(read_one, paths, paths.values())
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Not forked, since the progress bar runs a thread. Windows allows no more than 61.
    with ProcessPoolExecutor(min(workers, len(paths), 61), get_context("spawn")) as pool:
        yield from pool.map(read_one, paths, paths.values(), chunksize=max(1, len(paths) // (workers * 16)))


def _read_or_decline(path: Path | None, named: bool, options: ReadOptions) -> FileContent | NotASession:
    try:
        return read_file(path, options, named)
    except NotASession as error:
        return error
