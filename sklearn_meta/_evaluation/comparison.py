"""Learners side by side, on the same folds and draws."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._episodes.conditions import unseen_tasks
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.losses import clipped_predictions, decoded, range_of
from sklearn_meta._episodes.metrics import Metric, View
from sklearn_meta._episodes.nesting import nested
from sklearn_meta._episodes.record import classes_of, learned_model
from sklearn_meta._episodes.samplers import SUPPORTS, Sampler, make_sampler
from sklearn_meta._episodes.splitting import shuffled_folds
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._estimators.table import TableEstimator
from sklearn_meta._evaluation import wrappers
from sklearn_meta._evaluation.baselines import (
    LAST_VALUE,
    PER_TASK,
    POOLED,
    POOLED_OFFSET,
    Baselines,
    KernelFeatures,
)
from sklearn_meta._evaluation.results import Comparison, FewShotCurve
from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._likelihoods.names import LIKELIHOODS
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._utils.checks import check_count, check_option, check_shot_counts, seed_from
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, ColumnKeys
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import EvaluationWarning

_SHOTS = (0, 1, 2, 3, 5, 10, 20)
_Judge = tuple[Metric, View] | None


def _named(learners: Any) -> dict[str, Any]:
    if not isinstance(learners, dict):
        listed = list(learners) if isinstance(learners, list | tuple) else [learners]
        names = [type(learner).__name__ for learner in listed]
        counts = Counter(names)
        names = [f"{name} {i}" if counts[name] > 1 else name for i, name in enumerate(names)]
        learners = dict(zip(names, listed, strict=True))
    # A table estimator adapts to a new task just as its learner's regressor does.
    learners = {k: v.meta if isinstance(v, TableEstimator) else v for k, v in learners.items()}
    for name in (name for name, each in learners.items() if wrappers.forgets_when_cloned(each)):
        warn(
            f"{name} is fitted, but will be fitted anew to each task's few labelled rows. To "
            "compare it as it stands, wrap it in FrozenEstimator.",
            EvaluationWarning,
        )
    return {str(name): wrappers.as_learner(learner) for name, learner in learners.items()}


def _preprocessor(learners: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """Return the baselines' preprocessor: kernel features if rows are objects or row numbers."""
    for learner in fitted.values():
        if (model := learned_model(learner)) and model.scaling.encoder.is_opaque:
            return KernelFeatures(learner.chorus_)
    preprocessor = wrappers.first_setting("preprocessor", learners.values())
    return preprocessor if hasattr(preprocessor, "transform") else None


def _judge(
    fitted: dict[str, Any], baselines: Baselines, draws: Draws, is_first: bool, judge: _Judge
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return each task's mean squared error and any score, as two dicts keyed by learner."""
    numeric = decoded(draws, classes_of(next(iter(fitted.values()), None)))
    predictions, asked = baselines.predictions(numeric, is_first), {}
    for name, learner in fitted.items():
        # With no labelled rows, a plain regressor gets per-task ridge's prediction, the past mean.
        if draws.query.all() and isinstance(learner, PerTaskLearner):
            predictions[name] = predictions[PER_TASK]
        else:
            predictions[name] = clipped_predictions(learner, numeric, range_of(learner))
            asked[name] = learner
    names = [*fitted, *(name for name in predictions if name not in fitted)]
    errors = {name: draws.task_means((predictions[name] - numeric.tasks.y) ** 2) for name in names}
    if judge is None:
        return errors, {}
    (metric, view), scores = judge, {}
    for name in names:
        if name in asked and not metric.takes_predictions_of(asked[name], view):
            scores[name] = metric.of_own_estimator(asked[name], draws, view)
            continue
        scores[name] = np.full(len(draws.tasks), np.nan)
        # A baseline may lack a method that the scorer needs, or give predictions that it rejects.
        with suppress(*(() if name in asked else (AttributeError, TypeError, ValueError))):
            scores[name] = metric.of_predictions(predictions[name], numeric, view.two_classes)
    return errors, scores


def _fold_results(
    learners: dict[str, Any], past: Source, new: Source, samplers: list[Sampler], judge: _Judge
) -> list[tuple[dict[str, Array], dict[str, Array]]]:
    fitted = {name: wrappers.fitted_clone(each, past) for name, each in learners.items()}
    limits = wrappers.first_setting("target_range", learners.values())
    of_labels = (range_of(each) for each in fitted.values() if classes_of(each) is not None)
    baselines = Baselines.fit(past, _preprocessor(learners, fitted), next(of_labels, limits))
    tasks = unseen_tasks(list(fitted.values()), new)
    if judge is not None:
        codes = classes_of(next(iter(fitted.values()), None))
        judge = judge[0], replace(judge[1], codes=new.classes if codes is None else codes)
    with expecting_unseen_values():
        return [
            _judge(fitted, baselines, sampler.draw(tasks), sampler.support == "first", judge)
            for sampler in samplers
        ]


def _by_task(folds: tuple[dict[str, Array], ...], place: Array) -> dict[str, Array]:
    """Average each task's values over the folds that held it out, ignoring NaN."""
    means = {}
    for name in folds[0]:
        values = np.concatenate([fold[name] for fold in folds])
        is_defined = ~np.isnan(values)
        sums, counts = (
            np.bincount(place, each) for each in (np.where(is_defined, values, 0), is_defined)
        )
        means[name] = np.divide(sums, counts, out=np.full(len(sums), np.nan), where=counts > 0)
    return means


def _with_targets(source: Source, learners: dict[str, Any], scoring: Any) -> tuple[Source, _Judge]:
    """Return the source with any labels coded that are no values, and any metric with its view."""
    metric = None if scoring is None else Metric.checked(scoring)
    found = (wrappers.class_likelihood(each, source) for each in learners.values())
    name = next(filter(None, found), None)
    if name and not LIKELIHOODS[name].has_numbers:
        raise ValueError(
            f"The baselines need targets with an order, but a learner has likelihood={name!r}. "
            "Use cross_val_score with TaskKFold and make_few_shot_scorer."
        )
    if metric is not None and (view := View.of(metric, source)).is_of_labels:
        if (count := len(np.unique(source.y[source.positions]))) > 2:
            raise ValueError(
                f"scoring={metric.name!r} is of labels, so all tasks must share two, got {count} "
                "values in y. For more classes, use make_few_shot_scorer."
            )
        name = "bernoulli"
    if name:
        classes = np.asarray((coded := source.with_classes(name)).classes)
        # A fold may lack one of the classes.
        known = replace(source.label_type, order=tuple(classes.tolist()))
        are_values = classes.tolist() == values_of(classes).tolist()
        source = replace(source, label_type=known) if are_values else coded
    if metric is None:
        return source, None
    return source, (metric, replace(view, two_classes=coded.classes) if view.is_of_labels else view)


@single_threaded
def few_shot_curve(
    learners: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    n_shots: Any = None,
    scoring: Any = None,
    support: str = "auto",
    task: ColumnKeys | None = None,
    time: str | int | None = None,
    cv: Any = 3,
    n_draws: int = 5,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> FewShotCurve:
    """Measure the error against the number of labelled rows, beside the baselines.

    Every point uses the same tasks: those with more rows than the largest count. Smaller ones are
    still learned from.

    Parameters
    ----------
    learners, X, y, groups : see :func:`compare`
        As there.
    n_shots : list of int, default=None
        The numbers of rows. By default, those of 0, 1, 2, 3, 5, 10 and 20 that are below the median
        size of a task. With none, per-task ridge predicts the past tasks' mean.
    scoring, support, task, time, cv, n_draws, random_state, n_jobs : see :func:`compare`
        As there.

    Returns
    -------
    FewShotCurve
        The errors and their standard errors.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> from sklearn_meta.model_selection import few_shot_curve
    >>> few_shot_curve(MetaRidge(), make_linear_environment().sample(60, n_samples=12)).n_shots
    array([ 0,  1,  2,  3,  5, 10])
    """
    named, seed = _named(learners), seed_from(random_state)
    splitters = (getattr(each, "cv", None) for one in named.values() for each in nested(one))
    holders = [*named.values(), *(() if groups is not None else splitters)]
    source = read_tasks(X, y, groups, wrappers.first_setting("task", holders, task))
    time = wrappers.time_setting(named.values(), time)
    source = wrappers.read_for_all(named.values(), source, time)
    source, judge = _with_targets(source, named, scoring)
    check_option(support, "support", SUPPORTS)
    if support == "auto":
        support = "random" if source.time_position is None else "first"
    baselines = [PER_TASK, POOLED, POOLED_OFFSET] + [LAST_VALUE] * (support == "first")
    if taken := sorted(named.keys() & baselines):
        raise ValueError(f"The names {taken} belong to the baselines. Choose others.")
    if n_shots is None:
        n_shots = [count for count in _SHOTS if count < np.median(source.sizes)]
    counts = check_shot_counts(n_shots)
    samplers = [make_sampler(count, n_draws, seed, support) for count in counts]
    usable = source.sizes > max(counts, default=np.inf)
    splits = shuffled_folds(cv, source, seed)
    folds = [(train, test[usable[test]]) for train, test in splits if usable[test].any()]
    if not folds:
        raise ValueError(
            f"n_shots={n_shots} needs held-out tasks with more rows than that, but the largest "
            f"task has {source.sizes.max()}. Lower n_shots."
        )
    results = Parallel(n_jobs)(
        delayed(_fold_results)(named, source.subset(train), source.subset(test), samplers, judge)
        for train, test in folds
    )
    # A splitter may hold a task out more than once; it still counts as one.
    scored, place = np.unique(np.concatenate([test for _, test in folds]), return_inverse=True)
    n_left_out = len(np.unique(np.concatenate([test for _, test in splits]))) - len(scored)
    comparisons = []
    for count, by_fold in zip(counts, zip(*results, strict=True), strict=True):
        errors, scores = (_by_task(each, place) for each in zip(*by_fold, strict=True))
        point = Comparison(count, source.names[scored], errors, n_left_out, support)
        comparisons.append(
            point if judge is None else replace(point, scoring=judge[0].name, task_scores=scores)
        )
    return FewShotCurve(tuple(comparisons))


def compare(
    learners: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    n_shots: int = 5,
    scoring: Any = None,
    support: str = "auto",
    task: ColumnKeys | None = None,
    time: str | int | None = None,
    cv: Any = 3,
    n_draws: int = 5,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Cross-validate learners over tasks, beside baselines, on the same draws.

    The baselines are ``RidgeCV`` on each task alone, ridge on all past rows pooled, and pooled
    ridge plus a shrunken offset for the task. They get standardised columns, and the first
    ``preprocessor`` and ``target_range`` that a learner has; or, if a learner's kernel reads
    objects or row numbers, that kernel's features. If the labelled rows are a task's earliest, the
    last labelled value is a baseline too.

    If a learner has ``likelihood="bernoulli"``, non-numeric labels are passed to all learners as 0
    and 1. The squared error of a probability is then its Brier score.

    Parameters
    ----------
    learners : estimator, list of estimators, or dict of them by name
        Learners, which are cloned and fitted on each fold, or plain regressors, which are fitted
        to each task alone and must encode any text themselves. For a model of all past rows, use
        :class:`~sklearn_meta.PooledLearner`.
    X : list of (X, y), or long table
        The tasks.
    y : array-like of shape (n_samples,), default=None
        A long table's targets.
    groups : array-like of shape (n_samples,), default=None
        A long table's task ids, unless ``task`` names their column.
    n_shots : int, default=5
        The rows learned from. Tasks with no more are not scored.
    scoring : str or callable, default=None
        Any scikit-learn scorer or its name, to report beside the squared error. Tasks on which it
        is undefined, as AUC with one class, are counted. A metric of labels scores each learner's
        classifier, and a baseline has no score if the metric cannot take its predictions.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if there is a ``time``.
    task : str, int or list of them, default=None
        A long table's task column, if the learners do not name it.
    time : str or int, default=None
        The time column, if the learners do not name it. All learners get the same labelled rows,
        whichever of them names it.
    cv : int, splitter or iterable, default=3
        Splits tasks, never rows. An integer means :class:`TaskKFold`.
    n_draws : int, default=5
        Random draws of the labelled rows from each task.
    random_state : int, default=0
        Seeds the folds and the draws.
    n_jobs : int, default=None
        Folds run at once, through joblib.

    Returns
    -------
    Comparison
        The errors, their standard errors, and the share of tasks that beat per-task ridge.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> from sklearn_meta.model_selection import compare
    >>> result = compare(MetaRidge(), make_linear_environment().sample(90))
    >>> min(result.mse, key=result.mse.get)
    'MetaRidge'
    """
    shots = [check_count(n_shots, "n_shots", 0)]
    rows: Any = dict(groups=groups, n_shots=shots, support=support, task=task, time=time)
    draws = dict(scoring=scoring, cv=cv, n_draws=n_draws, random_state=random_state, n_jobs=n_jobs)
    return few_shot_curve(learners, X, y, **rows, **draws).comparisons[0]
