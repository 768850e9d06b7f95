"""Compare task ids exactly, and find those that differ only by a slip."""

import math
import re
import unicodedata

import numpy as np

from sklearn_meta._utils.typing import Array

_KINDS = {"U": "strings", "S": "bytes", "M": "dates", "m": "durations"}
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")


def id_type(ids: Array) -> str:
    """Name the kind of ids; only those of one kind can be compared."""
    return _KINDS.get(ids.dtype.kind, "numbers")


def _comparable(left: Array, right: Array) -> list[Array]:
    """Return both sets in one type that holds every id exactly, as Python numbers if need be."""
    kinds = {left.dtype.kind, right.dtype.kind}
    if len(kinds) == 1 or id_type(left) != "numbers":
        return [left, right]
    # NumPy would make floats of them, which merges integers above 2**53.
    exact = [left.astype(object), right.astype(object)]
    for dtype in (np.int64, np.uint64, np.float64):
        with np.errstate(invalid="ignore"):
            cast = [left.astype(dtype), right.astype(dtype)]
        if all(np.all(new.astype(object) == old) for new, old in zip(cast, exact, strict=True)):
            return cast
    return exact


def find_ids(known: Array, ids: Array) -> Array:
    """Return each id's position among the sorted ``known`` ones, or -1."""
    if len(known) == 0:
        return np.full(len(ids), -1)
    known, ids = _comparable(known, ids)
    places = np.minimum(np.searchsorted(known, ids), len(known) - 1)
    return np.where(known[places] == ids, places, -1)


def join_ids(known: Array, added: Array) -> Array:
    """Join two arrays of ids without merging any."""
    both = np.concatenate(_comparable(known, added))
    if both.dtype == object:
        raise ValueError(
            f"Task ids must be exact, but no numeric type holds both the fitted ones, from "
            f"{known.min()} to {known.max()}, and the new ones, from {added.min()} to "
            f"{added.max()}. Use strings as ids."
        )
    return both


def _plain_text(name: str | bytes) -> str:
    text = name.decode(errors="replace") if isinstance(name, bytes) else name
    text = text if text.isascii() else unicodedata.normalize("NFKC", text)
    text = "".join(text.casefold().split())
    number = text[:1].isdigit() and _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def _rough(ids: Array) -> list[object]:
    if ids.dtype.kind in "US":
        return [_plain_text(name) for name in ids.tolist()]
    return [value if value % 1 == 0 else float(np.float32(value)) for value in ids.tolist()]


def _is_rounding(left: float, right: float) -> bool:
    single = np.float32(left)
    is_cast = not {float(single), float(str(single))}.isdisjoint({left, right})
    return is_cast or math.isclose(left, right, rel_tol=1e-12)


def near_match(known: Array, unknown: Array) -> tuple[object, object] | None:
    """Return an unknown id and a known one that differ only in case, spacing or precision."""
    kinds = {known.dtype.kind, unknown.dtype.kind}
    if len(unknown) == 0 or not (kinds in ({"U"}, {"S"}) or ("f" in kinds and kinds <= set("iuf"))):
        return None
    unknown = np.unique(unknown)
    known_of = dict(zip(_rough(known), known.tolist(), strict=True))
    pairs = zip(unknown.tolist(), _rough(unknown), strict=True)
    near = ((name, known_of[key]) for name, key in pairs if key in known_of)
    return next((pair for pair in near if "f" not in kinds or _is_rounding(*pair)), None)
