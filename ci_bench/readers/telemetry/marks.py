"""What shows that a record or a file holds OpenTelemetry."""

from ci_bench.readers.format import Format

FORMATS: tuple[Format, ...] = ()


def is_protobuf(start: bytes) -> bool:
    """Takes a file's first 64 KiB."""
    return False
