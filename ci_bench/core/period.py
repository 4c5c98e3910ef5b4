"""A range of whole days in UTC."""

from datetime import UTC, date, datetime, time, timedelta

from msgspec import Struct

_DAY = timedelta(days=1)


class Period(Struct, frozen=True):
    first_day: date
    last_day: date

    def __contains__(self, day: date) -> bool:
        return self.first_day <= day <= self.last_day

    @property
    def start(self) -> datetime:
        return datetime.combine(self.first_day, time(), UTC)

    @property
    def end(self) -> datetime:
        """Exclusive: the midnight that follows the last day."""
        return datetime.combine(self.last_day + _DAY, time(), UTC)

    @property
    def is_month(self) -> bool:
        return self == month_containing(self.first_day)

    def previous(self) -> "Period":
        """The period just before this one: as many months if this one is whole months, otherwise as many days."""
        last_day = self.first_day - _DAY
        if self.first_day.day == 1 and self.end.day == 1:
            year, month = divmod(2 * _month_number(self.start) - _month_number(self.end), 12)
            return Period(date(year, month + 1, 1), last_day)
        return Period(last_day - (self.last_day - self.first_day), last_day)

    def first_days(self, count: int) -> "Period":
        return Period(self.first_day, min(self.last_day, self.first_day + (count - 1) * _DAY))


def month_containing(day: date) -> Period:
    first_day = day.replace(day=1)
    return Period(first_day, (first_day + 32 * _DAY).replace(day=1) - _DAY)


def _month_number(day: date) -> int:
    return day.year * 12 + day.month - 1
