"""What the estimators that adapt a chorus to one task have in common."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data import tables
from sklearn_meta._data.sources import require_rows
from sklearn_meta._model.adapted import Adapted
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.plain import plain_chorus
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.state import snapshot
from sklearn_meta._utils.typing import Array, Rows, Table


class OneTaskEstimator(Versioned, BaseEstimator):
    """Ridge regression on one task, under a chorus."""

    _adapted: Adapted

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

    def _chorus_for(self, X: Table, y: Array, weights: Array | None) -> tuple[Chorus, Rows]:
        """Return the chorus to adapt, and the rows in its units."""
        require_rows(X)
        if self.chorus is None:
            if self.mu:
                raise ValueError(
                    f"mu={self.mu!r} weighs a chorus, but chorus is None. Pass a fitted learner's "
                    "chorus_, or leave mu unset for plain ridge."
                )
            chorus = plain_chorus(X, y, weights)
            return chorus, model_of(chorus).scaling.rows(X)
        scaling = model_of(self.chorus).scaling
        features, position = scaling.columns.split(X, type(self).__name__)
        task = None if position is None else tables.get_column(X, position)
        if task is not None and len(ids := np.unique(tables.read_labels(task, "task id"))) > 1:
            raise ValueError(
                f"Expected the rows of one task, got {len(ids)} task ids, such as "
                f"{ids[:3].tolist()}. Use TaskRegressor for a table of several tasks."
            )
        return self.chorus, scaling.rows(features)

    def _fitted(self) -> Self:
        """Return a snapshot of the fitted estimator."""
        check_is_fitted(self)
        return snapshot(self)
