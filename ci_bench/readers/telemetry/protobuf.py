"""OTLP bodies in protobuf, as the records that their JSON would be."""

from collections.abc import Iterator

from ci_bench.readers.values import Record


def records_of(data: bytes, name: str) -> Iterator[Record]:
    raise NotImplementedError
