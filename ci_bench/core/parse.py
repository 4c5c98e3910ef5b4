"""Parses numbers, dates and field names as people type them and spreadsheets save them.

Each parser raises ValueError with a phrase that follows the name of the value, such as "is not a number".
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache
from typing import Any

from ci_bench.core import size_limits

_CURRENCY_AND_SPACING = re.compile(r"(?i)us\$|usd|[$\s'\u2019_]")
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DAY_AND_MONTH = re.compile(r"\s*(\d{1,2})([-/.])\s?(\d{1,2})\2\s?\d{2,4}\b")
_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_OTHER_MARK = {".": ",", ",": "."}
_TRUE, _FALSE = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")
_RESULTS = {  # of a test, or of a step on GitHub
    **dict.fromkeys((*_TRUE, "success", "pass", "passed"), True),
    **dict.fromkeys((*_FALSE, "failure", "fail", "failed"), False),
    **dict.fromkeys(("", "skipped", "cancelled"), None),
}
_SPEND_WORD = re.compile(
    r"(^|_)(tokens|token_count|toks?|usage|cached|cache_(reads?|writes?|creation)"
    r"|costs?|usd|dollars|cents|credits|spend|spent)(_|$)"
)
# Settings, rates, ids and a tool's arguments can have such a word in their name too.
_NOT_SPEND_WORD = re.compile(
    r"(^|_)(max|min|limits?|budget|remaining|window|per|rate|ratio|percent|pct|ttl|ms|seconds|time|at|id|index"
    r"|cpu|memory|disk|hits|misses|center|centre|arguments|args|parameters|params)(_|$)"
)


def snake_case(text: str) -> str:
    """`Cost (USD)`, `cost-usd` and `costUsd` are all `cost_usd`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)).strip("_").lower()


@lru_cache(maxsize=1024)
def is_spend_name(name: str) -> bool:
    """Whether the name of a field or a column suggests an amount of tokens or money."""
    words = snake_case(name)
    return bool(_SPEND_WORD.search(words)) and not _NOT_SPEND_WORD.search(words)


def lookup(record: Mapping[str, Any], path: str) -> Any:
    """Returns the value of a key, else of a dotted path such as `usage.cost` or `choices.0.tokens`, else None."""
    if path in record or "." not in path:
        return record.get(path)
    value: Any = record
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, Mapping):
            value = value.get(step)
        else:
            return None
    return value


def with_advice(problem: object, advice: str) -> str:
    """Adds a next step to the error of one of these parsers, unless the error names its own."""
    return str(problem) if "; " in str(problem) else f"{problem}; {advice}"


def boolean(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE + _FALSE:
        raise ValueError("is neither true nor false")
    return word in _TRUE


def passed(value: object) -> bool | None:
    """Parses the result of a test. That of a test which did not run is unknown."""
    word = re.sub(r"^([01])[.,]0+$", r"\1", str(value).strip().lower())  # a column of numbers can have decimals
    if word not in _RESULTS:
        raise ValueError("does not say whether the run passed; write true or false, or nothing if that is unknown")
    return _RESULTS[word]


def choice(text: str, choices: Sequence[str]) -> str:
    """Matches text in any spelling to one of the choices, which are in kebab-case."""
    chosen = snake_case(text).replace("_", "-")
    if chosen not in choices:
        raise ValueError(f"is not one of {', '.join(choices)}")
    return chosen


def number(value: object, mark: str | None = ".", *, whole: bool = False) -> int | float:
    """Parses a number of zero or more. The file's decimal `mark` and `whole` decide what `1,234` means."""
    if isinstance(value, str):
        value = _parse_number(_CURRENCY_AND_SPACING.sub("", value), mark, whole)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("is not a number")
    if not 0 <= value <= size_limits.NUMBER:
        raise ValueError("must be a finite number from 0 to 1e15")
    return int(value) if whole and value == int(value) else value


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Returns the decimal mark of a set of numbers. None if no number shows it, or if they disagree."""
    marks = {_infer_decimal_mark(_CURRENCY_AND_SPACING.sub("", text)) for text in texts} - {None}
    return marks.pop() if len(marks) == 1 else None


def _parse_number(digits: str, file_mark: str | None, whole: bool) -> float:
    if _AMBIGUOUS_NUMBER.fullmatch(digits):
        mark = _resolve_ambiguous_mark(digits, file_mark, whole)
    else:
        mark = _infer_decimal_mark(digits) or "."
    separator = _OTHER_MARK[mark]
    well_grouped = rf"\d{{1,3}}([{separator}]\d{{2,3}})*[{separator}]\d{{3}}([{mark}]\d*)?"
    if separator in digits and not re.fullmatch(well_grouped, digits):
        raise ValueError("is not a number")
    try:
        return float(digits.replace(separator, "").replace(mark, ".").replace("−", "-"))
    except ValueError:
        raise ValueError("is not a number") from None


def _infer_decimal_mark(digits: str) -> str | None:
    marks: list[str] = re.findall(r"[.,]", digits)
    if not marks or _AMBIGUOUS_NUMBER.fullmatch(digits):
        return None
    if len(marks) > 1 and len(set(marks)) == 1:  # a sign that repeats separates thousands
        return _OTHER_MARK[marks[0]]
    return marks[-1]


def _resolve_ambiguous_mark(digits: str, file_mark: str | None, whole: bool) -> str:
    """Returns the decimal mark with which to read a number such as 1,234 or 1.234."""
    sign = "." if "." in digits else ","
    if whole and not (sign == file_mark and digits.endswith("000")):  # only 1.000 could be a count with decimals
        return _OTHER_MARK[sign]
    if not whole and sign == file_mark:
        return sign
    raise ValueError("could have a decimal mark or a thousands separator; write it as 1234 or as 1.2340")


def time(value: object, day_first: bool | None = None) -> datetime:
    """Parses a time and converts it to UTC. One without a zone is taken to be in UTC."""
    try:
        parsed = _parse_time(value, day_first)
        parsed = parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (OverflowError, OSError):
        raise ValueError("is not a date") from None
    if not 1970 <= parsed.year < 3000:
        raise ValueError("is not a date from 1970 to 2999")
    return parsed


def time_or_none(value: object) -> datetime | None:
    """For a time that is only a detail, where a wrong one is no reason to refuse the file."""
    try:
        if isinstance(value, str) and value[:2] == "20" and value[10:11] == "T" and value[-1] == "Z":
            return datetime.fromisoformat(value)  # a shortcut, since every request of a long session has a time
        return None if value is None else time(value)
    except ValueError:
        return None


def elapsed_ms(first: object, last: object) -> int | None:
    start, end = time_or_none(first), time_or_none(last)
    if start and end and end > start:
        return round((end - start).total_seconds() * 1000)
    return None


def month(text: str) -> date:
    """Returns the first day of a month such as 2026-11, 11/2026 or Nov 2026."""
    words = re.findall(r"\d+|[^\W\d]+", re.sub(r"^(\d{4})(\d\d)$", r"\1-\2", text.strip()))
    if len(words) == 2:
        name, year = sorted(words, key=lambda word: len(word) == 4 and word.isdigit())
        with suppress(ValueError):
            if len(year) == 4:
                return time(f"{year}-{name:0>2}-01").date()
    raise ValueError("is not a month; write it as YYYY-MM")


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether a set of dates puts the day before the month. None if no date shows it, or if they disagree."""
    pairs = [(int(found[1]), int(found[3])) for found in map(_DAY_AND_MONTH.match, texts) if found]
    orders = {first > 12 for first, second in pairs if max(first, second) > 12}
    return orders.pop() if len(orders) == 1 else None


def _parse_time(value: object, day_first: bool | None) -> datetime:
    if isinstance(value, datetime):
        return value
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    if re.fullmatch(r"\d{5}([.,]\d+)?", text):  # a spreadsheet's count of days
        return _SPREADSHEET_DAY_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    if re.fullmatch(r"(\d{9,10}|\d{12,13})(\.\d+)?", text):  # Unix time
        units_per_second = 1000 if float(text) > 1e11 else 1
        return datetime.fromtimestamp(float(text) / units_per_second, UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return _parse_free_form_time(text, _is_day_first(text, day_first))


def _is_day_first(text: str, file_day_first: bool | None) -> bool:
    found = _DAY_AND_MONTH.match(text)
    if not found:
        return False
    if re.match(r"\d\d-\d\d-\d\d\b", text):
        raise ValueError("could start or end with its year; write it as YYYY-MM-DD")
    if file_day_first is not None:
        return file_day_first
    first, separator, second = int(found[1]), found[2], int(found[3])
    if separator != "." and first != second and max(first, second) <= 12:
        raise ValueError("could be day-first or month-first; write it as YYYY-MM-DD")
    return separator == "."


def _parse_free_form_time(text: str, day_first: bool) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> timezone:
        if name and offset is None:
            raise ValueError("a zone's name alone is ambiguous")
        return timezone(timedelta(seconds=offset or 0))

    text = re.sub(r"(?:GMT|UTC)(?=[-+])", "", text[:100])  # dateutil reads GMT+2 with the sign reversed
    # A date that lacks a part comes out differently under two defaults.
    defaults = (datetime(2001, 1, 1, tzinfo=UTC), datetime(2002, 3, 3, tzinfo=UTC))
    with suppress(ValueError, ArithmeticError):
        one, other = (parser.parse(text, default=day, dayfirst=day_first, tzinfos=zone) for day in defaults)
        if one == other:
            return one
    raise ValueError("is not a date; write it as YYYY-MM-DD or YYYY-MM-DDThh:mm:ssZ")
