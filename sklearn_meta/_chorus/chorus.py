"""What past tasks are distilled into."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._chorus.bases import ApproximatedBasis, Basis
from sklearn_meta._chorus.past import Past
from sklearn_meta._chorus.scaling import Scaling
from sklearn_meta._core.conformal import Calibration
from sklearn_meta._core.frozen import Frozen
from sklearn_meta._core.memory import chunks, gram_cells, working_cells
from sklearn_meta._core.ridge import psd_root
from sklearn_meta._core.saving import FORMAT_VERSION, Versioned
from sklearn_meta._core.sources import require_rows
from sklearn_meta._core.tables import take_rows
from sklearn_meta._core.typing import Array, Rows, Table


@dataclass(frozen=True, eq=False)
class Component(Frozen):
    """A prior mean ``basis @ mean`` and a learned kernel with features ``basis @ factor``.

    It stands for one member for each entry of ``noises``, ``weights`` and ``groups``. Members of
    one group share their total weight in proportion to how well each explains a task's rows. For a
    task of one row, ``one_row_weights`` take the place of ``weights``.
    """

    mean: Array
    factor: Any
    noises: Array
    weights: Array
    one_row_weights: Array
    groups: Array

    @classmethod
    def single(cls, mean: Array, factor: Any, noise: float) -> "Component":
        """Build the only component of a chorus."""
        return cls(mean, factor, np.array([noise]), np.ones(1), np.ones(1), np.zeros(1, dtype=int))


@dataclass(frozen=True, eq=False, repr=False)
class Chorus(Versioned):
    """What a learner knows from past tasks: frozen preprocessing, a prior mean and a kernel.

    A new task is ridge regression around the prior mean, under the kernel
    ``(1 - mu) * base kernel + mu * chorus kernel``. A chorus is immutable, and
    :func:`sklearn.base.clone` passes it on as it is, so searches and pipelines never relearn it.
    Get one from a learner's ``chorus_``. Only the members listed here are public.

    Attributes
    ----------
    mu, lam : float or None
        The settings it was learned with; ``None`` if it was learned by marginal likelihood.
    n_tasks : int
        The number of past tasks.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> MetaRidge().fit(make_linear_environment(n_features=3).sample(50)).chorus_
    Chorus(n_tasks=50, n_features=3, mu=0.5, lam=0.1)
    """

    _scaling: Scaling
    _basis: Basis
    _components: tuple[Component, ...]
    mu: float | None
    lam: float | None
    n_tasks: int
    _calibrations: tuple[Calibration, ...] = ()
    _past: Past | None = None
    _omits_spread: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Steps that were saved behind a learner's transform were fitted on its old features.
        super().__setstate__({"_omits_spread": state["format_version"] == 1} | state)

    def __sklearn_clone__(self) -> "Chorus":
        return self

    def __repr__(self) -> str:
        settings = f"mu={self.mu:g}, lam={self.lam:g}" if self.mu is not None else "bayesian"
        calibrated = f", calibrated_shots={self.calibrated_shots}" if self._calibrations else ""
        if any(left_out := tuple(each.n_left_out for each in self._calibrations)):
            calibrated += f", left_out={left_out}"
        size = f"n_tasks={self.n_tasks}, n_features={self.n_features}"
        return f"Chorus({size}, {settings}{calibrated})"

    @property
    def format_version(self) -> int:
        """The version of the format in which this release saves it."""
        return FORMAT_VERSION

    @property
    def n_features(self) -> int:
        """The number of input columns, not counting a task column."""
        return self._scaling.columns.count

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of those columns, if the past tasks had any."""
        return self._scaling.columns.names

    @property
    def coef_names(self) -> tuple[str, ...]:
        """The names of the columns after encoding, to which any ``coef_`` refers."""
        names = self.feature_names or tuple(f"x{j}" for j in range(self.n_features))
        return tuple(self._scaling.encoder.output_names(names))

    @property
    def target_range(self) -> tuple[float, float] | None:
        """The range to which predictions are clipped."""
        return self._scaling.target_range

    @property
    def calibrated_shots(self) -> tuple[int, ...]:
        """The numbers of labelled rows for which intervals are conformal."""
        return tuple(calibration.n_shots for calibration in self._calibrations)

    @property
    def calibration_claim(self) -> str | None:
        """What conformal intervals guarantee, and for which tasks; ``None`` if uncalibrated."""
        return "\n".join(calibration.claim for calibration in self._calibrations) or None

    def prior_mean(self, X: Table) -> Array:
        """Predict for a task of which nothing is known.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Predictions in the target's units.
        """
        return self._scaling.restore(self._combine(X, self._average_mean()))

    def kernel(self, A: Table, B: Table | None = None) -> Array:
        """Evaluate the kernel under which a new task is fitted, in standardised units.

        With several components it is the covariance of their mixture, which includes the spread
        between their means.

        Parameters
        ----------
        A, B : array-like, sparse matrix or data frame
            Raw rows. ``B`` defaults to ``A``.

        Returns
        -------
        ndarray of shape (n_rows_A, n_rows_B)
            The kernel matrix.
        """
        left, right = (self._scaling.rows(self._select(X)) for X in (A, A if B is None else B))
        factor = self._average_factor()
        features = [self._features(self._basis(rows), factor, self.mu) for rows in (left, right)]
        matrix = features[0] @ features[1].T
        if self._basis.exact is not None and self.mu is not None:
            matrix += (1 - self.mu) * self._basis.exact(left, right)
        return matrix

    def _without(self, fold: int) -> "Chorus":
        """Return the chorus that was learned without one fold of the past tasks."""
        assert self._past is not None
        basis, components = self._past.without[fold]
        return replace(self, _basis=basis, _components=components, _past=None)

    def _for_task_of(self, n_rows: int) -> "Chorus":
        """Return this chorus, or an approximation of it if that is both needed and allowed."""
        base = self._basis.stand_in() if gram_cells(n_rows) > working_cells() else None
        if base is None:
            return self
        (part,) = self._components
        factor = sparse.vstack([sparse.csr_array((base.width, part.factor.shape[1])), part.factor])
        part = replace(part, mean=np.pad(part.mean, (base.width, 0)), factor=factor.tocsr())
        return replace(self, _basis=ApproximatedBasis(base, self._basis), _components=(part,))

    def _select(self, X: Table, owner: str = "Chorus") -> Table:
        X = self._scaling.columns.split(X, owner)[0]
        require_rows(X)
        return X

    def _map(self, X: Table, function: Callable[[Rows], Array], owner: str = "Chorus") -> Array:
        """Apply a function to raw rows, standardised a bounded number at a time."""
        X, standardiser = self._select(X, owner), self._scaling.standardiser
        width = self._basis.width + (0 if standardiser.is_sparse else len(standardiser.center))

        def apply(part: slice) -> Array:
            rows = take_rows(X, part) if part.start or part.stop < X.shape[0] else X
            return function(self._scaling.rows(rows, lambda row: f"row {part.start + row}"))

        return np.concatenate([apply(part) for part in chunks(X.shape[0], width)])

    def _features(self, design: Array, factor: Any, mu: float | None) -> Array:
        """Return the finite features of the kernel, from the basis's values at some rows."""
        learned = design @ factor
        if mu is None:
            return learned
        learned *= mu**0.5
        return np.concatenate([(1 - mu) ** 0.5 * design[:, : self._basis.n_base], learned], axis=1)

    def _average_mean(self) -> Array:
        return np.sum([part.weights.sum() * part.mean for part in self._components], axis=0)

    def _joined_factors(self) -> Array:
        """Return a root of the mixture's covariance, within components and between them."""
        mean = self._average_mean()
        return np.hstack(
            [
                part.weights.sum() ** 0.5 * np.column_stack([part.factor, part.mean - mean])
                for part in self._components
            ]
        )

    def _average_factor(self) -> Any:
        if len(self._components) == 1:
            return self._components[0].factor
        if self._omits_spread:
            joined = np.hstack([p.weights.sum() ** 0.5 * p.factor for p in self._components])
        else:
            joined = self._joined_factors()
        return psd_root(joined @ joined.T)

    def _combine(self, X: Table, weights: Any, owner: str = "Chorus") -> Array:
        """Evaluate combinations of the basis at raw rows."""
        return self._map(X, lambda rows: self._basis(rows) @ weights, owner)

    def _all_features(self, rows: Rows) -> Array:
        exact = (1 - (self.mu or 0)) ** 0.5 * self._basis.exact_features(rows)
        finite = self._features(self._basis(rows), self._average_factor(), self.mu)
        return np.hstack([exact, finite])
