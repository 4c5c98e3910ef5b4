"""The recordings in tests/sources, as records that a test can change and measure."""

import json

from ci_bench.reading.measure import measure
from tests.support.data import SOURCES, read_lines, write_lines

DETECTION_LOG = "detection/token_usage.jsonl"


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


def gh_aw_usage():
    """The files of gh-aw's artifact `usage`. The agent spent $0.066, the job `detection` $0.001, and `evals` $0.04."""
    tokens = {"input_tokens": 1000, "output_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0}
    request = {"provider": "anthropic", "model": "claude-haiku-4-5", **tokens}
    return {
        "agent/token_usage.jsonl": "\n".join(map(json.dumps, records_of("gh-aw/a_anthropic/*/token-usage.jsonl"))),
        DETECTION_LOG: json.dumps({"_schema": "token-usage/v1", "request_id": "r", **request}),
        "detection_usage.jsonl": json.dumps({**tokens, "ai_credits": 0.1, "primary_model": "claude-haiku-4-5"}),
        "evals/token_usage.jsonl": json.dumps({**request, "model": "judge", "ai_credits": 4, "cost_usd": 0.04}),
    }
