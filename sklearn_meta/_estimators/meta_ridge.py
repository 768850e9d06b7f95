"""Maurer's CP-Regression."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

from sklearn.base import clone

from sklearn_meta._data.hashes import fingerprints
from sklearn_meta._data.sources import Source, stacked
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.limits import count_at_limits
from sklearn_meta._episodes.record import Record
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._features.kernels import make_kernel
from sklearn_meta._learning.prototypes.fit import PrototypeFit
from sklearn_meta._learning.prototypes.setup import Settings, fit_setup
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils import checks
from sklearn_meta._utils.progress import Tracker, progress, untracked, with_callbacks
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, ColumnKeys, Table


class PrototypeLearner(Learner):
    """A learner whose chorus is made of one prototype for each past task."""

    _prototype_fit: PrototypeFit

    def _checked_settings(self) -> Settings:
        checks.check_option(self.scaling, "scaling", ["auto", "fixed"])
        fixed, n_components = self.scaling == "fixed", self.n_components
        if isinstance(n_components, str):
            checks.check_option(n_components, "n_components", ["auto"])
        elif n_components is not None:
            n_components = checks.check_count(n_components, "n_components")
        if fixed and (isinstance(n_components, int) or self.primer is not None):
            name = "n_components" if self.primer is None else "primer"
            raise ValueError(
                f"scaling='fixed' is Maurer's algorithm exactly, so it cannot be combined with "
                f"{name}={getattr(self, name)!r}. Use scaling='auto', or leave {name} unset."
            )
        if self.kappa is not None and not fixed:
            raise ValueError(
                f"kappa={self.kappa!r} cannot be combined with scaling='auto', which sets the "
                "chorus's size from the data. Use scaling='fixed', or leave kappa unset."
            )
        target_range = checks.check_target_range(self.target_range)
        if fixed and target_range is not None and not checks.is_bounded(target_range):
            raise ValueError(
                "scaling='fixed' maps target_range onto [0, 1], so it needs both ends, got "
                f"{self.target_range!r}. Give both, or use scaling='auto'."
            )
        if self.primer is not None and not hasattr(self.primer, "predict"):
            raise TypeError(f"primer must be None or a regressor, got {self.primer!r}.")
        return Settings(
            kernel=make_kernel(self.kernel, self.kernel_params),
            fixed=fixed,
            kappa=None if self.kappa is None else checks.check_positive(self.kappa, "kappa"),
            primer=clone(self.primer, safe=False),
            target_range=target_range,
            n_components=n_components,
            preprocessor=self.preprocessor,
            n_jobs=self.n_jobs,
            seed=checks.seed_from(self.random_state),
            time=self.time,
        )

    def _learn(
        self, shards: Shards, source: Source | None, settings: Settings, **chosen: float
    ) -> None:
        setup, hashes = fit_setup(shards, settings)
        limits = setup.scaling.target_range
        record = Record(is_lost=True) if source is None else Record.of(source, limits, hashes)
        fit = PrototypeFit.of(shards, setup, chosen.pop("prototype_lam"))
        self._keep(fit, record, shards.template, **chosen)

    def _keep(
        self, fit: PrototypeFit, record: Record, template: Table, mu: float, lam: float
    ) -> None:
        with updating(self) as draft:
            draft._store(fit.model(mu, lam), record, template)
            draft._prototype_fit = fit

    @property
    def _flatters_its_tasks(self) -> bool:
        return self._prototype_fit.flatters_its_tasks

    def _cross_fit(self, past: Source) -> None:
        self.chorus_: Chorus = Chorus(self._prototype_fit.with_past(model_of(self.chorus_), past))

    @single_threaded
    def prototype_outputs(self, X: Any) -> Array:
        """Evaluate each past task's prototype: what it adds to the prior mean.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or list of (X, y)
            Raw rows, with or without the task column. A list of tasks is stacked.

        Returns
        -------
        ndarray of shape (n_samples, n_tasks)
            In the target's units. Tasks come in the order of their list, or in ascending order of
            id, with those from later calls of ``partial_fit`` after them.
        """
        state = snapshot(self)
        model, weights = state._fitted_model(), state._prototype_fit.prototypes.weights
        if weights is None:
            raise ValueError(
                "prototype_outputs needs each task's prototype, but a fit on a Dask DataFrame "
                "keeps nothing per task. Use chorus_features, or fit in memory."
            )
        return model.scaling.y_scale * model.combine(stacked(X), weights.T, type(self).__name__)


def fitted_settings(learner: PrototypeLearner) -> Settings:
    """Return the arguments that a learner was fitted with, whatever has been set since."""
    return learner._prototype_fit.setup.settings


def _gathered(given: Shards, track: Tracker) -> Shards:
    # Integer weights may become repeated rows in memory, but always stay weights on Dask.
    return (given.then(Source.repeated) if given.is_local else given).gathered(track)


def _refuse_repeats(seen: Seen, tasks: Tasks, ids: Array | None) -> None:
    is_known = seen.known_content(tasks) if ids is None else seen.has_ids(ids)
    if is_known.any():
        raise ValueError(
            f"partial_fit adds new tasks, but the learner has already seen {is_known.sum()} of "
            f"these {len(tasks)}, such as {tasks.names[is_known][:3].tolist()}. To add rows to a "
            "past task, call fit on all tasks, or use TaskRegressor.partial_fit. If they are other "
            "tasks, give them other ids."
        )


def _refuse_repeated_ids(seen: Seen, tasks: Tasks) -> tuple[int]:
    _refuse_repeats(seen, tasks, tasks.names)
    return (0,)


class MetaRidge(PrototypeLearner):
    """Learn from past tasks the kernel under which to fit a new one (CP-Regression).

    Each past task is fitted alone, giving a prototype ``h``. A new task is ridge regression under
    ``(1 - mu) * k(x, x') + mu * c * mean(h(x) * h(x'))``, where ``scaling`` sets ``c``.

    Parameters
    ----------
    kernel : str, Gaussian-process kernel or callable, default="linear"
        The base kernel: ``"linear"``, ``"rbf"``, ``"laplacian"``, ``"poly"``, ``"cosine"``,
        ``"chi2"``, an object from :mod:`sklearn.gaussian_process.kernels`, ``k(A, B)``
        returning a matrix, or :class:`~sklearn_meta.kernels.Precomputed`. It must be positive
        semi-definite. With ``requires_vector_input=False`` it gets strings or other objects, and
        otherwise float64 arrays, or CSR ones if ``X`` is sparse with over 1,024 columns. Leave out
        a ``WhiteKernel``, since the penalty stands for the noise.
    kernel_params : dict, default=None
        Keyword arguments for a named or callable kernel. The defaults are scikit-learn's. Search
        one as ``kernel_params__gamma``.
    mu : float in [0, 1], default=0.5
        The chorus's share of the kernel.
    lam : float, default=0.1
        A new task's penalty per row: scikit-learn's ``alpha`` is ``lam * n_samples``.
    prototype_lam : float, default=0.1
        The same for the prototypes.
    primer : regressor, default=None
        Fitted to each past task's residuals from the prior mean, in place of ridge. It needs
        numeric columns, and so cannot go with a kernel on objects or a precomputed one.
    scaling : {"auto", "fixed"}, default="auto"
        ``"auto"`` works on raw data. It standardises, gives each task an intercept, learns a prior
        mean, and brings both kernels to a mean diagonal of one. ``"fixed"`` is Maurer's algorithm
        exactly, as stability bounds need: none of those steps, ``c = 1 / kappa**2``, and
        ``k(x, x) <= 1`` required.
    kappa : float, default=None
        With ``scaling="fixed"``, the norm to which prototypes are clipped. ``None`` means
        ``prototype_lam ** -0.5``, which no prototype exceeds on targets in [0, 1].
    target_range : (float, float), default=None
        The range of every possible target, to which predictions are clipped. An end may be
        ``None``, but a bound on the mean error needs both, and so does ``scaling="fixed"``.
    n_components : int, "auto" or None, default="auto"
        The size of a Nystroem approximation; ``None`` is exact. ``"auto"`` is exact up to 2,000
        past rows, or with ``scaling="fixed"``, and otherwise takes from 64 to 1,024 landmarks, as
        the kernel needs and the number of rows allows; it warns if those do not suffice. A linear
        kernel is approximated only if this is an integer and there are more than 1,024 columns.
    preprocessor : transformer, list of transformers or "passthrough", default=None
        Fitted once on all past rows and frozen in the chorus. It replaces the default, which
        encodes gaps, dates and categories (see :doc:`/columns`) and standardises all columns
        (except for ``"chi2"``, object and callable kernels). A list is applied in turn before the
        default, as the steps of a pipeline would be. Coefficients refer to the output's columns.
        For a named non-linear kernel on over 20 columns, the default does not magnify those that
        are nearly always zero, as plain standardising would.
    task : str, int or list of them, default=None
        The name or position of a long table's task column, or of several that make up the id.
    time : str, int or None, default="auto"
        The name or position of a column of numbers or dates that orders a task's rows. ``"auto"``
        takes the one column of dates that varies within tasks, if there is exactly one. It stays a
        feature. Scores, calibrations and certificates then use a task's first rows.
    n_jobs : int, default=None
        Workers, through joblib. It changes no result.
    random_state : int, default=None
        Seeds the landmarks, and an unseeded primer or preprocessor. ``None`` means 0.

    Attributes
    ----------
    chorus_ : Chorus
        What was learned.
    time_ : str, int or None
        The time column that was named, or that ``"auto"`` found.
    kernel_ : str, Gaussian-process kernel or callable
        The kernel as it was fitted.
    n_components_ : int or None
        The number of landmarks; ``None`` if the kernel is exact.
    n_features_in_ : int
        The number of columns seen in ``fit``, a task column included.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    References
    ----------
    Maurer (2005). Algorithmic stability and meta-learning. JMLR 6.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_low_rank_environment
    >>> *past, (X, y) = make_low_rank_environment().sample(200, n_samples=30)
    >>> regressor = MetaRidge(mu=0.9, lam=0.01).fit(past).make_regressor()
    >>> regressor.fit(X[:5], y[:5]).score(X[5:], y[5:]) > 0.5
    True
    """

    __metadata_request__partial_fit = {"groups": True}
    _takes_dask = True

    def __init__(
        self,
        *,
        kernel: Any = "linear",
        kernel_params: dict[str, Any] | None = None,
        mu: float = 0.5,
        lam: float = 0.1,
        prototype_lam: float = 0.1,
        primer: Any = None,
        scaling: str = "auto",
        kappa: float | None = None,
        target_range: tuple[float, float] | None = None,
        n_components: int | str | None = "auto",
        preprocessor: Any = None,
        task: ColumnKeys | None = None,
        time: str | int | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ):
        self.kernel = kernel
        self.kernel_params = kernel_params
        self.mu = mu
        self.lam = lam
        self.prototype_lam = prototype_lam
        self.primer = primer
        self.scaling = scaling
        self.kappa = kappa
        self.target_range = target_range
        self.n_components = n_components
        self.preprocessor = preprocessor
        self.task = task
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _penalties(self) -> dict[str, float]:
        return {
            "mu": checks.check_mu(self.mu),
            "lam": checks.check_positive(self.lam, "lam"),
            "prototype_lam": checks.check_positive(self.prototype_lam, "prototype_lam"),
        }

    @with_callbacks
    @single_threaded
    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the chorus from past tasks, dropping any calibration.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks of any sizes. A table is an array, a sparse matrix, or a data frame, which may be
            Dask's.
        y : array-like of shape (n_samples,), default=None
            A long table's targets. This and ``sample_weight`` may each be the name of a column of
            a data frame, and with Dask must be that or a series.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times. For a list, one array for each task.

        Returns
        -------
        self
            The fitted learner.
        """
        settings, chosen = self._checked_settings(), self._penalties()
        with progress(self) as track:
            given = self._with_readings(self._read_shards(X, y, groups, sample_weight))
            self._learn(_gathered(given, track), given.source, settings, **chosen)
        return self

    @single_threaded
    def partial_fit(
        self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add past tasks, dropping any calibration.

        The scaling, the landmarks and every argument but ``mu`` and ``lam`` stay as in the first
        call. With ``scaling="fixed"`` the result equals one fit on all tasks. With ``"auto"`` the
        prior mean takes all tasks into account, while earlier prototypes may stay as they were.

        Parameters
        ----------
        X : list of (X, y), or long table
            New tasks, each one whole. One that was fitted before is refused.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times. For a list, one array for each task.

        Returns
        -------
        self
            The fitted learner.
        """
        if not hasattr(self, "chorus_"):
            return self.fit(X, y, groups, sample_weight)
        with updating(self) as draft:
            draft._add(draft._read_shards(X, y, groups, sample_weight))
        return self

    def _add(self, given: Shards) -> None:
        chosen, fit, record = self._penalties(), self._prototype_fit, self._task_record
        shards, source = _gathered(given, untracked), given.source
        checked = shards.then(partial(fit.setup.scaling.columns.select, type(self).__name__))
        seen, (low, high) = None, record.n_at_limits
        if source is not None and record.seen is not None:
            tasks = fit.setup.scaling.columns.select(type(self).__name__, source.take())
            _refuse_repeats(record.seen, tasks, source.ids)
            record.seen.refuse_near_matches(source)
            seen = record.seen + Seen.of(source, fingerprints(tasks))
            more = count_at_limits(source, fit.setup.scaling.target_range)
            low, high = low + more[0], high + more[1]
        elif record.seen is not None:
            checked.sum(partial(_refuse_repeated_ids, record.seen), "check ids")
        fit = PrototypeFit.of(checked, fit.setup.reaching(checked), fit.lam, fit.prototypes)
        was_weighted = record.was_weighted or (source is not None and source.weights is not None)
        record = replace(
            record,
            seen=seen,
            is_lost=seen is None,
            calibrated_on=None,
            was_weighted=was_weighted,
            folds_by_id=(),
            n_at_limits=(low, high),
        )
        first, penalties = self._fitted_params, {"mu": chosen["mu"], "lam": chosen["lam"]}
        self._keep(fit, record, shards.template, **penalties)
        self._fitted_params = first | penalties
