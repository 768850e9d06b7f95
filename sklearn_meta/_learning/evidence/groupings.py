"""What the random effects of nested and crossed groupings add to the standard errors.

The prior takes tasks to be independent, but those that share a school or a product are not. A
column that describes schools has then only as many independent values as there are schools.

All is computed under a working covariance ``V`` of a random intercept for each task. Each
grouping's variance is a moment estimate from pairs of different tasks that share a level.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import nnls
from scipy.sparse.linalg import LinearOperator, cg

from sklearn_meta._data import tables
from sklearn_meta._data.ids import id_parts
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._model.model import Model
from sklearn_meta._preprocessing.encoding.categories import Categories, Indicators, TargetEncoding
from sklearn_meta._utils.typing import Array

# Smaller eigenvalues and variances, relative to the largest, are rounding.
_ROUNDING = 1e-10


def _joined(left: Array, right: Array) -> Array:
    """Return a code for each combination of two codes."""
    return np.unique(left * (right.max() + 1) + right, return_inverse=True)[1]


def _indicators(codes: Array) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))


def _inverse(information: Array) -> Array:
    return np.linalg.pinv(information, _ROUNDING, hermitian=True)


@dataclass(frozen=True, eq=False)
class _Grouping:
    """Each row's task and level, and the positions of the grouping's own columns in the design."""

    task: Array
    codes: Array
    columns: Array
    coding: Categories | None = None

    @cached_property
    def Z(self) -> Any:
        return _indicators(self.codes)

    @cached_property
    def cells(self) -> Array:
        """Each row's cell, which is one level in one task."""
        return _joined(self.task, self.codes)

    @cached_property
    def level_of_cell(self) -> Array:
        return self.codes[np.unique(self.cells, return_index=True)[1]]

    @property
    def is_modelled(self) -> bool:
        """Whether the slopes were fitted beside its shrunken effects."""
        return isinstance(self.coding, TargetEncoding) and self.coding.variance > 0

    def n_determined(self, X: Array) -> int:
        """Count the independent columns, other than its own, that are constant in each level."""
        typical = X[np.unique(self.codes, return_index=True)[1]]
        is_constant = np.abs(X - typical[self.codes]).max(axis=0) < _ROUNDING
        is_constant[self.columns] = False
        return int(np.linalg.matrix_rank(typical[:, is_constant]))


def _groupings(model: Model, raw: Tasks, tasks: Tasks) -> Iterator[_Grouping]:
    """Yield each proper subset of the id columns, and each category."""
    task = tasks.task_of_row
    parts = [np.unique(each, return_inverse=True)[1] for each in id_parts(tasks.names)]
    for count in range(1, len(parts)):
        for some in combinations(parts, count):
            yield _Grouping(task, reduce(_joined, some)[task], np.empty(0, dtype=int))
    encoder = model.scaling.encoder
    # The columns of a design that was reduced to principal components belong to no category.
    if not encoder.codings or tasks.X.shape[1] != len(model.scaling.standardiser.center):
        return
    table = encoder.table(model.scaling.columns.without_inputs(raw.X))
    for j, coding in enumerate(encoder.codings):
        if isinstance(coding, Categories):
            codes = np.unique(tables.factorize(tables.get_column(table, j))[0], False, True)[1]
            yield _Grouping(task, codes, 1 + np.arange(*encoder.starts[j : j + 2]), coding)


@dataclass(frozen=True, eq=False)
class _Working:
    """The inverse of ``V``: in a task whose rows have precisions ``w``, ``W - share w w'``."""

    tasks: Tasks
    shares: Array
    sampled: float

    @classmethod
    def of(cls, model: Model, design: Design) -> "_Working":
        """Weigh a sample's rows so that they hold as much information as all that were fitted."""
        tasks, values = design.tasks, design.values() @ model.prior.joined_factors()
        level = np.mean(np.sum(tasks.means(values) ** 2, axis=1))
        slopes = np.mean(np.sum(tasks.within(values) ** 2, axis=1))  # These count as noise.
        noise = model.prior.mean_noise if design.precisions is None else 1 / design.precisions
        sampled = 1.0
        if (everything := design.everything) is not None:
            sampled = design.n_rows / everything.n_rows
            level *= len(tasks) / everything.n_tasks
        tasks = replace(tasks, weights=tasks.counts / (noise + slopes) / sampled)
        return cls(tasks, level / (1 + level * tasks.totals), sampled)

    def __call__(self, values: Array) -> Array:
        tasks = self.tasks
        sums = np.add.reduceat(tasks.weigh(values), tasks.offsets[:-1])
        return tasks.weigh(values - tasks.per_row((sums.T * self.shares).T))


def _pairs(levels: Array, values: Array) -> Array:
    """Sum the products of the values of different cells, in each level."""
    return np.bincount(levels, values) ** 2 - np.bincount(levels, values**2)


def _expected(working: _Working, own: _Grouping, other: _Grouping) -> Array:
    """Return what a unit variance of ``other`` adds to the products in each level of ``own``."""
    tasks, n_other = working.tasks, other.Z.shape[1]
    keys = own.cells * n_other + other.codes
    _, rows, overlaps = np.unique(keys, return_index=True, return_inverse=True)
    left, right = (np.bincount(each.cells, tasks.counts)[each.cells[rows]] for each in (own, other))
    # For the two levels' indicators in one task, this is ``z' V^-1 z``.
    responses = np.bincount(overlaps, tasks.counts) - working.shares[own.task[rows]] * left * right
    both, place = np.unique(own.codes[rows] * n_other + other.codes[rows], return_inverse=True)
    return np.bincount(both // n_other, _pairs(place, responses))


def _variances(working: _Working, X: Array, groupings: list[_Grouping]) -> Array:
    """Estimate the variances, from the residuals of a fit without the groupings' columns."""
    X, y = np.delete(X, np.concatenate([each.columns for each in groupings]), 1), working.tasks.y
    weighed = working(X)
    scores = working(y - X @ _inverse(X.T @ weighed) @ (weighed.T @ y))
    found = {}
    for index, each in enumerate(groupings):
        levels, own = each.level_of_cell, np.bincount(each.cells, scores)
        sizes = np.bincount(each.codes, working.tasks.counts)
        worth, squares = 1 / (sizes + sizes.mean()) ** 2, np.bincount(levels, own**2)
        # As in REML, the columns that describe the levels use up degrees of freedom.
        n_free = len(sizes) - replace(each, columns=each.columns[:0]).n_determined(X)
        totals = np.bincount(levels, own) ** 2 * len(sizes) / max(n_free, 1)
        products = worth @ ((totals - squares) * (np.bincount(levels) > 1))
        error = np.sqrt(2 * worth**2 @ np.maximum(_pairs(levels, own**2), 0))
        if products > error > 0:
            found[index] = worth / error, products / error
    variances = np.zeros(len(groupings))
    if found:
        system = [
            [worth @ _expected(working, groupings[i], groupings[j]) for j in found]
            for i, (worth, _) in found.items()
        ]
        variances[list(found)] = nnls(np.array(system), [each for _, each in found.values()])[0]
    return variances


def _beside(
    working: _Working, X: Array, groupings: list[_Grouping], variances: Array
) -> tuple[Array, Array]:
    """Return the columns less what the groupings' effects can explain, and their information."""
    if not groupings:
        return X, X.T @ working(X)
    Z = sparse.hstack([each.Z for each in groupings], "csr")
    penalties = np.repeat(1 / variances, [each.Z.shape[1] for each in groupings])
    weighted = Z.multiply(working.tasks.counts[:, None]).tocsr()
    gram = Z.T @ weighted + sparse.diags_array(penalties)
    by_task = weighted.T @ _indicators(working.tasks.task_of_row)
    system = LinearOperator(
        gram.shape, lambda v: gram @ v - by_task @ (working.shares * (v @ by_task)), dtype=float
    )
    jacobi = sparse.diags_array(1 / (gram.diagonal() - by_task**2 @ working.shares))
    effects = np.column_stack(
        [cg(system, each, maxiter=200, M=jacobi)[0] for each in working(X).T @ Z]
    )
    left = X - Z @ effects
    # In this form, the solver's error enters only as its square.
    return left, left.T @ working(left) + effects.T * penalties @ effects


def added_variances(model: Model, design: Design, raw: Tasks) -> Array | None:
    """Return what groupings add to the intercept's and slopes' variances, in the data's units."""
    X, groupings = design.values(), []
    for each in _groupings(model, raw, design.tasks):
        # Indicators make a fixed factor, unless a column can be told from it only as a random one.
        if not isinstance(each.coding, Indicators) or each.n_determined(X) > 1:
            groupings.append(each)
    if not groupings:
        return None
    working = _Working.of(model, design)
    if not (variances := _variances(working, X, groupings)).any():
        return None

    # The slopes are generalised least squares under the groupings that were modelled.
    is_modelled = np.array([each.is_modelled for each in groupings]) & (variances > 0)
    modelled = [groupings[i] for i in np.flatnonzero(is_modelled)]
    left, information = _beside(working, X, modelled, variances[is_modelled])
    to_data, covariance = model.to_data_units(), _inverse(information)
    added = np.sum(to_data * ((covariance - _inverse(X.T @ working(X))) @ to_data), axis=0)

    # The effects of the others pass through those slopes, as in a sandwich estimate.
    influence = working(left) @ covariance @ to_data
    unsampled = 1 - working.sampled
    for index in np.flatnonzero(variances * ~is_modelled):
        each = groupings[index]
        own = _indicators(each.level_of_cell).T @ (_indicators(each.cells).T @ influence) ** 2
        total = np.sum((each.Z.T @ influence) ** 2, axis=0)
        if not isinstance(each.coding, Indicators):
            # V has each task's own part. A sample's levels also differ by chance in its columns.
            total -= own.sum(axis=0) + 2 * unsampled * np.sqrt(2 * np.sum(own**2, axis=0))
        added += variances[index] * np.maximum(total, 0)
    for each in groupings:
        added[each.columns] = 0
    return np.maximum(added, 0)
