from ci_bench.parsing.reader import Source
from ci_bench.parsing.values import Record, has_field

_OPENHANDS_KINDS = ("Event", "Condensation", "CondensationRequest", "UserRejectObservation")


def is_openhands(record: Record, source: Source) -> bool:
    """A conversation's state, or one of its events."""
    if has_field(record.get("stats"), "usage_to_metrics"):
        return True
    kind = record.get("kind")
    if not (isinstance(kind, str) and kind.endswith(_OPENHANDS_KINDS)):
        return False
    return "id" in record and "timestamp" in record and record.get("source") in ("agent", "user", "environment", "hook")
