"""The learner that is certified on the very tasks that it learns from."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import delayed
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.hashes import fingerprints, random_order, task_hashes
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.enclosing import chosen_among, refuse_learning_step
from sklearn_meta._episodes.limits import count_at_limits, require_declared
from sklearn_meta._episodes.losses import classifier_of, range_of, range_of_classes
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
from sklearn_meta._episodes.splitting import shuffled
from sklearn_meta._estimators.learner import Learner, as_fitted
from sklearn_meta._estimators.per_task import ClippedRegressor
from sklearn_meta._evaluation import wrappers
from sklearn_meta._evaluation.assumptions import certifying_tasks, refuse_search_winners
from sklearn_meta._evaluation.claims import HeldOutLosses, Wording
from sklearn_meta._evaluation.held_out import checked_share, describe_baseline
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
from sklearn_meta.bounds._shares import delta_of_each, scored_tasks_needed

# Without a range, the claim is about the first of these shares that the tasks are enough for.
_SHARES = (0.9, 0.8)


@dataclass(frozen=True)
class _Claim:
    """What is to be certified. A ``share`` that was not given is chosen by :meth:`for_tasks`."""

    loss: Loss
    share: float | None
    is_of_share: bool
    has_baseline: bool
    delta: float

    @property
    def has_stages(self) -> bool:
        """Whether stages can prove it: only a convex mean loss carries over to their average."""
        return not (self.is_of_share or self.loss.is_share)

    def for_tasks(self, n_scored: int, n_usable: int, covered: str) -> "_Claim":
        """Settle the share, and refuse before any fit if the tasks are too few for it."""
        if not self.is_of_share:
            return self
        delta = delta_of_each(self.delta, self.has_baseline)
        for share in _SHARES if self.share is None else [self.share]:
            if n_scored >= (needed := scored_tasks_needed(share, delta)):
                return replace(self, share=share)
        raise ValueError(
            f"A claim on {share:.4g} of new tasks needs at least {needed} to score, and so "
            f"{needed if n_scored == n_usable else 2 * needed - 1} {covered}, got {n_usable}. Add "
            "tasks, lower share or n_shots, or give a target_range for a claim on the mean."
        )

    def certificate(self, measured: HeldOutLosses, n_stages: int) -> Certificate:
        """Prove it."""
        if self.share is not None:
            return measured.bound_share(self.share, self.delta)
        if not self.has_stages:
            return measured.bound_mean("betting", self.delta)
        losses, largest = measured.losses[0], measured.largest
        bound = sequential_upper_bound(losses, delta=self.delta, loss_range=largest)
        found = measured.state_mean(bound, "stages", self.delta)
        averaged = (
            f"The predictor is the average of {n_stages} stages, and each of those tasks was "
            "scored by a stage that had not learned from it."
        )
        return replace(found, notes=(*found.notes, averaged)) if n_stages > 1 else found


def _with_stages(plain: Model, stages: list[tuple[float, Any]]) -> Model:
    """Return ``plain`` set to predict by the stages' weighted average."""
    models = (
        (w, replace(model_of(each.chorus_), past=None, calibrations=())) for w, each in stages
    )
    return replace(plain, stages=tuple(models), own_weight=0.0)


class CertifiedLearner(Wrapping, MetaEstimatorMixin, Learner):
    """Learn from tasks, and bound the error on new ones.

    With no ``target_range``, it bounds the error that most new tasks stay within, from about 30
    tasks. It learns from a random half of them, scores the other half, and keeps that very fit.
    Misses and wrong labels are certified by the same split.

    With a range, it bounds the mean error, and sets no tasks aside. A few stages learn from more
    and more of them, and each is scored on the tasks that come next. The regressor averages the
    stages' predictions. Its intervals, samples and features come from one more fit, on all tasks.

    The order in which tasks come does not matter. A scikit-learn search around this learner divides
    ``delta`` among its candidates. See :doc:`/guarantees`.

    Parameters
    ----------
    meta : learner, search, pipeline or plain regressor
        Cloned and fitted in each stage, a whole search or pipeline included. Nothing may have been
        chosen or fitted on these tasks beforehand, so a search's winner is refused, and so is use
        after an unfrozen step of a pipeline. A plain regressor is fitted to each task alone.
    n_shots : int or None, default=5
        The labelled rows that a new task will have; ``None`` is all but one. Tasks with no more
        are learned from, and neither scored nor covered.
    loss : {"squared", "absolute", "relative", "miss", "zero_one"}, default="squared"
        As in :func:`certify`. ``"relative"`` is a task's absolute errors over its absolute targets.
    tolerance : float, default=None
        With ``loss="miss"``, the largest error that is no miss, in the target's units.
    share : float in (0, 1), default=None
        The share of new tasks whose error is to be bounded. ``None`` bounds the mean where that
        can be done, and otherwise takes 0.9, or 0.8 if the tasks are too few for that.
    baseline : learner or plain regressor, default=None
        A rival, such as a :class:`PooledLearner`. It learns from the same half, and the certificate
        also gives the share of tasks on which it has more error. For misses and wrong labels with
        no ``share``, the certificate is about the mean difference. A plain regressor gets each
        task's labelled rows alone, and must encode any text itself.
    delta : float in (0, 1), default=0.05
        The probability that the certificate is false.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if there is a ``time``.
    n_draws : int, default=5
        Random draws of the labelled rows from each task. A claim on a share takes one.
    min_tasks : int, default=8
        The fewest tasks of more than ``n_shots`` rows that the first stage learns from. They give
        no loss. Raise it if ``meta`` needs more, as a search with many folds does. A split in
        halves does not use it.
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
        The number of tasks that each stage learned from. A split in halves has one stage.
    stage_weights_ : ndarray of shape (n_stages,)
        Each stage's share of the scored tasks, which is its weight in the average.
    chorus_ : Chorus
        What was learned, with the stages. It is absent around other learners, as ``meta_`` is.
    meta_ : learner
        For its ``summary`` and the like: the fit on the half, or with stages that on all tasks,
        whose predictions are not certified.
    kernel_, n_components_ : see :class:`MetaRidge`
        Those of ``meta_``.
    n_features_in_, feature_names_in_ : see :class:`MetaRidge`
        As there.

    Examples
    --------
    >>> from sklearn_meta import CertifiedLearner, MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> world = make_linear_environment()
    >>> CertifiedLearner(MetaRidge()).fit(world.sample(60)).certificate_.claim
    'With probability at least 95%, the RMSE is at most ... in 90% or more of new tasks, ...'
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
        tolerance: float | None = None,
        share: float | None = None,
        baseline: Any = None,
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
        self.share = share
        self.baseline = baseline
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

    def _configured(self, seed: int, name: str = "meta") -> Any:
        """Return a clone of ``meta`` or ``baseline`` as a learner, with the settings it needs."""
        given = wrappers.with_steps_inside(getattr(self, name))
        if wrappers.forgets_when_cloned(given):
            raise ValueError(
                f"{name}={given!r} is fitted, but a plain estimator is fitted anew to each "
                f"task's few labelled rows. Pass FrozenEstimator({name}) to take it as it stands, "
                f"or clone({name})."
            )
        meta = seeded_clone(wrappers.as_learner(given), seed)
        # A baseline's predictions are clipped when they are scored.
        for setting in ["task", "time", *["target_range"] * (name == "meta")]:
            wrappers.pass_on(meta, setting, setting_of(self, setting))
        return meta

    @with_callbacks
    @single_threaded
    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the tasks and certify the result, dropping any calibration.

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
            readers = [self] + [self.baseline] * (self.baseline is not None)
            draft._learn(
                wrappers.read_for_all(readers, source, wrappers.time_setting([self])), track
            )
        return self

    def _read_past(self, X: Any, y: Any, groups: Any, sample_weight: Any = None) -> Source:
        # A new task will have rows like those of weight zero, so they are scored too.
        return self._read_given(X, y, groups, sample_weight)

    def _with_targets(self, meta: Any, source: Source) -> tuple[Source, Any]:
        """Return the source with any labels coded, and the range of the targets."""
        if (name := wrappers.class_likelihood(meta, source)) is None:
            return source, checks.check_target_range(setting_of(self, "target_range"))
        source = source.coded(classes_of(wrappers.unwrap(meta))).with_classes(name)
        return source, range_of_classes(np.asarray(source.classes), LIKELIHOODS[name].has_numbers)

    def _claim(self, limits: Any, n_tried: int) -> _Claim:
        loss, share = Loss.checked(self.loss, self.tolerance), checked_share(self.share)
        has_baseline = self.baseline is not None
        has_mean = checks.is_bounded(limits) and not (loss.is_relative or has_baseline)
        is_of_share = share is not None or not (loss.is_share or has_mean)
        # If a search chose this learner, the bounds of all its candidates must hold at once.
        delta = checks.check_probability(self.delta) / n_tried
        return _Claim(loss, share, is_of_share, has_baseline, delta)

    def _checked_tasks(
        self, learners: list[Any], source: Source, limits: Any, claim: _Claim
    ) -> tuple[Tasks, list[str]]:
        """Return the tasks, and what must be assumed of them."""
        for each in filter(learns, learners):
            if source.weights is not None and not isinstance(each, Recording):
                raise ValueError(
                    f"sample_weight reaches only this package's learners, got {each!r}. Leave it "
                    "unset, or use MetaRidgeCV for the search."
                )
        # An unfitted CertifiedLearner stands in for any unfitted learner, as its record is empty.
        before = [CertifiedLearner(e) if learns(e) else wrappers.unwrap(e) for e in learners]
        labels = claim.loss.is_of_labels
        tasks, unchecked = certifying_tasks(
            learners[0], None, before, source, labels, self.assume_unseen
        )
        if source.classes is None and not labels:
            require_in_range(tasks.y, limits, source.locate)
        if source.classes is None and claim.has_stages:
            counts = record_of(before[0]).n_at_limits, count_at_limits(source, limits)
            require_declared(limits, *counts)
        if not self.assume_unseen:
            refuse_search_winners([self.meta, self.baseline], source)
        if source.weights is not None:
            unchecked.append("A new task is fitted and scored without sample weights.")
        unchecked.append("Whatever prepared the table learned nothing from these tasks.")
        return tasks, unchecked

    def _cuts(self, n_usable: int, sampler: Sampler, has_stages: bool) -> list[int]:
        least = checks.check_count(self.min_tasks, "min_tasks")
        if not has_stages and n_usable > 1:
            return [n_usable // 2, n_usable]
        if n_usable <= least:
            raise ValueError(
                f"Expected more than min_tasks={least} {sampler.covered}, as the first stage "
                f"learns from that many, got {n_usable}. Add tasks, or lower min_tasks or n_shots."
            )
        return cuts_for(n_usable, least)

    def _learn(self, source: Source, track: Tracker) -> None:
        seed, n_tried = checks.seed_from(self.random_state), chosen_among()
        meta, random = self._configured(seed), np.random.default_rng(seed)
        baseline = None if self.baseline is None else self._configured(seed, "baseline")
        everyone = [meta] if baseline is None else [meta, baseline]
        source, limits = self._with_targets(meta, source)
        claim = self._claim(limits, n_tried)
        sampler = make_sampler(self.n_shots, self.n_draws, seed, self.support)
        tasks, unchecked = self._checked_tasks(everyone, source, limits, claim)
        sampler = sampler.settled(tasks)  # Resolve once: a search may change `time` in a stage.
        usable = sampler.require_usable(tasks)
        cuts = [0, n_usable := int(usable.sum())]
        if any(map(learns, everyone)):
            cuts = self._cuts(n_usable, sampler, claim.has_stages)
        claim = claim.for_tasks(n_usable - cuts[0], n_usable, sampler.covered)
        splits = split_in_stages(usable, cuts, random_order(task_hashes(tasks), seed))

        plain = None
        if claim.has_stages and any(isinstance(each, Learner) for each in nested(meta)):
            plain = in_one_step(track, "all tasks", lambda: wrappers.fitted_clone(meta, source))
        scored_in = None if claim.loss.is_of_labels else limits
        stage = delayed(Stager(everyone, claim.loss, scored_in, plain is not None).__call__)
        n_draws = 1 if claim.is_of_share else self.n_draws
        calls = (
            stage(
                *map(source.subset, split),
                make_sampler(self.n_shots, n_draws, random, sampler.support),
            )
            for split in splits
        )
        done = track(in_rounds(calls, self.n_jobs), "stages", len(splits))
        learners, by_stage = zip(*done, strict=True)

        losses, notes = np.hstack(by_stage), []
        if baseline is not None:
            notes = [describe_baseline(self.baseline, baseline, "learned from the same tasks")]
        measured = HeldOutLosses(
            losses[:1],
            None if baseline is None else losses[1:],
            claim.loss,
            scored_in,
            sampler,
            Wording.of(learners[0], source, claim.loss, *notes),
            n_left_out=len(usable) - n_usable,
            from_pool=source.from_pool,
            assumed_unseen=self.assume_unseen,
            unchecked=unchecked,
            shares_classes=source.classes is not None,
        )
        self.certificate_ = replace(claim.certificate(measured, len(splits)), delta=self.delta)
        self.stage_sizes_ = np.array([len(past) * learns(meta) for past, _ in splits])
        self.stage_weights_ = np.diff(cuts) / (n_usable - cuts[0])
        self._keep(plain, learners, limits, source, was_searched=n_tried > 1)

    def _keep(
        self, plain: Any, learners: tuple[Any, ...], limits: Any, source: Source, was_searched: bool
    ) -> None:
        """Store the stages, or with no ``plain`` fit the only one: in a chorus if all have one."""
        for name in vars(self).keys() & {"chorus_", "meta_", "_regressor"}:
            delattr(self, name)
        is_alone = plain is None and len(learners) == 1
        plain = learners[0] if is_alone else plain
        weights, seen = self.stage_weights_.tolist(), seen_as_by(plain, source)
        facts: Any = {"was_searched": was_searched, "is_lost": False}
        facts |= {"seen": seen, "n_at_limits": count_at_limits(source, limits)}
        if all(learned_model(each) and range_of(each) == limits for each in [plain, *learners]):
            model, stages = model_of(plain.chorus_), list(zip(weights, learners, strict=True))
            model = replace(model, calibrations=()) if is_alone else _with_stages(model, stages)
            self._store(model, replace(record_of(plain), **facts), source.template)
            self.meta_ = plain
            return
        if self.loss == "zero_one":
            self._regressor = classifier_of(plain)
        elif limits is None:
            self._regressor = plain.make_regressor()
        else:
            clipped = (ClippedRegressor(each.make_regressor(), limits) for each in learners)
            members = [(f"stage{i}", each) for i, each in enumerate(clipped)]
            self._regressor = VotingRegressor(members, weights=weights)
        self._task_record = Record(**facts)
        self._note_inputs(source.template)

    def _refitted(self, source: Source) -> Any:
        fitted = as_fitted(self)
        meta = fitted._configured(seed := checks.seed_from(fitted.random_state))
        if self.certificate_.method != "stages" and learns(meta):
            # Intervals are for the fit on half of the tasks, so a refit learns from as many.
            source = source.subset(np.sort(shuffled(source, seed)[: self.stage_sizes_[0]]))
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
            if self.certificate_.method != "stages" and (seen := record_of(plain).seen):
                hashes = fingerprints(past.coded(classes_of(plain)).take())[:, 0]
                is_own = np.isin(hashes, seen.fingerprints[:, 0])
                past = past.subset(np.flatnonzero(is_own | seen.has_ids(past.names)))
            plain._cross_fit(past)
            model = replace(self._fitted_model(), past=model_of(plain.chorus_).past)
            self.chorus_ = Chorus(model)

    def make_regressor(self) -> Any:
        """Return the unfitted regressor for a new task that ``certificate_`` covers.

        Returns
        -------
        regressor
            A ``CPRegressor`` if there is a ``chorus_``. Later fits of the learner do not affect it.
        """
        state = snapshot(self)
        check_is_fitted(state)
        return (
            Learner.make_regressor(state) if hasattr(state, "chorus_") else clone(state._regressor)
        )

    def make_classifier(self) -> Any:
        """Return the unfitted classifier for a new task.

        Returns
        -------
        classifier
            A ``CPClassifier`` if there is a ``chorus_``. Later fits do not affect it.
        """
        state = snapshot(self)
        if hasattr(state, "_regressor") and is_classifier(state._regressor):
            return clone(state._regressor)
        return Learner.make_classifier(state)
