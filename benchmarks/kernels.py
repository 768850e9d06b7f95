"""Learned kernels beside a grid, and a callable kernel beside its closed form.

    python benchmarks/kernels.py FOLDER

FOLDER holds svm_hpo.csv.gz and mhc.csv.gz. Errors are those of accuracy.py, after five rows.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from accuracy import measure, ours, read_tasks
from sklearn.gaussian_process.kernels import RBF
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, MetaRidge

GRID, STARTS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100], [0.01, 100]


def error(learner, tasks):
    return measure(partial(ours, learner), tasks, [5])[0][5]


def relevance(n_seeds=10):
    """Tasks are waves along the first of three columns."""
    for start in [0.01, 1, 100]:
        ratios = []
        for random in map(np.random.default_rng, range(n_seeds)):
            X, (heights, phases) = random.normal(size=(100, 20, 3)), random.normal(size=(2, 100, 1))
            y = random.normal(heights * np.sin(2 * X[..., 0] + phases), 0.1)
            meta = BayesianMetaRidge(kernel=RBF([start] * 3), learn_kernel=True)
            lengths = meta.fit(list(zip(X, y, strict=True))).kernel_.length_scale
            ratios.append(lengths[1:].min() / lengths[0])
        print(f"from {start}: idle columns' length over the other's is at least {min(ratios):.0f}")


def poor_starts(tasks):
    errors = {length: error(BayesianMetaRidge(kernel=RBF(length)), tasks) for length in GRID}
    best = min(errors, key=errors.get)
    print(f"svm_hpo: the best length on the grid is {best}, with error {errors[best]:.4f}")
    for start in STARTS:
        meta = BayesianMetaRidge(kernel=RBF(start), learn_kernel=True)
        print(
            f"  over that, from {start}: fixed {errors[start] / errors[best]:.3f}, "
            f"learned {error(meta, tasks) / errors[best]:.3f}, as {meta.kernel_}"
        )


def inner_products(A, B):
    return A @ B.T


def callable_linear(tasks):
    for kind in [MetaRidge, BayesianMetaRidge]:
        meta = kind(kernel=inner_products)
        ratio = error(meta, tasks) / error(kind(kernel="linear"), tasks)
        print(
            f"mhc, {kind.__name__}: a callable's error over that of 'linear' is {ratio:.3f}, "
            f"with {meta.n_components_} landmarks"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with threadpool_limits(1):
        relevance()
        poor_starts(read_tasks(folder / "svm_hpo.csv.gz"))
        callable_linear(read_tasks(folder / "mhc.csv.gz"))
