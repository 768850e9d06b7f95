"""Kernel expansions: their margins, the covers of their points, and shorter versions of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from sklearn_meta._features.kernels import Kernel
from sklearn_meta._utils.memory import chunks, require_cells
from sklearn_meta._utils.typing import Array, Matrix

# A point with less than this share of its squared norm outside a span is taken to lie in it.
_IN_SPAN = 1e-10


@dataclass(frozen=True, eq=False)
class Expansion:
    """The function ``<w, phi(x)> + intercept``, where ``w = sum_j weights[j] phi(points[j])``.

    ``intercept=None`` means that the model cannot have one, which differs from one fitted as 0.
    """

    kernel: Kernel
    points: Matrix
    weights: Array
    intercept: float | None = None

    def __call__(self, rows: Matrix) -> Array:
        """Return the value at each row."""
        values = np.full(rows.shape[0], self.intercept or 0.0)
        if len(self.weights):
            for part in chunks(len(values), len(self.weights)):
                values[part] += self.kernel(rows[part], self.points) @ self.weights
        return values

    def norm(self) -> float:
        """Return ``||w||``."""
        squared = float(self.weights @ (self(self.points) - (self.intercept or 0.0)))
        return float(np.sqrt(max(squared, 0.0)))

    def margins(self, rows: Matrix, signs: Array, *, absorb_intercept: bool) -> Array:
        """Return ``sign * value / (||w|| ||phi(x)||)`` for each row, and 0 for 0 / 0.

        An absorbed intercept counts as one more entry of w, for a feature that is always 1.
        """
        squared_norm, diagonal = self.norm() ** 2, self.kernel.diagonal(rows)
        if absorb_intercept and self.intercept is not None:
            squared_norm, diagonal = squared_norm + self.intercept**2, diagonal + 1
        scale = np.sqrt(squared_norm * np.maximum(diagonal, 0))
        return np.divide(signs * self(rows), scale, out=np.zeros(len(scale)), where=scale > 0)


def farthest_first(kernel: Kernel, rows: Matrix, n_centers: int) -> tuple[Array, Array]:
    """Return centres, each the row farthest from those before, and the radius after each."""
    diagonal = kernel.diagonal(rows)
    squared = np.full(rows.shape[0], np.inf)
    centers, radii = np.empty(n_centers, dtype=np.intp), np.empty(n_centers)
    for step in range(n_centers):
        center = centers[step] = squared.argmax()
        distances = diagonal + diagonal[center] - 2 * kernel(rows, rows[[center]])[:, 0]
        squared = np.minimum(squared, np.maximum(distances, 0))
        squared[center] = -1  # so that it is not picked again among duplicates
        radii[step] = np.sqrt(max(squared.max(), 0))
    return centers, radii


def _orders(expansion: Expansion, n_draws: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yield orders of the terms: some centres, then draws in proportion to the absolute weights.

    Drawing without replacement gives a superset of the terms of as many draws with replacement.
    """
    n_terms = len(expansion.weights)
    centers, _ = farthest_first(expansion.kernel, expansion.points, n_terms)
    for n_centers in 2 ** np.arange(n_terms.bit_length()):
        rest = centers[n_centers:]
        for _ in range(n_draws):
            waits = rng.exponential(size=len(rest)) / np.abs(expansion.weights[rest])
            yield np.r_[centers[:n_centers], rest[np.argsort(waits)]]


def _shortest_projection(
    columns: Array,
    support: Array,
    expansion: Expansion,
    signs: Array,
    order: Array | None,
    max_errors: int,
    max_terms: int,
) -> tuple[Array, Array] | None:
    """Project w on more and more of its terms, until it makes few enough errors.

    ``columns[j]`` is the kernel between term j and all rows. With no ``order``, each term is the
    one that brings the projection closest to w.
    """
    gram = columns[:, support]
    diagonal = gram.diagonal()
    # Each term's component orthogonal to the current span: its squared norm and product with w.
    leftover, overlap = diagonal.copy(), gram @ expansion.weights
    values = np.full(len(signs), expansion.intercept or 0.0)
    basis = np.empty((max_terms, len(signs)))
    chosen: list[int] = []
    coordinates: list[float] = []
    for size in range(max_terms):
        usable = leftover > _IN_SPAN * diagonal
        if not usable.any():
            break
        if order is None:
            term = np.argmax(np.where(usable, overlap**2 / np.where(usable, leftover, 1), -1))
        else:
            term = order[usable[order].argmax()]
        length = np.sqrt(leftover[term])
        basis[size] = (columns[term] - basis[:size, support[term]] @ basis[:size]) / length
        chosen.append(int(term))
        coordinates.append(overlap[term] / length)
        values += coordinates[-1] * basis[size]
        overlap -= coordinates[-1] * basis[size, support]
        leftover -= basis[size, support] ** 2
        leftover[term] = 0
        if np.count_nonzero((values > 0) != (signs > 0)) <= max_errors:
            weights = solve_triangular(basis[: size + 1, support[chosen]], coordinates)
            return np.array(chosen), weights
    return None


def sparsify(
    expansion: Expansion,
    rows: Matrix,
    support: Array,
    signs: Array,
    *,
    extra_errors: int,
    n_draws: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the rows and weights of the shortest expansion found within ``extra_errors``.

    The expansion's points are ``rows[support]``. Centres and random draws give a vector near w
    (see ``bounds.sparse_terms_needed``); projecting w on those terms gives one at least as near.
    """
    require_cells(
        3 * len(support) * len(signs),
        f"Sparsifying {len(support):,} support vectors on {len(signs):,} rows",
        "Use fewer rows or a model with fewer support vectors",
    )
    columns = expansion.kernel(expansion.points, rows)

    def count_errors(terms: Array, weights: Array) -> int:
        values = weights @ columns[terms] + (expansion.intercept or 0.0)
        return int(np.count_nonzero((values > 0) != (signs > 0)))

    best = np.arange(len(support)), expansion.weights
    max_errors = count_errors(*best) + extra_errors
    # The greedy order is usually the best, so trying it first lets the others stop early.
    for order in [None, *_orders(expansion, n_draws, rng)]:
        found = _shortest_projection(
            columns, support, expansion, signs, order, max_errors, len(best[0]) - 1
        )
        if found is not None and count_errors(*found) <= max_errors:
            best = found
    ascending = np.argsort(support[best[0]])
    return support[best[0]][ascending], best[1][ascending]
