"""Scorers that bound one model's risk from its training data alone."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.utils.validation import check_is_fitted

from sklearn_meta import bounds
from sklearn_meta._episodes.enclosing import learns_from_rows, steps_of
from sklearn_meta._episodes.row_wise import is_row_wise
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._single_task import machines
from sklearn_meta._single_task.classifier import (
    FORMS,
    ONE_TASK_ASSUMPTIONS,
    bound_in_form,
    error_certificate,
    sparse_kernel_certificate,
)
from sklearn_meta._single_task.sparsify import Expansion
from sklearn_meta._utils.checks import check_count, check_option, check_positive, check_probability
from sklearn_meta._utils.typing import Array, Matrix, Table
from sklearn_meta.bounds._certificate import Certificate, shown

_ROUNDING = 1e-6


def _last_step(estimator: Any, X: Table) -> tuple[Any, Table]:
    """Return the model and its input, if the steps before it learned nothing from the rows."""
    *transformers, model = steps_of(estimator)
    for step in transformers:
        name = type(step).__name__
        if learns_from_rows(step):
            raise ValueError(
                f"The features must be fixed before seeing the data, but the pipeline fits a "
                f"{name} on them. Fit it on other rows and wrap it in FrozenEstimator, or use a "
                "stateless step such as Normalizer."
            )
        if not is_row_wise(step.transform, X):
            raise ValueError(
                f"Each row's features must depend on that row alone, but this {name} transforms "
                "a row differently in the company of others. Use constants fixed in advance."
            )
        X = step.transform(X)
    check_is_fitted(model)
    return model, X


@dataclass(frozen=True, kw_only=True)
class _TrainingSetScorer(Versioned, ABC):
    """A bound computed on the rows that the estimator was fitted on."""

    held_out: ClassVar[bool] = False

    delta: float = 0.05
    n_candidates: int = 1

    def __post_init__(self) -> None:
        check_probability(self.delta)
        check_count(self.n_candidates, "n_candidates")

    def __call__(self, estimator: Any, X: Table, y: Any) -> float:
        """Return minus the bound at ``delta / n_candidates``, not capped."""
        return -self.certify(estimator, X, y, delta=self.delta / self.n_candidates).bound

    def certify(self, estimator: Any, X: Table, y: Any, *, delta: float) -> Certificate:
        """Certify a fitted estimator from its training data.

        Parameters
        ----------
        estimator : estimator
            The fitted model, or a pipeline whose earlier steps are stateless or frozen.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows it was fitted on.
        y : array-like of shape (n_samples,)
            Their labels or targets.
        delta : float
            The probability that the certificate fails. The scorer's own `delta` and
            `n_candidates` play no part.

        Returns
        -------
        Certificate
            The bound and its claim.
        """
        return self._certify(*_last_step(estimator, X), y, check_probability(delta))

    @abstractmethod
    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate: ...


@dataclass(frozen=True, kw_only=True)
class _LuckinessScorer(_TrainingSetScorer):
    form: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_option(self.form, "form", FORMS)


def _read_binary(model: Any, X: Table, y: Any) -> tuple[Expansion, Matrix, Array, float]:
    """Return a classifier's expansion, the rows, their signs and the training error."""
    if not is_classifier(model):
        raise TypeError(
            f"This bound is for a binary classifier; got {type(model).__name__}. For ridge "
            "regression use RidgeStabilityScorer."
        )
    rows = machines.read_rows(X)
    expansion = machines.read_classifier(model, X, rows)
    signs = machines.read_signs(model, y, rows)
    error = float(np.mean(machines.read_signs(model, model.predict(X), rows) != signs))
    return expansion, rows, signs, error


def _compression_losses(model: Any, X: Table, y: Any) -> tuple[Array, Array, float]:
    """Return the compression set, the rebuilt model's 0/1 losses and the training error.

    A row has loss 1 if the rebuilt model is wrong there, or within its allowance of being wrong;
    the fitted model can err nowhere else. That loss is a function of the compression set alone, so
    the bounds apply to it exactly.
    """
    _, rows, signs, error = _read_binary(model, X, y)
    compression = machines.compress(model, X, y)
    doubtful = signs * compression.rebuilt(rows) <= compression.allowance(rows)
    return compression.indices, doubtful, error


class CompressionScorer(_TrainingSetScorer):
    """Score a binary ``SVC`` by :func:`~sklearn_meta.bounds.compression_bound`.

    The fewer the support vectors, the lower the bound. It is usually the tightest for an
    ``SVC``, and costs one more fit, on the support vectors.

    Parameters
    ----------
    delta : float, default=0.05
        The probability that any candidate's bound fails.
    n_candidates : int, default=1
        The number of settings compared.

    Notes
    -----
    A solver stops short of the optimum, so the model is only nearly a function of its support
    vectors. The scorer refits on them, proves that the two models differ by less than half a
    margin, and bounds how often the refit is wrong or within that distance of being wrong.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.svm import SVC
    >>> X, y = make_moons(1000, noise=0.1, random_state=0)
    >>> rows = np.arange(len(y))
    >>> search = GridSearchCV(
    ...     SVC(C=100),
    ...     {"gamma": [0.01, 1, 100]},
    ...     scoring=CompressionScorer(n_candidates=3),
    ...     cv=[(rows, rows)],
    ...     error_score="raise",
    ... ).fit(X, y)
    >>> search.best_params_, bool(-search.best_score_ < 0.1)
    ({'gamma': 1}, True)
    """

    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate:
        kept, doubtful, error = _compression_losses(model, X, y)
        outside = np.delete(doubtful, kept)
        bound = bounds.compression_bound(
            outside.sum() / max(len(outside), 1),
            n_support=len(kept),
            n_samples=len(doubtful),
            delta=delta,
        )
        basis = f"{len(kept)} of its {len(doubtful)} training rows rebuild it"
        return error_certificate(bound, error, delta=delta, method="compression", basis=basis)


class SparsityScorer(_LuckinessScorer):
    """Score a binary ``SVC`` by :func:`~sklearn_meta.bounds.sparsity_bound`.

    It rests on the same refit as :class:`CompressionScorer`, which is usually much tighter. Rows
    within half a margin of the boundary count as training errors.

    Parameters
    ----------
    delta : float, default=0.05
        The probability that any candidate's bound fails.
    n_candidates : int, default=1
        The number of settings compared.
    form : {"auto", "agnostic", "realizable"}, default="auto"
        ``"realizable"`` refuses training errors. ``"auto"`` uses it when there are none, which
        costs half of `delta`.
    """

    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate:
        kept, doubtful, error = _compression_losses(model, X, y)
        if self.form == "realizable" and doubtful.any():
            raise ValueError(
                f"form='realizable' needs a training error of 0, but {doubtful.sum()} rows are "
                "wrong or within half a margin of it. Raise C, or use form='agnostic'."
            )
        formula = partial(bounds.sparsity_bound, n_support=len(kept), n_samples=len(doubtful))
        bound = bound_in_form(formula, float(doubtful.mean()), self.form, delta)
        basis = f"{len(kept)} of its {len(doubtful)} training rows rebuild it"
        return error_certificate(bound, error, delta=delta, method="sparsity", basis=basis)


class SparseKernelScorer(_LuckinessScorer):
    """Score a kernel classifier by :func:`~sklearn_meta.bounds.sparse_kernel_bound`.

    It takes a :class:`~sklearn_meta.SparseKernelClassifier`, ``SVC`` or ``NuSVC``, and counts
    its terms, however they were found.

    Parameters
    ----------
    delta : float, default=0.05
        The probability that any candidate's bound fails.
    n_candidates : int, default=1
        The number of settings compared.
    form : {"auto", "agnostic", "realizable"}, default="auto"
        ``"realizable"`` refuses training errors. ``"auto"`` uses it when there are none, which
        costs half of `delta`.
    """

    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate:
        expansion, _, signs, error = _read_binary(model, X, y)
        if not machines.is_kernel_machine(model):
            raise TypeError(
                "Expected a classifier with dual weights, such as SparseKernelClassifier or SVC; "
                f"got {type(model).__name__}. For a linear one use VCScorer."
            )
        return sparse_kernel_certificate(
            error, n_terms=len(expansion.weights), n_samples=len(signs), form=self.form, delta=delta
        )


class VCScorer(_LuckinessScorer):
    """Score a linear or polynomial classifier by :func:`~sklearn_meta.bounds.vc_bound`.

    It takes any binary classifier with ``coef_``, or a kernel machine with a linear or
    polynomial kernel. The bound holds for the whole class, however the model was fitted.

    Parameters
    ----------
    delta : float, default=0.05
        The probability that any candidate's bound fails.
    n_candidates : int, default=1
        The number of settings compared.
    form : {"auto", "agnostic", "realizable"}, default="auto"
        ``"realizable"`` refuses training errors. ``"auto"`` uses it when there are none, which
        costs half of `delta`.
    """

    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate:
        expansion, rows, _, error = _read_binary(model, X, y)
        kernel, (n_samples, n_features) = expansion.kernel, rows.shape
        if kernel.is_linear:
            dimension = n_features + (expansion.intercept is not None)
        elif not kernel.is_custom and kernel.function == "poly":
            # All monomials up to the degree; or those of just that degree, and the intercept.
            degree = kernel.params["degree"]
            if kernel.params["coef0"]:
                dimension = math.comb(n_features + degree, degree)
            else:
                dimension = math.comb(n_features + degree - 1, degree) + 1
        else:
            raise ValueError(
                f"The VC bound needs a linear or polynomial kernel; kernel={kernel.function!r} has "
                "no known finite VC dimension. Use CompressionScorer or MarginScorer."
            )
        formula = partial(bounds.vc_bound, vc_dimension=dimension, n_samples=n_samples)
        bound = bound_in_form(formula, error, self.form, delta)
        basis = f"its class has VC dimension {dimension}, against {n_samples} rows"
        return error_certificate(bound, error, delta=delta, method="vc", basis=basis)


class MarginScorer(_TrainingSetScorer):
    """Score a linear or kernel classifier by :func:`~sklearn_meta.bounds.margin_bound`.

    The margins are those of :func:`~sklearn_meta.luckiness.normalized_margins`, which absorbs an
    intercept into the weights. The bound holds however the model was fitted.

    Parameters
    ----------
    delta : float, default=0.05
        The probability that any candidate's bound fails.
    n_candidates : int, default=1
        The number of settings compared.
    """

    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate:
        expansion, rows, signs, error = _read_binary(model, X, y)
        margins = np.clip(expansion.margins(rows, signs, absorb_intercept=True), -1, 1)
        basis = f"its median normalised margin on {len(signs)} rows is {np.median(margins):.3g}"
        bound = bounds.margin_bound(margins, delta=delta)
        return error_certificate(bound, error, delta=delta, method="margin", basis=basis)


@dataclass(frozen=True, kw_only=True)
class RidgeStabilityScorer(_TrainingSetScorer):
    """Score ridge regression by :func:`~sklearn_meta.bounds.ridge_risk_bound`.

    It takes ``KernelRidge`` or ``Ridge(fit_intercept=False)``, with ``lam = alpha / n_samples``.
    Targets must lie in [0, 1], and rows must have ``k(x, x) <= 1``. The distance that the solver
    left to the exact solution is paid for in the bound.

    Parameters
    ----------
    delta : float, default=0.05
        The probability that any candidate's bound fails.
    n_candidates : int, default=1
        The number of settings compared.
    clipped : bool, default=False
        Certify the predictions clipped to [0, 1]. The bound is tighter, but scikit-learn does
        not clip them: you must.
    """

    clipped: bool = False

    def _certify(self, model: Any, X: Table, y: Any, delta: float) -> Certificate:
        if not isinstance(model, Ridge | KernelRidge):
            raise TypeError(f"Expected a Ridge or a KernelRidge; got {type(model).__name__}.")
        if getattr(model, "fit_intercept", False):
            raise ValueError(
                "The stability bound does not cover an unpenalised intercept. Set "
                "fit_intercept=False, and add a constant column if you need one."
            )
        alpha = check_positive(model.alpha, "alpha")
        rows = machines.read_rows(X)
        targets = machines.read_targets(y, rows).astype(np.float64)
        if not np.all(np.abs(targets - 0.5) <= 0.5 + _ROUNDING):
            raise ValueError(
                f"Targets must lie in [0, 1]; got values from {targets.min():g} to "
                f"{targets.max():g}. Rescale them with limits known in advance."
            )
        predictions = np.ravel(model.predict(X))
        diagonal, gap = machines.read_ridge(model, rows, targets, alpha)
        if diagonal.max() > 1 + _ROUNDING:
            raise ValueError(
                f"Every row must have k(x, x) <= 1; got {diagonal.max():g}. Divide X by a constant "
                "known in advance, put a Normalizer first, or use the 'rbf' kernel."
            )
        lam = alpha / len(targets)
        predictions = predictions.clip(0, 1) if self.clipped else predictions
        error = float(np.mean((predictions - targets) ** 2))
        largest = 1.0 if self.clipped else bounds.ridge_loss_bound(lam)
        exact = bounds.ridge_risk_bound(
            error, lam=lam, n_samples=len(targets), delta=delta, clipped=self.clipped
        )
        # The solver's inexactness can move both the training error and the risk.
        solver = 2 * gap * (2 * math.sqrt(largest) + gap)
        subject = "this model, clipped to [0, 1]," if self.clipped else "this model"
        return Certificate(
            bound=exact + solver,
            estimate=error,
            loss="squared",
            delta=delta,
            n_tasks=1,
            terms={"training error": error, "stability": exact - error, "solver": solver},
            vacuous=exact + solver >= largest,
            method="stability",
            statement=(
                f"{subject} has a mean squared error on new "
                f"rows of at most {shown(exact + solver)}."
            ),
            notes=(f"Its training error on {len(targets)} rows is {error:.4g}.",),
            assumptions=(
                *ONE_TASK_ASSUMPTIONS,
                "Every possible row has k(x, x) <= 1 and a target in [0, 1].",
            ),
        )
