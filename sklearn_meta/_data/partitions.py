"""Past tasks in parts that are looked at one by one: one part in memory, many on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

T = TypeVar("T")


class Partitions(Protocol):
    """Parts that each hold whole tasks: sources, or whatever has been made of those."""

    @property
    def stride(self) -> int:
        """One in so many rows is enough for a quantile, and few enough for one process."""

    def edited(self, edit: Callable[[Any], Any]) -> Self:
        """Return the same parts, each changed."""

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return what a function makes of each."""


@dataclass(frozen=True, eq=False)
class OnePartition:
    """Tasks in memory."""

    part: Any
    stride = 1

    def edited(self, edit: Callable[[Any], Any]) -> "OnePartition":
        """Return the same, changed."""
        return OnePartition(edit(self.part))

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return what a function makes of them."""
        return [function(self.part)]
