"""How much each of the table's columns matters to a task's function.

That is the mean squared change in the function when the column takes its value from another row,
over the past rows and the prior's tasks. So a slope counts even if it averages to zero over tasks.
"""

import warnings

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.learned import MAX_COLUMNS, MAX_UNPROJECTED, LearnedBasis
from sklearn_meta._features.wide import WidePooled
from sklearn_meta._model.model import Model
from sklearn_meta._utils.typing import Array, Table

# Bounds on the rows in which each column is swapped. Within them, all columns together use about
# half as many rows as there are past ones.
_MOST_ROWS, _LEAST_ROWS = 500, 50


def importances(model: Model, raw: Tasks, gram: Array, variances: Array) -> Array | None:
    """Return importances that sum to one, or ``None`` if a user's preprocessor prevents it.

    ``gram`` holds the features' mean products, and ``variances`` the standardised columns'
    variances.
    """
    count, prior = model.scaling.columns.count, model.prior
    factor = np.column_stack([prior.average_mean(), prior.joined_factors()])
    assert isinstance(prior.basis, LearnedBasis)
    sees_columns = model.scaling.encoder.transformer is None and not prior.basis.is_through_kernel
    if sees_columns and (prior.basis.is_linear or count > MAX_UNPROJECTED):
        changes = _of_linear_part(model, factor, gram, variances)
    elif count > MAX_COLUMNS:
        return None
    else:
        try:
            changes = _by_swapping(model, factor, raw)
        except ValueError:  # A row with a swapped value may be invalid input.
            return None
    return changes / (changes.sum() or 1)


def _of_linear_part(model: Model, factor: Array, gram: Array, variances: Array) -> Array:
    basis, count = model.prior.basis, model.scaling.columns.count
    assert isinstance(basis, LearnedBasis)
    owners, linear = model.scaling.owners, len(basis.standardiser.center) + 1
    of_trend: Array | float = 0.0
    if isinstance(basis.pooled, WidePooled):  # The projected columns would miss most of its trend.
        of_trend = np.outer(basis.pooled.slopes.mean(axis=0), factor[linear])
        factor = factor * (np.arange(len(factor)) != linear)[:, None]
    slopes = np.linalg.lstsq(gram[:linear, :linear], gram[:linear] @ factor)[0][1:]
    if basis.projection is not None:
        slopes = basis.projection.weights @ (basis.standardiser.inverse_scale[:, None] * slopes)
        squares = ((slopes + of_trend)[: len(owners)] ** 2).sum(axis=1)
        return np.bincount(owners, variances * squares, count)
    covariance = gram[1:linear, 1:linear]
    each = [np.vdot(slopes[j], covariance[j][:, j] @ slopes[j]) for j in group_equal(owners)]
    return np.bincount(np.unique(owners), np.maximum(each, 0), count)


def _swapped(own: Table) -> Table:
    """Stack the rows, and for each column a copy that takes this column from other rows."""
    size, count = own.shape
    if not tables.is_frame(own):
        other = tables.take_rows(own, np.roll(np.arange(size), size // 2))
        return tables.stack_rows(
            [own, *(tables.with_column_from(own, other, j) for j in range(count))]
        )
    # Copying a data frame once for each column would take time for every pair of columns.
    copy, row = np.divmod(np.arange((count + 1) * size), size)
    frame, other = tables.wrap(own), (row - size // 2) % size
    columns = (frame[:, j][np.where(copy == j + 1, other, row)] for j in range(count))
    return tables.wrap(tables.take_rows(own, row)).with_columns(*columns).to_native()


def _by_swapping(model: Model, factor: Array, raw: Tasks) -> Array:
    count, mass = model.scaling.columns.count, np.cumsum(raw.counts)
    size = int(min(np.clip(len(mass) / (2 * count), _LEAST_ROWS, _MOST_ROWS), mass[-1]) or 1)
    rows = np.searchsorted(mass, (np.arange(size) + 0.5) * mass[-1] / size)
    with warnings.catch_warnings(action="ignore"):
        values = model.map_selected(_swapped(tables.take_rows(raw.X, rows)), model.prior.basis)
    changes = values[size:].reshape(count, size, -1) - values[:size]
    return np.maximum(np.einsum("cri,cri->c", changes @ (factor @ factor.T), changes), 0)
