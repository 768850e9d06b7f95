"""k-means, and the rounding that makes it and the trees independent of the data's units."""

import numpy as np

from sklearn_meta._utils.typing import Array

GRID = 2.0**-14


def snap(values: Array) -> Array:
    """Round values of order 1 to a binary grid, so that ties break alike in any units."""
    return np.rint(values / GRID) * GRID


def k_means(
    points: Array, n_clusters: int, n_steps: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return centres and labels for points of order 1, by Lloyd's steps from k-means++ seeds.

    Unlike scikit-learn's ``KMeans`` it gives the same answer on any number of threads, and returns
    fewer clusters, none empty and with no warning, when there are too few distinct points.
    """
    points = snap(points)
    seeds: list[int] = []
    distances = np.full(len(points), np.inf)
    odds = np.ones(len(points))
    while len(seeds) < n_clusters and odds.any():
        seeds.append(rng.choice(len(points), p=odds / odds.sum()))
        gaps = points - points[seeds[-1]]
        odds = distances = np.minimum(distances, np.einsum("ij,ij->i", gaps, gaps))
    centres = points[seeds]
    for _ in range(n_steps):
        nearest = np.argmin((centres**2).sum(axis=1) - 2 * points @ centres.T, axis=1)
        _, labels, counts = np.unique(nearest, return_inverse=True, return_counts=True)
        centres = snap(np.eye(len(counts))[labels].T @ points / counts[:, None])
    return centres, labels
