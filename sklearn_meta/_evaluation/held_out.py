"""Certificates from tasks that the learner has not seen."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator

from sklearn_meta import bounds
from sklearn_meta._episodes.history import History
from sklearn_meta._episodes.limits import count_at_limits, require_declared
from sklearn_meta._episodes.losses import episode_losses, range_of
from sklearn_meta._episodes.record import classes_of, has_numbers, record_of
from sklearn_meta._episodes.samplers import Sampler, make_sampler
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._evaluation import wrappers
from sklearn_meta._evaluation.assumptions import certifying_tasks
from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._model.calibration import conformal_quantiles, tasks_needed
from sklearn_meta._utils.checks import check_option, check_probability, is_bounded
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._certificate import Certificate, rounded_up
from sklearn_meta.bounds._held_out import METHODS
from sklearn_meta.bounds._losses import Loss

_SAME_ROWS = "from the same rows"


def checked_sampler(
    n_shots: Any, n_draws: Any, random_state: Any, support: Any, loss: Loss, per_class: bool
) -> Sampler:
    """Check the sampling arguments against the loss, and return the sampler."""
    if per_class and (not loss.is_of_labels or n_shots is None):
        raise ValueError(
            f"per_class=True needs loss='zero_one' and a number of shots, got loss={loss.name!r} "
            f"and n_shots={n_shots}."
        )
    return make_sampler(n_shots, n_draws, random_state, support, per_class)


def _read_baseline(baseline: Any) -> tuple[Any, str]:
    """Return the baseline as a learner, and a sentence on what it is and how it was trained."""
    given = wrappers.unwrap(baseline)
    learner, name = wrappers.as_learner(given), " ".join(repr(given).split())
    if wrappers.forgets_when_cloned(given):
        raise ValueError(
            f"The baseline {name} is fitted, but a plain estimator is fitted anew to each task's "
            "few labelled rows, which would make it look worse than it is. To compare with it as "
            "it stands, pass FrozenEstimator(baseline); to refit it on each task, clone(baseline)."
        )
    plain = learner.estimator if isinstance(learner, PerTaskLearner) else None
    if isinstance(plain, FrozenEstimator):
        training = "as it was fitted beforehand, which uses none of those rows"
    elif plain is None or History.of_parts(plain):
        training = "with what it learned beforehand, adapted to the same rows"
    else:
        training = "fitted to those same rows alone"
    return wrappers.with_searches(baseline, learner), f"The baseline is {name}, {training}."


def scoring_of(learner: Any, loss: Loss) -> str:
    """Return a sentence on how a learner's probabilities were scored, if that needs saying."""
    if loss.is_of_labels or (classes := classes_of(learner)) is None:
        return ""
    if not has_numbers(learner):
        return " A row's squared error is half the sum of those of its probabilities."
    if len(values := values_of(classes)) > 2:
        return f" The classes count as {', '.join(f'{each:g}' for each in values)}."
    low, high = values
    scaled = f"counts as the prediction {low:g} + {high - low:g} p."
    return f" A regressor's probability p of the second label {scaled}" * ((low, high) != (0, 1))


@dataclass(frozen=True, eq=False)
class HeldOutLosses:
    """Losses on unseen tasks, shaped (draws, tasks), with what is needed to state a claim."""

    losses: Array
    loss: Loss
    limits: tuple[float, float] | None
    sampler: Sampler
    n_left_out: int
    baseline: str | None
    from_pool: bool
    assumed_unseen: bool
    unchecked: list[str]
    shares_classes: bool
    scoring: str

    @classmethod
    @single_threaded
    def gather(
        cls,
        estimator: Any,
        data: tuple[Any, Any, Any],
        sampler: Sampler,
        loss: Loss,
        baseline: Any = None,
        assume_unseen: bool = False,
        needs_range: bool = True,
    ) -> "HeldOutLosses":
        """Measure a learner on ``(X, y, groups)``, or its excess over a baseline."""
        learner, source = wrappers.read_for(estimator, *data)
        limits = None if loss.is_of_labels else range_of(learner)
        if needs_range:
            loss.largest(limits)  # Refuse before any work is done.
        learners, described = [learner], None
        if baseline is not None:
            other, described = _read_baseline(baseline)
            learners.append(other)
            if not loss.is_of_labels and has_numbers(learner) != has_numbers(other):
                raise ValueError(
                    f"loss={loss.name!r} needs likelihood='categorical' in both the learner and "
                    "the baseline or in neither, got it in one. Use loss='zero_one'."
                )
        tasks, unchecked = certifying_tasks(
            estimator, data[0], learners, source, loss.is_of_labels, assume_unseen
        )
        draws, classes = sampler.draw(tasks), classes_of(learner)
        if needs_range and not loss.is_share and classes is None:
            counts = record_of(learner).n_at_limits, count_at_limits(source, limits)
            require_declared(limits, *counts)
        own, *others = (episode_losses(each, draws, loss, limits, classes) for each in learners)
        measured = own - others[0] if others else own
        facts = draws.n_left_out, described, source.from_pool, assume_unseen, unchecked
        of_classes = classes is not None, scoring_of(learner, loss)
        return cls(measured, loss, limits, sampler.settled(tasks), *facts, *of_classes)

    @property
    def is_paired(self) -> bool:
        """Whether the losses are differences from a baseline's."""
        return self.baseline is not None

    @property
    def largest(self) -> float:
        """The largest possible loss."""
        return self.loss.largest(self.limits)

    def bound_mean(self, method: str, delta: float) -> Certificate:
        """Bound the expected loss, or the expected excess, over new tasks."""
        per_task = self.losses.mean(axis=0)
        upper = bounds.paired_upper_bound if self.is_paired else bounds.mean_upper_bound
        bound = upper(per_task, delta=delta, method=method, loss_range=self.largest)
        return self.state_mean(bound, method, delta)

    def state_mean(self, bound: float, method: str, delta: float) -> Certificate:
        """Return the certificate for a given ``bound`` on the mean loss or mean excess."""
        estimate = float(self.losses.mean(axis=0).mean())
        if not self.is_paired:
            finding = f"is at most {self.loss.amount(bound)}"
        elif bound < 0:
            finding = f"is below the baseline's by at least {-rounded_up(bound):g}"
        else:
            finding = f"exceeds the baseline's by at most {rounded_up(bound):g}"
            finding += ", so no gain is certified"
        training = f"after learning from {self.sampler.training}"
        subject = f"further episodes {_SAME_ROWS}" if self.from_pool else "new tasks"
        statement = f"the {self.loss.quantity} on {subject}, {training}, {finding}."
        if self.baseline is not None:
            statement += f" {self.baseline}"
        observed = "observed difference" if self.is_paired else "observed error"
        terms = {observed: estimate, "sampling slack": bound - estimate}
        scope = "The claim is about the average over tasks, and promises nothing about any one."
        return self._certificate(bound, estimate, terms, method, delta, statement, scope)

    def bound_one_task(self, delta: float) -> Certificate:
        """Bound the loss that will be observed on a single new task."""
        n_draws, n_tasks = self.losses.shape
        if n_tasks < tasks_needed(1 - delta):
            raise ValueError(
                f"A conformal statement at delta={delta} needs at least {tasks_needed(1 - delta)} "
                f"tasks, got {n_tasks}. Use more tasks, or a larger delta."
            )
        scores, weights = self.losses.ravel(), np.full(self.losses.size, 1 / n_draws)
        bound = float(conformal_quantiles(scores, weights, n_tasks, np.array(1 - delta)))
        estimate = float(scores.mean())
        training = f"after learning from {self.sampler.training}"
        subject = f"one further episode {_SAME_ROWS}" if self.from_pool else "one new task"
        statement = (
            f"the {self.loss.quantity} observed on the other rows of {subject}, {training}, "
            f"is at most {self.loss.amount(bound)}."
        )
        terms = {"observed error": estimate, "spread over tasks": bound - estimate}
        scope = "The probability is over the certifying tasks, the new task and its draw together."
        return self._certificate(bound, estimate, terms, "conformal", delta, statement, scope)

    def _certificate(
        self,
        bound: float,
        estimate: float,
        terms: dict[str, float],
        method: str,
        delta: float,
        statement: str,
        scope: str,
    ) -> Certificate:
        n_tasks = self.losses.shape[1]
        left_out = f"; {self.n_left_out} with no row to predict were left out"
        observed = "episodes" if self.from_pool else "unseen tasks"
        if self.assumed_unseen:
            observed = "tasks, assumed unseen (assume_unseen=True)"
        statement += (
            f" Observed on {n_tasks} {observed}: {estimate:.4g}. It covers "
            f"{self.sampler.covered}{left_out if self.n_left_out else ''}."
        )
        assumptions = ["These tasks and new ones are drawn independently from one population."]
        beyond = "says nothing of other rows, even of the same classes."
        if self.from_pool:
            assumptions = [
                "These episodes and further ones are drawn independently, in one way, from one "
                f"pool of rows. The claim is conditional on that pool, and {beyond}"
            ]
        elif self.loss.is_of_labels and not self.shares_classes:
            statement += f" If they are episodes from a pool, it covers only more {_SAME_ROWS}."
            assumptions.append(f"A claim from episodes is conditional on that pool, and {beyond}")
        if self.limits is not None:
            whose = ", the baseline's too," * self.is_paired
            assumptions.append(
                f"Every possible target lies in {list(self.limits)}; predictions{whose} are "
                "clipped to it."
            )
        statement += self.scoring
        assumptions += [
            *self.sampler.assumptions,
            *self.unchecked,
            "Nothing else was chosen by looking at these tasks.",
            scope,
        ]
        has_largest = self.loss.is_share or is_bounded(self.limits)
        return Certificate(
            bound=bound,
            estimate=estimate,
            loss=self.loss.name,
            tolerance=self.loss.tolerance,
            delta=delta,
            n_tasks=n_tasks,
            n_left_out=self.n_left_out,
            terms=terms,
            vacuous=has_largest and bound >= self.largest,
            method=method,
            statement=statement,
            assumptions=tuple(assumptions),
        )


def certify(
    meta: Any,
    tasks: Any,
    y: Any = None,
    *,
    groups: Any = None,
    n_shots: int | None = 5,
    support: str = "auto",
    delta: float = 0.05,
    method: str = "betting",
    loss: str = "squared",
    tolerance: float | None = None,
    baseline: Any = None,
    per_class: bool = False,
    n_draws: int = 5,
    random_state: Any = 0,
    assume_unseen: bool = False,
) -> Certificate:
    """Bound a fitted learner's error on new tasks, from tasks that it has not seen.

    Each task gives one number: its mean loss on the rows that were not learned from. The
    certificate covers ``meta`` as it stands, not a refit.

    Parameters
    ----------
    meta : fitted learner
        Anything with ``make_regressor``, or a fitted search or pipeline that ends in one. The
        squared and absolute losses need its ``target_range``, except with ``method="conformal"``.
    tasks : list of (X, y), or long table
        Independent tasks that ``meta`` was not fitted or selected on. It may have been
        calibrated on them, which changes no prediction.
    y : array-like of shape (n_samples,), default=None
        A long table's targets.
    groups : array-like of shape (n_samples,), default=None
        A long table's task ids, unless the learner's ``task`` names their column.
    n_shots : int or None, default=5
        The labelled rows that a new task will have. Tasks with no more are left out and counted.
        ``None`` is leave-one-out, which bounds the risk after all but one of a task's rows.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if the learner has ``time``.
    delta : float in (0, 1), default=0.05
        The probability that the claim is false.
    method : {"betting", "hoeffding", "kl", "bernstein", "conformal"}, default="betting"
        The first four bound the mean over tasks; choose one in advance. ``"conformal"`` bounds
        the error that will be observed on one new task.
    loss : {"squared", "absolute", "miss", "zero_one"}, default="squared"
        ``"miss"`` is the share of predictions that are off by more than ``tolerance``, and needs no
        range. ``"zero_one"`` certifies :class:`CPClassifier`: on tasks with a Bernoulli learner's
        two labels, or on episodes such as those from :func:`sklearn_meta.datasets.make_episodes`.
        The claim then covers further episodes from the same rows, and no other rows or classes.
    tolerance : float, default=None
        With ``loss="miss"``, the largest error that is no miss, in the target's units. Fix it in
        advance.
    baseline : fitted learner or plain estimator, default=None
        Bound the excess over its loss on the same draws; a negative bound certifies a gain. A plain
        estimator is fitted to each task alone, so one that is fitted already must be in a
        ``FrozenEstimator``. Its predictions are clipped too.
    per_class : bool, default=False
        With ``loss="zero_one"``, draw ``n_shots`` rows of each class rather than in all.
    n_draws : int, default=5
        Random draws of the labelled rows from each task.
    random_state : int, default=0
        The seed of the draws. Do not pick among seeds.
    assume_unseen : bool, default=False
        Skip the checks for seen and copied tasks, if they give a false alarm or there is no record,
        as after a Dask fit. The claim then says so.

    Returns
    -------
    Certificate
        The bound, the claim and its assumptions.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge, certify
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> world = make_linear_environment()
    >>> meta = MetaRidge(target_range=world.target_range).fit(world.sample(100))
    >>> certificate = certify(meta, world.sample(500))
    >>> certificate.estimate < certificate.bound, certificate.vacuous
    (True, False)
    """
    check_option(method, "method", [*METHODS, "conformal"])
    delta = check_probability(delta)
    measure = Loss.checked(loss, tolerance)
    sampler = checked_sampler(n_shots, n_draws, random_state, support, measure, per_class)
    if method == "conformal" and baseline is not None:
        raise ValueError(
            "method='conformal' speaks of one task's error, and cannot be combined with baseline. "
            "Use another method to bound the difference."
        )
    is_mean, data = method != "conformal", (tasks, y, groups)
    measured = HeldOutLosses.gather(meta, data, sampler, measure, baseline, assume_unseen, is_mean)
    return measured.bound_mean(method, delta) if is_mean else measured.bound_one_task(delta)
