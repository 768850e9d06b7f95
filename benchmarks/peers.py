"""What a user would pick instead.

Each peer takes the past rows and their task numbers, and returns `adapt(X, y, X_query)` for a new
task. On a panel, a task's rows are in time order, and time is the first column.
"""

from functools import partial

import lightgbm
import numpy as np
from scipy import special, stats
from scipy.optimize import minimize
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks.data import N_SHOTS

NODES = np.linspace(-7, 7, 701)
GPBOOST = {"binary": "bernoulli_logit", "count": "poisson"}
MEAN = {"binary": special.expit, "count": lambda f: np.exp(np.minimum(f, 30))}


def ones_and(X):
    return np.hstack([np.ones((len(X), 1)), X])


def best_linear_update(prior, covariance, noise):
    """A fitted mixed model's exact posterior mean for a new group, which needs no refit."""

    def adapt(X, y, X_query):
        Z, Z_query = (ones_and(rows)[:, : len(covariance)] for rows in (X, X_query))
        weights = np.linalg.solve(Z @ covariance @ Z.T + noise * np.eye(len(y)), y - prior(X))
        return prior(X_query) + Z_query @ covariance @ Z.T @ weights

    return adapt


def per_task_ridge(X, y, ids):
    def adapt(X, y, X_query):
        if len(y) == 1:
            return np.full(len(X_query), y[0])
        return RidgeCV(np.logspace(-2, 4, 13)).fit(X, y).predict(X_query)

    return adapt


def independent_columns(F):
    """mixedlm-rs refuses collinear fixed effects, such as a full set of indicators."""
    pivots = np.abs(np.linalg.qr(F, mode="r").diagonal())
    return np.flatnonzero(pivots > 1e-6 * pivots.max())


def mixedlm(slopes):
    def learn(X, y, ids):
        from mixedlm_rs import MixedLM

        if slopes and X.shape[1] > 15:
            return None  # A full covariance takes it too long beyond this width.
        F = ones_and(X)
        fixed = independent_columns(F)
        random = fixed if slopes else fixed[:1]
        fit = MixedLM(y, F[:, fixed], ids, exog_re=F[:, random]).fit(reml=False)
        covariance = np.zeros((F.shape[1], F.shape[1]))
        covariance[np.ix_(random, random)] = np.asarray(fit.cov_re)
        beta = np.asarray(fit.fe_params)
        return best_linear_update(
            lambda rows: ones_and(rows)[:, fixed] @ beta, covariance, fit.scale
        )

    return learn


def independent_slopes(X, y, ids):
    """A mixed model with a diagonal covariance, by EM, which finishes at any width."""
    F = ones_and(X)
    tasks = [(F[ids == task], y[ids == task]) for task in np.unique(ids)]
    grams, moments = np.array([A.T @ A for A, _ in tasks]), np.array([A.T @ t for A, t in tasks])
    variances, noise, eye = np.full(F.shape[1], 0.2 / F.shape[1]), 0.5, np.eye(F.shape[1])
    variances[0] = 0.2
    for _ in range(200 if F.shape[1] < 50 else 30):
        spreads = np.linalg.inv(grams / noise + np.diag(1 / variances))
        kept = eye - grams @ spreads / noise
        beta = np.linalg.solve(
            (kept @ grams).sum(0) + noise * eye, np.einsum("tij,tj->i", kept, moments)
        )
        effects = np.einsum("tij,tj->ti", spreads, moments - grams @ beta) / noise
        residuals = y - np.einsum("ij,ij->i", F, beta + effects[ids])
        noise = (residuals @ residuals + np.vdot(grams, spreads)) / len(y)
        variances = np.mean(effects**2 + np.einsum("tii->ti", spreads), axis=0)
    return best_linear_update(lambda rows: ones_and(rows) @ beta, np.diag(variances), noise)


def gpboost(X, y, ids, threads=1):
    """Boosted trees with a random intercept. Every fifth task chooses the number of rounds."""
    import gpboost as gpb

    def fit(rows, rounds):
        effects = gpb.GPModel(group_data=ids[rows], num_parallel_threads=threads)
        options = {"learning_rate": 0.05, "num_leaves": 31, "min_data_in_leaf": 20}
        options |= {"num_threads": threads or 0, "verbose": -1}
        return gpb.train(options, gpb.Dataset(X[rows], y[rows]), rounds, gp_model=effects), effects

    held, errors = ids % 5 == 0, {}
    trial, _ = fit(~held, 400)
    for rounds in [25, 50, 100, 200, 400]:
        residuals = y[held] - trial.predict(X[held], num_iteration=rounds, ignore_gp_model=True)
        errors[rounds] = np.var(residuals - task_means(residuals, ids[held] // 5)[ids[held] // 5])
    trees, effects = fit(np.ones(len(y), dtype=bool), min(errors, key=errors.get))
    noise, between = np.ravel(effects.get_cov_pars(format_pandas=False))
    return best_linear_update(
        lambda rows: trees.predict(rows, ignore_gp_model=True), [[between]], noise
    )


def task_means(values, ids):
    return np.bincount(ids, values) / np.bincount(ids)


def forest_and_offset(X, y, ids):
    forest = ExtraTreesRegressor(40, min_samples_leaf=5, max_features=0.5, random_state=0)
    residuals = y - cross_val_predict(forest, X, y, groups=ids, cv=GroupKFold(2))
    offsets = task_means(residuals, ids)
    noise = np.sum((residuals - offsets[ids]) ** 2) / (len(y) - len(offsets))
    between = max(offsets.var() - np.mean(noise / np.bincount(ids)), 1e-6)
    return best_linear_update(forest.fit(X, y).predict, [[between]], noise)


def pooled(regressor):
    def learn(X, y, ids):
        regressor.fit(X, y)
        return lambda X, y, X_query: regressor.predict(X_query)

    return learn


def last_value(X, y, ids):
    return lambda X, y, X_query: np.repeat(y[-1], len(X_query))


def boost(table, objective="regression", has_start=False):
    """Fit LightGBM to rows of a target, a weight, a fold and features, stopping early on fold 0."""
    options = {"learning_rate": 0.06, "num_leaves": 12, "min_data_in_leaf": 40, "max_bin": 63}
    options |= {"feature_fraction": 0.6, "extra_trees": True, "num_threads": 1, "verbose": -1}
    options["objective"] = objective

    def dataset(part):
        start, X = (part[:, 3], part[:, 4:]) if has_start else (None, part[:, 3:])
        return lightgbm.Dataset(X, part[:, 0], weight=part[:, 1], init_score=start)

    most, fifth = dataset(table[table[:, 2] > 0]), dataset(table[table[:, 2] == 0])
    stop = [lightgbm.early_stopping(40, verbose=False)]
    rounds = lightgbm.train(options, most, 600, [fifth], callbacks=stop).best_iteration
    trees = lightgbm.train(options, dataset(table), max(rounds, 30))
    return partial(trees.predict, raw_score=True, num_threads=1)


def boosted_episodes(n_shots, in_order):
    """LightGBM learns a row's distance from the last label, or their mean, on past episodes."""

    def anchor(values):
        return values[-1] if in_order else values.mean(axis=0)

    def features(X, y, X_query):
        labels = [y.mean(), y.std(), *np.quantile(y, [0, 0.5, 1])]
        labels += [y[-1], *(y[-1] - y[:-1])] * in_order
        return np.hstack([X_query, X_query - anchor(X), [labels] * len(X_query)])

    def episodes(ids):
        """Yield a task, an order of its rows, and a weight. Late starts count for less."""
        random = np.random.default_rng(0)
        for task in np.unique(ids):
            rows = np.flatnonzero(ids == task)
            for start in range(4 if in_order else min(max(30_000 // len(ids), 2), 8)):
                order = rows[start:] if in_order else random.permutation(rows)
                if len(order) > n_shots:
                    yield task, order, 0.3 if in_order and start else 1

    def learn(X, y, ids):
        blocks = []
        for task, order, weight in episodes(ids):
            known, rest = order[:n_shots], order[n_shots:]
            facts = np.broadcast_arrays(y[rest] - anchor(y[known]), weight / len(rest), task % 5)
            blocks.append(np.column_stack([*facts, features(X[known], y[known], X[rest])]))
        table = np.vstack(blocks)
        table[:, 1] /= table[:, 1].mean()
        trees = boost(table)
        return lambda X, y, X_query: anchor(y) + trees(features(X, y, X_query))

    return learn


def autoregressive(X, y, ids):
    """A mixed model with a cubic trend, a random level and slope in time, and CAR(1) errors."""
    span, sizes = (X[:, 0].min(), X[:, 0].max()), np.bincount(ids)
    by_size = [np.flatnonzero(sizes[ids] == size).reshape(-1, size) for size in np.unique(sizes)]

    def fixed(X):
        time = np.clip(X[:, 0], *span)
        return np.column_stack([ones_and(X), time**2, time**3])

    def covariance(theta, left, right=None):
        level, shared, slope, log_fading, log_memory, log_noise = theta
        s, t = left[..., :, None], (left if right is None else right)[..., None, :]
        effects = (level + shared * s) * (level + shared * t) + slope**2 * s * t
        total = effects + np.exp(log_fading - abs(s - t) * np.exp(-log_memory))
        return total + (np.exp(log_noise) * np.eye(s.shape[-2]) if right is None else 0)

    design = np.column_stack([fixed(X), y])

    def deviance_and_slopes(theta):
        products, deviance = np.eye(design.shape[1]), 0
        for rows in by_size:
            V = covariance(theta, X[rows, 0])
            products += (design[rows].mT @ np.linalg.solve(V, design[rows])).sum(axis=0)
            deviance += np.linalg.slogdet(V)[1].sum()
        slopes = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
        return (deviance + products[-1, -1] - slopes @ products[:-1, -1]) / len(y), slopes

    theta = minimize(
        lambda theta: deviance_and_slopes(theta)[0],
        [0.5, 0, 0.1, -3, 0, -3],
        bounds=[(-3, 3), (-3, 3), (-3, 3), (-14, 2), (-4, 4), (-14, 2)],
        options={"maxiter": 40},
    ).x
    slopes = deviance_and_slopes(theta)[1]

    def adapt(X, y, X_query):
        dual = np.linalg.solve(covariance(theta, X[:, 0]), y - fixed(X) @ slopes)
        return fixed(X_query) @ slopes + covariance(theta, X_query[:, 0], X[:, 0]) @ dual

    return adapt


def likelihood_loss(kind, mean, y):
    if kind == "binary":
        return -stats.bernoulli.logpmf(y, np.clip(mean, 1e-3, 1 - 1e-3)).mean()
    return 2 * special.kl_div(y, np.maximum(mean, 1e-3)).mean()


def with_intercept(kind, shared, effects):
    """A new group's exact posterior mean under a fitted random intercept."""
    levels = NODES * np.ravel(effects.get_cov_pars(format_pandas=False))[0] ** 0.5

    def adapt(X, y, X_query):
        f = shared(X)[:, None] + levels
        totals = np.logaddexp(0, f) if kind == "binary" else MEAN[kind](f)
        weights = special.softmax(y @ f - totals.sum(axis=0) - NODES**2 / 2)
        return MEAN[kind](shared(X_query)[:, None] + levels) @ weights

    return adapt


def pooled_glm(kind, X, y, ids):
    if kind == "binary":
        model = LogisticRegression().fit(X, y)
        return lambda X, y, X_query: model.predict_proba(X_query)[:, 1]
    model = PoissonRegressor(alpha=1e-4).fit(X, y)
    return lambda X, y, X_query: model.predict(X_query)


def gpboost_linear(kind, X, y, ids):
    import gpboost

    effects = gpboost.GPModel(group_data=ids, likelihood=GPBOOST[kind], num_parallel_threads=1)
    effects.fit(y, ones_and(X))
    slopes = np.ravel(effects.get_coef(format_pandas=False))[: X.shape[1] + 1]
    return with_intercept(kind, lambda rows: ones_and(rows) @ slopes, effects)


def gpboost_trees(kind, X, y, ids):
    """The number of rounds is chosen on a fifth of the tasks."""
    import gpboost

    options = {"learning_rate": 0.1 / max(y.mean(), 1), "num_leaves": 8, "min_data_in_leaf": 30}
    options |= {"use_nesterov_acc": False, "line_search_step_length": False}
    options |= {"num_threads": 1, "verbose": -1}

    def grown(rows, n_rounds):
        effects = gpboost.GPModel(
            group_data=ids[rows], likelihood=GPBOOST[kind], num_parallel_threads=1
        )
        trees = gpboost.train(options, gpboost.Dataset(X[rows], y[rows]), n_rounds, effects)
        shared = partial(trees.predict, ignore_gp_model=True, pred_latent=True)
        return lambda n: with_intercept(kind, partial(shared, num_iteration=n), effects)

    def held_out_loss(n):
        parts = (np.split(np.flatnonzero(ids == task), [N_SHOTS]) for task in np.unique(ids)[::5])
        return sum(likelihood_loss(kind, trial(n)(X[a], y[a], X[b]), y[b]) for a, b in parts)

    trial = grown(ids % 5 > 0, 400)
    return grown(ids >= 0, min([25, 50, 100, 200, 400], key=held_out_loss))(None)


def boosted_summaries(kind, X, y, ids):
    """LightGBM learns from summaries of the labelled rows, on episodes of the past tasks."""

    def features(X, y, X_query):
        """The first column is where boosting starts."""
        labels = [np.log(y.mean() + 0.2) * (kind == "count"), y.mean(), y.std(), y.max()]
        return np.hstack([[labels] * len(X_query), X_query, X_query - X.mean(axis=0)])

    random, blocks = np.random.default_rng(0), []
    for task in np.unique(ids).repeat(np.clip(30_000 // len(ids), 2, 8)):
        a, b = np.split(random.permutation(np.flatnonzero(ids == task)), [N_SHOTS])
        facts = np.broadcast_arrays(y[b], len(ids) / (ids.max() + 1) / len(b), task % 5)
        blocks.append(np.column_stack([*facts, features(X[a], y[a], X[b])]))
    trees = boost(np.vstack(blocks), "binary" if kind == "binary" else "poisson", has_start=True)

    def adapt(X, y, X_query):
        rows = features(X, y, X_query)
        return MEAN[kind](rows[:, 0] + trees(rows[:, 1:]))

    return adapt


FEW_ROWS = {
    "per-task ridge": per_task_ridge,
    "random intercept": mixedlm(slopes=False),
    "correlated slopes": mixedlm(slopes=True),
    "independent slopes": independent_slopes,
    "GPBoost": gpboost,
    "forest with offsets": forest_and_offset,
}
SERIES = {"last value": last_value, "CAR(1)": autoregressive}
NO_ROWS = {
    "pooled ridge": pooled(RidgeCV(np.logspace(-2, 4, 7))),
    "pooled forest": pooled(
        ExtraTreesRegressor(30, min_samples_leaf=5, max_features=0.5, random_state=0)
    ),
}
# These take "binary" or "count" first.
LIKELIHOODS = {
    "pooled GLM": pooled_glm,
    "GPBoost, linear": gpboost_linear,
    "GPBoost, trees": gpboost_trees,
    "LightGBM": boosted_summaries,
}
