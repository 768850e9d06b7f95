"""Targets that are not plain numbers, after five random rows."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.preprocessing import scale

from benchmarks.data import KINDS, N_SHOTS, all_tasks, folds, split
from benchmarks.peers import LIKELIHOODS, likelihood_loss
from benchmarks.report import markdown, table
from benchmarks.scoring import held_out, on_table, remembered, theirs
from sklearn_meta import BayesianMetaRidge, TaskClassifier, TaskRegressor

OURS = {"binary": "bernoulli", "count": "negative_binomial"}
# What the target is, and our settings for it.
OTHERS = {
    "ordinal": ("ratings", {"likelihood": "ordinal"}),
    "multiclass": ("classes", {"likelihood": "categorical"}),
    "trials": ("successes out of trials", {"trials": "trials"}),
    "exposure": ("counts with an exposure", {"exposure": "exposure"}),
    "amounts": ("amounts with zeros", {"likelihood": "tweedie"}),
}
CLASSES, POWERS, N_DRAWS = ["ordinal", "multiclass"], {"exposure": 1, "amounts": 1.5}, 5


def mean_loss(learn, rows, kind):
    loss = partial(likelihood_loss, kind)
    return held_out(learn, rows, all_tasks(rows), [N_SHOTS], loss=loss)[N_SHOTS]


def own_loss(options, name, **settings):
    learn = on_table(options, name, **{"likelihood": OURS[KINDS[name]]} | settings)
    return mean_loss(learn, options.read(name), KINDS[name])


@remembered
def likelihood_peers(options, name):
    rows, kind = options.read(name), KINDS[name]
    return {
        key: mean_loss(theirs(partial(peer, kind), rows, scale_target=False), rows, kind)
        for key, peer in LIKELIHOODS.items()
    }


def beside_peers(options, kind):
    forms = {"default": {}, "Gaussian": {"likelihood": "gaussian"}}
    forms["linear form"] = {"kernel": "linear", "mean": "linear"}
    found = {}
    for name in options.sets(kind):
        others = pd.Series(likelihood_peers(options, name))
        found[name] = {"best peer": others.idxmin()}
        for form, settings in forms.items():
            found[name][form] = own_loss(options, name, **settings) / others.min()
    return markdown("set", found, average="geometric mean")


@table
def binary(options):
    """The log loss on yes-or-no targets, over the best peer's."""
    return beside_peers(options, "binary")


@table
def counts(options):
    """The Poisson deviance on counts, over the best peer's."""
    return beside_peers(options, "count")


def refitted_peers(kind, X, y, sizes, known, asked):
    """Yield each peer's probabilities, or its expected targets."""
    columns = pd.get_dummies(X.drop(columns="task")).astype(float)
    columns = scale(columns.fillna(columns.mean()))
    wide = np.hstack([columns, pd.get_dummies(X["task"])])
    trees = {
        "n_estimators": 200,
        "learning_rate": 0.03,
        "num_leaves": 12,
        "n_jobs": 1,
        "verbose": -1,
    }
    coded = pd.DataFrame(columns).assign(task=X["task"].astype("category")).rename(columns=str)
    targets, weights = y[known], None
    if kind in POWERS:
        targets, weights = y[known] / sizes[known], sizes[known]
        linear = TweedieRegressor(power=POWERS[kind], alpha=10 / weights.sum(), max_iter=999)
        boosted = lightgbm.LGBMRegressor(objective="poisson" if kind in X else "tweedie", **trees)
    else:
        linear, boosted = LogisticRegression(C=0.3, max_iter=999), lightgbm.LGBMClassifier(**trees)
    if kind == "trials":
        targets, weights = np.repeat([1, 0], len(known)), np.r_[y[known], (sizes - y)[known]]
        known = np.tile(known, 2)
    for model, rows in [(linear, pd.DataFrame(wide)), (boosted, coded)]:
        model.fit(rows.iloc[known], targets, sample_weight=weights)
        found = getattr(model, "predict_proba", model.predict)(rows.iloc[asked])
        found = found[:, 1] if kind == "trials" else found
        yield found * sizes[asked] if found.ndim == 1 else found


def loss(kind, predicted, y, sizes):
    if kind in POWERS:
        return mean_tweedie_deviance(y, predicted, power=POWERS[kind])
    if kind == "trials":
        logs = special.xlogy([y, sizes - y], np.array([predicted, sizes - predicted]) / sizes)
        return -logs.sum() / sizes.sum()
    return log_loss(y, predicted)


def calibration_error(chances, y):
    """Average the gap between probability and frequency over ten bins, for all classes."""
    gaps = chances - (y[:, None] == np.arange(chances.shape[1]))
    return (
        np.abs(np.bincount((9.999 * chances).astype(int).ravel(), gaps.ravel())).sum() / gaps.size
    )


def prepared(options, name):
    """Return the features, the targets, and each row's trials or exposure."""
    (X, y), kind = split(options.read(name)), KINDS[name]
    y = np.unique(y, return_inverse=True)[1] if kind in CLASSES else y.to_numpy()
    sizes = X[kind].to_numpy() if kind in X else np.ones(len(y))
    return X.assign(log_size=np.log(sizes)) if kind in X else X, y, sizes


def draws(X):
    """Yield each fold's past rows, with the labelled and the asked rows of several draws."""
    random = np.random.default_rng(0)
    for past, held in folds(all_tasks(X)):
        parts = [[np.split(random.permutation(r), [N_SHOTS]) for r in held] for _ in range(N_DRAWS)]
        pairs = [[np.concatenate(side) for side in zip(*each, strict=True)] for each in parts]
        yield np.concatenate(past), pairs


def scores(kind, y, sizes, found):
    """Return each model's loss, and its calibration error or its total over the observed one."""
    asked, *predictions = map(np.concatenate, zip(*found, strict=True))
    y, sizes = y[asked], sizes[asked]
    check = calibration_error if kind in CLASSES else lambda each, y: each.sum() / y.sum()
    return [(loss(kind, each, y, sizes), check(each, y)) for each in predictions]


@remembered
def other_peers(options, name):
    (X, y, sizes), kind = prepared(options, name), KINDS[name]
    found = [
        [asked, *refitted_peers(kind, X, y, sizes, np.r_[past, few], asked)]
        for past, pairs in draws(X)
        for few, asked in pairs
    ]
    return scores(kind, y, sizes, found)


def other_row(options, name):
    (X, y, sizes), kind, found = prepared(options, name), KINDS[name], []
    target, settings = OTHERS[kind]
    for past, pairs in draws(X):
        meta = BayesianMetaRidge(task="task", **settings).fit(X.iloc[past], y[past])
        model = (TaskClassifier if kind in CLASSES else TaskRegressor)(FrozenEstimator(meta))
        for few, asked in pairs:
            model.fit(X.iloc[few], y[few])
            found.append([asked, getattr(model, "predict_proba", model.predict)(X.iloc[asked])])
    ((own, check),) = scores(kind, y, sizes, found)
    (linear, linear_check), (trees, _) = other_peers(options, name)
    return {
        "target": target,
        "loss over the GLM's": own / linear,
        "over LightGBM's": own / trees,
        "calibration error": check if kind in CLASSES else np.nan,
        "the GLM's": linear_check if kind in CLASSES else np.nan,
        "predicted over observed total": np.nan if kind in CLASSES else check,
    }


@table
def other_targets(options):
    """Ratings, classes, successes, counts with an exposure and amounts with zeros."""
    return markdown("set", {name: other_row(options, name) for name in options.sets(*OTHERS)})
