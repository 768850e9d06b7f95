"""Compare task ids exactly, and find those that differ only in formatting or rounding.

The ids from several columns are a structured array, with a field for each column.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data.reading.text import KEEP_APART, clean_all, first_alike, plain_text
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

_KINDS = {"U": "strings", "S": "bytes", "M": "dates", "m": "durations"}


def id_parts(ids: Array) -> list[Array]:
    """Return each column of the ids."""
    return [ids[name] for name in ids.dtype.names] if ids.dtype.names else [ids]


def combine_ids(parts: Sequence[Array], names: Sequence[str] | None) -> Array:
    """Combine id columns into one array; the inverse of :func:`id_parts`."""
    if len(parts) == 1:
        return parts[0]
    assert names is not None
    dtype = [(name, part.dtype) for name, part in zip(names, parts, strict=True)]
    return np.asarray(np.rec.fromarrays(parts, dtype)).view(dtype)


def id_type(ids: Array) -> str:
    """Name the kind of ids; only those of one kind can be compared."""
    return " and ".join(_KINDS.get(part.dtype.kind, "numbers") for part in id_parts(ids))


def _comparable(left: Array, right: Array) -> list[Array]:
    """Return both sets in one type that holds every id exactly, as Python numbers if need be."""
    if left.dtype.names:
        pairs = map(_comparable, id_parts(left), id_parts(right))
        return [combine_ids(parts, left.dtype.names) for parts in zip(*pairs, strict=True)]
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


def _as_text(ids: Array) -> Array:
    is_whole = ids.dtype.kind == "f" and np.all(ids % 1 == 0)
    return (ids.astype(np.int64) if is_whole else ids).astype(str)


def join_ids(known: Array, added: Array) -> Array:
    """Join two arrays of ids without merging any."""
    both = np.concatenate(_comparable(known, added))
    for old, new, part in zip(*map(id_parts, (known, added, both)), strict=True):
        if part.dtype == object:
            raise ValueError(
                f"Task ids must be exact, but no numeric type holds both the fitted ones, from "
                f"{old.min()} to {old.max()}, and the new ones, from {new.min()} to "
                f"{new.max()}. Use strings as ids."
            )
    return both


def _rough(ids: Array) -> list[Any]:
    if ids.dtype.names:
        return list(zip(*map(_rough, id_parts(ids)), strict=True))
    if ids.dtype.kind in "US":
        return [plain_text(name) for name in ids.tolist()]
    if ids.dtype.kind != "f":
        return list(ids.tolist())
    return [value if value % 1 == 0 else float(np.float32(value)) for value in ids.tolist()]


def _is_slip(left: Any, right: Any) -> bool:
    """Tell whether two ids with the same ``_rough`` key may be the same id.

    Strings always may; floats only if they differ by rounding.
    """
    if isinstance(left, tuple):
        return all(map(_is_slip, left, right))
    if not (isinstance(left, float) or isinstance(right, float)):
        return True
    single = np.float32(left)
    is_cast = not {float(single), float(str(single))}.isdisjoint({left, right})
    return is_cast or math.isclose(left, right, rel_tol=1e-12)


def require_distinct(ids: Array) -> None:
    """Raise if two of some distinct ids differ only in case, spacing or leading zeros."""
    has_text = any(part.dtype.kind in "US" for part in id_parts(ids))
    if has_text and (pair := first_alike(ids.tolist(), _rough(ids))) and _is_slip(*pair):
        raise ValueError(
            f"The task ids {pair[0]!r} and {pair[1]!r} are nearly the same. If they are one task, "
            f"write its id in one way, as with str.lower(). {KEEP_APART}"
        )


def _cleaned(ids: Array) -> Array:
    parts = [clean_all(part) if part.dtype.kind == "U" else part for part in id_parts(ids)]
    return combine_ids(parts, ids.dtype.names)


class Roster(Frozen, tag="roster"):
    """The sorted ids of known tasks, with exact and approximate lookup."""

    ids: Array

    @cached_property
    def _by_rough(self) -> dict[Any, Any]:
        return dict(zip(_rough(self.ids), self.ids.tolist(), strict=True))

    def holds(self, ids: Array) -> Array:
        """Return a mask of the ``ids`` that are known, comparing as text if the types differ."""
        if len(id_parts(ids)) != len(id_parts(known := self.ids)):
            return np.zeros(len(ids), dtype=bool)
        if id_type(ids) != id_type(known):
            ids, known = (
                combine_ids(list(map(_as_text, id_parts(each))), each.dtype.names)
                for each in (ids, known)
            )
            known = np.sort(known)
        return find_ids(known, ids) >= 0

    def near_match(self, unknown: Array) -> tuple[object, object] | None:
        """Return an unknown id and a known one that differ only in case, spacing or precision."""
        kinds = {part.dtype.kind for part in id_parts(self.ids) + id_parts(unknown)}
        if len(unknown) == 0 or id_type(self.ids) != id_type(unknown) or kinds.isdisjoint("USf"):
            return None
        unknown, known_of = np.unique(unknown), self._by_rough
        pairs = zip(unknown.tolist(), _rough(unknown), strict=True)
        near = ((name, known_of[key]) for name, key in pairs if key in known_of)
        return next((pair for pair in near if _is_slip(*pair)), None)

    def as_known(self, ids: Array) -> Array:
        """Map cleaned ids to their stored spelling, which save formats 1 and 2 did not clean."""
        if id_type(ids) != id_type(self.ids) or self._typed is None:
            return ids
        clean, typed = self._typed
        places = np.where(find_ids(self.ids, ids) < 0, find_ids(clean, ids), -1)
        both = join_ids(ids, typed)
        return np.where(places < 0, both[: len(ids)], both[len(ids) :][places])

    @cached_property
    def _typed(self) -> tuple[Array, Array] | None:
        differs = (clean := _cleaned(self.ids)) != self.ids
        order = np.argsort(clean[differs])
        return (clean[differs][order], self.ids[differs][order]) if differs.any() else None

    def find(self, ids: Array, are_exact: Callable[[], bool]) -> Array:
        """Return the position of each of a user's ids, or -1.

        Raise if an unknown id nearly matches a known one, unless ``are_exact()`` is true.
        """
        known = self.ids
        if id_type(ids) != id_type(known):
            raise ValueError(
                f"Task ids were fitted as {id_type(known)}, such as {known[0].item()!r}, but "
                f"arrived as {id_type(ids)}, such as {ids[0].item()!r}. Convert them to the "
                "fitted type."
            )
        places = find_ids(known, ids)
        if places.min() < 0:
            places = find_ids(known, ids := self.as_known(ids))
        if places.min() < 0 and (pair := self.near_match(ids[places < 0])) and not are_exact():
            raise ValueError(
                f"The id {pair[0]!r} nearly matches the known task {pair[1]!r}. If they are one "
                f"task, pass the id exactly as it was fitted. {KEEP_APART}"
            )
        return places

    def with_ids(self, ids: Array) -> tuple["Roster", Array, Array]:
        """Add sorted ids; return the new roster, their insertion points and a mask of new ids."""
        if not (is_new := (places := find_ids(self.ids, ids)) < 0).any():
            return self, places, is_new
        known, ids = np.split(join_ids(self.ids, ids), [len(self.ids)])
        places = np.searchsorted(known, ids)
        roster = Roster(np.insert(known, places[is_new], ids[is_new]))
        if "_by_rough" in vars(self):  # Far quicker than reading every id again.
            vars(roster)["_by_rough"] = self._by_rough | Roster(ids[is_new])._by_rough
        if "_typed" in vars(self):  # New ids are clean.
            vars(roster)["_typed"] = self._typed
        return roster, places, is_new
