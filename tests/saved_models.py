"""One fitted example of everything that can be saved.

Before a new format is released, run this file under the scikit-learn release named below, and
raise RELEASED. It adds a folder of fixtures to tests/saved; earlier ones are never rewritten, so
the way in which an example is used must not change either.
"""

import gzip
import pickle
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
import skops.io
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from support import LINEAR, SharedLetters

import sklearn_meta as sm
from sklearn_meta.kernels import Precomputed
from sklearn_meta.metrics import (
    CompressionScorer,
    make_bound_scorer,
    make_few_shot_scorer,
    make_loo_scorer,
)
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold, few_shot_curve

SAVED, SAVED_UNDER = Path(__file__).with_name("saved"), "1.6.1"
RELEASED = 3
RANGE = (-9, 9)


def table(first_task, n_tasks):
    """Rows from a formula, as random streams may change between releases of NumPy."""
    i = np.arange(8 * first_task, 8 * (first_task + n_tasks))
    a, b, task = np.sin(i**2.0), np.cos(3.0 * i), i // 8
    X = pd.DataFrame({"task": task, "a": a, "b": b, "kind": np.array(["p", "q", "r"])[i % 3]})
    return X, np.cos(task) + (1 + np.sin(5.0 * task) / 2) * a + b**2 + np.sin(i**3.0) / 5


PAST, HELD, NEW = table(0, 8), table(8, 10), table(30, 1)


def numeric(data):
    return data[0].drop(columns="kind"), data[1]


def wide(data):
    X, y = numeric(data)
    return sparse.hstack(
        [sparse.csr_array(X.to_numpy()), sparse.csr_array((len(y), 1100))], "csr"
    ), y


def use_learner(meta, form=tuple):
    X, y = form(NEW)
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    try:
        meta.score(*(part[:-1] for part in form(PAST)))
    except ValueError as error:
        knows_its_tasks = "already seen" in str(error)
    return [regressor.predict(X), regressor.predict_interval(X), meta.transform(X), knows_its_tasks]


def use_ridge(meta, form=tuple):
    before = [*use_learner(meta, form), meta.prototype_outputs(form(NEW)[0])]
    return before + use_learner(meta.partial_fit(*form(table(40, 2))), form)


def use_on_one_row_and_on_two(meta):
    X, y = numeric(NEW)
    fits = [meta.make_regressor().fit(X[:k], y[:k]) for k in (1, 2)]
    return [meta.transform(X), *(m.predict_interval(X) for m in fits), fits[1].loo_predictions_]


def use_sieve(sieve):
    X, y = numeric(NEW)
    X = X.drop(columns="task")
    return [
        sieve.make_regressor().fit(X[:5], y[:5]).predict(X),
        sieve.certificate_.bound,
        len(str(sieve.certificate_)) > 0,
    ]


def ridge(**settings):
    return sm.MetaRidge(**{"task": "task", "target_range": RANGE} | settings)


def signs():
    X, _ = numeric(PAST)
    return X[["a", "b"]].to_numpy(), X["a"].to_numpy() > 0


# Name: how to fit it, and how to use all that it holds.
OWN_PARTS = {
    "linear": (lambda: ridge().fit(*PAST).calibrate(*HELD), use_ridge),
    "exact": (
        lambda: ridge(kernel="rbf", scaling="fixed").fit(*numeric(PAST)),
        lambda m: use_ridge(m, numeric),
    ),
    "nystroem": (lambda: ridge(kernel="rbf", n_components=6).fit(*PAST), use_ridge),
    "wide": (
        lambda: ridge(task=0).fit(*wide(PAST)).make_regressor().fit(*wide(NEW)),
        lambda m: [m.predict(wide(HELD)[0]), m.coef_[:3]],
    ),
    "cv": (
        lambda: sm.MetaRidgeCV(mus=[0, 0.5], lams=[0.1], task="task").fit(*PAST),
        lambda m: [*use_learner(m), m.best_score_],
    ),
    "mixed": (
        lambda: sm.BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0, task="task").fit(
            *PAST
        ),
        lambda m: [*use_learner(m), m.covariance_],
    ),
    "default": (
        lambda: sm.BayesianMetaRidge(task="task").fit(*numeric(table(0, 5))),
        use_on_one_row_and_on_two,
    ),
    "regressor": (
        lambda: ridge().fit(*PAST).make_regressor().fit(*NEW),
        lambda m: [m.predict_interval(HELD[0]), m.coef_, m.loo_predictions_],
    ),
    "classifier": (
        lambda: sm.CPClassifier().fit(*signs()),
        lambda m: [m.decision_function(signs()[0])],
    ),
    "tasks": (
        lambda: sm.TaskRegressor(ridge()).fit(*PAST),
        lambda m: [m.predict(PAST[0]), m.partial_fit(*NEW).coef_],
    ),
    "sieve": (
        lambda: SieveSearchCV(ridge(), {"mu": [0, 0.5]}, bound=make_bound_scorer()).fit(
            *numeric(PAST)
        ),
        use_sieve,
    ),
    "curve": (
        lambda: few_shot_curve(ridge(), *PAST, cv=TaskKFold(2), n_shots=[0, 2]),
        lambda c: list(c.mse.values()),
    ),
}
WITH_SKLEARN_PARTS = {
    "primer": (
        lambda: ridge(kernel=RBF(), primer=Ridge(), preprocessor=StandardScaler()).fit(
            *numeric(PAST)
        ),
        lambda m: use_ridge(m, numeric),
    ),
    "bayesian": (
        lambda: sm.BayesianMetaRidge(task="task").fit(*table(0, 4)).make_regressor(),
        lambda m: [m.fit(*NEW).predict_interval(HELD[0]), m.loo_predictions_],
    ),
    "bayesian-kernel": (
        lambda: sm.BayesianMetaRidge(task="task", kernel="rbf", mean=Ridge(), shrinkage=3).fit(
            *PAST
        ),
        use_learner,
    ),
    "per-task": (
        lambda: SieveSearchCV([Ridge()], {}, bound="kl", target_range=RANGE, task="task").fit(
            *numeric(PAST)
        ),
        use_sieve,
    ),
    "srm": (
        lambda: SieveSearchCV(SVC(gamma=1.0), {"C": [1, 10]}, bound=CompressionScorer()).fit(
            *signs()
        ),
        lambda m: [m.decision_function(signs()[0]), m.certificate_.bound],
    ),
    "sparse": (
        lambda: sm.SparseKernelClassifier(SVC(gamma=1.0)).fit(*signs()),
        lambda m: [m.decision_function(signs()[0]), m.certificate_.bound],
    ),
}
MODELS = OWN_PARTS | WITH_SKLEARN_PARTS
TARGETS = {
    "gaussian": lambda y: y,
    "bernoulli": lambda y: np.where(y > 0.5, "yes", "no"),
    "poisson": lambda y: np.floor(np.exp(y / 2)),
    "negative_binomial": lambda y: np.floor(np.exp(y)),
    "lognormal": lambda y: np.exp(y / 2),
}


def bayesian(**settings):
    return sm.BayesianMetaRidge(**{"task": "task", "n_components": 3} | settings)


def linked(data, likelihood):
    return data[0][["task", "a"]], TARGETS[likelihood](data[1])


def series(data):
    X, y = data[0][["task", "a"]], data[1]
    return X.assign(week=np.arange(len(y)) % 8 + X["task"] % 3), y + np.arange(len(y)) % 8 / 4


def messy(data):
    X, i = data[0], np.arange(len(data[1]))
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(i * 37 % 800, unit="D")
    X = X.assign(a=X["a"].mask(i % 7 == 0), day=day, item=[f"i{k}" for k in i * 5 % 23], blank=None)
    return X.assign(chain="c"), data[1] + 3 * np.sin(i * 5 % 23)


def tall(n_rows):
    X, y = linked(table(50, n_rows // 8), "gaussian")
    return X.assign(task=50), y


def words(data):
    spelled = ["abcd"[: 1 + k % 4] + "ad"[: k % 3] for k in range(len(data[1]))]
    return data[0][["task"]].assign(word=spelled), data[1]


def numbered(data):
    return data[0][["task"]].assign(row=np.arange(len(data[1])) % 11), data[1]


def with_far_task(data):
    """Add a new task, far from all others."""
    X, y = table(30, 1)
    return pd.concat([data[0], X], ignore_index=True), np.append(data[1], y + 50)


def on_table(meta, form, kind=sm.TaskRegressor):
    """Return a fitted table estimator, and its copy without rows."""
    model = kind(meta).fit(*form(PAST)).partial_fit(*form(table(30, 1)))
    return model, model.without_rows(spreads=kind is sm.TaskRegressor)


def use_table(models, form):
    (model, light), X = models, form(table(6, 26))[0]
    found = [each.predict(X, return_std=True) for each in models] + [light.predict_interval(X)]
    model.partial_fit(*(part[:2] for part in form(table(7, 1))))
    regressor = model.meta_.make_regressor().fit(*form(table(40, 1)))
    found += [model.predict(X[8:16], return_cov=True)[1], model.discounted_rows_]
    return [*found, regressor.predict_interval(X), model.meta_.feature_importances_]


def use_classifier(models, form):
    X = form(table(6, 26))[0]
    models[0].partial_fit(*form(table(7, 1)))
    return [each.predict_proba(X) for each in models] + [models[1].predict(X) == "yes"]


def table_example(form, kind=sm.TaskRegressor, **settings):
    use = use_table if kind is sm.TaskRegressor else use_classifier
    return lambda: on_table(bayesian(**settings), form, kind), partial(use, form=form)


def forecasting():
    meta = FrozenEstimator(bayesian(time="week").fit(*series(PAST)))
    model = sm.TaskRegressor(meta).fit(*series(with_far_task(PAST)))
    X, y = series(with_far_task(PAST))
    model.meta = model.meta_  # The wrapper would tie the file to one scikit-learn.
    fits = (model.meta_.make_regressor().fit(X[k : k + 5], y[k : k + 5]) for k in (0, 64))
    return model, model.without_rows(spreads=True, latest_rows=True), *fits


def use_forecasting(models):
    X = series(with_far_task(PAST))[0].eval("week = week + 4")
    return [each.predict(X, return_std=True) for each in models] + [models[2].suggest(X, 2)]


def use_certified(model):
    (X, y), meta = numeric(NEW), model.meta_
    found = [model.predict(numeric(PAST)[0]), meta.certificate_.bound, meta.stage_weights_]
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    return [*found, regressor.predict_interval(X), "estimate" in meta.chorus_.calibration_claim]


def certified():
    data = numeric(table(0, 14))
    model = sm.TaskRegressor(sm.CertifiedLearner(ridge(), min_tasks=4)).fit(*data)
    model.meta_.calibrate(*data, cv=2)
    return model


def use_scorers(scorers):
    meta, data = ridge(time="week").fit(*series(PAST)), series(HELD)
    return [scorer(meta, *data) for scorer in scorers]


def use_regressor(form):
    return lambda meta: [meta.make_regressor().fit(*form(NEW)).predict_interval(form(HELD)[0])]


OWN_PARTS_SINCE_2 = {
    **{
        name: table_example(partial(linked, likelihood=name), likelihood=name)
        for name in TARGETS
        if name != "bernoulli"
    },
    "bernoulli": table_example(
        partial(linked, likelihood="bernoulli"), sm.TaskClassifier, likelihood="bernoulli"
    ),
    "bernoulli-task": (
        lambda: (
            bayesian(likelihood="bernoulli", **LINEAR, shrinkage=0)
            .fit(*linked(PAST, "bernoulli"))
            .make_classifier()
            .fit(*linked(NEW, "bernoulli"))
        ),
        lambda m: [m.predict_proba(linked(HELD, "bernoulli")[0])],
    ),
    "forecast": (forecasting, use_forecasting),
    "messy": table_example(messy, task=["chain", "task"], varying=["a"], **LINEAR),
    "tall": (
        lambda: (
            sm.TaskRegressor(bayesian()).fit(*linked(PAST, "gaussian")).partial_fit(*tall(4400))
        ),
        lambda m: [m.partial_fit(*tall(8)).predict(tall(8)[0], return_std=True)],
    ),
    "certified": (certified, use_certified),
    "scorers": (
        lambda: [
            *(make_few_shot_scorer(3, support=each) for each in ["auto", "first", "random"]),
            make_loo_scorer(),
            make_bound_scorer(),
        ],
        use_scorers,
    ),
    "precomputed": (
        lambda: ridge(kernel=Precomputed(np.eye(11) + 1)).fit(*numbered(PAST)),
        use_regressor(numbered),
    ),
    "objects": (
        lambda: bayesian(kernel=SharedLetters(), mean="linear").fit(*words(PAST)),
        use_regressor(words),
    ),
    "approximated": (
        lambda: approximated(ridge(kernel="rbf").fit(*numeric(PAST))),
        lambda m: [m.predict_interval(numeric(HELD)[0])],
    ),
}
WITH_SKLEARN_PARTS_SINCE_2 = {
    "learned-kernel": (
        lambda: bayesian(kernel=RBF([1, 1]), learn_kernel=True, mean="linear").fit(*numeric(PAST)),
        lambda m: [*use_learner(m, numeric), m.kernel_.theta],
    ),
    "per-task-regressor": (
        lambda: sm.PerTaskLearner(Ridge(), target_range=(0, 1)).make_regressor().fit(*signs()),
        lambda m: [m.predict(signs()[0])],
    ),
}


def typed(data):
    """Add dates as text, and a column that only each task's first row has."""
    X, place = data[0], data[0].groupby("task").cumcount()
    size = pd.Series(pd.factorize(X["task"])[0], X.index).where(place == 0)
    return X.assign(day=[f"{10 + each}/01/2020" for each in place], size=size), data[1]


def widened(data):
    """Add many columns, and one far cell."""
    X, y = numeric(data)
    more = np.sin(np.outer(X["a"] + 2 * X["b"], np.arange(1, 300) ** 1.5))
    more[0, 0] = 1e5
    return X.join(pd.DataFrame(more).add_prefix("c")), y


def seasonal():
    """Fit a week's season with a gap in the calendar, and then add a day."""
    day = np.tile(np.r_[0:12, 17:30], 4)
    X = pd.DataFrame({"task": np.arange(4).repeat(25), "day": pd.to_datetime(day, unit="D")})
    y = 10.0 ** X["task"] * (2 + np.sin(day * 0.9) + np.cos(X.index**2) / 4)
    model = sm.TaskRegressor(bayesian()).fit(X[day < 29], y[day < 29])
    return model.partial_fit(X[day == 29], 1.5 * y[day == 29])


def rated(data):
    return data[0][["task", "a"]].assign(size=4), 1 + np.round(4 * data[1]) % 3


SINCE_3 = {
    "seasonal": (seasonal, lambda m: [m.forecast(3)[["prediction", "lower", "upper"]]]),
    "checked": (
        lambda: bayesian().fit(*widened(PAST)),
        lambda m: [*use_regressor(widened)(m), len(str(m.summary())) > 0],
    ),
    **{
        name: (
            lambda name=name, settings=settings: bayesian(
                likelihood=name, kernel="linear", mean="linear", **settings
            ).fit(*rated(PAST)),
            use_regressor(rated),
        )
        for name, settings in {
            "binomial": {"trials": "size"},
            "gamma": {"exposure": "size"},
            "tweedie": {},
            "ordinal": {},
        }.items()
    },
    "categorical": (
        lambda: sm.TaskClassifier(bayesian()).fit(*rated(PAST)),
        lambda m: [m.predict_proba(rated(PAST)[0])],
    ),
    "pooled": (
        lambda: sm.PooledLearner(Ridge(), task="task").fit(*PAST),
        lambda m: [m.make_regressor().fit(*NEW).predict(HELD[0])],
    ),
    "pooled-regressor": (
        lambda: sm.PooledLearner(Ridge(), task="task").fit(*PAST).make_regressor().fit(*NEW),
        lambda m: [m.predict(HELD[0])],
    ),
    "monitor": (
        lambda: sm.CertificateMonitor(sm.CertifiedLearner(ridge(), share=0.3).fit(*PAST)).update(
            *HELD
        ),
        lambda m: [m.evidence_, m.n_tasks_],
    ),
    "steps": (
        lambda: ridge(preprocessor=[FunctionTransformer()]).fit(*PAST),
        use_regressor(lambda data: data),
    ),
    "typed": (
        lambda: sm.TaskRegressor(ridge(time="day")).fit(*typed(PAST)),
        lambda m: [m.predict(typed(PAST)[0][1:3])],
    ),
}
PORTABLE = {*OWN_PARTS, *OWN_PARTS_SINCE_2, *SINCE_3} - {"pooled", "pooled-regressor", "steps"}
BY_FORMAT = {1: MODELS, 2: MODELS | OWN_PARTS_SINCE_2 | WITH_SKLEARN_PARTS_SINCE_2}
BY_FORMAT[3] = BY_FORMAT[2] | SINCE_3


def approximated(meta):
    with sklearn.config_context(working_memory=0.1):
        return meta.make_regressor().fit(HELD[0][["a", "b"]], HELD[1])


def tolerances(version, name, count):
    """Return how far each output of an old model may be from what it gave when it was saved."""
    allowed = np.full(count, 1e-7)
    if (version, name) == ("format_2", "forecast"):
        # A task far from all past ones used to get no forecast, only its curve in time. Those are
        # the last four rows of the tables' outputs, and all of the second regressor's.
        by_output = allowed[:-2].reshape(4, 2, -1)
        by_output[:2, :, -4:] = by_output[3] = [[0.6], [0.15]]
    return allowed


def outputs(name, model):
    use = BY_FORMAT[max(BY_FORMAT)][name][1]
    return np.concatenate([np.ravel(part).astype(float) for part in use(model)])


def load_skops(path):
    untrusted = skops.io.get_untrusted_types(file=path)
    assert all(
        name.startswith(("sklearn_meta.", "sklearn.", "numpy.", "scipy.")) for name in untrusted
    )
    return skops.io.load(path, trusted=untrusted)


if __name__ == "__main__":
    assert sklearn.__version__ == SAVED_UNDER
    folder = SAVED / f"format_{ridge().fit(*PAST).chorus_.format_version}"
    folder.mkdir(parents=True)
    for name, (fit, _) in BY_FORMAT[max(BY_FORMAT)].items():
        model = fit()
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
        if name in ["linear", "regressor", "tasks", "certified"]:
            skops.io.dump(model, folder / f"{name}.skops", compression=8)
        np.save(folder / f"{name}.npy", outputs(name, model))
