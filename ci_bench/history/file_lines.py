"""Goes through the lines of a history file, holding one block of them at a time."""

from collections.abc import Iterator
from typing import BinaryIO

from ci_bench import size_limits
from ci_bench.history.codec.lines import LineDecoder
from ci_bench.history.damage import Damage
from ci_bench.model.run import Run
from ci_bench.text.files import line_too_long

_BLOCK_BYTES = 2**18

Entry = tuple[int, int, Run]  # where the run's line starts and ends in the file, in bytes


def entries_in(file: BinaryIO, name: str, damage: Damage) -> Iterator[Entry]:
    """The damaged lines are noted once the last line has been read."""
    decoder, end = LineDecoder(name, may_be_foreign=True), 0
    for index, line in enumerate(lines_in(file, name)):
        start, end = end, end + len(line)
        run = decoder.run_in(line, index)
        if run is not None:
            yield start, end, run
    decoder.refuse_a_foreign_file()
    damage.note_lines({index: f"{name}, line {index + 1}: {text}" for index, text in decoder.problems.items()})


def lines_in(file: BinaryIO, name: str) -> Iterator[bytes]:
    """Unlike the file's own iterator, this ends a line at a lone CR too, and limits its length."""
    count, unfinished = 0, b""
    while block := file.read(max(_BLOCK_BYTES, len(unfinished) // 4)):
        *finished, unfinished = (unfinished + block).splitlines(keepends=True)
        if finished and len(finished[0]) > size_limits.LINE_CHARS:
            raise line_too_long(name, count + 1)
        yield from finished
        count += len(finished)
        if len(unfinished) > size_limits.LINE_CHARS:
            raise line_too_long(name, count + 1)
    if unfinished:
        yield unfinished
