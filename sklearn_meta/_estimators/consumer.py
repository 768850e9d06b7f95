"""What the estimators that adapt a chorus to one task have in common."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.plain import plain_chorus
from sklearn_meta._chorus.posterior import Model, Posterior, Solved, solve_components
from sklearn_meta._core import tables
from sklearn_meta._core.memory import require_gram
from sklearn_meta._core.saving import Versioned
from sklearn_meta._core.sources import require_rows
from sklearn_meta._core.typing import Array, Rows, Table
from sklearn_meta._estimators.state import snapshot


def record_columns(estimator: Any, X: Table) -> None:
    """Set ``n_features_in_`` and ``feature_names_in_`` from the table that was fitted."""
    estimator.n_features_in_ = X.shape[1]
    names = tables.column_names(X)
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, dtype=object)


def require_linear(chorus: Chorus) -> None:
    """Refuse to give coefficients for a model that has none."""
    if not chorus._basis.is_linear:
        raise AttributeError(
            "coef_ and intercept_ exist only for a linear model: kernel='linear' with no primer "
            "(for BayesianMetaRidge, mean='linear' too)."
        )


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return one non-negative weight for each row, or ``None``."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        tables.unmasked(sample_weight),
        ensure_2d=False,
        dtype=np.float64,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "sample_weight must be non-negative with at least one non-zero weight, got values "
            f"from {weights.min()} to {weights.max()}."
        )
    return weights


class Consumer(Versioned, BaseEstimator):
    """Ridge regression on one task, under a chorus."""

    def __init__(
        self, chorus: Chorus | None = None, *, mu: float | None = None, lam: float | None = None
    ):
        self.chorus = chorus
        self.mu = mu
        self.lam = lam

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _model_for(self, X: Table, y: Array, weights: Array | None) -> tuple[Model, Table]:
        """Return the model to adapt, and the checked features."""
        require_rows(X)
        if self.chorus is None:
            if self.mu:
                raise ValueError(
                    f"mu={self.mu!r} weighs a chorus, but chorus is None. Pass a fitted learner's "
                    "chorus_, or leave mu unset for plain ridge."
                )
            return Model.of(plain_chorus(X, y, weights), None, self.lam), X
        model = Model.of(self.chorus, self.mu, self.lam)
        X, task = model.chorus._scaling.columns.split(X, type(self).__name__)
        if task is not None and len(ids := np.unique(tables.read_labels(task, "task id"))) > 1:
            raise ValueError(
                f"Expected the rows of one task, got {len(ids)} task ids, such as "
                f"{ids[:3].tolist()}. Use TaskRegressor for a table of several tasks."
            )
        return replace(model, chorus=model.chorus._for_task_of(len(y))), X

    def _adapt(
        self, model: Model, rows: Rows, targets: Array, weights: Array | None, around_prior: bool
    ) -> tuple[Posterior, list[Solved]]:
        """Solve for targets of shape (n_targets, n_rows), leaving out rows of zero weight."""
        if weights is not None:
            rows, targets, weights = (
                rows[weights > 0],
                targets[:, weights > 0],
                weights[weights > 0],
            )
        if model.exact_share:
            require_gram(rows.shape[0])
        data, support = model.embed(rows), np.arange(rows.shape[0])[None, None]
        solved = solve_components(model, data, support, targets[None], weights, around_prior)
        return Posterior.of(model, solved, data, support), solved

    def _fitted(self) -> tuple[Self, Chorus]:
        """Return a snapshot of the fitted estimator, and its chorus."""
        check_is_fitted(self)
        state = snapshot(self)
        return state, state._posterior.model.chorus


def predict_rows(
    posterior: Posterior, rows: Rows, std: bool = False, around_prior: bool = True
) -> Array:
    """Return a column of means for each target, then one of standard deviations if asked."""
    data, query = posterior.model.embed(rows), np.arange(rows.shape[0])[None]
    mean, spread = posterior.predict(data, query, std, around_prior)
    return mean[0].T if spread is None else np.vstack([mean[0], spread[0]]).T
