"""Certificates from the very tasks that the learner was fitted on."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import Normalizer
from sklearn.utils.validation import check_is_fitted

from sklearn_meta import bounds
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.conditions import require_row_wise
from sklearn_meta._episodes.limits import count_at_limits, require_declared
from sklearn_meta._episodes.predictions import training_errors
from sklearn_meta._episodes.record import record_of
from sklearn_meta._episodes.samplers import SUPPORTS
from sklearn_meta._episodes.seen import by_chance, refuse_copies
from sklearn_meta._estimators.meta_ridge import MetaRidge, fitted_settings
from sklearn_meta._model.chorus import model_of
from sklearn_meta._preprocessing.scaling import require_in_range
from sklearn_meta._utils.checks import check_count, check_option, check_probability
from sklearn_meta._utils.state import snapshot
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta.bounds._certificate import Certificate
from sklearn_meta.bounds._cp import FORMS
from sklearn_meta.bounds._losses import Loss

_OR_HELD_OUT = "or use certify on held-out tasks, which has no such condition."


def stable_learner(meta: Any) -> MetaRidge:
    """Return the fitted ``MetaRidge``; raise if one task can affect more than its own prototype."""
    meta = meta.estimator if isinstance(meta, FrozenEstimator) else meta
    if isinstance(meta, MetaRidge):
        check_is_fitted(meta)
        meta = snapshot(meta)
    if (
        not isinstance(meta, MetaRidge)
        or record_of(meta).was_selected
        or record_of(meta).was_searched
    ):
        raise ValueError(
            "A stability bound needs a MetaRidge with scaling='fixed' whose settings were fixed "
            f"in advance, got a {type(meta).__name__} that chose or learned its own. Use the "
            f"certificate_ of SieveSearchCV(bound='stability'), {_OR_HELD_OUT}"
        )
    if not fitted_settings(meta).fixed:
        raise ValueError(
            "A stability bound needs scaling='fixed', got scaling='auto', which estimates a mean "
            f"and scales across tasks. Refit with scaling='fixed', {_OR_HELD_OUT}"
        )
    transformer = model_of(meta.chorus_).scaling.encoder.transformer
    if transformer is not None and type(transformer) is not Normalizer:
        raise ValueError(
            f"A stability bound allows no fitted preprocessor, got {transformer!r}. Use "
            f"Normalizer, or transform the data yourself in a way fixed in advance, {_OR_HELD_OUT}"
        )
    if record_of(meta).was_weighted:
        raise ValueError(
            "A stability bound is proved for rows that count alike, but the learner was fitted "
            f"with sample_weight. Fit without it, {_OR_HELD_OUT}"
        )
    if record_of(meta).is_lost:
        raise ValueError(
            "A stability bound needs the fitted tasks, but a fit on a Dask DataFrame keeps no "
            f"record of them. Fit in memory, {_OR_HELD_OUT}"
        )
    return meta


def _require_proven(tasks: Tasks, lam: float, min_task_size: int, form: str) -> None:
    sizes = tasks.sizes
    if sizes.min() < min_task_size:
        raise ValueError(
            f"min_task_size={min_task_size} must be a lower limit on every possible task, but task "
            f"{tasks.names[sizes.argmin()].item()!r} has {sizes.min()} rows. Declare a lower one; "
            "1 always holds."
        )
    if form != "tight" and sizes.min() != sizes.max():
        raise ValueError(
            f"form={form!r} needs tasks of equal size, got sizes from {sizes.min()} to "
            f"{sizes.max()}. Use form='tight'."
        )
    if form == "printed" and not (lam <= 1 and sizes[0] * lam >= 1.25):
        raise ValueError(
            f"form='printed' is proven only for lam <= 1 and m * lam >= 1.25, got lam={lam} and "
            f"m={sizes[0]}; for large lam it is false. Use form='tight' or form='repaired'."
        )


@single_threaded
def certify_by_stability(
    meta: MetaRidge,
    tasks: Any,
    y: Any = None,
    *,
    groups: Any = None,
    delta: float = 0.05,
    min_task_size: int,
    form: str = "tight",
    support: str = "auto",
) -> Certificate:
    """Bound a learner's error on new tasks from its own past tasks, holding none out.

    The bound is for a new task with as many rows as such a task has. It is useful from about 200
    tasks, ``min_task_size * lam >= 5`` and ``mu <= 0.5``; for few shots use :func:`certify`.

    Parameters
    ----------
    meta : MetaRidge
        Fitted with ``scaling="fixed"``, no preprocessor but ``Normalizer``, and settings chosen
        before seeing the tasks. Targets lie in its ``target_range``, or in [0, 1].
    tasks : list of (X, y), or long table
        Exactly the tasks that ``meta`` was fitted on.
    y : array-like of shape (n_samples,), default=None
        A long table's targets.
    groups : array-like of shape (n_samples,), default=None
        A long table's task ids, unless the learner's ``task`` names their column.
    delta : float in (0, 1), default=0.05
        The probability that the claim is false.
    min_task_size : int
        A lower limit on the size of every possible task, declared in advance and not read off
        the data. 1 always holds.
    form : {"tight", "repaired", "printed"}, default="tight"
        ``"printed"`` is equation 36 of Maurer (2005), allowed only where it is proven:
        ``lam <= 1`` and ``m * lam >= 1.25``. ``"repaired"`` follows the paper's proof with correct
        constants. Both need tasks of one size, and are far looser.
    support : {"auto", "first", "random"}, default="auto"
        The bound holds only for random rows. First rows are refused, which is what ``"auto"``
        means if the learner has ``time``.

    Returns
    -------
    Certificate
        The bound, the claim and its assumptions.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge, certify_by_stability
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> world = make_linear_environment()
    >>> tasks = world.sample(500, n_samples=100)
    >>> meta = MetaRidge(scaling="fixed", target_range=world.target_range).fit(tasks)
    >>> certify_by_stability(meta, tasks, min_task_size=100).vacuous
    False
    """
    check_option(form, "form", FORMS)
    delta = check_probability(delta)
    min_task_size = check_count(min_task_size, "min_task_size")
    meta = stable_learner(meta)
    check_option(support, "support", SUPPORTS)
    if support == "first" or (support == "auto" and meta.time_ is not None):
        raise ValueError(
            "A stability bound is proved for independent random rows, but first rows were asked "
            "for, by support or by the learner's time. Pass support='random' if a new task's rows "
            f"will be random ones, {_OR_HELD_OUT}"
        )
    source = read_tasks(tasks, y, groups, meta.task)
    chorus, model, seen = meta.chorus_, model_of(meta.chorus_), record_of(meta).seen
    past = model.scaling.columns.select(type(meta).__name__, source.take())
    assert seen is not None and chorus.lam is not None and chorus.mu is not None
    replace(source, shares_rows=len(seen.shared_rows) > 0).require_independent()
    if not seen.are_exactly(past):
        raise ValueError(
            f"A stability bound needs exactly the {chorus.n_tasks} tasks that the learner was "
            f"fitted on, got {len(past)} that differ from them. Pass those (in a search, with "
            f"cv=[(everything, everything)]), {_OR_HELD_OUT}"
        )
    n_equal = refuse_copies(past)
    require_row_wise(model, past.X)
    limits = chorus.target_range or (0.0, 1.0)
    require_in_range(past.y, limits, past.locate)
    require_declared(limits, count_at_limits(source, limits))
    _require_proven(past, chorus.lam, min_task_size, form)

    errors = training_errors(model, past)
    unit_terms = bounds.cp_transfer_terms(
        errors,
        past.sizes,
        lam=chorus.lam,
        mu=chorus.mu,
        min_task_size=min_task_size,
        delta=delta,
        form=form,
        clipped=chorus.target_range is not None,
    )
    largest = model.scaling.y_scale**2
    terms = {name: largest * value for name, value in unit_terms.items()}
    bound, estimate = sum(terms.values()), largest * float(np.mean(errors))
    worst = 1.0 if chorus.target_range is not None else bounds.ridge_loss_bound(chorus.lam)
    size = f"at least {min_task_size}" if form == "tight" else f"exactly {past.sizes[0]}"
    return Certificate(
        bound=bound,
        estimate=estimate,
        loss="squared",
        delta=delta,
        n_tasks=len(past),
        terms=terms,
        vacuous=bound >= largest * worst,
        method=f"stability ({form})",
        statement=(
            "the RMSE on new tasks, after learning from as many rows as such a task has, is at "
            f"most {Loss().amount(bound)}."
        ),
        notes=(f"Training error on {len(past)} past tasks: {estimate:.4g}.",),
        assumptions=(
            "Past and new tasks are drawn independently from one population, and so are each "
            "task's rows.",
            f"Every possible task has {size} rows, whatever their values.",
            f"Every possible target lies in {list(limits)}, and every row has k(x, x) <= 1.",
            *by_chance(n_equal),
            "The kernel, mu, lam and all else were fixed without looking at these tasks.",
            "The claim is about the average over tasks, and promises nothing about any one.",
        ),
    )
