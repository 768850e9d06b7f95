"""The checked arguments of a Bayesian learner, and every choice that follows from them."""

from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.gaussian_process.kernels import Kernel as GaussianProcessKernel

from sklearn_meta._data.tables import as_keys
from sklearn_meta._features.kernels import Kernel, make_kernel
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._likelihoods.names import LIKELIHOODS
from sklearn_meta._utils.checks import check_count, check_option, check_positive, seed_from
from sklearn_meta._utils.memory import require_cells

_FEWEST_SAMPLES = 100


def _checked_components(value: Any) -> int | str:
    if value is None or (isinstance(value, str) and value != "auto"):
        raise ValueError(
            f"n_components must be 'auto' or a number of landmarks, got {value!r}. A covariance is "
            "learned over finite features; for an exact kernel use MetaRidge."
        )
    if not isinstance(value, str):
        value = check_count(value, "n_components")
        require_cells(16 * value**2, f"n_components={value}", "Lower n_components")
    return value


def _checked_samples(value: Any) -> int | str:
    if isinstance(value, str) and value == "auto":
        return value
    if not isinstance(value, Integral) or int(value) < _FEWEST_SAMPLES:
        raise ValueError(
            f"max_samples must be 'auto' or a whole number of rows from {_FEWEST_SAMPLES}, got "
            f"{value!r}. To use every row, pass their number."
        )
    return int(value)


def _checked_seasons(value: Any) -> tuple[float, ...] | None:
    if isinstance(value, str) and value == "auto":
        return None
    periods: list[Any] = list(value) if np.ndim(value) == 1 else [None]
    if not all(isinstance(each, Real) and 2 <= float(each) < np.inf for each in periods):
        raise ValueError(
            f"seasons must be 'auto' or a list of periods of at least 2 steps, got {value!r}. For "
            "numbered weeks pass [52], and for no seasons []."
        )
    return tuple(map(float, periods))


def _checked_likelihood(params: dict[str, Any]) -> Likelihood:
    """Return it with any column of sizes. For ``"auto"`` it is only a start."""
    if isinstance(name := params["likelihood"], Likelihood):
        return name
    check_option(name, "likelihood", ["auto", *LIKELIHOODS])
    sized = {key: params[key] for key in ("exposure", "trials") if params[key] is not None}
    for key, column in sized.items():
        if not isinstance(column, str | Integral) or isinstance(column, bool):
            raise TypeError(
                f"{key} must be the name or position of one column of X, got "
                f"{type(column).__name__}. Add the values to X, as predict needs them too."
            )
        allowed = [each.tag for each in LIKELIHOODS.values() if each.size_name == key]
        if (name := allowed[0] if name == "auto" else name) not in allowed:
            raise ValueError(
                f"{key}={column!r} needs one of the likelihoods {allowed}, got "
                f"likelihood={name!r}. Choose one of those, or leave {key} unset."
            )
    likelihood = LIKELIHOODS.get(name, GAUSSIAN)
    if likelihood.size_name == "trials" and not sized:
        raise ValueError(
            f"likelihood={name!r} needs the column of trials, got trials=None. Name it, or for "
            "single yes-or-no answers use likelihood='bernoulli'."
        )
    return replace(likelihood, columns=tuple(sized.values())) if sized else likelihood


@dataclass(frozen=True, eq=False)
class Options:
    """The checked parameters of :class:`~sklearn_meta.BayesianMetaRidge`.

    No ``kernel`` means the default features, and no ``varying`` means ``"all"``.
    No ``seasons`` means ``"auto"``.
    With ``shrinkage=0``, ``tol`` is the scaled gradient at convergence (by default 1e-3, or 1e-2
    from 1000 tasks). Otherwise it is the change in log-likelihood per task: 1e-3, or for ``"auto"``
    1e-2, and more for tasks of many rows.
    """

    kernel: Kernel | None
    mean: Any
    shrinkage: Any
    varying: tuple[Any, ...] | None
    max_iter: int
    tol: float | None
    n_jobs: int | None
    seed: int
    likelihood: Likelihood
    is_robust: bool
    learns_kernel: bool
    n_components: int | str
    max_samples: int | str
    is_auto: bool
    seasons: tuple[float, ...] | None

    @classmethod
    def checked(cls, params: dict[str, Any]) -> "Options":
        """Check a learner's parameters."""
        kernel, mean, shrinkage = params["kernel"], params["mean"], params["shrinkage"]
        is_auto = isinstance(kernel, str) and kernel == "auto"
        if is_auto and params["kernel_params"]:
            raise ValueError(
                "kernel='auto' learns its own parameters, got kernel_params="
                f"{params['kernel_params']}. Name a kernel, or leave kernel_params unset."
            )
        is_estimator = hasattr(mean, "__sklearn_tags__") and not isinstance(mean, type)
        if not (is_regressor(mean) if is_estimator else mean in ("auto", "linear")):
            raise ValueError(
                f"mean must be 'auto', 'linear' or a regressor instance, got {mean!r}."
            )
        if not (
            0 <= float(shrinkage) < np.inf if isinstance(shrinkage, Real) else shrinkage == "auto"
        ):
            raise ValueError(
                f"shrinkage must be 'auto' or a finite number >= 0, got {shrinkage!r}."
            )
        varying = params["varying"]
        if varying is None or not all(
            isinstance(key, str | Integral) and not isinstance(key, bool)
            for key in as_keys(varying)
        ):
            raise TypeError(
                "varying must be 'all', or a list of columns' names or positions, got "
                f"{varying!r}. For a random intercept alone, pass []."
            )
        for name in ["robust", "learn_kernel"]:
            if not isinstance(params[name], bool | np.bool_):
                raise TypeError(f"{name} must be True or False, got {params[name]!r}.")
        if params["learn_kernel"] and not isinstance(kernel, GaussianProcessKernel):
            raise ValueError(
                f"learn_kernel=True needs a Gaussian-process kernel, got kernel={kernel!r}. Pass "
                "one such as sklearn.gaussian_process.kernels.RBF(np.ones(n_columns)), or search "
                "the parameters of another as kernel_params__gamma."
            )
        max_iter, tol, most = params["max_iter"], params["tol"], 5000 if shrinkage == 0 else 1000
        return cls(
            None if is_auto else make_kernel(kernel, params["kernel_params"]),
            mean,
            shrinkage,
            None if isinstance(varying, str) and varying == "all" else tuple(as_keys(varying)),
            most if max_iter is None else check_count(max_iter, "max_iter"),
            None if tol is None else check_positive(tol, "tol"),
            params["n_jobs"],
            seed_from(params["random_state"]),
            _checked_likelihood(params),
            bool(params["robust"]),
            bool(params["learn_kernel"]),
            _checked_components(params["n_components"]),
            _checked_samples(params["max_samples"]),
            params["likelihood"] == "auto",
            _checked_seasons(params["seasons"]),
        )

    def require_time(self, has_time: bool) -> None:
        """Refuse seasons that no forecaster would use."""
        if self.seasons and (self.is_linear_form or not has_time):
            raise ValueError(
                f"seasons={list(self.seasons)} is for forecasts, which need a time column and the "
                "default, non-linear form. Name the column with time=, or leave seasons='auto'."
            )

    @property
    def is_linear_form(self) -> bool:
        """Whether the features are just the constant and the columns."""
        return self.kernel is not None and self.kernel.is_linear and self.mean == "linear"

    @property
    def chooses_likelihood(self) -> bool:
        """Whether the targets decide it. The linear form's coefficients keep their scale."""
        return self.is_auto and not (self.is_linear_form or self.likelihood.columns)

    @property
    def is_mixed_model(self) -> bool:
        """Whether this is the classical mixed model, an exact formula that alters no row."""
        return self.is_linear_form and self.shrinkage != "auto"

    @property
    def is_maximum_likelihood(self) -> bool:
        """Whether the covariance is not shrunk at all."""
        return bool(self.shrinkage == 0)

    @property
    def discounts(self) -> bool:
        """Whether outliers are left out."""
        return self.is_robust and not self.is_mixed_model

    @property
    def truncates(self) -> bool:
        """Whether predictions are truncated near the highest past target."""
        return self.likelihood.link_name == "log" and not self.is_mixed_model

    @property
    def clips_columns(self) -> bool:
        """Whether columns are softly clipped, so that a log link cannot predict huge targets."""
        return self.likelihood.link_name == "log" and not self.is_linear_form

    @property
    def merges_copies(self) -> bool:
        """Whether duplicated rows are merged, as they would bias a learned noise variance."""
        return self.likelihood.has_gaussian_noise and not self.is_linear_form

    @property
    def has_sums(self) -> bool:
        """Whether the prior can be fitted to sums over shards. Expectation propagation cannot."""
        is_exact = self.likelihood.has_gaussian_noise or self.is_maximum_likelihood
        return self.is_mixed_model and is_exact

    @property
    def n_folds(self) -> int:
        """The number of folds. Non-linear forms use five, which leaves more tasks for the trees."""
        return 3 if self.is_linear_form else 5

    @property
    def description(self) -> str:
        """The form of the model, in a few words."""
        priors = {"auto": "with a blend of priors", 0: "by maximum likelihood"}
        prior = priors.get(self.shrinkage) or f"with shrinkage {self.shrinkage:g}"
        form, link = "linear" if self.is_linear_form else "non-linear", self.likelihood.link_name
        family = f" ({self.likelihood.tag}, on the {link} scale)" * bool(link)
        return f"{form} mixed model{family}, {prior}"
