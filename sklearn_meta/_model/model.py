"""The contents of a chorus. The package works with ``Model``; users see only ``Chorus``."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data.sources import require_rows
from sklearn_meta._data.tables import take_rows
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.out_of_fold import OutOfFold
from sklearn_meta._model.priors import Prior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array, Matrix, Table
from sklearn_meta._utils.warning import quietly


class Model(Frozen, tag="model"):
    """A prior, the scaling of tables to its units, calibrations and out-of-fold models.

    With ``stages``, pairs of a weight and a model, the predicted mean is their weighted average, in
    which this model has ``own_weight``. Everything else comes from this model. A stage may give
    the probability of just one class, so probabilities are then divided by their sum.
    """

    scaling: Scaling
    prior: Prior
    n_tasks: int
    calibrations: tuple[Calibration, ...] = ()
    past: OutOfFold | None = None
    stages: tuple[tuple[float, "Model"], ...] = ()
    own_weight: float = 0.0

    def averaged(self, own: Array, of_stages: Iterable[Array]) -> Array:
        """Return the average of the stages' expectations, or with no stages the model's ``own``.

        The stages give no warnings, since computing ``own`` has given them already.
        """
        if not self.stages:
            return own
        with quietly():
            weighted = (w * each for (w, _), each in zip(self.stages, of_stages, strict=True))
            total = sum(weighted, self.own_weight * own)
        has_labels = self.scaling.likelihood.labels is not None
        return total / total.sum(axis=0) if has_labels else self.scaling.clip(total)

    @cached_property
    def without_folds(self) -> tuple["Model", ...]:
        """The out-of-fold models, one for each fold of the past tasks; empty if there are none."""
        return tuple(
            replace(self, prior=replace(self.prior, basis=b, components=c), past=None, stages=())
            for b, c in (() if self.past is None else self.past.without)
        )

    def select(self, X: Table, owner: str = "Chorus") -> Table:
        """Check a user's table, and return its features. Errors name the ``owner``."""
        X = self.scaling.columns.split(X, owner)[0]
        require_rows(X, needs_columns=False)
        return X

    def matrix(self, X: Table, owner: str = "Chorus") -> Matrix:
        """Return a user's table as standardised rows."""
        return self.scaling.matrix(self.select(X, owner))

    def map(self, X: Table, function: Callable[[Matrix], Array], owner: str = "Chorus") -> Array:
        """Apply a function to a user's table, standardised a bounded number of rows at a time."""
        return self.map_selected(self.select(X, owner), function)

    def map_selected(self, X: Table, function: Callable[[Matrix], Array]) -> Array:
        """Apply a function to checked features, standardised a bounded number of rows at a time."""
        standardiser = self.scaling.standardiser
        width = self.prior.basis.width + (0 if standardiser.is_sparse else len(standardiser.center))

        def apply(part: slice) -> Array:
            rows = take_rows(X, part) if part.start or part.stop < X.shape[0] else X
            return function(self.scaling.matrix(rows, lambda row: f"row {part.start + row}"))

        return np.concatenate([apply(part) for part in chunks(X.shape[0], width)])

    def combine(self, X: Table, weights: Any, owner: str = "Chorus") -> Array:
        """Evaluate combinations of the basis on a user's table."""
        self.scaling.likelihood.require_numbers()
        return self.map(X, lambda rows: self.prior.basis(rows) @ weights, owner)

    def features(self, rows: Matrix) -> Array:
        """Return features for the whole kernel, approximating an exact base kernel."""
        self.scaling.likelihood.require_numbers()
        prior = self.prior
        exact = prior.exact_share**0.5 * prior.basis.exact_features(rows)
        return np.hstack([exact, prior.features(prior.basis(rows), prior.kernel_factor())])

    @property
    def n_features(self) -> int:
        """The width of :meth:`features`."""
        prior = self.prior
        finite = prior.features(np.zeros((1, prior.basis.width)), prior.kernel_factor())
        return (
            prior.basis.count_exact_features(len(self.scaling.standardiser.center))
            + finite.shape[1]
        )

    def probes(self) -> Matrix:
        """Return the rows whose predictions determine ``coef_``; raise unless it is linear."""
        if self.own_weight:
            raise AttributeError(
                f"coef_ and intercept_ do not exist under likelihood="
                f"{self.scaling.likelihood.tag!r}, which has a model for each class. Fit one class "
                "against the rest with likelihood='bernoulli'."
            )
        if self.stages:
            raise AttributeError(
                "coef_ and intercept_ do not exist for an average of clipped stages. Use those of "
                "the CertifiedLearner's meta_, the fit on all tasks."
            )
        if not self.prior.basis.is_linear:
            raise AttributeError(
                "coef_ and intercept_ exist only for a linear model: kernel='linear' with no "
                "primer (for BayesianMetaRidge, mean='linear' too)."
            )
        return self.scaling.probes()

    def to_data_units(self) -> Array:
        """Return the intercept and slopes of each of a linear basis's functions."""
        intercepts, slopes = self.scaling.affine(self.prior.basis(self.probes()).T)
        return np.column_stack([intercepts - self.scaling.y_center, slopes])

    def coefficients(self) -> tuple[Array, Array]:
        """Return the mean of a task's intercept and slopes, and a factor of their covariance."""
        to_data = self.to_data_units()
        center = self.prior.average_mean() @ to_data
        center[0] += self.scaling.y_center
        return center, self.prior.joined_factors().T @ to_data
