"""Whether the noise can be told from the differences between tasks."""

import numpy as np

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._linalg.clusters import snap

# A smooth curve can interpolate a column with this many distinct values, and so absorb the noise.
_FREE_VALUES = 4
# With a smaller share of residual degrees of freedom, the noise estimate stays near its start.
_SPARE = 0.05


def noise_is_identified(design: Design, has_curves: bool) -> bool:
    """Tell whether the tasks' own coefficients leave enough residual degrees of freedom.

    Otherwise noise cannot be told from a task's own effect for each of its rows, as when every task
    has one row for each level of a category.
    """
    tasks = design.tasks
    X = tasks.X[:, design.blocks.varies[1 : 1 + tasks.X.shape[1]]]
    starts, needed = tasks.offsets[:-1], _SPARE * len(tasks.y)
    n_repeats = np.maximum(tasks.counts - 1, 0).sum()
    if np.maximum(tasks.sizes - max(X.shape[1] + 1, _FREE_VALUES), 0).sum() + n_repeats >= needed:
        return True
    has_own_column = np.zeros(len(X), dtype=bool)
    for column in snap(X).T:
        values, codes = np.unique(column, return_inverse=True)
        if len(values) == 2 or (has_curves and len(values) <= _FREE_VALUES):
            for is_value in (codes == code for code in range(len(values))):
                is_alone = is_value & (tasks.per_row(np.add.reduceat(is_value, starts)) == 1)
                if is_alone.sum() > (1 - 2 * _SPARE) * is_value.sum():
                    has_own_column |= is_alone
    # The intercept uses up one more row of each task.
    return bool(np.maximum(np.add.reduceat(~has_own_column, starts) - 1, 0).sum() >= needed)
