"""The one interface to work on all past tasks, whether they are in memory or on a cluster."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias, TypeVar

from scipy import sparse

from sklearn_meta._data.columns import Columns
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import pack_tasks
from sklearn_meta._utils.memory import MAX_NARROW, SHARD_CELLS
from sklearn_meta._utils.progress import Tracker, untracked
from sklearn_meta._utils.typing import Array, Table

T = TypeVar("T")
Stage: TypeAlias = Callable[[Any], Any]
Sums: TypeAlias = tuple[Any, ...]


def add(left: Sums, right: Sums) -> Sums:
    """Add two tuples of summaries, entry by entry."""
    return tuple(map(operator.add, left, right))


def split(source: Source) -> list[Array]:
    """Group the tasks into shards of bounded size, and return the positions in each."""
    X = source.template
    stays_sparse = sparse.issparse(X) and X.shape[1] > MAX_NARROW
    width = X.nnz // X.shape[0] if stays_sparse else X.shape[1]
    return pack_tasks(source.sizes, width + 1, SHARD_CELLS)


def _without_entries(step: Callable[[Any], Sums], shard: Any) -> tuple[Sums, None]:
    return step(shard), None


@dataclass(frozen=True, eq=False, kw_only=True)
class Shards:
    """Tasks in pieces, called shards, none of which splits a task.

    A shard starts as a :class:`Source`. :meth:`gathered` turns those into :class:`Tasks` of bounded
    size, and :meth:`then` into anything else. ``template`` is a table with the user's columns, task
    columns included, and ``columns`` is what a model of these tasks will expect of a table.
    """

    template: Table
    columns: Columns
    track: Tracker = untracked

    is_local: ClassVar[bool]

    @property
    def source(self) -> Source | None:
        """All tasks before they are gathered, if they are in this process."""
        return None

    @property
    def stride(self) -> int:
        """The step between the rows sampled for a quantile, so that they fit in one process."""
        return 1

    def then(self, stage: Stage) -> Self:
        """Return the shards as ``stage`` transforms them."""
        raise NotImplementedError

    def gathered(self, track: Tracker = untracked) -> Self:
        """Return the sources' rows as tasks. Later sums report their progress to ``track``."""
        raise NotImplementedError

    def kept(self) -> Self:
        """Cache the shards as transformed so far, for many passes that report no progress."""
        raise NotImplementedError

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return ``function(shard)`` for each shard."""
        raise NotImplementedError

    def sum_and_list(
        self, step: Callable[[Any], tuple[Sums, Array | None]], name: str
    ) -> tuple[Sums, Array | None]:
        """Add up a step's summaries, and also collect the per-task array that it returns.

        The arrays are joined in the tasks' order. On Dask they are dropped, and ``None`` returned.
        """
        raise NotImplementedError

    def collect(self, why: str) -> Any:
        """Return all tasks as one shard; ``why`` names the option that needs that."""
        raise NotImplementedError

    def sum(self, step: Callable[[Any], Sums], name: str = "sum over tasks") -> Sums:
        """Add up the summaries that a step makes of each shard."""
        return self.sum_and_list(partial(_without_entries, step), name)[0]

    def read_as(self, **fields: Any) -> Self:
        """Set fields that the sources share with :class:`Columns`, such as ``readings``."""
        changed = self.then(partial(replace, **fields))
        return replace(changed, columns=replace(self.columns, **fields))
