from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, starts_with


def is_atif(record: Record, source: Source) -> bool:
    return starts_with(record.get("schema_version"), "ATIF-")
