"""Formatting dollars."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_bench.core.figures import format_cost, format_in_prose, format_total, format_usd, format_value, round_to_cents


@pytest.mark.parametrize(
    ("usd", "in_prose", "in_a_table"),
    [
        (0, "$0.00", "$0.0000"),
        (0.00001, "<$0.0001", "<$0.0001"),
        (0.0123, "$0.0123", "$0.0123"),
        (0.05, "$0.05", "$0.0500"),
        (0.1614, "$0.16", "$0.1614"),
        (1234.56, "$1,234.56", "$1,234.5600"),
    ],
)
def test_prose_has_cents_unless_the_amount_is_small(usd, in_prose, in_a_table):
    assert (format_in_prose("cost_usd", usd), format_value("cost_usd", usd)) == (in_prose, in_a_table)


def test_only_an_amount_that_shows_has_a_minus_sign():
    assert [format_usd(usd) for usd in (-12.345678, -0.0123, -0.00001)] == ["−$12.35", "−$0.0123", "$0.00"]


def test_a_tiny_or_unknown_cost_is_not_zero():
    assert (format_total(0.001), format_cost(0.00001), format_total(None)) == ("<$0.01", "<$0.0001", "unknown")


@given(st.lists(st.floats(0, 1000)))
def test_cents_add_up_to_the_rounded_total(amounts):
    amounts = [round(usd, 9) for usd in amounts]
    cents = round_to_cents(amounts)
    assert sum(cents) == round_to_cents([sum(amounts)])[0]
    assert all(abs(each - usd * 100) < 1.0001 for each, usd in zip(cents, amounts, strict=True))
