"""Speed beside a peer, in one run on one thread, with the results checked equal.

    python benchmarks/speed.py [--data FOLDER] [NAME ...]

FOLDER holds chem97.csv.gz and computer.csv.gz (columns task, y, then features) for the
mixed-model rows. "LAPACK" is the time of the bare factorizations on matrices built beforehand.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV, TaskRegressor
from sklearn_meta.datasets import make_linear_environment

WORLD = make_linear_environment(20)


def timed(work, repeats=3):
    """Return the least processor time of a few runs, and the result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return min(times), result


def bare(routine, orders):
    """Time a stacked LAPACK routine on positive definite matrices of these orders."""
    stacks = []
    for order, count in zip(*np.unique(orders, return_counts=True), strict=True):
        A = np.random.default_rng(0).normal(size=(count, order, order))
        stacks.append(A @ A.mT + np.eye(order))
    return timed(lambda: [routine(stack) for stack in stacks])[0]


def solve(stack):
    return np.linalg.solve(stack, stack[..., :1])


def ragged():
    tasks = WORLD.sample(20_000, (5, 40), random_state=0)
    return tasks, np.array([len(y) for _, y in tasks])


def as_ridge_problems(meta, tasks):
    """Return each task as the features and residuals on which plain ridge gives our answer."""
    cuts = np.cumsum([len(y) for _, y in tasks])[:-1]
    X, y = np.vstack([X for X, _ in tasks]), np.concatenate([y for _, y in tasks])
    features = meta.transform(X)
    # A rotation brings the features down to their rank, so the peer does no needless work.
    features = features @ np.linalg.svd(features[:1000], full_matrices=False)[2][: X.shape[1] + 1].T
    residuals = y - meta.chorus_.prior_mean(X)
    return list(zip(np.split(features, cuts), np.split(residuals, cuts), strict=True))


def fit_linear():
    tasks, sizes = ragged()
    ours, meta = timed(lambda: MetaRidge(mu=0).fit(tasks))
    problems = as_ridge_problems(meta, tasks)
    peer, fits = timed(
        lambda: [Ridge(0.1 * len(y), fit_intercept=False).fit(F, y) for F, y in problems], 2
    )
    assert_allclose(
        meta.prototype_outputs(tasks[0][0]).T,
        [problems[0][0] @ fit.coef_ for fit in fits],
        atol=1e-8,
    )
    orders = np.minimum(sizes, 21)
    return ours, peer, bare(np.linalg.cholesky, orders) + bare(solve, orders)


def fit_rbf(scaling, n_components="auto"):
    tasks, sizes = ragged()
    meta = MetaRidge(kernel="rbf", scaling=scaling, n_components=n_components)
    ours, _ = timed(lambda: meta.fit(tasks), 2)
    peer, fits = timed(
        lambda: [KernelRidge(0.1 * len(y), kernel="rbf").fit(X, y) for X, y in tasks], 2
    )
    if scaling == "auto":  # An approximation around a prior mean; scale.py measures what it costs.
        return ours, peer, bare(np.linalg.cholesky, sizes) + bare(solve, sizes)
    X = tasks[0][0]
    assert_allclose(
        meta.prototype_outputs(X).T[::50], [fit.predict(X) for fit in fits[::50]], atol=1e-8
    )
    return ours, peer, bare(solve, sizes)


def search():
    tasks, mus, lams = (
        WORLD.sample(2000, 20, random_state=0),
        np.linspace(0, 0.9, 8),
        np.logspace(-4, 1, 12),
    )
    ours, meta = timed(
        lambda: MetaRidgeCV(mus=mus, lams=lams, prototype_lams=[0.1], n_shots=None).fit(tasks)
    )
    peer, scores = 0, []
    ridge = RidgeCV(19 * lams, fit_intercept=False, store_cv_results=True)
    for train, test in KFold(3).split(tasks):
        for mu in mus:
            problems = as_ridge_problems(
                MetaRidge(mu=mu).fit([tasks[i] for i in train]), [tasks[i] for i in test]
            )
            seconds, errors = timed(
                lambda problems=problems: [ridge.fit(F, y).cv_results_ for F, y in problems], 2
            )
            peer += seconds
            scores.append(-np.mean(errors, axis=(0, 1)))
    assert_allclose(
        meta.cv_results_["mean_test_score"], np.reshape(scores, (3, 8, 12)).mean(axis=0).T.ravel()
    )
    return ours, peer, bare(np.linalg.eigh, np.full(16_000, 20))


def mixed_model(path):
    from mixedlm_rs import MixedLM

    table = pd.read_csv(path)
    X, y, ids = (
        table.drop(columns=["task", "y"]).to_numpy(float),
        table["y"].to_numpy(float),
        table["task"].to_numpy(),
    )
    F = np.column_stack([np.ones(len(X)), X])
    ours, meta = timed(
        lambda: BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0).fit(X, y, ids), 5
    )
    with warnings.catch_warnings(action="ignore"):
        peer, fit = timed(lambda: MixedLM(y, F, ids, exog_re=F).fit(reml=False), 2)
    assert meta.log_marginal_likelihood_ > fit.llf - 0.01
    return ours, peer, None


def adapt_one():
    *past, (X, y) = WORLD.sample(200, 10, random_state=0)
    meta = MetaRidge().fit(past)
    regressor, ((F, r),) = meta.make_regressor(), as_ridge_problems(meta, [*past, (X, y)])[-1:]
    ridge = Ridge(0.5, fit_intercept=False)
    ours, found = timed(lambda: [regressor.fit(X[:5], y[:5]).predict(X[5:]) for _ in range(1000)])
    peer, expected = timed(lambda: [ridge.fit(F[:5], r[:5]).predict(F[5:]) for _ in range(1000)])
    assert_allclose(found[0], expected[0] + regressor.predict_prior(X[5:]))
    return ours, peer, None


def adapt_many():
    tasks, sizes = ragged()
    meta = MetaRidge().fit(WORLD.sample(200, random_state=1))
    X, y, ids = (
        np.vstack([X for X, _ in tasks]),
        np.concatenate([y for _, y in tasks]),
        np.repeat(np.arange(len(tasks)), sizes),
    )
    ours, found = timed(lambda: TaskRegressor(FrozenEstimator(meta)).fit(X, y, ids).predict(X, ids))
    problems = as_ridge_problems(meta, tasks)
    peer, expected = timed(
        lambda: [
            Ridge(0.1 * len(r), fit_intercept=False).fit(F, r).predict(F) for F, r in problems
        ],
        2,
    )
    assert_allclose(found, np.concatenate(expected) + meta.chorus_.prior_mean(X), atol=1e-8)
    return ours, peer, bare(solve, np.minimum(sizes, 21))


def cases(data):
    yield "fit", "a loop over Ridge", fit_linear
    yield "fit-rbf-exact", "a loop over KernelRidge", partial(fit_rbf, "fixed")
    yield "fit-rbf-64", "a loop over KernelRidge", partial(fit_rbf, "auto", 64)
    yield "fit-rbf-nystroem", "a loop over KernelRidge", partial(fit_rbf, "auto")
    yield "search", "a loop over RidgeCV", search
    for name in ["chem97", "computer"] if data else []:
        yield f"mixed-{name}", "mixedlm-rs", partial(mixed_model, data / f"{name}.csv.gz")
    yield "adapt-one", "Ridge", adapt_one
    yield "adapt-many", "a loop over Ridge", adapt_many


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    print(f"{'':17} {'seconds':>8} {'speed-up':>9} {'/ LAPACK':>9}  beside")
    for name, beside, case in cases(arguments.data):
        if name in arguments.names or not arguments.names:
            with threadpool_limits(1):
                ours, peer, floor = case()
            over = f"{ours / floor:8.1f}x" if floor else ""
            print(f"{name:17} {ours:8.3f} {peer / ours:8.1f}x {over:>9}  {beside}", flush=True)
