"""The learner that finds its prior by marginal likelihood."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sklearn_meta._dask.shards import DaskShards
from sklearn_meta._episodes.record import Record
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.summary import Summary, summarise
from sklearn_meta._learning.evidence.explanation import Explanation
from sklearn_meta._learning.evidence.fit import fit_by_evidence
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.past import Past
from sklearn_meta._model.model import Model
from sklearn_meta._utils import checks
from sklearn_meta._utils.progress import progress, with_callbacks
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, ColumnKeys
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning


class BayesianMetaRidge(Learner):
    """Learn the mean, covariance and noise of related tasks by marginal likelihood.

    A task is ``y = features(x) @ w + noise``, with ``w`` drawn from a Gaussian prior that
    maximises the likelihood of the past tasks. By default the features include non-linear ones
    and a pooled tree model. Held-out past tasks then weigh that model against a plain one, and
    correct its totals and intervals. There is nothing to tune.

    ``kernel="linear", mean="linear", shrinkage=0`` is the maximum-likelihood linear mixed model,
    with a random intercept, and random slopes of full covariance for the ``varying`` columns.

    Parameters
    ----------
    likelihood : str, default="auto"
        The kind of target: any number (``"gaussian"``), labels that all tasks share
        (``"bernoulli"``, ``"ordinal"``, ``"categorical"``), successes (``"binomial"``), counts
        (``"poisson"``, ``"negative_binomial"``), positive amounts (``"lognormal"``, ``"gamma"``) or
        amounts with zeros (``"tweedie"``). ``"auto"`` goes by the targets: see
        :doc:`/other_targets`. Predictions are means in the target's units, while coefficients and
        variances are on the logit or log scale.
    exposure : str or int, default=None
        For counts and amounts, the name or position of a column to which the mean is proportional,
        such as time at risk. It is no feature, and is needed again to predict.
    trials : str or int, default=None
        For ``"binomial"``, the name or position of the column of trials, of which ``y`` counts the
        successes. It is no feature, and is needed again to predict.
    robust : bool, default=True
        Whether to warn of labels that cannot be right and leave them out, and to give less weight
        to doubtful ones. The mixed model, which is the linear form with a number as ``shrinkage``,
        only warns. See :doc:`/whole_table`.
    kernel : "auto", str, Gaussian-process kernel or callable, default="auto"
        The source of non-linear features: learned ones, none (``"linear"``), or Nystroem
        features of any kernel that :class:`MetaRidge` takes. If you wrote the kernel, all other
        features see the rows only through it. See :doc:`/pipelines`.
    kernel_params : dict, default=None
        Keyword arguments for a named or callable kernel. Search one as ``kernel_params__gamma``.
    learn_kernel : bool, default=False
        Whether to set a Gaussian-process kernel's free parameters, within their bounds, to those
        under which the past tasks are most likely. A sample of up to 3,000 rows is used, and a
        bound that holds a parameter back gets a warning. If a period fits more than 60 times into
        the rows' range, start close to it.
    n_components : int or "auto", default="auto"
        The number of Nystroem landmarks. ``"auto"`` takes from 64 to 256, as the kernel needs, and
        warns if those do not suffice. Under ``kernel="auto"`` it takes 48.
    mean : "auto", "linear" or regressor, default="auto"
        A pooled model, cross-fitted by task, whose prediction becomes a feature: the default tree
        model, none, or a clone of the regressor.
    shrinkage : "auto" or float, default="auto"
        How many tasks' worth of weight pulls the covariance towards a diagonal one. ``"auto"``
        combines several priors. 0 is maximum likelihood, which does not shrink the shared slopes
        either, and takes at most 512 columns. A number so small that the fit overfits gets a
        warning. With non-linear features a diagonal covariance is then used, and 0 is refused.
    varying : "all" or list of str or int, default="all"
        The columns along which tasks may differ, by name or position in ``X``; ``[]`` leaves a
        random intercept. Other columns have the same effect in every task. ``"all"`` leaves out
        the columns that are constant within every task, which describe the task itself. A name
        may also be one of ``chorus_.coef_names``, and with a ``preprocessor`` it must be.
    target_range : (float, float), default=None
        The range of every possible target, to which predictions are clipped. An end may be
        ``None``, but a bound on the mean error needs both.
    preprocessor : transformer, list of transformers or "passthrough", default=None
        As in :class:`MetaRidge`. An output of over 256 columns is narrowed: see :doc:`/method`.
    task : str, int or list of them, default=None
        The name or position of a long table's task column, or of several that make up the id.
    time : str, int or None, default="auto"
        The name or position of a column of numbers or dates that orders a task's rows. ``"auto"``
        takes the one column of dates that varies within tasks, if there is exactly one. It stays a
        feature. Scores, calibrations and certificates then use a task's first rows.
        The default form also learns to forecast: see :doc:`/forecasts`.
    seasons : "auto" or list of float, default="auto"
        The lengths of the cycles that forecasts follow, in steps of ``time``, such as ``[52]`` for
        numbered weeks. ``"auto"`` finds the day, week, month and year in dates only.
    max_samples : int or "auto", default="auto"
        The most past rows to learn from, spread evenly over the tasks. ``"auto"`` takes 120,000, or
        half of them up to about 500,000; the linear form takes 60,000, or with a number as
        ``shrinkage`` fits all rows in any case. The encoding of the columns is learned from all
        rows, and rows of rare levels are added to the sample.
    max_iter : int, default=None
        The limit on the optimiser's iterations, if not its own.
    tol : float, default=None
        The optimiser's tolerance, if not its own.
    n_jobs : int, default=None
        The cores that grow the trees and read a large table, as in joblib. It changes no result.
    random_state : int, default=None
        Seeds the folds, the trees and the landmarks. ``None`` means 0.

    Attributes
    ----------
    chorus_ : Chorus
        What was learned. Its penalty is the noise variance, so it refuses ``mu`` and ``lam``.
    likelihood_ : str
        The likelihood that was named, or that ``"auto"`` chose.
    time_ : str, int or None
        The time column that was named, or that ``"auto"`` found.
    kernel_ : str, Gaussian-process kernel or callable
        The kernel as it was fitted, with any learned parameters. Beside the same
        ``kernel_params``, it can be another's ``kernel``.
    n_components_ : int or None
        The number of landmarks; ``None`` for the linear kernel, which is exact.
    noise_variance_ : float
        In the target's units squared; the weighted mean if there are several priors. Under another
        likelihood it is on the link's scale, and except for ``"lognormal"`` only stands for it.
    discounted_rows_ : ndarray of shape (n_discounted,)
        The positions of the past rows that were left out as outliers; a list's are counted through.
    log_marginal_likelihood_ : float
        The log density of the past targets, in their units. With several priors it is that of the
        single Gaussian from which they were split, and of the sampled rows. Unless the noise is
        Gaussian it is an approximation: Laplace's if ``shrinkage=0``. For ``"categorical"`` it is
        the sum over each class's own model.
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

    _explanation: Explanation
    _form: str
    _takes_dask = True

    def __init__(
        self,
        *,
        likelihood: str = "auto",
        exposure: str | int | None = None,
        trials: str | int | None = None,
        robust: bool = True,
        kernel: Any = "auto",
        kernel_params: dict[str, Any] | None = None,
        learn_kernel: bool = False,
        n_components: int | str = "auto",
        mean: Any = "auto",
        shrinkage: str | float = "auto",
        varying: ColumnKeys = "all",
        target_range: tuple[float, float] | None = None,
        preprocessor: Any = None,
        task: ColumnKeys | None = None,
        time: str | int | None = "auto",
        seasons: Any = "auto",
        max_samples: int | str = "auto",
        max_iter: int | None = None,
        tol: float | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ):
        self.likelihood = likelihood
        self.exposure = exposure
        self.trials = trials
        self.robust = robust
        self.kernel = kernel
        self.kernel_params = kernel_params
        self.learn_kernel = learn_kernel
        self.n_components = n_components
        self.mean = mean
        self.shrinkage = shrinkage
        self.varying = varying
        self.target_range = target_range
        self.preprocessor = preprocessor
        self.task = task
        self.time = time
        self.seasons = seasons
        self.max_samples = max_samples
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.random_state = random_state

    @with_callbacks
    @single_threaded
    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the chorus from past tasks, dropping any calibration.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks of any sizes. A table is an array, a sparse matrix, or a data frame, which may be
            Dask's: see :doc:`/serving`.
        y : array-like of shape (n_samples,), default=None
            A long table's targets or labels. This and ``sample_weight`` may each be the name of a
            column of a data frame, and with Dask must be that or a series.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative weights, whose scale does not matter; but in the linear form a weight of ``k``
            counts a row ``k`` times. For a list, one array for each task. A regressor passed as
            ``mean`` must take weights, and a ``preprocessor`` may be fitted without them. See
            :doc:`/whole_table`.

        Returns
        -------
        self
            The fitted learner.
        """
        options = Options.checked(self.get_params(deep=False))
        limits = checks.check_target_range(self.target_range)
        given = self._read_shards(X, y, groups, sample_weight)
        given = given.in_one_if_small() if isinstance(given, DaskShards) else given
        given = self._with_readings(given)
        settings = {"preprocessor": self.preprocessor, "target_range": limits, "time": self.time}
        with progress(self) as track:
            past, *others = Past.of(given, options, track, **settings)
            shards, discounted, source = past.used.shards, past.used.discounted, past.given.source
            measured, options = past.measured, past.options
            options.require_time(measured.scaling.clock is not None)
            fit = fit_by_evidence(past, *others)
            if not fit.search.converged:
                warn(
                    f"BayesianMetaRidge did not converge in {fit.search.n_iter} iterations. Raise "
                    "max_iter or tol, or use shrinkage='auto'.",
                    ConvergenceWarning,
                )
            if not fit.noise_is_identified:
                warn(
                    "The noise is not identified: nearly every row has a coefficient to itself in "
                    "its task, as with one row for each level of a category. noise_variance_ is "
                    "then arbitrary, and intervals for a repeat of a labelled row may be too "
                    "narrow. Add repeats of a tenth of the rows or more.",
                    FitWarning,
                )
            model, record = fit.model, Record(is_lost=True)
            if source is not None:
                record = Record.of(source, limits, None if len(discounted) else measured.hashes)
            if (source is None or source.has_ids) and model.past is not None:
                record = record.with_folds(fit.raw.names, model.past.fold_of_task)
            with updating(self) as draft:
                draft._store(model, record, shards.template)
                draft.noise_variance_ = fit.noise_variance
                draft.discounted_rows_ = discounted
                draft.log_marginal_likelihood_ = fit.log_likelihood
                draft.n_iter_ = fit.search.n_iter
                draft._explanation, draft._form = fit.explanation, options.description
        return self

    @property
    def likelihood_(self) -> str:
        """The likelihood that was used: the one named, or the one that ``"auto"`` chose."""
        return self._fitted_model().scaling.likelihood.tag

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
        """The linear form's covariance of intercept and slopes over tasks, intercept first.

        The row and column of a slope that does not vary are zero.
        """
        factor = self._fitted_model().coefficients()[1]
        return factor.T @ factor

    def _of_likelihood(self, name: str, which: str) -> Any:
        likelihood = self._fitted_model().scaling.likelihood
        if (value := getattr(likelihood, name, None)) is None:
            raise AttributeError(f"Only {which}, but the learner's is {likelihood.tag!r}.")
        return value

    @property
    def classes_(self) -> Array:
        """The labels, sorted, under a likelihood for classes."""
        return np.sort(self._of_likelihood("labels", "a likelihood for classes has classes_"))

    @property
    def dispersion_(self) -> float:
        """The ``a`` in the variance of a target whose mean is ``m``.

        That is ``m + a * m ** 2`` for counts, ``a * m ** 2`` for ``"gamma"`` and ``a * m **
        power_`` for ``"tweedie"``. For ``"binomial"`` it is the variance of a row's own log-odds.
        """
        which = "likelihoods for successes, counts, 'gamma' and 'tweedie' have dispersion_"
        return float(self._of_likelihood("dispersion", which))

    @property
    def power_(self) -> float:
        """Under ``"tweedie"``, the power of the mean in the variance, between 1 and 2."""
        return float(self._of_likelihood("power", "likelihood='tweedie' has power_"))

    def _explained(self) -> tuple[Model, Explanation]:
        state = snapshot(self)
        model = state._fitted_model()
        if not hasattr(state, "_explanation"):
            raise AttributeError(
                "Standard errors, importances and summaries are measured in fit, but this learner "
                "was saved by a release that did not. Fit it again."
            )
        return model, state._explanation

    @property
    def intercept_std_error_(self) -> float:
        """The standard error of ``intercept_``."""
        model, explanation = self._explained()
        return float(explanation.std_errors(model)[0])

    @property
    def coef_std_error_(self) -> Array:
        """The standard errors of ``coef_``. As in lmer, they take the covariance as known.

        They allow for the random effects of nested and crossed categories and id columns.
        Unless ``shrinkage=0``, the slopes are shrunk; these are the errors of unshrunk ones.
        Among over 256 columns, they then leave out the error of the trend that all tasks share.
        """
        model, explanation = self._explained()
        return explanation.std_errors(model)[1:]

    @property
    def feature_importances_(self) -> Array:
        """Each column's share in the variation of a task's predictions; they add up to one.

        It is the mean squared change when that column is shuffled, over past rows and tasks. There
        is one for each of ``feature_names_in_``, and that of a task column is zero. Related
        columns share their importance, and among over 256 columns only linear effects count.
        """
        model, explanation = self._explained()
        if explanation.importances is None:
            raise AttributeError(
                "Importances come from shuffling each column of X, but the preprocessor or mean "
                "refused such rows, or has over 512 columns as its input. Transform X beforehand."
            )
        columns = model.scaling.columns
        shares = np.zeros(columns.table_width)
        shares[columns.positions] = explanation.importances
        return shares

    @single_threaded
    def summary(self) -> Summary:
        """Describe what was learned, for a terminal or a notebook.

        Returns
        -------
        Summary
            The data used, the variance components and the share of variance between tasks; and a
            linear form's effects with their standard errors, or else the most important columns.
        """
        state = snapshot(self)
        fit = state._explained()
        return summarise(*fit, state._form, state.noise_variance_, state.log_marginal_likelihood_)
