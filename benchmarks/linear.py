"""The speed of the linear and kernel fits beside a peer, with the results checked equal."""

from functools import cache, partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import KFold

from benchmarks.costs import timed
from benchmarks.data import arrays
from benchmarks.peers import ones_and
from benchmarks.report import markdown, table
from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV, TaskRegressor
from sklearn_meta.datasets import make_linear_environment

WORLD = make_linear_environment(20)


def best(work, repeats=2):
    """Return the least seconds of a few runs, or those of one long run, and the result."""
    seconds, result = timed(work)
    return min([seconds, *(timed(work)[0] for _ in range(repeats - 1) if seconds < 5)]), result


@cache
def ragged():
    return WORLD.sample(20_000, (5, 40), random_state=0)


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
    tasks = ragged()
    ours, meta = best(lambda: MetaRidge(mu=0).fit(tasks))
    problems = as_ridge_problems(meta, tasks)
    peer, fits = best(
        lambda: [Ridge(0.1 * len(y), fit_intercept=False).fit(F, y) for F, y in problems]
    )
    expected = [problems[0][0] @ fit.coef_ for fit in fits]
    assert_allclose(meta.prototype_outputs(tasks[0][0]).T, expected, atol=1e-8)
    return ours, peer


@cache
def kernel_ridges():
    return best(lambda: [KernelRidge(0.1 * len(y), kernel="rbf").fit(X, y) for X, y in ragged()])


def fit_rbf(scaling, n_components="auto"):
    tasks, meta = ragged(), MetaRidge(kernel="rbf", scaling=scaling, n_components=n_components)
    (ours, _), (peer, fits) = best(lambda: meta.fit(tasks)), kernel_ridges()
    if scaling == "fixed":  # The others are approximations around a prior mean.
        X = tasks[0][0]
        expected = [fit.predict(X) for fit in fits[::50]]
        assert_allclose(meta.prototype_outputs(X).T[::50], expected, atol=1e-8)
    return ours, peer


def search():
    tasks = WORLD.sample(2000, 20, random_state=0)
    mus, lams = np.linspace(0, 0.9, 8), np.logspace(-4, 1, 12)
    meta = MetaRidgeCV(mus=mus, lams=lams, prototype_lams=[0.1], n_shots=None)
    (ours, _), peer, scores = best(lambda: meta.fit(tasks)), 0, []
    ridge = RidgeCV(19 * lams, fit_intercept=False, store_cv_results=True)
    for train, test in KFold(3).split(tasks):
        for mu in mus:
            past = MetaRidge(mu=mu).fit([tasks[i] for i in train])
            problems = as_ridge_problems(past, [tasks[i] for i in test])
            seconds, errors = best(lambda p=problems: [ridge.fit(F, y).cv_results_ for F, y in p])
            peer += seconds
            scores.append(-np.mean(errors, axis=(0, 1)))
    expected = np.reshape(scores, (3, 8, 12)).mean(axis=0).T.ravel()
    assert_allclose(meta.cv_results_["mean_test_score"], expected)
    return ours, peer


def mixed_model(options, name):
    from mixedlm_rs import MixedLM

    rows = options.read(name)
    (X, y), ids = arrays(rows), rows["task"].to_numpy()
    meta, F = BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0), ones_and(X)
    ours, _ = best(lambda: meta.fit(X, y, ids), 5)
    peer, fit = best(lambda: MixedLM(y, F, ids, exog_re=F).fit(reml=False))
    assert meta.log_marginal_likelihood_ > fit.llf - 0.01
    return ours, peer


def adapt_one():
    *past, (X, y) = WORLD.sample(200, 10, random_state=0)
    meta = MetaRidge().fit(past)
    regressor, (F, r) = meta.make_regressor(), as_ridge_problems(meta, [*past, (X, y)])[-1]
    ridge = Ridge(0.5, fit_intercept=False)
    ours, found = best(lambda: [regressor.fit(X[:5], y[:5]).predict(X[5:]) for _ in range(1000)])
    peer, expected = best(lambda: [ridge.fit(F[:5], r[:5]).predict(F[5:]) for _ in range(1000)])
    assert_allclose(found[0], expected[0] + regressor.predict_prior(X[5:]))
    return ours, peer


def adapt_many():
    tasks, meta = ragged(), MetaRidge().fit(WORLD.sample(200, random_state=1))
    X, y = (np.concatenate(part) for part in zip(*tasks, strict=True))
    ids = np.repeat(np.arange(len(tasks)), [len(targets) for _, targets in tasks])
    ours, found = best(lambda: TaskRegressor(FrozenEstimator(meta)).fit(X, y, ids).predict(X, ids))
    problems, ridge = as_ridge_problems(meta, tasks), partial(Ridge, fit_intercept=False)
    peer, expected = best(lambda: [ridge(0.1 * len(r)).fit(F, r).predict(F) for F, r in problems])
    assert_allclose(found, np.concatenate(expected) + meta.chorus_.prior_mean(X), atol=1e-8)
    return ours, peer


@table
def linear_fits(options):
    """The linear and kernel fits beside their peers. --sets takes the peers' names."""
    cases = [
        ("`MetaRidge.fit`, 20,000 tasks of 5 to 40 rows, 20 columns", "Ridge", fit_linear),
        (
            'the same, exact RBF kernel (`scaling="fixed"`)',
            "KernelRidge",
            partial(fit_rbf, "fixed"),
        ),
        ("the same, RBF kernel on 64 landmarks", "KernelRidge", partial(fit_rbf, "auto", 64)),
        ('the same, `n_components="auto"`', "KernelRidge", partial(fit_rbf, "auto")),
        ("`MetaRidgeCV`, leave-one-out, 2,000 tasks, 96 settings", "RidgeCV", search),
        ("linear `BayesianMetaRidge`, chem97", "MixedLM", partial(mixed_model, options, "chem97")),
        ("the same, computer", "MixedLM", partial(mixed_model, options, "computer")),
        ("`CPRegressor` learns from 5 rows and predicts, 1,000 times", "Ridge", adapt_one),
        ("`TaskRegressor` adapts to and predicts 20,000 tasks", "Ridge", adapt_many),
    ]
    picked, found = options.pick(dict.fromkeys(peer for _, peer, _ in cases)), {}
    for label, name, case in cases:
        if name in picked:
            ours, peer = case()
            found[label] = {"peer": f"`{name}`", "seconds": ours, "times as fast": peer / ours}
    return markdown("work", found, styles={"times as fast": "{:.1f}"})
