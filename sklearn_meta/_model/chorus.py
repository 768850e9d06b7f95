"""What past tasks are distilled into."""

from dataclasses import dataclass
from typing import Any

from sklearn_meta._model.model import Model
from sklearn_meta._model.predictor import Predictor
from sklearn_meta._persistence.saving import FORMAT_VERSION, Versioned
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, Table


@dataclass(frozen=True, eq=False, repr=False)
class Chorus(Versioned):
    """What a learner knows from past tasks: frozen preprocessing, a prior mean and a kernel.

    A new task is ridge regression around the prior mean, under the kernel
    ``(1 - mu) * base kernel + mu * chorus kernel``. A chorus is immutable, and
    :func:`sklearn.base.clone` passes it on as it is, so searches and pipelines never relearn it.
    Get one from a learner's ``chorus_``. Only the members listed here are public.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> MetaRidge().fit(make_linear_environment(n_features=3).sample(50)).chorus_
    Chorus(n_tasks=50, n_features=3, mu=0.5, lam=0.1)
    """

    _model: Model

    def __sklearn_clone__(self) -> "Chorus":
        return self

    def __repr__(self) -> str:
        settings = f"mu={self.mu:g}, lam={self.lam:g}" if self.mu is not None else "bayesian"
        calibrated = f", calibrated_shots={self.calibrated_shots}" if self.calibrated_shots else ""
        if any(left_out := tuple(each.n_left_out for each in self._model.calibrations)):
            calibrated += f", left_out={left_out}"
        if any(each.n_folds for each in self._model.calibrations):
            calibrated += ", cross_fitted=True"
        size = f"n_tasks={self.n_tasks}, n_features={self.n_features}"
        size += f", n_stages={len(self._model.stages)}" * bool(self._model.stages)
        return f"Chorus({size}, {settings}{calibrated})"

    @property
    def mu(self) -> float | None:
        """The ``mu`` it was learned with; ``None`` if it was learned by marginal likelihood."""
        return self._model.prior.mu

    @property
    def lam(self) -> float | None:
        """The ``lam`` it was learned with, or ``None`` likewise."""
        return self._model.prior.lam

    @property
    def n_tasks(self) -> int:
        """The number of past tasks."""
        return self._model.n_tasks

    @property
    def format_version(self) -> int:
        """The version of the format in which this release saves it."""
        return FORMAT_VERSION

    @property
    def n_features(self) -> int:
        """The number of input columns, not counting a task column."""
        return self._model.scaling.columns.count

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The names of those columns, if the past tasks had any."""
        return self._model.scaling.columns.names

    @property
    def coef_names(self) -> tuple[str, ...]:
        """The names of the columns after encoding, to which any ``coef_`` refers."""
        return tuple(self._model.scaling.encoded_names())

    @property
    def target_range(self) -> tuple[float, float] | None:
        """The range to which predictions are clipped."""
        return self._model.scaling.target_range

    @property
    def calibrated_shots(self) -> tuple[int, ...]:
        """The numbers of labelled rows for which intervals are calibrated."""
        return tuple(calibration.n_shots for calibration in self._model.calibrations)

    @property
    def calibration_claim(self) -> str | None:
        """What calibrated intervals claim, and for which tasks; ``None`` if uncalibrated."""
        return "\n".join(calibration.claim for calibration in self._model.calibrations) or None

    @single_threaded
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
        return Predictor(self._model).mean(self._model.select(X))

    @single_threaded
    def kernel(self, A: Table, B: Table | None = None) -> Array:
        """Evaluate the kernel under which a new task is fitted, in standardised units.

        With several components it is the covariance of their mixture, which includes that
        of their means.

        Parameters
        ----------
        A, B : array-like, sparse matrix or data frame
            Raw rows. ``B`` defaults to ``A``.

        Returns
        -------
        ndarray of shape (n_rows_A, n_rows_B)
            The kernel matrix.
        """
        self._model.scaling.likelihood.require_numbers()
        prior, factor = self._model.prior, self._model.prior.kernel_factor()
        left, right = (self._model.matrix(X) for X in (A, A if B is None else B))
        features = [prior.features(prior.basis(rows), factor) for rows in (left, right)]
        matrix, exact = features[0] @ features[1].T, prior.basis.exact
        return matrix if exact is None else matrix + prior.exact_share * exact(left, right)


def model_of(chorus: Any) -> Model:
    """Return a chorus's model. This is a function because a method would be public API."""
    if not isinstance(chorus, Chorus):
        raise TypeError(
            f"chorus must be a Chorus or None, got {type(chorus).__name__}. Pass a fitted "
            "learner's chorus_, or call its make_regressor()."
        )
    return chorus._model
