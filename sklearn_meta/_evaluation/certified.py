"""The learner that is certified on the very tasks that it learns from."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import delayed
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.hashes import random_order, task_hashes
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.enclosing import chosen_among, refuse_learning_step
from sklearn_meta._episodes.limits import count_at_limits, require_declared
from sklearn_meta._episodes.losses import range_of, range_of_classes
from sklearn_meta._episodes.nesting import Wrapping, nested, setting_of
from sklearn_meta._episodes.record import (
    Record,
    Recording,
    classes_of,
    learned_model,
    record_of,
    seen_as_by,
)
from sklearn_meta._episodes.samplers import Sampler, make_sampler
from sklearn_meta._estimators.learner import Learner, as_fitted
from sklearn_meta._estimators.per_task import ClippedRegressor
from sklearn_meta._evaluation import wrappers
from sklearn_meta._evaluation.assumptions import certifying_tasks, refuse_search_winners
from sklearn_meta._evaluation.held_out import HeldOutLosses, scoring_of
from sklearn_meta._evaluation.stages import Stager, cuts_for, split_in_stages
from sklearn_meta._evaluation.wrappers import learns
from sklearn_meta._likelihoods.names import LIKELIHOODS
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.model import Model
from sklearn_meta._preprocessing.scaling import require_in_range
from sklearn_meta._utils import checks
from sklearn_meta._utils.parallel import in_rounds
from sklearn_meta._utils.progress import Tracker, in_one_step, progress, with_callbacks
from sklearn_meta._utils.seeding import seeded_clone
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import ColumnKeys
from sklearn_meta.bounds._certificate import Certificate
from sklearn_meta.bounds._losses import Loss
from sklearn_meta.bounds._sequential import sequential_upper_bound


def _convex_loss(loss: Any, tolerance: Any) -> Loss:
    if tolerance is not None or loss in ("miss", "zero_one"):
        raise ValueError(
            f"Expected loss='squared' or 'absolute' and no tolerance, got loss={loss!r} and "
            f"tolerance={tolerance!r}. Only a convex loss carries over from the stages to their "
            "average. For misses or wrong labels, let the sieve set tasks aside: SieveSearchCV("
            "meta, {}, bound=make_bound_scorer(loss='miss', tolerance=t)).fit(X, y).certificate_."
        )
    checks.check_option(loss, "loss", ["squared", "absolute"])
    return Loss(loss)


def _with_stages(plain: Model, stages: list[tuple[float, Any]]) -> Model:
    """Return ``plain`` set to predict by the stages' weighted average."""
    models = (
        (w, replace(model_of(each.chorus_), past=None, calibrations=())) for w, each in stages
    )
    return replace(plain, stages=tuple(models), own_weight=0.0)


def _certificate(measured: HeldOutLosses, delta: float, n_stages: int, n_tried: int) -> Certificate:
    # If a search chose this learner, the bounds of all its candidates must hold at once.
    share = delta / n_tried
    bound = sequential_upper_bound(measured.losses[0], delta=share, loss_range=measured.largest)
    certificate = measured.state_mean(bound, "stages", delta)
    if n_stages == 1:
        return certificate
    averaged = (
        f" The predictor is the average of {n_stages} stages, and each of those tasks was scored "
        "by a stage that had not learned from it."
    )
    return replace(certificate, statement=certificate.statement + averaged)


class CertifiedLearner(Wrapping, MetaEstimatorMixin, Learner):
    """Learn from tasks, and bound the error on new ones, with no tasks set aside.

    The tasks are shuffled, whatever order they come in. A few stages learn from more and more of
    them, and each is scored on the tasks that come next, so nearly every task counts in the bound.
    The regressor averages the stages' predictions, and that average is what ``certificate_``
    covers. See :doc:`/guarantees`.

    Intervals, standard deviations, samples, suggestions and features come from one more fit, on all
    tasks. They exist only around this package's three learners, or a search among them.

    Parameters
    ----------
    meta : learner, search, pipeline or plain regressor
        Cloned and fitted in each stage, a whole search or pipeline included. Nothing may have been
        chosen or fitted on these tasks beforehand, so a search's winner is refused, and so is use
        after an unfrozen step of a pipeline. A plain regressor is fitted to each task alone.
    n_shots : int or None, default=5
        The labelled rows that a new task will have; ``None`` is all but one. Tasks with no more
        are learned from, and neither scored nor covered.
    loss : {"squared", "absolute"}, default="squared"
        Both need a ``target_range``. The proof holds for no other loss of :func:`certify`.
    tolerance : None
        Any other value raises, as does ``loss="miss"``; the error says how to certify that loss.
    delta : float in (0, 1), default=0.05
        The probability that the certificate is false.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if there is a ``time``.
    n_draws : int, default=5
        Random draws of the labelled rows from each task.
    min_tasks : int, default=8
        The fewest tasks of more than ``n_shots`` rows that the first stage learns from. They give
        no loss. Raise it if ``meta`` needs more, as a search with many folds does.
    target_range, task, time : see :class:`MetaRidge`
        Passed on to ``meta``, which may have them already.
    assume_unseen : bool, default=False
        Skip the checks for copied tasks, and for those that a frozen part of ``meta`` has seen.
        The certificate then says so.
    n_jobs : int, default=None
        Stages fitted at once, through joblib. It changes no result.
    random_state : int, default=0
        Seeds the order, the draws and an unseeded ``meta``. Do not pick among seeds.

    Attributes
    ----------
    certificate_ : Certificate
        The bound for the predictions of :meth:`make_regressor`, with its assumptions.
    stage_sizes_ : ndarray of shape (n_stages,)
        The number of tasks that each stage learned from.
    stage_weights_ : ndarray of shape (n_stages,)
        Each stage's share of the scored tasks, which is its weight in the average.
    chorus_ : Chorus
        What was learned, with the stages. It is absent around other learners, as ``meta_`` is.
    meta_ : learner
        The fit on all tasks, for its ``summary`` and the like. Its predictions are not certified.
    kernel_, n_components_ : see :class:`MetaRidge`
        Those of ``meta_``.
    n_features_in_, feature_names_in_ : see :class:`MetaRidge`
        As there.

    Examples
    --------
    >>> from sklearn_meta import CertifiedLearner, MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> world = make_linear_environment()
    >>> meta = CertifiedLearner(MetaRidge(target_range=world.target_range)).fit(world.sample(60))
    >>> meta.certificate_.n_tasks, world.risk(meta) < meta.certificate_.bound
    (52, True)
    """

    meta_: Any

    def __init__(
        self,
        meta: Any,
        *,
        n_shots: int | None = 5,
        loss: str = "squared",
        tolerance: None = None,
        delta: float = 0.05,
        support: str = "auto",
        n_draws: int = 5,
        min_tasks: int = 8,
        target_range: tuple[float, float] | None = None,
        task: ColumnKeys | None = None,
        time: str | int | None = None,
        assume_unseen: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ):
        self.meta = meta
        self.n_shots = n_shots
        self.loss = loss
        self.tolerance = tolerance
        self.delta = delta
        self.support = support
        self.n_draws = n_draws
        self.min_tasks = min_tasks
        self.target_range = target_range
        self.task = task
        self.time = time
        self.assume_unseen = assume_unseen
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _configured(self, seed: int) -> Any:
        """Return a clone of ``meta`` as a learner, with all the settings that it needs."""
        given = wrappers.with_steps_inside(self.meta)
        if wrappers.forgets_when_cloned(given):
            raise ValueError(
                f"meta={self.meta!r} is fitted, but a plain estimator is fitted anew to each "
                "task's few labelled rows. Pass FrozenEstimator(meta) to certify it as it stands, "
                "or clone(meta)."
            )
        meta = seeded_clone(wrappers.as_learner(given), seed)
        for name in ["target_range", "task", "time"]:
            wrappers.pass_on(meta, name, setting_of(self, name))
        return meta

    @with_callbacks
    @single_threaded
    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn the stages and certify their average, dropping any calibration.

        Parameters
        ----------
        X : list of (X, y), or long table
            Independent tasks of any sizes. A table is an array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            For learning only: every row is scored, also one of weight zero. A search takes none.

        Returns
        -------
        self
            The fitted learner.
        """
        refuse_learning_step(self)
        source = self._read_past(X, y, groups, sample_weight)
        with progress(self) as track, updating(self) as draft:
            draft._learn(
                wrappers.read_for_all([self], source, wrappers.time_setting([self])), track
            )
        return self

    def _read_past(self, X: Any, y: Any, groups: Any, sample_weight: Any = None) -> Source:
        # A new task will have rows like those of weight zero, so they are scored too.
        return self._read_given(X, y, groups, sample_weight)

    def _checked_tasks(
        self, meta: Any, source: Source, loss: Loss
    ) -> tuple[Source, Any, Tasks, list[str]]:
        """Return the source with labels coded, the target range, the tasks and the assumptions."""
        if source.weights is not None and learns(meta) and not isinstance(meta, Recording):
            raise ValueError(
                f"sample_weight reaches only this package's learners, got {self.meta!r}. Leave it "
                "unset, or use MetaRidgeCV for the search."
            )
        # An unfitted CertifiedLearner stands in for any unfitted learner, as its record is empty.
        before = CertifiedLearner(meta) if learns(meta) else wrappers.unwrap(meta)
        limits = checks.check_target_range(setting_of(self, "target_range"))
        if name := wrappers.class_likelihood(meta, source):
            source = source.coded(classes_of(before)).with_classes(name)
            limits = range_of_classes(np.asarray(source.classes), LIKELIHOODS[name].has_numbers)
        loss.largest(limits)  # Refuse before any work is done.
        tasks, unchecked = certifying_tasks(meta, None, [before], source, False, self.assume_unseen)
        if source.classes is None:
            require_in_range(tasks.y, limits, source.locate)
            require_declared(limits, record_of(before).n_at_limits, count_at_limits(source, limits))
        if not self.assume_unseen:
            refuse_search_winners(self.meta, source)
        if source.weights is not None:
            unchecked.append("A new task is fitted and scored without sample weights.")
        unchecked.append("Whatever prepared the table learned nothing from these tasks.")
        return source, limits, tasks, unchecked

    def _cuts(self, n_usable: int, sampler: Sampler) -> list[int]:
        least = checks.check_count(self.min_tasks, "min_tasks")
        if n_usable <= least:
            raise ValueError(
                f"Expected more than min_tasks={least} {sampler.covered}, as the first stage "
                f"learns from that many, got {n_usable}. Add tasks, or lower min_tasks or n_shots."
            )
        return cuts_for(n_usable, least)

    def _learn(self, source: Source, track: Tracker) -> None:
        loss, delta = _convex_loss(self.loss, self.tolerance), checks.check_probability(self.delta)
        seed, n_tried = checks.seed_from(self.random_state), chosen_among()
        meta, random = self._configured(seed), np.random.default_rng(seed)
        sampler = make_sampler(self.n_shots, self.n_draws, seed, self.support)
        source, limits, tasks, unchecked = self._checked_tasks(meta, source, loss)
        sampler = sampler.settled(tasks)  # Resolve once: a search may change `time` in a stage.
        usable = sampler.require_usable(tasks)
        n_usable = int(usable.sum())
        cuts = self._cuts(n_usable, sampler) if learns(meta) else [0, n_usable]
        splits = split_in_stages(usable, cuts, random_order(task_hashes(tasks), seed))

        plain = None
        if any(isinstance(each, Learner) for each in nested(meta)):
            plain = in_one_step(track, "all tasks", lambda: wrappers.fitted_clone(meta, source))
        stage = delayed(Stager(meta, loss, limits, is_quiet=plain is not None).__call__)
        calls = (
            stage(
                *map(source.subset, split),
                make_sampler(self.n_shots, self.n_draws, random, sampler.support),
            )
            for split in splits
        )
        done = track(in_rounds(calls, self.n_jobs), "stages", len(splits))
        learners, losses = zip(*done, strict=True)

        measured = HeldOutLosses(
            np.concatenate(losses)[None],
            loss,
            limits,
            sampler,
            n_left_out=len(usable) - n_usable,
            baseline=None,
            from_pool=source.from_pool,
            assumed_unseen=self.assume_unseen,
            unchecked=unchecked,
            shares_classes=source.classes is not None,
            scoring=scoring_of(learners[0], loss),
        )
        self.certificate_ = _certificate(measured, delta, len(splits), n_tried)
        self.stage_sizes_ = np.array([len(past) * learns(meta) for past, _ in splits])
        self.stage_weights_ = np.diff(cuts) / (n_usable - cuts[0])
        self._keep(plain, learners, limits, source, was_searched=n_tried > 1)

    def _keep(
        self, plain: Any, learners: tuple[Any, ...], limits: Any, source: Source, was_searched: bool
    ) -> None:
        """Store the stages: in a chorus if all have one, and otherwise as a regressor."""
        for name in vars(self).keys() & {"chorus_", "meta_", "_regressor"}:
            delattr(self, name)
        weights, seen = self.stage_weights_.tolist(), seen_as_by(plain, source)
        facts: Any = {"was_searched": was_searched, "is_lost": False}
        facts |= {"seen": seen, "n_at_limits": count_at_limits(source, limits)}
        if all(learned_model(each) and range_of(each) == limits for each in [plain, *learners]):
            model = _with_stages(model_of(plain.chorus_), list(zip(weights, learners, strict=True)))
            self._store(model, replace(record_of(plain), **facts), source.template)
            self.meta_ = plain
            return
        members = [
            (f"stage{i}", ClippedRegressor(each.make_regressor(), limits))
            for i, each in enumerate(learners)
        ]
        self._regressor = VotingRegressor(members, weights=weights)
        self._task_record = Record(**facts)
        self._note_inputs(source.template)

    def _refitted(self, source: Source) -> Any:
        fitted = as_fitted(self)
        meta = fitted._configured(checks.seed_from(fitted.random_state))
        return wrappers.fitted_clone(meta, source)

    def _fitted_model(self) -> Model:
        check_is_fitted(self)
        if not hasattr(self, "chorus_"):
            raise TypeError(
                "Intervals, features, classifiers and whole tables need a chorus, but the stages "
                f"of {self.meta!r} have none in common. Use make_regressor, or a MetaRidge, "
                "MetaRidgeCV or BayesianMetaRidge with one target_range."
            )
        return super()._fitted_model()

    def _cross_fit(self, past: Source) -> None:
        if not isinstance(self.meta, FrozenEstimator):
            plain = snapshot(self.meta_)
            plain._cross_fit(past)
            model = replace(self._fitted_model(), past=model_of(plain.chorus_).past)
            self.chorus_ = Chorus(model)

    def make_regressor(self) -> Any:
        """Return the unfitted regressor for a new task that ``certificate_`` covers.

        Returns
        -------
        CPRegressor or VotingRegressor
            A ``CPRegressor`` if there is a ``chorus_``. Later fits of the learner do not affect it.
        """
        state = snapshot(self)
        check_is_fitted(state)
        return (
            Learner.make_regressor(state) if hasattr(state, "chorus_") else clone(state._regressor)
        )
