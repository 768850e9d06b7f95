"""Structural risk minimisation: a search whose winner keeps its certificate."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils import get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._episodes.enclosing import chosen_among, refuse_learning_step
from sklearn_meta._episodes.losses import range_of
from sklearn_meta._episodes.record import Recording, classes_of, mark_selected, seen_as_by
from sklearn_meta._episodes.samplers import SUPPORTS
from sklearn_meta._episodes.splitting import shuffled
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.per_task import ClippedRegressor, PerTaskLearner
from sklearn_meta._estimators.pooled import PooledLearner
from sklearn_meta._evaluation.assumptions import refuse_search_winners
from sklearn_meta._evaluation.scorers import BoundScorer, make_bound_scorer
from sklearn_meta._evaluation.wrappers import (
    as_learner,
    first_setting,
    fit_on,
    learns,
    read_for_all,
    time_setting,
    unwrap,
    with_steps_inside,
)
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.checks import check_option, check_probability, seed_from
from sklearn_meta._utils.progress import (
    CallbackSupportMixin,
    progress,
    with_callbacks,
)
from sklearn_meta._utils.seeding import seeded_clone
from sklearn_meta._utils.typing import Array, ColumnKeys
from sklearn_meta.bounds._certificate import Certificate

_DEFAULT_DELTA = 0.05


@dataclass(frozen=True, eq=False)
class _Problem:
    """The candidates, each one's share of ``delta``, and the data to fit and to certify on."""

    candidates: list[Any]
    deltas: Array
    bound: Any
    building: tuple[Any, ...]
    certifying: tuple[Any, ...]

    def __sklearn_clone__(self) -> "_Problem":
        return self


class _Trial(CallbackSupportMixin, BaseEstimator):
    """Fits and certifies candidate ``index``, as a ``GridSearchCV`` scorer cannot get its index."""

    def __init__(self, problem: _Problem, index: int = 0):
        self.problem = problem
        self.index = index

    @with_callbacks
    def fit(self, X: Any, y: Any = None) -> Self:
        problem, data = self.problem, self.problem.building
        model = clone(problem.candidates[self.index])
        delta = float(problem.deltas[self.index])
        with progress(self):
            self.model_ = fit_on(model, *data) if isinstance(data[0], Source) else model.fit(*data)
            self.certificate_ = problem.bound.certify(self.model_, *problem.certifying, delta=delta)
        return self

    def score(self, X: Any, y: Any = None) -> float:
        return -self.certificate_.bound


def _winner_has(name: str) -> Any:
    def check(search: "SieveSearchCV") -> bool:
        return hasattr(unwrap(getattr(search, "best_estimator_", search.estimator)), name)

    return available_if(check)


class SieveSearchCV(Versioned, CallbackSupportMixin, MetaEstimatorMixin, BaseEstimator):
    """Pick the candidate with the least risk bound, and certify that very model.

    Candidate ``j`` is bounded at ``weights[j] * delta``. All bounds then hold at once, so the
    winner's holds in spite of the search. The grid must be fixed before looking at the data. A
    candidate whose bound is refused stops the search.

    Parameters
    ----------
    estimator : estimator or list of estimators
        With a bound on tasks: learners, or plain regressors to be fitted to each task alone. With a
        single-task bound: the estimators that it covers.
    param_grid : dict or list of dicts
        As in ``GridSearchCV``, for each of the estimators. ``{}`` tries them as they are.
    bound : str or scorer
        A scorer from :mod:`sklearn_meta.metrics`, or a ``method`` of
        :func:`~sklearn_meta.metrics.make_bound_scorer`. The scorer's own ``delta`` and
        ``n_candidates`` give way to the sieve's. ``"stability"`` takes ``min_task_size=1``, which
        is loose: pass a scorer to declare a larger one.
    delta : float in (0, 1), default=0.05
        The probability that the certificate is false.
    weights : array-like of shape (n_candidates,), default=None
        Positive prior weights with a sum of at most 1, in the order of the estimators and then of
        ``ParameterGrid``; equal by default. For nested classes, simplest first, use
        :func:`sklearn_meta.bounds.srm_weights`.
    holdout : float in (0, 1), default=0.5
        With a held-out bound, the share of tasks that certify. The winner is fitted on the others
        and not refitted. If all candidates are plain or frozen, all tasks certify.
    target_range : (float, float), default=None
        The range of the target, for plain regressors. Learners have their own.
    task : str, int or list of them, default=None
        A long table's task column, if the learners do not name it.
    time : str or int, default=None
        A long table's time column, if the learners do not name it.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if there is a ``time``, unless the scorer says otherwise.
    n_jobs : int, default=None
        Candidates tried at once, through joblib.
    random_state : int, default=0
        Seeds the split of the tasks, and any unseeded candidate.
    verbose : int, default=0
        As in ``GridSearchCV``.

    Attributes
    ----------
    best_estimator_ : estimator
        The fitted winner. A plain regressor comes as a :class:`~sklearn_meta.PerTaskLearner`.
    certificate_ : Certificate
        Its certificate, at ``delta``.
    best_params_ : dict
        Its parameters; with a list of estimators, ``"estimator"`` is among them.
    best_score_ : float
        Minus its bound.
    best_index_ : int
        Its place in ``cv_results_``.
    cv_results_ : dict
        As in ``GridSearchCV``, with one split, and each candidate's ``"weight"``.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_low_rank_environment
    >>> from sklearn_meta.model_selection import SieveSearchCV
    >>> world = make_low_rank_environment()
    >>> learner = MetaRidge(lam=0.01, target_range=world.target_range)
    >>> sieve = SieveSearchCV(learner, {"mu": [0, 0.9]}, bound="betting").fit(world.sample(400))
    >>> sieve.best_params_, sieve.certificate_.n_tasks
    ({'mu': 0.9}, 200)
    """

    __metadata_request__fit = {"groups": True}
    __metadata_request__score = {"groups": True}

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        bound: Any,
        delta: float = 0.05,
        weights: Any = None,
        holdout: float = 0.5,
        target_range: tuple[float, float] | None = None,
        task: ColumnKeys | None = None,
        time: str | int | None = None,
        support: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ):
        self.estimator = estimator
        self.param_grid = param_grid
        self.bound = bound
        self.delta = delta
        self.weights = weights
        self.holdout = holdout
        self.target_range = target_range
        self.task = task
        self.time = time
        self.support = support
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if not isinstance(self.estimator, list | tuple):
            inner = get_tags(self.estimator)
            tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
            tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        return tags

    def _candidates(self, seed: int) -> tuple[list[Any], list[dict[str, Any]]]:
        is_list = isinstance(self.estimator, list | tuple)
        candidates, described = [], []
        for estimator in self.estimator if is_list else [self.estimator]:
            for params in ParameterGrid(self.param_grid):
                candidate = clone(estimator)
                candidate.set_params(**clone(params, safe=False))
                candidates.append(seeded_clone(candidate, seed))
                described.append({"estimator": estimator, **params} if is_list else params)
        if not candidates:
            raise ValueError("Expected at least one candidate, got an empty list or grid.")
        return candidates, described

    def _checked_weights(self, count: int) -> Array:
        weights = np.array([1 / count] * count if self.weights is None else self.weights, float)
        if weights.shape != (count,) or not (weights.min() > 0 and weights.sum() <= 1 + 1e-12):
            raise ValueError(
                f"weights must be {count} positive numbers, one for each candidate, with a sum of "
                f"at most 1, got shape {weights.shape} and sum {weights.sum():g}."
            )
        return weights

    def _checked_bound(self) -> Any:
        check_option(self.support, "support", SUPPORTS)
        bound = make_bound_scorer(method=self.bound) if isinstance(self.bound, str) else self.bound
        if not hasattr(bound, "certify"):
            raise TypeError(
                f"bound must be a bound scorer from sklearn_meta.metrics or the name of a method, "
                f"got {bound!r}, which certifies nothing."
            )
        if bound.delta not in (self.delta, _DEFAULT_DELTA):
            raise ValueError(
                f"The sieve shares out its own delta={self.delta}, but the scorer has "
                f"delta={bound.delta}. Set delta on the sieve."
            )
        return bound

    def _split(self, source: Source, learners: list[Any], seed: int) -> tuple[Source, Source]:
        n_held = round(check_probability(self.holdout, "holdout") * len(source))
        if not any(map(learns, learners)):
            return source, source
        if not 0 < n_held < len(source):
            raise ValueError(
                f"holdout={self.holdout} must leave tasks both to fit and to certify, but takes "
                f"{n_held} of {len(source)}. Use more tasks."
            )
        held = np.argsort(shuffled(source, seed)) < n_held
        return source.subset(np.flatnonzero(~held)), source.subset(np.flatnonzero(held))

    @with_callbacks
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Fit and bound every candidate.

        Parameters
        ----------
        X : list of (X, y), or table
            Tasks, or the rows of one task for a single-task bound.
        y : array-like of shape (n_samples,), default=None
            A table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.

        Returns
        -------
        self
            The fitted search.
        """
        refuse_learning_step(self)
        delta, seed = check_probability(self.delta), seed_from(self.random_state)
        bound, (candidates, described) = self._checked_bound(), self._candidates(seed)
        weights = self._checked_weights(len(candidates))
        building: tuple[Any, ...] = (X, y)
        certifying: tuple[Any, ...] = (X, y)
        if isinstance(bound, BoundScorer):
            candidates = [
                as_learner(with_steps_inside(each), self.target_range) for each in candidates
            ]
            bound, task = bound.asking(self.support), first_setting("task", candidates, self.task)
            time = time_setting(candidates, self.time)
            source = read_for_all(candidates, read_tasks(X, y, groups, task), time)
            refuse_search_winners(self.estimator, source)
            parts = self._split(source, candidates, seed) if bound.held_out else (source, source)
            building, certifying = parts[:1], parts[1:]
        elif groups is not None or self.time is not None or self.support == "first":
            raise ValueError(
                "A single-task bound takes independent rows of one task, but groups, time or "
                "support='first' was given."
            )

        problem = _Problem(
            candidates, delta * weights / chosen_among(), bound, building, certifying
        )
        search = GridSearchCV(
            _Trial(problem),
            {"index": range(len(candidates))},
            cv=[([0], [0])],
            n_jobs=self.n_jobs,
            verbose=self.verbose,
            error_score="raise",
        )
        with progress(self) as track, track.delegated("search", search):
            search.fit(np.zeros((1, 1)))

        winner, index = search.best_estimator_, int(search.best_index_)
        if isinstance(learner := unwrap(winner.model_), Learner | PerTaskLearner | PooledLearner):
            held_out = certifying[0].coded(classes_of(learner)) if bound.held_out else None
            mark_selected(learner, held_out and seen_as_by(learner, held_out))
            learner._task_record = replace(learner._task_record, was_searched=len(candidates) > 1)
            learner.task = task
            if isinstance(learner, PerTaskLearner | PooledLearner):
                learner.time = time
        self.best_estimator_, self.best_index_ = winner.model_, index
        self.certificate_ = _after_search(winner.certificate_, delta, len(candidates))
        self.best_params_, self.best_score_ = described[index], -self.certificate_.bound
        self.cv_results_ = _describe(search.cv_results_, described) | {"weight": weights}
        return self

    @_winner_has("make_regressor")
    def make_regressor(self) -> Any:
        """Return the winner's unfitted regressor for a new task."""
        check_is_fitted(self)
        winner = unwrap(self.best_estimator_)
        regressor, limits = winner.make_regressor(), range_of(winner)
        # The certificate is for clipped predictions, and a learner from elsewhere may not clip.
        clips = isinstance(winner, Recording)
        return regressor if clips or limits is None else ClippedRegressor(regressor, limits)

    @_winner_has("make_classifier")
    def make_classifier(self) -> Any:
        """Return the winner's unfitted classifier for a new task."""
        check_is_fitted(self)
        return unwrap(self.best_estimator_).make_classifier()

    @_winner_has("predict")
    def predict(self, X: Any) -> Array:
        """Return the winner's predictions for the rows ``X``."""
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    @_winner_has("decision_function")
    def decision_function(self, X: Any) -> Array:
        """Return the winner's decision values for the rows ``X``."""
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    @_winner_has("score")
    def score(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> float:
        """Return the winner's own score, passing on ``groups`` and ``sample_weight`` if given."""
        check_is_fitted(self)
        given = {"groups": groups, "sample_weight": sample_weight}
        return self.best_estimator_.score(X, y, **{k: v for k, v in given.items() if v is not None})

    @property
    def classes_(self) -> Array:
        """A winning classifier's labels."""
        return self.best_estimator_.classes_


def _after_search(certificate: Certificate, delta: float, count: int) -> Certificate:
    """Restate the winner's certificate at the confidence that survives the search."""
    if count == 1:
        return replace(certificate, delta=delta)
    searched = f"The {count} candidates and their weights were fixed before looking at the data."
    return replace(certificate, delta=delta, assumptions=(searched, *certificate.assumptions))


def _describe(results: dict[str, Any], described: list[dict[str, Any]]) -> dict[str, Any]:
    """Return ``cv_results_`` with each candidate's parameters in place of its index."""
    results = {key: value for key, value in results.items() if key != "param_index"}
    for name in dict.fromkeys(name for params in described for name in params):
        column = np.ma.masked_all(len(described), dtype=object)
        for index, params in enumerate(described):
            if name in params:
                column[index] = params[name]
        results[f"param_{name}"] = column
    return results | {"params": described}
