"""Find the learner inside searches, pipelines and frozen estimators, or make one."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.clock import is_auto
from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._data.tables import has_positions
from sklearn_meta._episodes.conditions import timed_for
from sklearn_meta._episodes.enclosing import steps_of
from sklearn_meta._episodes.nesting import inside, is_search, nested, setting_of
from sklearn_meta._episodes.record import mark_selected, record_of
from sklearn_meta._episodes.splitting import wants_groups
from sklearn_meta._estimators.bayesian import BayesianMetaRidge
from sklearn_meta._estimators.learner import Learner, reads_text
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._estimators.pooled import PooledLearner
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._likelihoods.names import OF_CLASSES
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._preprocessing.column_types import on_source, with_readings
from sklearn_meta._utils.checks import check_target_range
from sklearn_meta._utils.state import snapshot
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly


def layers_of(estimator: Any) -> list[Any]:
    """Return an estimator and what it wraps, through searches, pipelines and freezing."""
    if isinstance(estimator, FrozenEstimator):
        inner = estimator.estimator
    elif isinstance(estimator, Pipeline):
        inner = estimator[-1]
    else:
        inner = getattr(estimator, "best_estimator_", None)
    return [estimator] if inner is None else [estimator, *layers_of(inner)]


def is_stock_search(layer: Any) -> bool:
    """Tell whether ``layer`` is a fitted search that keeps no record of its tasks."""
    has_chosen = not isinstance(layer, FrozenEstimator) and hasattr(layer, "best_estimator_")
    return has_chosen and not hasattr(layer, "certificate_")


def with_searches(estimator: Any, learner: Any) -> Any:
    """Return the learner, with the tasks on which a search selected it recorded as seen."""
    if isinstance(learner, PerTaskLearner) and any(map(is_stock_search, layers_of(estimator))):
        learner = snapshot(learner)
        mark_selected(learner, record_of(learner).ignored)
    return learner


def is_learner(estimator: Any) -> bool:
    """Tell a learner, which makes regressors for new tasks, from a plain regressor."""
    if is_search(estimator):
        # A sieve over a list of estimators makes learners of them.
        return isinstance(estimator.estimator, list | tuple) or is_learner(estimator.estimator)
    return hasattr(estimator, "make_regressor")


def _is_fitted(estimator: Any) -> bool:
    try:
        check_is_fitted(estimator)
    except (NotFittedError, TypeError):
        return False
    return True


def forgets_when_cloned(estimator: Any) -> bool:
    """Tell a fitted plain estimator, whose fit would be lost, from a frozen or unfitted one."""
    is_plain = hasattr(estimator, "get_params") and not is_learner(estimator)
    return is_plain and _is_fitted(estimator) and not _is_fitted(clone(estimator))


def as_learner(estimator: Any, target_range: Any = None) -> Any:
    """Return a learner unchanged, and wrap a plain regressor in ``PerTaskLearner``."""
    if is_learner(estimator):
        return estimator
    if isinstance(estimator, Pipeline) and is_learner(estimator[-1]):
        raise TypeError(
            "Expected a learner, got a Pipeline that ends in one, whose regressors would lack the "
            "earlier steps. Give those to the learner as preprocessor=[...]."
        )
    if not hasattr(estimator, "predict"):
        raise TypeError(f"Expected a learner or a regressor, got {estimator!r}.")
    return PerTaskLearner(estimator, target_range=target_range)


def with_steps_inside(estimator: Any) -> Any:
    """Turn a pipeline that ends in a learner into a clone with the steps as ``preprocessor``."""
    if not isinstance(estimator, Pipeline):
        return estimator
    *steps, last = steps_of(estimator)
    if not is_learner(last):
        return estimator
    learner = clone(last)
    if not steps:
        return learner
    inner = nested(learner)
    is_ours = isinstance(inner[-1], Learner) and all(map(learns, inner))
    if not is_ours or setting_of(learner, "preprocessor") is not None:
        raise ValueError(
            "Expected a pipeline that ends in a MetaRidge, MetaRidgeCV or BayesianMetaRidge that "
            f"is not frozen and has no preprocessor, got {last!r}. Make the preprocessor a step."
        )
    if any(has_positions(setting_of(learner, name)) for name in ("task", "time")):
        raise ValueError(
            "Expected task and time as names, since a pipeline's steps may move columns, got "
            f"{last!r}. Name them in a data frame, or pass the ids as groups."
        )
    pass_on(learner, "preprocessor", clone(steps))
    return learner


def learns(learner: Any) -> bool:
    """Tell whether fitting on past tasks has any effect on the learner."""
    return not isinstance(learner, PerTaskLearner | FrozenEstimator)


def unwrap(estimator: Any) -> Any:
    """Return the learner inside a fitted search or a ``FrozenEstimator``; leave anything else."""
    if isinstance(estimator, Pipeline) or len(layers := layers_of(estimator)) == 1:
        return estimator
    inner = unwrap(layers[1])
    return inner if is_learner(inner[-1] if isinstance(inner, Pipeline) else inner) else estimator


def read_for(estimator: Any, X: Any, y: Any, groups: Any) -> tuple[Any, Source]:
    """Return the fitted learner inside an estimator, and the tasks as they would reach it."""
    learner = unwrap(estimator)
    if isinstance(learner, Pipeline) and is_learner(learner[-1]):
        X = learner[:-1].transform(X) if len(learner) > 1 else X
        learner = unwrap(learner[-1])
    if not is_learner(learner):
        raise TypeError(
            f"Expected a fitted learner, which has make_regressor, got {learner!r}. Wrap a plain "
            "regressor in PerTaskLearner. For a TaskRegressor, pass its meta_, or in a search use "
            "one of scikit-learn's own scorers."
        )
    if isinstance(learner, Learner):
        check_is_fitted(learner)
        learner = snapshot(learner)
    source = read_tasks(X, y, groups, setting_of(learner, "task"))
    return learner, timed_for(learner, source)


def read_for_all(learners: Iterable[Any], source: Source, time: Any) -> Source:
    """Return the source with its time column set, and its readings if all learners parse text."""
    reading = [reads_text(each) for each in learners]
    if all(reading):
        source = on_source(with_readings, source, time)
    elif any(reading) and is_auto(time):  # The learner that parses dates would find its time.
        with quietly():
            time = on_source(with_readings, source, time).dated_column()
    return source.timed(time)


def first_setting(name: str, learners: Iterable[Any], given: Any = None) -> Any:
    """Return the setting that was given, or else the first that one of the learners has."""
    values = (given, *(setting_of(learner, name) for learner in learners))
    return next((value for value in values if value is not None), None)


def time_setting(learners: Iterable[Any], given: Any = None) -> Any:
    """Return the ``time`` given, or else the one that the learners name, also in searches."""
    if given is not None:
        return given
    found = []
    for learner in learners:
        found.append(getattr(learner, "time", None))
        if found[-1] is None:
            found.append(time_setting(inside(learner)))
    names = [name for i, name in enumerate(found) if name is not None and name not in found[:i]]
    names = [name for name in names if not is_auto(name)] or names
    if len(names) > 1:
        raise ValueError(
            f"Expected the learners to name one time column, got {names}. Pass time= to say "
            "which of them puts the rows in order."
        )
    return names[0] if names else None


def class_likelihood(learner: Any, source: Source) -> str | None:
    """Name the likelihood for classes that a learner, or one inside it, has or would choose."""

    def name_of(each: BayesianMetaRidge) -> str | None:
        if each.likelihood != "auto":
            return each.likelihood
        if hasattr(each, "chorus_"):
            return each.likelihood_
        chooses = Options.checked(each.get_params(deep=False)).chooses_likelihood
        return (
            source.glance().likelihood(check_target_range(each.target_range)) if chooses else None
        )

    names = (name_of(each) for each in nested(learner) if isinstance(each, BayesianMetaRidge))
    return next((name for name in names if name in OF_CLASSES), None)


def pass_on(estimator: Any, name: str, value: Any) -> None:
    """Set a parameter in place on this package's nested estimators; raise on a conflict."""
    if value is None or is_auto(value) or isinstance(estimator, FrozenEstimator):
        return
    if isinstance(estimator, Versioned) and hasattr(estimator, name):
        own = getattr(estimator, name)
        if own is not None and not is_auto(own) and not np.array_equal(own, value):
            raise ValueError(
                f"Expected one {name}, got {value!r} and {own!r}. Set it in one place."
            )
        setattr(estimator, name, value)
    for inner in inside(estimator):
        pass_on(inner, name, value)


def _labels(source: Source, codes: Array, likelihood: str) -> Any:
    """Return the labels of a coded source, of a categorical type if that says more of them."""
    assert source.classes is not None
    if not source.label_type.is_declared:
        return source.classes[codes]
    import pandas as pd

    return pd.Categorical.from_codes(codes, source.classes, ordered=likelihood == "ordinal")


def fit_on(learner: Any, source: Source) -> Any:
    """Fit a learner. A third-party learner or a search gets a list of ``(X, y)`` pairs."""
    if isinstance(learner, FrozenEstimator):
        return snapshot(unwrap(learner))  # Later changes to its record must spare the original.
    if isinstance(learner, Learner | PerTaskLearner | PooledLearner):
        return learner.fit(source)
    # This package's learners may give other columns by position, so keep their task column.
    task = first_setting("task", (each for each in nested(learner) if isinstance(each, Versioned)))
    if name := class_likelihood(learner, source):
        source = source.with_classes(name)
    tasks = (
        source if task is None else replace(source, task_positions=(), time_position=None)
    ).take()
    if name:
        tasks = tasks.with_data(tasks.X, _labels(source, tasks.y.astype(int), name))
    is_numbered = has_positions(task) and source.task_positions
    groups = tasks.task_of_row if is_numbered else np.arange(len(tasks))
    given = {"groups": groups} if wants_groups(getattr(learner, "cv", None)) else {}
    return (
        learner.fit(tasks.X, tasks.y, **given) if is_numbered else learner.fit(list(tasks), **given)
    )


def fitted_clone(learner: Any, source: Source) -> Any:
    """Return a fitted clone of the learner, or the winner if it is a search."""
    return unwrap(fit_on(clone(learner), source))
