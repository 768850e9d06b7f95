"""What each heuristic of the default encoding is worth, on simulated tables of the kind it is for.

    python benchmarks/encoding_ablation.py

It prints the rise in the five-row squared error when the heuristic is switched off.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, MetaRidge
from sklearn_meta._preprocessing.encoding import crossed, imputer
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.scaling import Scaling


def table(kind, seed, n_tasks=100, size=12):
    random, n = np.random.default_rng(seed), n_tasks * size
    task, X = np.arange(n) // size, random.normal(size=(n, 3))
    if kind == "related columns with gaps":
        X = 0.9 * X[:, :1] + 0.45 * X
    y = (X * random.normal(1, 0.5, (n_tasks, 3))[task]).sum(axis=1)
    y += random.normal(size=n_tasks)[task] + 0.5 * random.normal(size=n)
    X = pd.DataFrame(X, columns=list("abc"))
    if "gaps" in kind:
        X = X.mask(random.random(X.shape) < (0.03 if "rare" in kind else 0.2))
    elif kind == "an idle date":
        X["day"] = pd.to_datetime(1000 * random.random(n), unit="D")
    elif kind == "idle categories":
        X = X.assign(**{name: pd.Categorical(random.integers(200, size=n)) for name in "defghi"})
    elif kind == "rare levels":
        level = random.integers(1000, size=n)
        X["level"] = pd.Categorical(level)
        y += np.random.default_rng(0).normal(size=1000)[level]
    return X.assign(task=n_tasks * seed + task), y


def standardised():
    return patch.object(Encoder, "scales", lambda _, inverse_std: inverse_std)


def without_folds():
    prepare = Scaling.prepare
    return patch.object(Scaling, "prepare", lambda self, tasks, *_, **__: prepare(self, tasks))


# Each heuristic's table, and what switches it off.
HEURISTICS = {
    "filling gaps from the other columns": (
        "related columns with gaps",
        lambda: patch.object(imputer, "_expected", lambda *_: 0),
    ),
    "less weight for rows with gaps": (
        "gaps",
        lambda: patch.object(Encoder, "has_uneven_noise", 0),
    ),
    "marks of gaps stay 0 or 1": ("rare gaps", standardised),
    "a date's waves weigh as one column": ("an idle date", standardised),
    "ignoring insignificant categories": (
        "idle categories",
        lambda: patch.object(crossed, "_SIGNIFICANT", 0),
    ),
    "cross-fitting the effects": ("rare levels", without_folds),
}


def rise(name, learner, n_seeds=5):
    kind, switch_off = HEURISTICS[name]

    def error():
        fits = (learner(task="task").fit(*table(kind, 2 * seed + 1)) for seed in range(n_seeds))
        return -sum(meta.score(*table(kind, 2 * seed + 2)) for seed, meta in enumerate(fits))

    with expecting_unseen_values():
        with switch_off():
            without = error()
        return without / error() - 1


if __name__ == "__main__":
    with threadpool_limits(1):
        for name, (kind, _) in HEURISTICS.items():
            rises = (f"{L.__name__} {rise(name, L):.1%}" for L in (BayesianMetaRidge, MetaRidge))
            print(f"{name}, on {kind}:", ", ".join(rises))
