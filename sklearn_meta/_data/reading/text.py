"""Normalise text, so that different spellings of one name can be matched."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._utils.typing import Array

KEEP_APART = "If they differ, give the column a categorical type, as with astype('category')."
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060\ufeff"))
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")


def clean(text: str) -> str:
    """Return text without the differences that a reader cannot see: spacing and Unicode form."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def clean_all(texts: Array) -> Array:
    """Clean an array of strings; return the same array if it is clean."""
    changed = {text: new for text in set(texts.tolist()) if (new := clean(text)) != text}
    return np.array([changed.get(text, text) for text in texts.tolist()]) if changed else texts


def clean_levels(column: Any) -> tuple[Array, list[str]]:
    """Return each row's code, -1 if missing or blank, and each code's cleaned label."""
    codes, labels = tables.factorize(column)
    places: dict[str, int] = {"": -1}
    merged = [places.setdefault(clean(label), len(places) - 1) for label in labels]
    return np.array([*merged, -1])[codes], list(places)[1:]


def plain_text(name: str | bytes) -> str:
    """Return a name without its case, spacing, closing punctuation, leading zeros or ``.0``."""
    text = name.decode(errors="replace") if isinstance(name, bytes) else name
    text = clean(text).casefold().replace(" ", "")
    text = text.rstrip(".,;:") or text
    number = text[:1].isdigit() and _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def first_alike(names: Iterable[Any], keys: Iterable[Any]) -> tuple[Any, Any] | None:
    """Return the first two of some distinct names that have the same key."""
    first: dict[Any, Any] = {}
    pairs = ((first.setdefault(key, name), name) for name, key in zip(names, keys, strict=True))
    return next((pair for pair in pairs if pair[0] != pair[1]), None)
