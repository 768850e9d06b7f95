"""Tell numbers that arrive as text from codes, and parse them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_meta._data.reading.text import clean_levels
from sklearn_meta._utils.typing import Array

AS_CATEGORY = "If they are categories, say so with astype('category')."
# What people write for a missing value.
PLACEHOLDER = re.compile(r"\W*(n/?a|n\.a|nan|null|none|missing|unknown)?\W*|#\S+[!?]", re.I)
_PLAIN = re.compile(r"[-+\u2212]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I)
# With separators, a currency, a per cent sign or a unit.
_DRESSED = re.compile(
    r"[-+\u2212(']?([$€£¥]|[A-Z]{3} )? ?[-+]?\d+([.,'\u2019 ]\d+)*[-)]?"
    r"( ?[%$€£]|(?P<unit> \D{1,12}|[^\d ]{1,5}))?"
)
_BAND = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|- ?\d+|or more)")
_WITH_WORD = re.compile(r"[\d.]+ ?[^\W\d]\D*")
_CODE = re.compile(r"[A-Z\d]*\d[A-Z\d]*([- ][A-Z\d]{3,})?")
_NAME = re.compile(r"[^\W_]+([- ][A-Z\d]+)*")
# The most levels that an ordinal scale may have.
_FEW = 20


def look_like_numbers(labels: Sequence[str]) -> list[str]:
    """Return the labels that are numbers, perhaps with separators, a currency or a unit."""
    dressed = [match for match in map(_DRESSED.fullmatch, labels) if match]
    # Words that vary, as in 1A and 1B or in street addresses, are no unit.
    if len({match["unit"] for match in dressed} - {None}) > 1:
        dressed = [match for match in dressed if match["unit"] is None]
    return sorted({match[0] for match in dressed}.union(filter(_PLAIN.fullmatch, labels)))


def _are_codes(labels: Sequence[str]) -> bool:
    """Tell whether labels are codes, like postcodes: zero-padded, or all of one width >= 4."""
    digits = [each for each in labels if each.isdigit()]
    widths = set(map(len, digits))
    if 2 * len(digits) <= len(labels):
        return False
    if any(len(each) > 1 and each[0] == "0" for each in digits):
        has_fractions = any(_PLAIN.fullmatch(each) and "." in each for each in labels)
        return (len(widths) == 1 or min(widths) >= 3) and not has_fractions
    are_years = widths == {4} and all("1900" <= each <= "2100" for each in digits)
    others = [each for each in labels if not each.isdigit()]
    are_others_codes = any(map(_CODE.fullmatch, others)) and all(map(_NAME.fullmatch, others))
    is_even = len(widths) == 1 and min(widths) >= 4
    return is_even and not are_years and (are_others_codes or not others)


def _is_scale(counts: Mapping[str, int], numbers: Sequence[str], odd: Sequence[str]) -> bool:
    """Tell whether the labels form a short ordinal scale rather than a numeric column.

    Examples are 0, 1, 2, 3+; 16GB, 32GB; and K, 1, 2 if K occurs more than once, so is no typo.
    """
    are_words = all(
        each.isalpha() and counts[each] > 1 and not PLACEHOLDER.fullmatch(each) for each in odd
    )
    return len(counts) <= _FEW and (
        any(map(_BAND.fullmatch, odd))
        or all(map(_WITH_WORD.fullmatch, numbers))
        or (bool(odd) and are_words and all(map(str.isdigit, numbers)))
    )


def are_numbers(counts: Mapping[str, int], judged: Sequence[str], column: str) -> bool:
    """Tell whether a column's cells are numbers, and raise if that is unclear.

    ``counts`` maps each distinct cell to its number of rows. ``judged`` is a sample of the distinct
    cells, without placeholders for missing values.
    """
    labels, numbers = sorted(counts), look_like_numbers(judged)
    if 2 * len(numbers) <= len(judged) or _are_codes(labels):
        return False
    odd = [each for each in labels if not _PLAIN.fullmatch(each)]
    if not (odd or all(map(str.isdigit, labels))):
        return True
    # With two values, a number and a category come to the same.
    if len(labels) <= 2 or _is_scale(counts, numbers, odd):
        return False
    if odd:
        raise ValueError(
            f"Expected plain numbers in {column}, as most of its cells are numbers, got "
            f"{odd[0]!r}. Correct or blank such cells and convert the column with "
            f"pandas.to_numeric, or give read_csv na_values, decimal or thousands. {AS_CATEGORY}"
        )
    raise ValueError(
        f"The text in {column} is whole numbers, such as {labels[0]!r}, which may be amounts or "
        f"codes. If they are amounts, convert the column with pandas.to_numeric. {AS_CATEGORY}"
    )


def parse_numbers(column: Any, label: str, subject: str = "X") -> Array:
    """Return a column of text as floats, with NaN for missing values."""
    codes, cells = clean_levels(column)
    cells = [{"true": "1", "false": "0"}.get(each.lower(), each) for each in cells]
    if odd := [each for each in cells if not _PLAIN.fullmatch(each)]:
        raise ValueError(
            f"{subject} must be numeric in {label}, got text such as {odd[0]!r}. Correct or blank "
            "such cells, drop the column, or encode it in a preprocessor. (The default one, under "
            "scaling='auto', encodes the columns that held categories or dates in the past tasks' "
            "data frames.)"
        )
    return np.array([*(float(each.replace("\u2212", "-")) for each in cells), np.nan])[codes]
