"""Fitted trees as flat arrays, which are small to save and quick on a few rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from sklearn_meta._linalg.clusters import GRID, snap
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# Checking which rows have reached a leaf costs as much as a step, so it is done every few steps.
_ROWS_AT_ONCE, _STEPS_AT_ONCE = 2048, 5


class Forest(Frozen, tag="forest"):
    """A linear trend plus the mean of some trees, which are held as flat arrays of nodes.

    Node ``i`` sends a row ``x`` to its second successor if ``x[columns[i]] > values[i]``.
    A leaf has a negative column, the prediction as its value, and itself as both successors. On a
    few rows, walking all the trees at once from their ``roots`` is much faster than a call to each.
    Any ``by_fold`` holds the trend's slopes without each fold.
    """

    slopes: Array
    roots: Array
    columns: Array
    values: Array
    successors: Array
    n_rounds: int = 8  # Forests that were saved without this field had eight.
    by_fold: Array | None = None

    @classmethod
    def of(cls, slopes: Array, trees: list[ExtraTreeRegressor], n_rounds: int) -> "Forest":
        """Flatten fitted trees, which come in rounds of one for each fold."""
        roots = np.cumsum([0] + [tree.tree_.node_count for tree in trees[:-1]])
        columns, values, successors = [], [], []
        for root, nodes in zip(roots, (tree.tree_ for tree in trees), strict=True):
            columns.append(nodes.feature.astype(np.int16))
            # Rows are snapped to a grid, so a threshold can move down to it and fit in 32 bits.
            thresholds = np.floor(nodes.threshold / GRID) * GRID
            numbers = np.where(nodes.feature < 0, nodes.value[:, 0, 0], thresholds)
            values.append(numbers.astype(np.float32))
            pairs = np.column_stack([nodes.children_left, nodes.children_right])
            pairs = np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs)
            successors.append((root + pairs).astype(np.int32))
        flat = np.concatenate(columns), np.concatenate(values), np.concatenate(successors)
        return cls(slopes, roots, *flat, n_rounds)

    def __call__(self, X: Array) -> Array:
        """Predict standardised rows. Columns after those that it was fitted on are ignored."""
        predictions = X[:, : len(self.slopes)] @ self.slopes
        for start in range(0, len(X), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            found = self.values.take(self._leaves(snap(X[rows])))
            predictions[rows] += found.sum(axis=0, dtype=float) / len(found)
        return predictions

    def without(self, fold: int) -> "Forest":
        """Return the trend and the trees that never saw the tasks of one fold."""
        slopes = self.slopes if self.by_fold is None else self.by_fold[fold]
        return replace(self, slopes=slopes, roots=self.roots.reshape(self.n_rounds, -1)[:, fold])

    def _leaves(self, X: Array) -> Array:
        cells, successors = X.ravel(), self.successors.ravel()
        # Tree by tree, so that each one's nodes stay in cache.
        nodes = np.repeat(self.roots, len(X))
        starts = np.tile(np.arange(len(X)) * X.shape[1], len(self.roots))
        leaves, walking = np.empty_like(nodes), np.arange(len(nodes))
        while len(walking):
            for _ in range(_STEPS_AT_ONCE):
                found = cells.take(starts + self.columns.take(nodes), mode="clip")
                nodes = successors.take(nodes + nodes + (found > self.values.take(nodes)))
                nodes = nodes.astype(np.intp)
            leaves[walking], left = nodes, (self.columns.take(nodes) >= 0).nonzero()[0]
            walking, nodes, starts = walking.take(left), nodes.take(left), starts.take(left)
        return leaves.reshape(-1, len(X))


def shrinking(forest: Forest, trees: list[ExtraTreeRegressor]) -> Callable[[float], Forest]:
    """Return a function that gives the forest of these trees under hierarchical shrinkage.

    The step from the mean of a node of ``n`` rows to its child's is multiplied by
    ``n / (n + shrinkage)``, so leaves of few rows carry less noise (Agarwal and others, 2022).
    """
    means = np.concatenate([tree.tree_.value[:, 0, 0] for tree in trees])
    sizes = np.concatenate([tree.tree_.weighted_n_node_samples for tree in trees])
    nodes, levels = forest.roots, []
    while len(parents := nodes[is_split := forest.columns[nodes] >= 0]):
        nodes = forest.successors[parents].ravel()
        steps = means[nodes].reshape(-1, 2) - means[parents, None]
        levels.append((is_split, sizes[parents, None], steps, nodes))

    def shrunk(shrinkage: float) -> Forest:
        values, level = means.astype(np.float32), means[forest.roots]
        for is_split, size, steps, nodes in levels:
            level = (level[is_split, None] + size / (size + shrinkage) * steps).ravel()
            values[nodes] = level
        return replace(forest, values=np.where(forest.columns < 0, values, forest.values))

    return shrunk
