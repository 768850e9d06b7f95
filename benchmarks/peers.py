"""What a user would pick instead. Each takes standardised past rows, and returns `adapt`."""

import warnings

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict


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
        with warnings.catch_warnings(action="ignore"):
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


def gpboost(X, y, ids):
    """Boosted trees with a random intercept. Every fifth task chooses the number of rounds."""
    import gpboost as gpb

    def fit(rows, rounds):
        effects = gpb.GPModel(group_data=ids[rows], num_parallel_threads=1)
        options = {"learning_rate": 0.05, "num_leaves": 31, "min_data_in_leaf": 20}
        options |= {"num_threads": 1, "verbose": -1}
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


PEERS = {
    "per-task ridge": per_task_ridge,
    "mixedlm-rs, intercept": mixedlm(slopes=False),
    "mixedlm-rs, slopes": mixedlm(slopes=True),
    "mixed, diagonal": independent_slopes,
    "GPBoost": gpboost,
    "forest + offset": forest_and_offset,
}
