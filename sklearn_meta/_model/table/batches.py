"""Batches of tasks that are alike in size, and the rows that are asked of them."""

from collections.abc import Iterator

import numpy as np

from sklearn_meta._data.tasks import group_equal, offsets_of, pack_tasks
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils import memory
from sklearn_meta._utils.typing import Array


def memory_pieces(sizes: Array, prior: Prior) -> list[Array]:
    """Group tasks so that the basis's values at one group's rows fit in memory."""
    return pack_tasks(sizes, prior.basis.width, min(memory.SHARD_CELLS, memory.working_cells()))


def aligned(
    sizes: Array, counts: Array, width: int, is_alone: Array | bool = False
) -> Iterator[tuple[Array, Array]]:
    """Yield tasks of one size, and the positions of their ``counts`` asked rows.

    Those rows are listed task by task, and repeat to fill the shape (tasks, 1, rows).
    """
    starts = offsets_of(counts)
    # Counts within a factor of two share a batch, so repeats at most double the work.
    keys = sizes * 64 + np.log2(counts).astype(int)
    for group in group_equal(np.where(is_alone, -1 - np.arange(len(keys)), keys)):
        size, longest = sizes[group[0]], counts[group].max()
        for part in memory.chunks(len(group), (size + longest) * width, memory.BATCH_CELLS):
            batch = group[part, None, None]
            yield group[part], starts[batch] + np.minimum(np.arange(longest), counts[batch] - 1)
