"""What each heuristic is worth: the rise in a loss when it is switched off."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator

from benchmarks.data import KINDS, folds, sampled_tasks, split
from benchmarks.report import markdown, table
from benchmarks.scoring import fitted
from benchmarks.targets import own_loss
from sklearn_meta import BayesianMetaRidge, MetaRidge, TaskRegressor
from sklearn_meta._preprocessing.encoding import crossed, imputer
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta.metrics import make_few_shot_scorer

N_DRAWS, N_QUERIES, FEW_TASKS, FEWEST_EPISODES = 4, 30, 10, 20
# The columns: a loss, after so many rows, when all past tasks are learned from or only a few.
COLUMNS = {
    ("error", 0, False): "no rows",
    ("error", 1, False): "1 row",
    ("error", 5, False): "5 rows",
    ("error", 20, False): "20 rows",
    ("interval score", 5, False): "intervals",
    ("error", 5, True): "5 rows, 10 past tasks",
    ("interval score", 5, True): "intervals, 10 past tasks",
}
# What replaces each heuristic when it is switched off.
HEURISTICS = {
    "clusters": ("_learning.evidence.clusters._N_CLUSTERS", 1),
    "noise levels": (
        "_learning.evidence.clusters.Clusters.noise_levels",
        lambda *_: (np.ones(1), np.ones(1)),
    ),
    "uncertainty of the mean": (
        "_learning.evidence.shrunk.mean_uncertainty",
        lambda at, penalty: 0 * at.information,
    ),
    "levels in the forest": ("_features.pooled.task_levels", lambda residuals, tasks: 0.0),
    "relevance": (
        "_learning.evidence.basis.column_relevance",
        lambda design: np.full(design.tasks.X.shape[1], 1 / design.tasks.X.shape[1]),
    ),
}
FIRST_ROW_HEURISTICS = {
    "forecaster": ("_learning.evidence.corrections.learn_forecaster", lambda *_: None),
    "persistent errors": (
        "_model.forecast.series_posterior.SeriesPosterior.loadings",
        lambda fit, points: np.zeros((*points.age.shape, fit.errors.shape[-1])),
    ),
    "correcting trees": ("_learning.forecast.correction._LEAF", 10**6),
    "usual shares": ("_learning.forecast.correction._USUAL_TASKS", 0),
    "pooled means": ("_learning.evidence.corrections.learn_unlabelled", lambda *_: None),
}
COUNT_HEURISTICS = {
    "clipped columns": ("_features.learned._USUAL", np.inf),
    "truncation": ("_learning.evidence.fit._ROOM", np.inf),
}


def without(heuristic):
    """Return a context in which fits do without the heuristic, if one is named."""
    if heuristic is None:
        return nullcontext()
    target, replacement = (HEURISTICS | FIRST_ROW_HEURISTICS | COUNT_HEURISTICS)[heuristic]
    return patch(f"sklearn_meta.{target}", replacement)


def losses(meta, X, y, episodes, n_shots):
    """Return the squared error and the interval score, with equal weight for each episode."""

    def stack(parts, name="new"):
        rows, names = np.concatenate(parts), [f"{name} {i}" for i in range(len(parts))]
        return X.iloc[rows].assign(task=np.repeat(names, list(map(len, parts)))), y[rows]

    # A table estimator needs some labelled row, so with no shots it gets one of another task.
    known = stack([rows[:n_shots] for rows in episodes]) if n_shots else stack([[0]], "other")
    model = TaskRegressor(FrozenEstimator(meta)).fit(*known)
    X_query, truth = stack([rows[n_shots:] for rows in episodes])
    mean, std = model.predict(X_query, return_std=True)
    error, half_width = np.abs(mean - truth), 1.645 * std
    score = 2 * half_width + 20 * np.maximum(error - half_width, 0)
    each = pd.DataFrame({"error": error**2, "interval score": score})
    return each.groupby(X_query["task"].to_numpy()).mean().mean()


def measure(options, name, heuristic):
    """Return the losses on one real set."""
    if KINDS[name] == "count":
        with without(heuristic):
            return pd.Series({"5 rows": own_loss(options, name, keep=heuristic is None)})
    rows, random, found = options.read(name), np.random.default_rng(0), []
    (X, y), time = split(rows), "time" if "time" in rows else None
    order, n_draws, fewest = (
        (np.sort, 1, 1) if time else (random.permutation, N_DRAWS, FEWEST_EPISODES)
    )
    # Pooled means serve only a task with no rows, which no other heuristic of a panel affects.
    counts = {None: [0, 1, 5], "pooled means": [0]}.get(heuristic, [1, 5]) if time else [1, 5, 20]
    for past, held in folds(sampled_tasks(rows, random)):
        for is_few, shots in [(False, counts), (True, [5])][: 1 + (5 in counts)]:
            with without(heuristic):
                some = past[:FEW_TASKS] if is_few else past
                meta = fitted(options, name, some, heuristic is None, time=time, robust=False)
                for k in shots:
                    met = [each for each in held if len(each) >= k + 2] * n_draws
                    episodes = [order(each)[: k + N_QUERIES] for each in met]
                    if len(episodes) >= fewest:
                        both = losses(meta, X, y.to_numpy(float), episodes, k)
                        found.append({COLUMNS.get((m, k, is_few)): both[m] for m in both.index})
    return pd.DataFrame(found).filter(COLUMNS.values()).mean()


def simulated(kind, seed, n_tasks=100, size=12):
    random, n = np.random.default_rng(seed), n_tasks * size
    task, X = np.arange(n) // size, random.normal(size=(n, 3))
    if kind == "related columns with gaps":
        X = 0.9 * X[:, :1] + 0.45 * X
    y = (X * random.normal(1, 0.5, (n_tasks, 3))[task]).sum(axis=1)
    y += random.normal(size=n_tasks)[task] + 0.5 * random.normal(size=n)
    X = pd.DataFrame(X, columns=list("abc"))
    if "gaps" in kind:
        X = X.mask(random.random(X.shape) < (0.03 if "rare" in kind else 0.2))
    elif kind == "an irrelevant date":
        X["day"] = pd.to_datetime(1000 * random.random(n), unit="D")
    elif kind == "irrelevant categories":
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
ENCODING_HEURISTICS = {
    "filling gaps from the other columns": (
        "related columns with gaps",
        lambda: patch.object(imputer, "_expected", lambda *_: 0),
    ),
    "less weight for rows with gaps": (
        "gaps",
        lambda: patch.object(Encoder, "has_uneven_noise", 0),
    ),
    "marks of gaps stay 0 or 1": ("rare gaps", standardised),
    "a date's waves weigh as one column": ("an irrelevant date", standardised),
    "ignoring insignificant categories": (
        "irrelevant categories",
        lambda: patch.object(crossed, "_SIGNIFICANT", 0),
    ),
    "cross-fitting the effects": ("rare levels", without_folds),
}


def rise(name, learner, n_seeds=5):
    kind, switch_off = ENCODING_HEURISTICS[name]

    def error():
        fits = (learner(task="task").fit(*simulated(kind, 2 * seed + 1)) for seed in range(n_seeds))
        return -sum(meta.score(*simulated(kind, 2 * seed + 2)) for seed, meta in enumerate(fits))

    with expecting_unseen_values():
        with switch_off():
            without = error()
        return without / error() - 1


def long_tailed_counts(seed, n_tasks=100, size=12):
    """Return counts that grow as a power of a log-normal column, such as a town's population."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_tasks, size, 3))
    rates = np.exp(1 + X @ [0.7, 0.3, 0] + random.normal(0, 0.5, (n_tasks, 1)))
    X[..., 0] = np.exp(X[..., 0])
    return list(zip(X, random.poisson(rates * random.gamma(5, 0.2, rates.shape)), strict=True))


def rise_for_counts(heuristic, n_seeds):
    scorer = make_few_shot_scorer(scoring="neg_mean_poisson_deviance")

    def deviance(seed):
        meta = BayesianMetaRidge(likelihood="negative_binomial")
        meta.fit(long_tailed_counts(2 * seed + 1))
        return -scorer(meta, long_tailed_counts(2 * seed + 2))

    with without(heuristic):
        switched_off = sum(map(deviance, range(n_seeds)))
    return switched_off / sum(map(deviance, range(n_seeds))) - 1


@table
def ablation(options):
    """The rise in the loss without each heuristic. --sets also takes "simulated"."""
    groups = {
        "numeric sets and raw tables": (["", "grouped"], HEURISTICS),
        "panels": (["panel"], FIRST_ROW_HEURISTICS),
        "counts": (["count"], COUNT_HEURISTICS),
    }
    picked, found = options.pick([*KINDS, "simulated"]), {}
    blank = dict.fromkeys(["measured on", *COLUMNS.values()], "")
    for label, (kinds, heuristics) in groups.items():
        names = [name for name in picked if KINDS.get(name) in kinds]
        logs = {
            heuristic: np.log(pd.DataFrame([measure(options, name, heuristic) for name in names]))
            for heuristic in ([None, *heuristics] if names else [])
        }
        for heuristic in list(logs)[1:]:
            found[heuristic] = blank | {"measured on": label}
            for column, each in (logs[heuristic] - logs[None]).dropna(axis=1, how="all").items():
                mean, most = np.expm1([each.mean(), each.max()])
                found[heuristic][column] = f"{mean:z.1%} ({most:z,.0%})"
    if "simulated" in picked:
        found["clipping a long-tailed column"] = blank | {
            "measured on": "simulated: counts",
            "5 rows": f"{rise_for_counts('clipped columns', options.trials or 20):z,.1%}",
        }
    for name, (kind, _) in ENCODING_HEURISTICS.items() if "simulated" in picked else []:
        own, plain = (rise(name, L, options.trials or 5) for L in (BayesianMetaRidge, MetaRidge))
        found[name] = blank | {"measured on": f"simulated: {kind}", "5 rows": f"{own:z.1%}"}
        found[name]["5 rows, `MetaRidge`"] = f"{plain:z.1%}"
    return markdown("heuristic", found)
