"""One regressor for all tasks, plus a shrunken offset for each."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._persistence.parts import Part
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.typing import Array, Matrix, Table


def offset_ratio(tasks: Tasks, residuals: Array) -> float:
    """Return the residuals' variance within tasks over that between them, by moments."""
    n_free = tasks.totals.sum() - len(tasks)
    within = tasks.counts @ tasks.within(residuals) ** 2 / n_free if n_free > 0 else np.inf
    between = tasks.means(residuals).var() - np.mean(within / tasks.totals)
    return float(within / between) if between > 0 else np.inf


def shrunken_offsets(draws: Draws, residuals: Array, ratio: float) -> Array:
    """Return each row's offset from its task's labelled rows, shaped like the query."""
    tasks, values = draws.tasks, np.stack([residuals, np.ones(len(residuals))])[:, None]
    if draws.support is None:
        sums, counts = np.add.reduceat(values, tasks.offsets[:-1], axis=2)[..., tasks.task_of_row]
        sums, counts = sums - residuals, counts - 1
    else:
        totals = np.add.reduceat(values * draws.support, tasks.offsets[:-1], axis=2)
        sums, counts = totals[..., tasks.task_of_row]
    return sums / np.maximum(counts + ratio, 1)


def as_frame(rows: Matrix, like: Table) -> Table:
    """Name encoded columns, since LightGBM warns of rows that have no names."""
    if sparse.issparse(rows) or not tables.is_frame(like):
        return rows
    names = [f"x{j}" for j in range(rows.shape[1])]
    return nw.from_numpy(rows, names, backend=tables.wrap(like).implementation).to_native()


class Pooled(Part, tag="pooled_model"):
    """A fitted ``regressor`` of the ``columns``, which any ``scaling`` encodes for it.

    A task's offset is the sum of its residuals, over their number plus the ``ratio``.
    """

    regressor: Any
    columns: Columns
    scaling: Scaling | None
    ratio: float
    target_range: tuple[float, float] | None

    def shared(self, X: Table, owner: str) -> Array:
        """Return the regressor's own predictions for a user's table."""
        X = self.columns.split(X, owner)[0]
        X = X if self.scaling is None else as_frame(self.scaling.matrix(X), X)
        return np.ravel(self.regressor.predict(X)).astype(float)

    def clip(self, y: Array) -> Array:
        """Bring predictions into the range of the target."""
        return y if self.target_range is None else np.clip(y, *self.target_range)

    def predictions(self, draws: Draws) -> Array:
        """Return the predictions for all episodes, shaped like the query."""
        shared = self.shared(draws.tasks.X, "PooledLearner")
        return self.clip(shared + shrunken_offsets(draws, draws.tasks.y - shared, self.ratio))


class Pooling:
    """Marks an estimator that holds a :class:`Pooled` once it is fitted."""

    _pooled: Pooled


def pooled_of(learner: Any) -> Pooled | None:
    """Return what a fitted ``PooledLearner`` has learned, and ``None`` for anything else."""
    return getattr(learner, "_pooled", None) if isinstance(learner, Pooling) else None
