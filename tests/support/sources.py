"""The recordings in tests/sources, as records that a test can change and measure."""

import json

from ci_bench.reading.measure import measure
from tests.support.data import SOURCES, read_lines, write_lines


def records_of(pattern):
    [path] = SOURCES.glob(pattern)
    return read_lines(path)


def document_of(pattern):
    [path] = SOURCES.glob(pattern)
    return json.loads(path.read_bytes())


def measure_files(folder, files):
    """`files` has the records of each, by name."""
    for name, records in files.items():
        write_lines(folder / name, records)
    return measure(folder)


def the_run(folder, records):
    [run] = measure(write_lines(folder / "file.jsonl", records))
    return run


def tokens(run):
    return run.input_tokens, run.output_tokens, run.cache_read_tokens, run.cache_write_tokens
