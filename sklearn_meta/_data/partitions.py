"""Past tasks in parts that are looked at one by one: one part in memory, many on Dask."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar

from sklearn_meta._utils.typing import Table

T = TypeVar("T")


class Partitions(Protocol):
    """Parts that each hold whole tasks: sources, or whatever has been made of those."""

    @property
    def stride(self) -> int:
        """One in so many rows is enough for a quantile, and few enough for one process."""

    @property
    def template(self) -> Table:
        """A table with the tasks' columns, the task columns included."""

    @property
    def task_positions(self) -> tuple[int, ...]:
        """The positions of the task columns."""

    def read_as(self, **fields: Any) -> Self:
        """Return the same sources, with other ``readings`` or ``task_level``."""

    def edited(self, edit: Callable[[Any], Any]) -> Self:
        """Return the same parts, each changed."""

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return what a function makes of each."""


@dataclass(frozen=True, eq=False)
class OnePartition:
    """Tasks in memory."""

    part: Any
    stride = 1

    @property
    def template(self) -> Table:
        """A table with the tasks' columns, the task columns included."""
        return self.part.template

    @property
    def task_positions(self) -> tuple[int, ...]:
        """The positions of the task columns."""
        return self.part.task_positions

    def read_as(self, **fields: Any) -> "OnePartition":
        """Return the same source, with other ``readings`` or ``task_level``."""
        return OnePartition(replace(self.part, **fields))

    def edited(self, edit: Callable[[Any], Any]) -> "OnePartition":
        """Return the same, changed."""
        return OnePartition(edit(self.part))

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return what a function makes of them."""
        return [function(self.part)]
