"""Find the few of many columns that have a clear slope of their own, by score tests."""

import numpy as np
from scipy import sparse
from scipy.special import chdtrc, chdtri

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.centring import Centred, reliabilities
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._utils.typing import Array, Matrix

# The chance that a test keeps any idle column, and the most columns that it keeps.
_LEVEL, _MOST = 0.05, 32
# A smaller share of a sum of squares is rounding error.
_NOTHING = 1e-10


def _task_sums(tasks: Tasks, X: Matrix, factors: Array | float = 1.0) -> Matrix:
    return sparse.csr_array((tasks.counts * factors, np.arange(len(tasks.y)), tasks.offsets)) @ X


def _shared(centred: Centred, sums: Matrix) -> tuple[list[int], Array]:
    """Add the best column for as long as it passes. Return those columns and their slopes."""
    shares, totals, moments = centred.reliabilities, centred.tasks.totals, centred.moments
    center, y = moments.mean, centred.y
    between = (shares / totals) @ sums**2 - center * (2 * shares @ sums - shares @ totals * center)
    squares = moments.squares - between
    squares[squares <= _NOTHING * moments.squares] = np.inf
    squares[moments.std == 0] = np.inf
    kept: list[int] = []
    columns, slopes, left = np.empty((len(y), 0)), np.zeros(len(center)), y
    while len(kept) < _MOST and left @ left > _NOTHING * (y @ y):
        gains = centred.products(left) ** 2 / squares
        # The first of equal columns wins, whatever the rounding.
        best = int(np.argmax(gains >= (1 - 1e-6) * gains.max()))
        if gains[best] < chdtri(1, _LEVEL / len(center)) * np.mean(left**2):
            break
        kept.append(best)
        unit = np.eye(1, len(center), best)[0] / moments.std[best]
        columns = np.column_stack([columns, centred.times(unit)])
        found = np.linalg.solve(columns.T @ columns, columns.T @ y)
        slopes[kept], left = found / moments.std[kept], y - columns @ found
    return kept, slopes


def _varying(tasks: Tasks, residuals: Array, sums: Matrix) -> Array:
    """Return the columns whose slopes within tasks scatter more than noise explains."""
    residuals, squares = tasks.within(residuals), _task_sums(tasks, tasks.X**2)
    noise = np.sum(tasks.weigh(residuals**2)) / max(len(residuals) - len(tasks), 1)
    spreads = squares - sparse.diags_array(1 / tasks.totals) @ sums**2
    total = spreads.sum(axis=0)
    moving = np.flatnonzero((total > _NOTHING * squares.sum(axis=0)) & (noise > _NOTHING))
    scatter = (_task_sums(tasks, tasks.X, residuals) ** 2).sum(axis=0)[moving]
    # Satterthwaite's approximation to a weighted sum of squared Gaussians.
    degrees = total[moving] ** 2 / (spreads**2).sum(axis=0)[moving]
    chances = chdtrc(degrees, degrees * scatter / (noise * total[moving]))
    best = np.argsort(chances.astype(np.float32), kind="stable")[:_MOST]
    return moving[best[chances[best] < _LEVEL / len(total)]]


def select_columns(tasks: Tasks) -> tuple[Array, Array]:
    """Mark the columns that have a shared slope, and those whose slope differs between tasks."""
    centred = Centred(tasks, Moments.of(tasks.X, tasks.weights), reliabilities(tasks.y, tasks))
    sums, columns = _task_sums(tasks, tasks.X), np.arange(tasks.X.shape[1])
    shared, slopes = _shared(centred, sums)
    varying = _varying(tasks, tasks.y - tasks.X @ slopes, sums)
    return np.isin(columns, shared), np.isin(columns, varying)
