"""Notice text that is evidently numbers or dates. It is never parsed."""

import re
from collections.abc import Sequence

from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""( \d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.](\d\d|\d{{4}})
         | (19|20)\d\d([-/](0[1-9]|1[0-2]) | [- ]?q[1-4] | -?w\d\d) | \d\d?/(19|20)\d\d
         | ([a-z]+,?\ )? (\d\d?[a-z.]*[- ]?)? {_MONTH} [- ]? (\d\d?[a-z]*,?[- ])? (\d\d|\d{{4}})
         ) ([t,\ ]+\d\d?:\d\d.*)?""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
# With separators, a currency, a per cent sign or a unit.
_DRESSED = re.compile(
    r"[-+\u2212(]?[$€£¥]?\s?[-+]?\d+([.,'\s]\d+)*\)?(\s?[%$€£]|\s\D{1,12}|(?P<unit>[^\d\s]{1,5}))?"
)
_TIME = re.compile(r"(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\W*(n/?a|n\.a|nan|null|none|missing|unknown)?\W*", re.IGNORECASE)
_CODE = re.compile(r"0\d+")
_BAND = re.compile(r"[<>≤≥]=?\s?\d+|\d+\s?(\+|-\s?\d+)")
# So many labels tell what most of them are.
_N_JUDGED = 500


def _are_numbers(labels: Sequence[str]) -> bool:
    # Zeros that pad whole numbers to one width make codes.
    widths = {len(each) for each in labels if each.isdigit()}
    if len(widths) == 1 and any(map(_CODE.fullmatch, labels)):
        return False
    dressed = [match for match in map(_DRESSED.fullmatch, labels) if match]
    # Letters that vary, as in 1A and 1B, are no unit.
    if len({match["unit"] for match in dressed} - {None}) > 1:
        dressed = [match for match in dressed if match["unit"] is None]
    numbers = {match[0] for match in dressed}.union(filter(_PLAIN.fullmatch, labels))
    return 2 * len(numbers) > len(labels)


def warn_if_mistyped(labels: Sequence[str], label: str, has_few: bool) -> None:
    """Warn if most of a text column's distinct cells are dates or numbers."""
    judged = [each.strip() for each in labels[:: 1 + len(labels) // _N_JUDGED]]
    judged = [each for each in judged if not _PLACEHOLDER.fullmatch(each)]
    dates, times = (list(filter(pattern.fullmatch, judged)) for pattern in (_DATE, _TIME))
    if 2 * len(dates) > len(judged):
        what, cell, fix = "dates", dates[0], "pandas.to_datetime, or str.to_datetime in polars"
    elif 2 * len(times) > len(judged):
        what, cell, fix = "times", times[0], "pandas.to_timedelta, or str.to_time in polars"
    # A short scale such as 0, 1, 2, 3+ is meant as categories.
    elif _are_numbers(judged) and not (has_few and any(map(_BAND.fullmatch, judged))):
        odd = [each for each in labels if not _PLAIN.fullmatch(each.strip())]
        what, cell = "numbers", (odd or labels)[0]
        fix = "pandas.to_numeric, or cast in polars"
        fix += ", after correcting or blanking cells like that one" * bool(odd)
    else:
        return
    warn(
        f"The text in {label} looks like {what}, as in the cell {cell!r}, but text is taken as "
        f"categories, which have no order. Convert the column with {fix}. If they are categories, "
        "say so with astype('category').",
        DataWarning,
    )
