"""Scorers that judge a learner on tasks."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.metadata_routing import MetadataRequest

from sklearn_meta import bounds
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.conditions import guaranteeing_tasks, scored_tasks
from sklearn_meta._episodes.copies import without_copies
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.enclosing import stops_searches
from sklearn_meta._episodes.losses import episode_losses, range_of
from sklearn_meta._episodes.metrics import Metric, View
from sklearn_meta._episodes.predictions import training_errors
from sklearn_meta._episodes.record import classes_of
from sklearn_meta._episodes.search import LossScorer
from sklearn_meta._estimators.meta_ridge import PrototypeLearner
from sklearn_meta._evaluation.held_out import checked_sampler, checked_share, held_out_losses
from sklearn_meta._evaluation.stability import certify_by_stability
from sklearn_meta._evaluation.wrappers import read_for, with_searches
from sklearn_meta._model.chorus import model_of
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.checks import check_count, check_option, check_probability
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.bounds._certificate import Certificate
from sklearn_meta.bounds._cp import FORMS
from sklearn_meta.bounds._held_out import METHODS
from sklearn_meta.bounds._losses import Loss
from sklearn_meta.bounds._shares import quantile_upper_bound
from sklearn_meta.exceptions import EvaluationWarning


class TaskScorer(Versioned):
    """Called as ``scorer(learner, X, y=None, *, groups=None)``; greater is better."""

    def get_metadata_routing(self) -> MetadataRequest:
        """Ask for ``groups``, without which a long table's tasks cannot be told apart."""
        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="groups", alias=True)
        return request


@dataclass(frozen=True)
class FewShotScorer(TaskScorer, LossScorer):
    """Minus the mean loss on unseen tasks, or a mean score, from :func:`make_few_shot_scorer`."""

    scoring: Any = None

    @property
    def works_in_bulk(self) -> bool:
        """Whether the score needs only a regressor's losses, so can be computed in bulk."""
        return self.scoring is None and super().works_in_bulk

    def _draw(self, tasks: Tasks) -> Draws:
        return self.sampler.draw(without_copies(tasks))

    def _mean_score(self, learner: Any, source: Source) -> float:
        metric, source = Metric.checked(self.scoring), source.coded(classes_of(learner))
        view = View.of(metric, source, self.measure.is_of_labels)
        tasks = scored_tasks(learner, source, not view.has_numbers, self.assume_unseen)
        scores = metric.of_learner(learner, self._draw(tasks), view)
        if n_undefined := np.isnan(scores).sum():
            message = (
                f"{metric.name} is undefined on {n_undefined} of {len(scores)} tasks, as when the "
                "rows to predict all have one class or value."
            )
            if n_undefined == len(scores):
                raise ValueError(f"{message} Use another metric, or a lower n_shots.")
            warn(f"{message} The score is the mean over the others.", EvaluationWarning)
        return float(np.nanmean(scores))

    @stops_searches
    @single_threaded
    def __call__(self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """Score a fitted learner."""
        learner, source = read_for(estimator, X, y, groups)
        learner = with_searches(estimator, learner)
        if self.scoring is not None:
            return self._mean_score(learner, source)
        tasks = scored_tasks(learner, source, self.measure.is_of_labels, self.assume_unseen)
        draws = self._draw(tasks)
        losses = episode_losses(
            learner, draws, self.measure, range_of(learner), classes_of(learner)
        )
        return -float(losses.mean())


@dataclass(frozen=True)
class EmpiricalScorer(TaskScorer):
    """Minus the mean training error, from :func:`make_empirical_scorer`."""

    @stops_searches
    @single_threaded
    def __call__(self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """Score a fitted learner."""
        learner, source = read_for(estimator, X, y, groups)
        if not isinstance(learner, PrototypeLearner):
            raise TypeError(
                f"The empirical scorer needs a MetaRidge or MetaRidgeCV, got {learner!r}. Use "
                "make_few_shot_scorer."
            )
        model = model_of(learner.chorus_)
        return -float(model.scaling.y_scale**2 * training_errors(model, source.take()).mean())


@dataclass(frozen=True)
class BoundScorer(TaskScorer):
    """Minus a bound, at a ``delta`` that is shared among the candidates of a search."""

    delta: float
    n_candidates: int
    held_out: ClassVar[bool]

    def certify(
        self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None, delta: float
    ) -> Certificate:
        """Return the certificate at exactly this ``delta``."""
        raise NotImplementedError

    def asking(self, support: str) -> "BoundScorer":
        """Return a scorer that uses the ``support`` requested by a search."""
        raise NotImplementedError

    @stops_searches
    @single_threaded
    def __call__(self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None) -> float:
        """Score a fitted learner."""
        delta = self.delta / self.n_candidates
        return -self.certify(estimator, X, y, groups=groups, delta=delta).bound


@dataclass(frozen=True)
class HeldOutScorer(BoundScorer, LossScorer):
    """The bound of :func:`sklearn_meta.certify`, from :func:`make_bound_scorer`."""

    method: str
    share: float | None = None
    held_out: ClassVar[bool] = True

    def certify(
        self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None, delta: float
    ) -> Certificate:
        """Return the certificate at exactly this ``delta``."""
        settings = self.sampler, self.measure, None, self.assume_unseen, self.share is None
        measured = held_out_losses(estimator, (X, y, groups), *settings)
        if self.share is None:
            return measured.bound_mean(self.method, delta)
        return measured.bound_share(self.share, delta)

    def asking(self, support: str) -> "HeldOutScorer":
        """Return a scorer that uses the ``support`` requested by a search."""
        return replace(self, sampler=self.sampler.asking(support))

    def checked_tasks(self, learner: Any, source: Source) -> Tasks:
        """Return the tasks, raising if they are not valid for a certificate."""
        return guaranteeing_tasks([learner], source, assume_unseen=self.assume_unseen)[0]

    def score_losses(self, task_losses: Array, target_range: Any) -> float:
        """Return minus the bound that follows from the tasks' losses."""
        delta = self.delta / self.n_candidates
        if self.share is not None:
            return -quantile_upper_bound(self.measure.error(task_losses), self.share, delta)
        largest = self.measure.largest(target_range)
        return -bounds.mean_upper_bound(
            task_losses, delta=delta, method=self.method, loss_range=largest
        )


@dataclass(frozen=True)
class StabilityScorer(BoundScorer):
    """The bound of :func:`sklearn_meta.certify_by_stability`, from :func:`make_bound_scorer`."""

    min_task_size: int
    form: str
    support: str = "auto"
    held_out: ClassVar[bool] = False

    def asking(self, support: str) -> "StabilityScorer":
        """Return a scorer that uses the ``support`` requested by a search."""
        return self if support == "auto" else replace(self, support=support)

    def certify(
        self, estimator: Any, X: Any, y: Any = None, *, groups: Any = None, delta: float
    ) -> Certificate:
        """Return the certificate at exactly this ``delta``."""
        settings: Any = dict(min_task_size=self.min_task_size, form=self.form, support=self.support)
        return certify_by_stability(estimator, X, y, groups=groups, delta=delta, **settings)


def make_few_shot_scorer(
    n_shots: int | None = 5,
    scoring: Any = None,
    *,
    support: str = "auto",
    loss: str = "squared",
    tolerance: float | None = None,
    per_class: bool = False,
    n_draws: int = 5,
    random_state: Any = 0,
    assume_unseen: bool = False,
) -> FewShotScorer:
    """Make a scorer of the error on unseen tasks after a few of their rows.

    Every task has equal weight. Seen tasks are refused, which stops a search. Exactly the tasks of
    ``fit`` are accepted, for a training score, with a warning unless scikit-learn asked for it.

    Parameters
    ----------
    n_shots : int or None, default=5
        The rows learned from. Tasks with no more are left out. ``None`` is leave-one-out.
    scoring : str or callable, default=None
        Any scikit-learn scorer or its name, in place of ``loss``. It is taken on each task's other
        rows. Tasks on which it is undefined, as AUC with one class, are left out, and a warning
        counts them. See :doc:`/pipelines`.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if the learner has ``time``.
    loss : {"squared", "absolute", "relative", "miss", "zero_one"}, default="squared"
        The loss of the learner's regressor or, with ``"zero_one"``, of its classifier.
    tolerance : float, default=None
        With ``loss="miss"``, the largest error that is no miss, in the target's units.
    per_class : bool, default=False
        With ``loss="zero_one"`` or a ``scoring``, draw ``n_shots`` rows of each class rather than
        in all.
    n_draws : int, default=5
        Random draws of those rows from each task.
    random_state : int, default=0
        The seed. Every candidate gets the same draws.
    assume_unseen : bool, default=False
        Skip the check for seen tasks, if it gives a false alarm or there is no record, as after a
        Dask fit.

    Returns
    -------
    callable
        ``scorer(learner, X, y=None, *, groups=None)``, which returns minus the mean loss, or the
        mean of ``scoring``.

    Examples
    --------
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_low_rank_environment
    >>> from sklearn_meta.metrics import make_few_shot_scorer
    >>> search = GridSearchCV(MetaRidge(), {"mu": [0, 0.9]}, scoring=make_few_shot_scorer())
    >>> search.fit(make_low_rank_environment().sample(100)).best_params_
    {'mu': 0.9}
    """
    if scoring is not None:
        Metric.checked(scoring)
        if loss != "squared":
            raise ValueError(f"Expected scoring or loss, got {scoring!r} and {loss!r}. Give one.")
        loss = "zero_one" if per_class else loss
    measure = Loss.checked(loss, tolerance)
    sampler = checked_sampler(n_shots, n_draws, random_state, support, measure, per_class)
    return FewShotScorer(
        scoring,
        sampler=sampler,
        loss=loss,
        tolerance=measure.tolerance,
        assume_unseen=assume_unseen,
    )


def make_loo_scorer() -> FewShotScorer:
    """Make a scorer of Maurer's leave-one-out meta-estimator, on unseen tasks.

    Returns
    -------
    callable
        The same as ``make_few_shot_scorer(n_shots=None)``.
    """
    return make_few_shot_scorer(None)


def make_empirical_scorer() -> EmpiricalScorer:
    """Make a scorer of Maurer's empirical meta-estimator: the mean training error over tasks.

    It takes seen tasks too, and unclipped predictions. It is the first term of the stability bound
    and no estimate of the risk: alone, it always prefers the smallest ``lam``.

    Returns
    -------
    callable
        ``scorer(learner, X, y=None, *, groups=None)``, which returns minus that error.
    """
    return EmpiricalScorer()


def make_bound_scorer(
    *,
    method: str = "betting",
    n_shots: int | None = 5,
    support: str = "auto",
    delta: float = 0.05,
    n_candidates: int = 1,
    loss: str = "squared",
    tolerance: float | None = None,
    share: float | None = None,
    per_class: bool = False,
    n_draws: int = 5,
    random_state: Any = 0,
    min_task_size: int = 1,
    form: str = "tight",
    assume_unseen: bool = False,
) -> BoundScorer:
    """Make a scorer of a risk bound.

    A score certifies the model that was scored and no refit. For a certificate of the model that a
    search returns, use :class:`~sklearn_meta.model_selection.SieveSearchCV`.

    A score is a bound only if its tasks are a random sample, so the folds must be shuffled: use
    :class:`~sklearn_meta.model_selection.TaskKFold`. An integer ``cv`` follows the order of the
    tasks, and on a sorted list gives bounds that are false. A scorer cannot detect that.

    Parameters
    ----------
    method : {"betting", "hoeffding", "kl", "bernstein", "stability"}, default="betting"
        The first four are :func:`~sklearn_meta.certify` on unseen tasks. ``"stability"`` is
        :func:`~sklearn_meta.certify_by_stability` on the fitted ones, so a search needs
        ``cv=[(everything, everything)]``.
    n_shots : int or None, default=5
        As in ``certify``. The stability bound uses all of a task's rows instead.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if the learner has ``time``. The stability bound refuses first rows.
    delta : float in (0, 1), default=0.05
        The probability that any of the ``n_candidates`` bounds is false.
    n_candidates : int, default=1
        The number of bounds that must hold at once: settings times folds.
    loss, tolerance, share, per_class : see :func:`~sklearn_meta.certify`
        As there.
    n_draws, random_state, assume_unseen : see :func:`~sklearn_meta.certify`
        As there.
    min_task_size, form : see :func:`~sklearn_meta.certify_by_stability`
        As there, and only for ``method="stability"``.

    Returns
    -------
    callable
        ``scorer(learner, X, y=None, *, groups=None)``, which returns minus the uncapped bound.
    """
    check_option(method, "method", [*METHODS, "stability"])
    delta = check_probability(delta)
    n_candidates = check_count(n_candidates, "n_candidates")
    measure, share = Loss.checked(loss, tolerance), checked_share(share, method)
    n_draws = n_draws if share is None else 1
    sampler = checked_sampler(n_shots, n_draws, random_state, support, measure, per_class)
    if method == "stability":
        if assume_unseen:
            raise ValueError("method='stability' takes fitted tasks, got assume_unseen=True.")
        check_option(form, "form", FORMS)
        check_option(loss, "With method='stability', loss", ["squared"])
        return StabilityScorer(
            delta, n_candidates, check_count(min_task_size, "min_task_size"), form, support
        )
    if min_task_size != 1 or form != "tight":
        raise ValueError(
            f"min_task_size and form belong to method='stability', got method={method!r}."
        )
    scored: Any = dict(loss=loss, tolerance=measure.tolerance, assume_unseen=assume_unseen)
    return HeldOutScorer(delta, n_candidates, method, share, sampler=sampler, **scored)
