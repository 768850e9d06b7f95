"""What every learner from past tasks has in common."""

from dataclasses import replace
from typing import Any, Self

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._dask.shards import DaskShards
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.hashes import fingerprints
from sklearn_meta._data.sources import Source, is_task_list, read_tasks, stacked, without_named
from sklearn_meta._data.tables import has_positions, is_dask
from sklearn_meta._episodes.conditions import (
    guaranteeing_tasks,
    require_row_wise,
    scored_tasks,
    timed_for,
    unseen_tasks,
    warn_unless_searching,
)
from sklearn_meta._episodes.conformal import cross_fitted, on_unseen_tasks
from sklearn_meta._episodes.copies import without_copies
from sklearn_meta._episodes.enclosing import earlier_steps, stops_searches
from sklearn_meta._episodes.losses import episode_losses
from sklearn_meta._episodes.nesting import Wrapping, setting_of
from sklearn_meta._episodes.record import Record, Recording, classes_of, read_like, record_of
from sklearn_meta._episodes.samplers import Sampler, make_sampler
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._episodes.splitting import shuffled_folds
from sklearn_meta._estimators.classifier import CPClassifier
from sklearn_meta._estimators.regressor import CPRegressor
from sklearn_meta._features.kernels import Kernel, takes_raw_cells
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.model import Model
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._preprocessing.column_types import read_all
from sklearn_meta._shards.base import Shards
from sklearn_meta._shards.local import LocalShards
from sklearn_meta._utils.checks import check_shot_counts, seed_from
from sklearn_meta._utils.progress import CallbackSupportMixin
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, ColumnKeys, Matrix, Table
from sklearn_meta._utils.warning import quietly, warn
from sklearn_meta.bounds._losses import Loss
from sklearn_meta.exceptions import DataWarning, EvaluationWarning

TWO_VALUES = "The past targets had only two values"
_ENTRY = "kernel_params__"


def _kept(value: Any) -> Any:
    """Copy a parameter's value, if ``set_params`` could change it in place."""
    is_nested = hasattr(value, "get_params") and not isinstance(value, type)
    return clone(value, safe=False) if is_nested or isinstance(value, dict | list) else value


class Learner(
    Versioned,
    Recording,
    CallbackSupportMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    BaseEstimator,
):
    """Learns a chorus from past tasks, and remembers which tasks those were."""

    __metadata_request__fit = {"groups": True}
    __metadata_request__score = {"groups": True}

    kernel: Any
    kernel_params: dict[str, Any] | None
    preprocessor: Any
    task: ColumnKeys | None
    time: str | int | None
    n_jobs: int | None
    _takes_dask = False
    _fitted_params: dict[str, Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        fills_gaps = setting_of(self, "preprocessor") is None
        fills_gaps &= setting_of(self, "scaling") != "fixed"
        # allow_nan covers every column of an array, but task ids must not be missing.
        tags.input_tags.allow_nan = fills_gaps and not has_positions(self._task)
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add nested ones, such as ``kernel_params__gamma``.

        Returns
        -------
        dict
            The values, by name.
        """
        params = super().get_params(deep)
        entries = params.get("kernel_params")
        if deep and isinstance(entries, dict):
            params |= {f"{_ENTRY}{key}": value for key, value in entries.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A kernel, or ``kernel_params``, is copied before a part of it is set.

        Parameters
        ----------
        **params : dict
            Parameters, nested ones such as ``kernel__length_scale`` or ``kernel_params__gamma``
            included.

        Returns
        -------
        self
            The learner.
        """
        if hasattr(self, "kernel") and any(name.startswith("kernel__") for name in params):
            params["kernel"] = clone(params.get("kernel", self.kernel), safe=False)
        if hasattr(self, "kernel") and (names := [n for n in params if n.startswith(_ENTRY)]):
            entries = {name.removeprefix(_ENTRY): params.pop(name) for name in names}
            before = params.get("kernel_params", self.kernel_params) or {}
            params["kernel_params"] = {**before, **entries}
        return super().set_params(**params)

    def _origin(self) -> tuple[Kernel, Matrix | None]:
        check_is_fitted(self, "chorus_")
        return model_of(self.chorus_).prior.basis.origin

    @property
    def kernel_(self) -> Any:
        """A copy of the kernel as it was fitted, with any learned parameters."""
        return clone(self._origin()[0].function, safe=False)

    @property
    def n_components_(self) -> int | None:
        """The number of Nystroem landmarks, or ``None`` if the kernel is exact."""
        return None if (landmarks := self._origin()[1]) is None else landmarks.shape[0]

    @property
    def time_(self) -> str | int | None:
        """The time column's name, or else its position; ``None`` if there is none."""
        if (clock := (scaling := self._fitted_model().scaling).clock) is None:
            return None
        names = scaling.columns.names
        return names[clock.position] if names else int(scaling.columns.positions[clock.position])

    @property
    def _task(self) -> Any:
        return setting_of(self, "task")

    def _read_past(self, X: Any, y: Any, groups: Any, sample_weight: Any = None) -> Source:
        return self._read_given(X, y, groups, sample_weight).positive()

    def _read_shards(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> Shards:
        """Read past tasks, in memory or on Dask. A table estimator may have done so already."""
        if isinstance(X, Shards):
            return X
        if self._takes_dask and is_dask(X):
            return DaskShards.read(X, y, groups, sample_weight, self._task)
        return LocalShards.of(self._read_past(X, y, groups, sample_weight), self.n_jobs)

    def _with_readings(self, shards: Shards) -> Shards:
        return read_all(shards, self.time) if reads_text(self) else shards

    def _read_given(self, X: Any, y: Any, groups: Any, sample_weight: Any) -> Source:
        X, y, sample_weight = without_named(X, y, sample_weight)
        if is_task_list(X) and has_positions(self._task):
            raise ValueError(
                f"task={self._task!r} numbers a column of a long table, but X is a list of tasks. "
                "Leave task unset for a list."
            )
        source = read_tasks(X, y, groups, self._task)
        is_fractional = source.names.dtype.kind == "f" and (source.names % 1).any()
        if has_positions(self._task) and is_fractional and list(earlier_steps(self)):
            raise ValueError(
                f"task={self._task!r} should number a column of ids, but it holds fractions such "
                f"as {source.names[0]:.4g}. A ColumnTransformer moves columns: list the ids first "
                "in it, as ('ids', 'passthrough', [...]), or make it the learner's preprocessor."
            )
        return source.with_weights(sample_weight)

    def _refitted(self, source: Source) -> Any:
        """Return a learner with the same kind of intervals as this one, fitted to ``source``."""
        return as_fitted(self).fit(source)

    def _store(self, model: Model, record: Record, template: Table) -> None:
        self.chorus_, self._task_record = Chorus(model), record
        self._note_inputs(template)

    def _note_inputs(self, template: Table) -> None:
        record_columns(self, template)
        self._fitted_params = {name: _kept(v) for name, v in self.get_params(deep=False).items()}

    def _fitted_model(self) -> Model:
        check_is_fitted(self)
        return model_of(self.chorus_)

    @property
    def _flatters_its_tasks(self) -> bool:
        """Whether past tasks' intervals are too narrow until :meth:`_cross_fit` is called."""
        return False

    def _cross_fit(self, past: Source) -> None:
        """Learn the out-of-fold models for these past tasks, if ``fit`` did not."""

    def make_regressor(self) -> CPRegressor:
        """Return an unfitted regressor for a new task.

        Returns
        -------
        CPRegressor
            It holds the present chorus, and later fits of this learner do not affect it.
        """
        check_is_fitted(self)
        model_of(chorus := self.chorus_).scaling.likelihood.require_numbers()
        return CPRegressor(chorus)

    def make_classifier(self) -> CPClassifier:
        """Return an unfitted classifier for a new task.

        Returns
        -------
        CPClassifier
            It holds the present chorus, and later fits of this learner do not affect it. Past tasks
            with the same two labels call for ``likelihood="bernoulli"``, and otherwise warn.
        """
        state = snapshot(self)
        state._fitted_model()
        if state._task_record.had_two_values:
            warn(
                f"{TWO_VALUES}, but this learner took them for numbers, so its classifier ignores "
                "which of them the past tasks favoured, and has no probabilities. Use "
                "BayesianMetaRidge(likelihood='bernoulli').",
                DataWarning,
            )
        return CPClassifier(state.chorus_)

    @single_threaded
    def transform(self, X: Any) -> Array:
        """Return features ``Z`` whose inner products are the kernel for new tasks.

        They let ``mu`` act on any other model. They carry no prior mean. Under an exact
        non-linear kernel the base part is a Nystroem approximation on up to 2,000 past rows.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or list of (X, y)
            Raw rows, with or without the task column. A list of tasks is stacked.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The base kernel's features, then the chorus's.
        """
        model = self._fitted_model()
        return model.features(model.matrix(stacked(X), type(self).__name__))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the columns of :meth:`transform`, by the class and a number.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the names seen in ``fit``.

        Returns
        -------
        ndarray of str
            The names.
        """
        self._fitted_model()
        return super().get_feature_names_out(input_features)

    @property
    def _n_features_out(self) -> int:
        return model_of(self.chorus_).n_features

    @single_threaded
    def chorus_features(self, X: Any) -> Array:
        """Return features whose inner products are the learned kernel alone, without ``mu``.

        Parameters
        ----------
        X : table of shape (n_samples, n_features), or list of (X, y)
            Raw rows, with or without the task column. A list of tasks is stacked.

        Returns
        -------
        ndarray of shape (n_samples, n_chorus_features)
            The features.
        """
        model = self._fitted_model()
        return model.combine(stacked(X), model.prior.kernel_factor(), type(self).__name__)

    @stops_searches
    @single_threaded
    def score(
        self, X: Any, y: Any = None, groups: Any = None, *, sample_weight: Any = None
    ) -> float:
        """Return minus the five-shot mean squared error on unseen tasks, on fixed draws.

        The five rows are a task's first if the learner has ``time``, and random ones otherwise.
        If no task has more than five, each row is predicted from all the others.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks that the learner has not seen; or exactly those of ``fit``, for a training score.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            As in ``fit``. It weighs a task's rows against one another; tasks count alike.

        Returns
        -------
        float
            The same as :func:`sklearn_meta.metrics.make_few_shot_scorer` by default.
        """
        X, y, sample_weight = without_named(X, y, sample_weight)
        source, state = read_tasks(X, y, groups, self._task), snapshot(self)
        check_is_fitted(state)
        source = timed_for(state, source)
        tasks = without_copies(scored_tasks(state, source.weighted(sample_weight)))
        if sample_weight is not None and not record_of(state).was_weighted:
            with quietly():  # Weights of zero could hide that a task was seen.
                scored_tasks(state, source)
        n_shots: int | None = 5
        if tasks.sizes.max() <= 5:
            n_shots = None if tasks.sizes.max() > 1 else 0
            warn_unless_searching(
                "No task has more than five rows, so this is the leave-one-out score, which for "
                "tasks of one row is the prior's. For another n_shots, use make_few_shot_scorer.",
                EvaluationWarning,
            )
        draws = make_sampler(n_shots, n_draws=5, random_state=0).draw(tasks)
        return -float(episode_losses(state, draws, Loss(), None, classes_of(state)).mean())

    @single_threaded
    def calibrate(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
        *,
        cv: Any = None,
        sample_weight: Any = None,
        n_shots: int | list[int] = 5,
        support: str = "auto",
        n_draws: int = 5,
        random_state: Any = 0,
        assume_unseen: bool = False,
    ) -> Self:
        """Scale intervals by the errors on held-out tasks, for regressors made from now on.

        They then speak of a new task fitted on exactly ``n_shots`` rows, chosen as ``support``
        says, among tasks with more rows than that. Each task has equal weight whatever its size.
        ``chorus_.calibration_claim`` says what they claim. Predictions do not change.

        Without ``cv`` the tasks are unseen ones, and the intervals are conformal: their coverage
        is guaranteed. Smaller tasks are left out with a warning. The same tasks may also be
        certified on.

        With ``cv`` they are the tasks of ``fit``, so none are set aside. The learner is fitted
        again without each fold, with the parameters that it had in ``fit``, and scored on that
        fold. The coverage is then only an estimate.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks that the learner was not fitted or selected on; with ``cv``, all that it was.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        cv : int, splitter or iterable, default=None
            Splits tasks, never rows. An integer means
            :class:`~sklearn_meta.model_selection.TaskKFold`.
        sample_weight : array-like of shape (n_samples,), default=None
            With ``cv``, the weights that ``fit`` was given, for the refits. Every row is scored.
        n_shots : int or list of int, default=5
            The numbers of labelled rows to calibrate for. They replace any earlier ones.
        support : {"auto", "first", "random"}, default="auto"
            Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
            ``"first"`` if the learner has ``time``.
        n_draws : int, default=5
            Random draws of those rows from each task.
        random_state : int, default=0
            The seed of the draws and the folds.
        assume_unseen : bool, default=False
            Skip the checks for seen and copied tasks, where they err or there is no record, as
            after a Dask fit. The claim then says so.

        Returns
        -------
        self
            The learner, with a new ``chorus_``.
        """
        counts = check_shot_counts(n_shots)
        if not counts:
            raise ValueError("n_shots must be a number of rows or a list of them, got none.")
        samplers = [make_sampler(count, n_draws, random_state, support) for count in counts]
        if cv is None and sample_weight is not None:
            raise ValueError("sample_weight is for the refits of cv, got cv=None. Leave it unset.")
        X, y, sample_weight = without_named(X, y, sample_weight)
        source = read_tasks(X, y, groups, self._task).with_weights(sample_weight)
        with updating(self) as draft:
            model = draft._fitted_model()
            model.scaling.likelihood.require_numbers()
            if cv is None:
                tasks, _ = guaranteeing_tasks([draft], source, assume_unseen=assume_unseen)
                calibrations = on_unseen_tasks(model, tasks, samplers, assume_unseen)
                seen = Seen.of(source, fingerprints(tasks))
                draft._task_record = draft._task_record.with_calibration(seen)
            else:
                folds = shuffled_folds(cv, source, seed_from(random_state))
                calibrations = draft._cross_calibrate(source, folds, samplers, assume_unseen)
            draft.chorus_ = Chorus(replace(model, calibrations=calibrations))
        return self

    def _cross_calibrate(
        self, source: Source, folds: list[Any], samplers: list[Sampler], is_unchecked: bool
    ) -> tuple[Calibration, ...]:
        model, record = self._fitted_model(), self._task_record
        source = source.coded(classes_of(self))
        tasks = unseen_tasks([self], source, assume_unseen=True)
        if not is_unchecked:
            record.require_same(tasks)
            # A held-out task must not reach a refit through a duplicate or a frozen part.
            guaranteeing_tasks([as_fitted(self)], source)
        require_row_wise(model, tasks.X)
        return cross_fitted(self._refitted, read_like(model, source), tasks, folds, samplers)


def as_fitted(learner: Learner) -> Any:
    """Return an unfitted clone with the parameters of ``fit``, whatever has been set since."""
    fitted = snapshot(learner)
    fitted.__dict__ |= learner._fitted_params
    return clone(fitted)


def reads_text(learner: Any) -> bool:
    """Tell whether a learner uses the default encoding, rather than passing on raw cells.

    A user's preprocessor or kernel gets the raw cells.
    """
    if not isinstance(learner, Learner):
        return False
    if isinstance(learner, Wrapping):
        return reads_text(learner.meta)
    is_default = learner.preprocessor is None and getattr(learner, "scaling", None) != "fixed"
    return is_default and not takes_raw_cells(learner.kernel)
