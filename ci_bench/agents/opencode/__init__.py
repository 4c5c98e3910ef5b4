from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record


def is_opencode_event(record: Record, source: Source) -> bool:
    return "sessionID" in record and ("part" in record or record.get("type") == "error")


def is_opencode_export(record: Record, source: Source) -> bool:
    info = record.get("info")
    return isinstance(info, dict) and "id" in info and isinstance(record.get("messages"), list)
