"""Formatting dollars."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_bench.core.figures import format_cost, format_total, format_usd, round_to_cents


@pytest.mark.parametrize(
    ("usd", "exact", "auto", "rough"),
    [
        (0, "$0.0000", "$0.00", "$0.00"),
        (0.0123, "$0.0123", "$0.0123", "$0.01"),
        (0.1, "$0.1000", "$0.10", "$0.10"),
        (1234.56, "$1,234.5600", "$1,234.56", "$1,235"),
    ],
)
def test_each_precision(usd, exact, auto, rough):
    assert [format_usd(usd, precision) for precision in ("exact", "auto", "rough")] == [exact, auto, rough]


def test_only_an_amount_that_shows_has_a_minus_sign():
    assert (format_usd(-0.5), format_usd(-0.00001)) == ("−$0.5000", "$0.0000")


def test_a_tiny_or_unknown_cost_is_not_zero():
    assert (format_total(0.001), format_cost(0.00001), format_total(None)) == ("<$0.01", "<$0.0001", "unknown")


@given(st.lists(st.floats(0, 1000)))
def test_cents_add_up_to_the_rounded_total(amounts):
    amounts = [round(usd, 9) for usd in amounts]
    cents = round_to_cents(amounts)
    assert sum(cents) == round_to_cents([sum(amounts)])[0]
    assert all(abs(each - usd * 100) < 1.0001 for each, usd in zip(cents, amounts, strict=True))
