"""The learner that finds its prior by marginal likelihood."""

import warnings
from functools import partial
from typing import Any, Self

from sklearn.exceptions import ConvergenceWarning

from sklearn_meta._data.measurements import measure_tasks
from sklearn_meta._data.shards import LocalShards
from sklearn_meta._episodes.record import Record
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._learning.evidence.fit import EvidenceFit, fit_by_evidence
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._utils import checks
from sklearn_meta._utils.progress import in_one_step, progress, with_callbacks
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.typing import Array


class BayesianMetaRidge(Learner):
    """Learn the mean, covariance and noise of related tasks by marginal likelihood.

    A task is ``y = features(x) @ w + noise``, with ``w`` drawn from a Gaussian prior that
    maximises the likelihood of the past tasks. By default the features include non-linear ones
    and a pooled tree model, and several priors are combined. There is nothing to tune.

    ``kernel="linear", mean="linear", shrinkage=0`` is the maximum-likelihood linear mixed model,
    with a random intercept and random slopes of full covariance.

    Parameters
    ----------
    kernel : "auto", str, Gaussian-process kernel or callable, default="auto"
        The source of non-linear features: learned ones, none (``"linear"``), or 64 Nystroem
        features of any kernel that :class:`MetaRidge` takes.
    kernel_params : dict, default=None
        Keyword arguments for a named or callable kernel.
    mean : "auto", "linear" or regressor, default="auto"
        A pooled model, cross-fitted by task, whose prediction becomes a feature: the default tree
        model, none, or a clone of the regressor.
    shrinkage : "auto" or float, default="auto"
        How many tasks' worth of weight pulls the covariance towards a diagonal one. ``"auto"``
        combines several priors. A number that the tasks cannot bear gets a warning; with
        non-linear features a diagonal covariance is used instead, and 0 is refused.
    target_range : (float, float), default=None
        The range of every possible target. Predictions are clipped to it, and certificates need it.
    preprocessor : transformer or "passthrough", default=None
        As in :class:`MetaRidge`. More than 512 columns are then reduced to 128 principal ones.
    task : str or int, default=None
        The name or position of a long table's task column.
    max_iter : int, default=None
        The limit on the optimiser's iterations, if not its own.
    tol : float, default=None
        The optimiser's tolerance, if not its own.
    n_jobs : int, default=None
        Workers, through joblib. It changes no result.
    random_state : int, default=None
        Seeds the trees and the landmarks. ``None`` means 0.

    Attributes
    ----------
    chorus_ : Chorus
        What was learned. Its penalty is the noise variance, so it refuses ``mu`` and ``lam``.
    noise_variance_ : float
        In the target's units squared; the weighted mean if there are several priors.
    log_marginal_likelihood_ : float
        The log density of the past targets, in their units. With several priors it is that of the
        single Gaussian from which they were split, and of at most 60,000 rows.
    n_iter_ : int
        The optimiser's iterations. A ``ConvergenceWarning`` says if they did not suffice.
    n_features_in_ : int
        The number of columns seen in ``fit``, a task column included.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn_meta import BayesianMetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> tasks = make_linear_environment(n_features=2, noise=0.5).sample(300)
    >>> mixed = BayesianMetaRidge(kernel="linear", mean="linear", shrinkage=0).fit(tasks)
    >>> mixed.covariance_.shape, round(mixed.noise_variance_**0.5, 1)
    ((3, 3), 0.5)
    """

    def __init__(
        self,
        *,
        kernel: Any = "auto",
        kernel_params: dict[str, Any] | None = None,
        mean: Any = "auto",
        shrinkage: str | float = "auto",
        target_range: tuple[float, float] | None = None,
        preprocessor: Any = None,
        task: str | int | None = None,
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ):
        self.kernel = kernel
        self.kernel_params = kernel_params
        self.mean = mean
        self.shrinkage = shrinkage
        self.target_range = target_range
        self.preprocessor = preprocessor
        self.task = task
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    @with_callbacks
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn the chorus from past tasks, dropping any calibration.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks of any sizes. A table is an array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.

        Returns
        -------
        self
            The fitted learner.
        """
        options, source = Options.checked(dict(vars(self))), self._read_past(X, y, groups)
        with progress(self) as track:
            shards = LocalShards(source, self.n_jobs, track)
            measured = measure_tasks(
                shards,
                preprocessor=self.preprocessor,
                target_range=checks.check_target_range(self.target_range),
                seed=options.seed,
                raw_columns=options.kernel is not None and options.kernel.wants_raw_columns,
            )
            learn = partial(fit_by_evidence, shards, measured, options)
            fit: EvidenceFit = in_one_step(track, "learn the prior", learn)
            if not fit.search.converged:
                warnings.warn(
                    f"BayesianMetaRidge did not converge in {fit.search.n_iter} iterations. Raise "
                    "max_iter or tol.",
                    ConvergenceWarning,
                    stacklevel=3,
                )
            if not fit.noise_is_identified:
                warnings.warn(
                    "The noise is not identified: nearly every row has a coefficient to itself in "
                    "its task, as with one row for each level of a category. noise_variance_ is "
                    "then arbitrary, and intervals for a repeat of a labelled row may be too "
                    "narrow. Add repeats of a tenth of the rows or more.",
                    UserWarning,
                    stacklevel=3,
                )
            model, record = fit.model, Record(Seen.of(source, measured.hashes))
            if source.has_ids and model.past is not None:
                record = record.with_folds(fit.names, model.past.fold_of_task)
            noise = model.prior.by_member("weights") @ model.prior.by_member("noises")
            with updating(self) as draft:
                draft._store(model, record, source.template)
                draft.noise_variance_ = float(model.scaling.y_scale**2 * noise)
                draft.log_marginal_likelihood_ = fit.log_likelihood
                draft.n_iter_ = fit.search.n_iter
        return self

    @property
    def intercept_(self) -> float:
        """The linear form's mean intercept, in the target's units."""
        return float(self._fitted_model().coefficients()[0][0])

    @property
    def coef_(self) -> Array:
        """The linear form's mean slopes (the fixed effects), in the data's units."""
        return self._fitted_model().coefficients()[0][1:]

    @property
    def covariance_(self) -> Array:
        """The linear form's covariance of intercept and slopes over tasks, intercept first."""
        root = self._fitted_model().coefficients()[1]
        return root.T @ root
