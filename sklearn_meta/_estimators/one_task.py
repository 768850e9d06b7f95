"""What the estimators that adapt a chorus to one task have in common."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.reading.task_columns import fill_within
from sklearn_meta._data.sources import ids_at, require_rows
from sklearn_meta._data.tables import by_row_number
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._model.adapted import Adapted, with_values
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.outliers import report_outliers
from sklearn_meta._model.plain import plain_chorus
from sklearn_meta._model.predictive import expectations
from sklearn_meta._model.regression import adapt_regression
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.state import snapshot
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly


class OneTaskEstimator(Versioned, BaseEstimator):
    """Ridge regression on one task, under a chorus."""

    _adapted: Adapted
    n_features_in_: int
    feature_names_in_: Array

    def __init__(
        self, chorus: Chorus | None = None, *, mu: float | None = None, lam: float | None = None
    ):
        self.chorus = chorus
        self.mu = mu
        self.lam = lam

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        has_chorus = isinstance(self.chorus, Chorus)
        tags.input_tags.allow_nan = has_chorus and bool(
            model_of(self.chorus).scaling.encoder.imputer
        )
        return tags

    def _chorus_for(self, X: Table, y: Array, weights: Array | None) -> tuple[Chorus, Table]:
        """Return the chorus to adapt, and the checked features."""
        require_rows(X, needs_columns=self.chorus is None)
        if self.chorus is None:
            if self.mu:
                raise ValueError(
                    f"mu={self.mu!r} weighs a chorus, but chorus is None. Pass a fitted learner's "
                    "chorus_, or leave mu unset for plain ridge."
                )
            return plain_chorus(X, y, weights), X
        scaling = model_of(self.chorus).scaling
        features, positions = scaling.columns.split(X, type(self).__name__)
        if positions and len(ids := np.unique(ids_at(X, positions))) > 1:
            raise ValueError(
                f"Expected the rows of one task, got {len(ids)} task ids, such as "
                f"{ids[:3].tolist()}. Use TaskRegressor for a table of several tasks."
            )
        return self.chorus, fill_within(features, scaling.columns.task_level, np.zeros(len(y)))

    @property
    def _likelihood(self) -> Likelihood:
        is_chorus = isinstance(self.chorus, Chorus)
        return model_of(self.chorus).scaling.likelihood if is_chorus else GAUSSIAN

    def _regress(self, X: Table, y: Array, weights: Array | None) -> tuple[Adapted, Array, Array]:
        """Return the fit to numbers or codes, its leave-one-out expectations, and its outliers."""
        chorus, X = self._chorus_for(X, y, weights)
        model = model_of(chorus)
        scaling = model.scaling
        task = scaling.prepare_labelled(Tasks.single(X, y, weights), by_row_number)
        fit = adapt_regression(chorus, self.mu, self.lam, task, is_plain=self.chorus is None)
        discounted = report_outliers(fit.outliers, y.item, by_row_number, model.prior.discounts)
        left_out = expectations(scaling, fit.left_out, X, lambda: fit.adapted.n_rows - 1)
        adapted = with_values(fit.adapted, X)
        if not model.stages:
            return adapted, left_out, discounted
        each = (
            OneTaskEstimator(Chorus(stage), mu=self.mu, lam=self.lam) for _, stage in model.stages
        )
        with quietly():
            stages, theirs, _ = zip(*(one._regress(X, y, weights) for one in each), strict=True)
        return replace(adapted, stages=stages), model.averaged(left_out, theirs), discounted

    def _fitted(self) -> Self:
        """Return a snapshot of the fitted estimator."""
        if not hasattr(
            self, "_adapted"
        ):  # check_is_fitted builds all tags, slow next to predicting one row.
            check_is_fitted(self)
        return snapshot(self)
