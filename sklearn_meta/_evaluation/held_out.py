"""Certificates from tasks that the learner has not seen."""

from typing import Any

from sklearn.frozen import FrozenEstimator

from sklearn_meta._episodes.history import History
from sklearn_meta._episodes.limits import count_at_limits, require_declared
from sklearn_meta._episodes.losses import episode_losses, range_of
from sklearn_meta._episodes.record import classes_of, has_numbers, record_of
from sklearn_meta._episodes.samplers import Sampler, make_sampler
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._evaluation import wrappers
from sklearn_meta._evaluation.assumptions import certifying_tasks
from sklearn_meta._evaluation.claims import HeldOutLosses, Wording
from sklearn_meta._utils.checks import check_option, check_probability
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta.bounds._certificate import Certificate
from sklearn_meta.bounds._held_out import METHODS
from sklearn_meta.bounds._losses import Loss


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


def describe_baseline(given: Any, learner: Any, learned: str) -> str:
    """Say what a baseline is, and what it learned from if it is a learner."""
    plain = learner.estimator if isinstance(learner, PerTaskLearner) else None
    if isinstance(plain, FrozenEstimator):
        training = "as it was fitted beforehand, which uses none of those rows"
    elif plain is None or History.of_parts(plain):
        training = f"with what it {learned}, adapted to the same rows"
    else:
        training = "fitted to those same rows alone"
    return f"The baseline is {' '.join(repr(given).split())}, {training}."


def _read_baseline(baseline: Any) -> tuple[Any, str]:
    """Return a fitted or plain baseline as a learner, and a sentence that describes it."""
    learner = wrappers.as_learner(given := wrappers.unwrap(baseline))
    if wrappers.forgets_when_cloned(given):
        raise ValueError(
            f"The baseline {given!r} is fitted, but a plain estimator is fitted anew to each "
            "task's few labelled rows, which would make it look worse than it is. To compare with "
            "it as it stands, pass FrozenEstimator(baseline); to refit it on each task, "
            "clone(baseline)."
        )
    described = describe_baseline(given, learner, "learned beforehand")
    return wrappers.with_searches(baseline, learner), described


def require_comparable(learner: Any, baseline: Any, loss: Loss) -> None:
    """Refuse a baseline whose loss would mean something else than the learner's."""
    if not loss.is_of_labels and has_numbers(learner) != has_numbers(baseline):
        raise ValueError(
            f"loss={loss.name!r} needs likelihood='categorical' in both the learner and the "
            "baseline or in neither, got it in one. Use loss='zero_one'."
        )


def checked_share(share: Any, method: str = "betting") -> float | None:
    """Check the share of tasks that a claim is about, if it is about one."""
    if share is not None and method != "betting":
        raise ValueError(
            f"share={share!r} has a method of its own, got method={method!r}. Leave one unset."
        )
    return None if share is None else check_probability(share, "share")


@single_threaded
def held_out_losses(
    estimator: Any,
    data: tuple[Any, Any, Any],
    sampler: Sampler,
    loss: Loss,
    baseline: Any = None,
    assume_unseen: bool = False,
    needs_range: bool = True,
) -> HeldOutLosses:
    """Measure a learner, and any baseline, on ``(X, y, groups)``."""
    learner, source = wrappers.read_for(estimator, *data)
    limits = None if loss.is_of_labels else range_of(learner)
    if needs_range:
        loss.largest(limits)  # Refuse before any work is done.
    learners, notes = [learner], []
    if baseline is not None:
        other, described = _read_baseline(baseline)
        require_comparable(learner, other, loss)
        learners, notes = [learner, other], [described]
    tasks, unchecked = certifying_tasks(
        estimator, data[0], learners, source, loss.is_of_labels, assume_unseen
    )
    draws, classes = sampler.draw(tasks), classes_of(learner)
    if needs_range and not loss.is_share and classes is None:
        counts = record_of(learner).n_at_limits, count_at_limits(source, limits)
        require_declared(limits, *counts)
    own, *others = (episode_losses(each, draws, loss, limits, classes) for each in learners)
    return HeldOutLosses(
        own,
        others[0] if others else None,
        loss,
        limits,
        sampler.settled(tasks),
        Wording.of(learner, source, loss, *notes),
        n_left_out=draws.n_left_out,
        from_pool=source.from_pool,
        assumed_unseen=assume_unseen,
        unchecked=unchecked,
        shares_classes=classes is not None,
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
    share: float | None = None,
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
        squared and absolute losses need its ``target_range``, except with a ``share`` or
        ``method="conformal"``.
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
    loss : {"squared", "absolute", "relative", "miss", "zero_one"}, default="squared"
        ``"relative"`` is a task's absolute errors over its absolute targets, and needs a ``share``.
        ``"miss"`` is the share of predictions that are off by more than ``tolerance``, and needs no
        range. ``"zero_one"`` certifies :class:`CPClassifier`: on tasks with the learner's
        labels, or on episodes such as those from :func:`sklearn_meta.datasets.make_episodes`.
        The claim then covers further episodes from the same rows, and no other rows or classes.
    tolerance : float, default=None
        With ``loss="miss"``, the largest error that is no miss, in the target's units. Fix it in
        advance.
    share : float in (0, 1), default=None
        Bound the error that this share of new tasks stay within, and not the mean. That needs no
        range, and takes one draw from each task. The squared loss then gives an RMSE.
    baseline : fitted learner or plain estimator, default=None
        Bound the excess over its loss on the same draws; a negative bound certifies a gain. With a
        ``share``, also bound the share of tasks on which the learner has less error. A plain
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
    measure, share = Loss.checked(loss, tolerance), checked_share(share, method)
    n_draws = n_draws if share is None else 1
    sampler = checked_sampler(n_shots, n_draws, random_state, support, measure, per_class)
    if method == "conformal" and baseline is not None:
        raise ValueError(
            "method='conformal' speaks of one task's error, and cannot be combined with baseline. "
            "Use another method to bound the difference."
        )
    is_mean, data = method != "conformal" and share is None, (tasks, y, groups)
    measured = held_out_losses(meta, data, sampler, measure, baseline, assume_unseen, is_mean)
    if share is not None:
        return measured.bound_share(share, delta)
    return measured.bound_mean(method, delta) if is_mean else measured.bound_one_task(delta)
