"""The Estimate: the last 30 days, priced again under a change. Its JSON form is these structs, field for field."""

from msgspec import Struct


class SeriesEstimate(Struct, kw_only=True):
    series: str
    repository: str | None
    runs: int  # in the last 30 days
    days: float  # that those runs cover; a younger series is scaled up to 30
    runs_per_month: float
    usd_per_month: float | None
    new_usd_per_month: float | None  # None if the change cannot be priced
    ratio: float | None
    text: str


class Estimate(Struct, kw_only=True):
    schema: int = 1
    usd_per_month: float | None
    new_usd_per_month: float | None  # a series that cannot be repriced counts as it is, and a note says so
    series: list[SeriesEstimate]
    notes: list[str]
