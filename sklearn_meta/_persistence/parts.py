"""Private objects, saved as plain data under a tag, so that no file names their classes."""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, TypeVar, dataclass_transform
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

T = TypeVar("T")
TAG = "sklearn_meta part"
# Marks a field that is a cache. It starts from its default when a model is opened.
NOT_SAVED = {"is_saved": False}
_CLASSES: dict[str, type["Part"]] = {}
# Live parts, by the id of the packed data that each keeps alive, so shared parts stay shared.
_UNPACKED: WeakValueDictionary[int, "Part"] = WeakValueDictionary()


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Part:
    """Each subclass is a frozen dataclass. Its tag and its fields' names are the saved format."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    tag: ClassVar[str]

    def __init_subclass__(cls, tag: str | None = None, eq: bool = False) -> None:
        dataclass(cls, frozen=True, eq=eq)
        if tag is not None:
            cls.tag, _CLASSES[tag] = tag, cls

    @cached_property
    def packed(self) -> dict[str, Any]:
        """The tag and the fields; always the same dict, so that a file holds it only once."""
        names = (each.name for each in fields(self) if each.metadata != NOT_SAVED)
        data = {TAG: self.tag} | {name: pack(getattr(self, name)) for name in names}
        _UNPACKED[id(data)] = self
        return data


def pack(value: Any) -> Any:
    """Replace a part, or the parts in a tuple, by plain data."""
    if isinstance(value, Part):
        return value.packed
    return tuple(map(pack, value)) if type(value) is tuple else value


def is_packed(value: Any) -> bool:
    """Tell whether a value is the packed data of a part."""
    return type(value) is dict and TAG in value


def is_open(data: dict[str, Any]) -> bool:
    """Tell whether packed data belong to a live part, and so are in the current format."""
    return id(data) in _UNPACKED


def unpack(value: Any) -> Any:
    """Undo :func:`pack`."""
    if not is_packed(value):
        return tuple(map(unpack, value)) if type(value) is tuple else value
    if (part := _UNPACKED.get(id(value))) is None:
        part = _CLASSES[value[TAG]](**{k: unpack(v) for k, v in value.items() if k != TAG})
        vars(part)["packed"], _UNPACKED[id(value)] = value, part
    return part


def _freeze(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, np.ndarray):
            value.setflags(write=False)
        elif type(value) is tuple:
            _freeze(value)
        elif type(value) in (sparse.csr_array, sparse.csc_array):
            if value.data.flags.writeable:
                value.sum_duplicates()  # SciPy would otherwise do this later, in place.
            _freeze([value.data, value.indices, value.indptr])
        elif isinstance(value, Part) and not isinstance(value, Frozen):
            _freeze(vars(value).values())


def read_only(value: T) -> T:
    """Freeze the arrays of a value that a frozen part computes and caches."""
    _freeze([value])
    return value


class Frozen(Part):
    """A part that makes the arrays it is given read-only. They must never be the caller's."""

    def __post_init__(self) -> None:
        _freeze(vars(self).values())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickling, as to a worker and back, makes the arrays writeable again.
        vars(self).update(state)
        self.__post_init__()
