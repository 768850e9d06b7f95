"""One fitted example of everything that can be saved.

Before a new format is released, run this file under the scikit-learn release named below, and
raise RELEASED. It adds a folder of fixtures to tests/saved; earlier ones are never rewritten.
"""

import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
import skops.io
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import sklearn_meta as sm
from sklearn_meta.metrics import CompressionScorer, make_bound_scorer
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold, few_shot_curve

SAVED, SAVED_UNDER = Path(__file__).with_name("saved"), "1.6.1"
RELEASED = 1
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


def outputs(name, model):
    return np.concatenate([np.ravel(part).astype(float) for part in MODELS[name][1](model)])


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
    for name, (fit, _) in MODELS.items():
        model = fit()
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
        if name in ["linear", "regressor", "tasks"]:
            skops.io.dump(model, folder / f"{name}.skops", compression=8)
        np.save(folder / f"{name}.npy", outputs(name, model))
