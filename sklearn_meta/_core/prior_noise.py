"""Whether the noise can be told from the differences between tasks."""

import numpy as np

from sklearn_meta._core.prior_clusters import snap
from sklearn_meta._core.prior_design import Layout

# A learned curve follows any pattern on so few values; on more, its smoothness sets noise apart.
_FREE_VALUES = 4


def noise_is_identified(X: np.ndarray, layout: Layout, has_curves: bool) -> bool:
    """Tell whether any task has two rows that its own coefficients cannot move apart.

    Otherwise noise looks just like a task's own effect for each of its rows, as when every task
    has one row for each level of a category.
    """
    starts, largest = layout.offsets[:-1], layout.sizes.max()
    if largest > max(X.shape[1] + 1, _FREE_VALUES):
        return True
    X = snap(X)
    has_own_column = np.zeros(len(X), dtype=bool)
    for column in X.T:
        values, codes = np.unique(column, return_inverse=True)
        if len(values) == 2 or (has_curves and len(values) <= _FREE_VALUES):
            for is_value in (codes == code for code in range(len(values))):
                if np.add.reduceat(is_value, starts, dtype=np.intp).max() == 1:
                    has_own_column |= is_value
    # The intercept serves one more row.
    return bool(np.add.reduceat(~has_own_column, starts, dtype=np.intp).max() > 1)
