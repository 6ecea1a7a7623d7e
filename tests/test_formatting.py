"""Formatting of numbers and lists."""

import pytest

from lsqstudio import formatting
from lsqstudio.formatting import format_error, format_interval, format_value


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (12.3, 0.25, "12.30"),
        (0.99996, 0.0996, "1.00"),
        (12345.6, 230, "12350"),
        (-1.23456e-9, 2.5e-12, "-1.2346e-9"),
        (1_700_000_123.456, 2.1, "1700000123.5"),
        (0.004, 1.2, "0.004"),
        (1 / 3, None, "0.333333"),
        (2.0000000000000004, 1e-16, "2"),
        (None, None, "–"),
    ],
)
def test_value_is_rounded_to_the_precision_of_its_error(value, error, text):
    assert format_value(value, error) == text


def test_errors_have_two_digits_and_open_intervals_are_infinite():
    assert [format_error(error) for error in (0.000997, 1234, None)] == ["0.0010", "1200", "–"]
    assert format_interval((1.2345, None), 0.1) == "1.23 … ∞"


@pytest.mark.parametrize(
    ("format_text", "arguments", "expected"),
    [
        (formatting.format_list, ([4, 7, 9],), "4, 7 and 9"),
        (formatting.format_list, ([*range(1203)], 3), "0, 1, 2 and 1,200 more"),
        (formatting.format_count, (1, "point"), "1 point"),
        (formatting.format_count, (1200, "point"), "1,200 points"),
        (formatting.format_shortest, (2.0,), "2"),
        (formatting.format_exact, (0.1 + 0.2,), "0.3"),
        (formatting.format_display_number, (-1.2345, 3), "−1.23"),
        (formatting.format_compact, (0.000123, 3), "1.23e-4"),
        (formatting.format_html_number, (-1.5e-7,), "−1.5×10<sup>−7</sup>"),
        (formatting.format_html_number, (123456.0,), "123500"),
        (formatting.format_tick_label, (-0.5, 0.1, 1), "−0.5"),
        (formatting.format_tick_label, (2.5e7, 5e6, 3e7), "2.5e7"),
        (formatting.format_percent, (0.683,), "68.3%"),
        (formatting.format_r2, (0.99996,), "0.99996"),
        (formatting.format_with_error, (12.3, 0.25), "12.30 ± 0.25"),
        (formatting.truncate_text, ("abcdef", 4), "abc…"),
        (formatting.sanitize_line, ("a\n\tb\x1b",), "a b"),
    ],
)
def test_formatted_text(format_text, arguments, expected):
    assert format_text(*arguments) == expected


@pytest.mark.parametrize(
    "value, text", [(1243.0, "1240"), (-17720.0, "−17700"), (2.5e7, "2.5e7"), (3e-6, "3e−6")]
)
def test_display_number_has_a_short_exponent_or_none(value, text):
    assert formatting.format_display_number(value, 3) == text


def test_r2_is_never_negative_zero():
    assert formatting.format_r2(-1e-16) == "0.000"
