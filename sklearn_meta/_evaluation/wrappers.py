"""Find the learner inside searches, pipelines and frozen estimators, or make one."""

from collections.abc import Iterable
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._episodes.record import Recording, learned_model, mark_selected, record_of
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._utils.state import snapshot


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
    """Tell a fitted search that keeps no record of the tasks on which it chose."""
    is_search = not isinstance(layer, FrozenEstimator) and hasattr(layer, "best_estimator_")
    return is_search and not hasattr(layer, "certificate_")


def with_searches(estimator: Any, learner: Any) -> Any:
    """Return the learner, knowing that it has seen the tasks on which a search chose it."""
    if isinstance(learner, PerTaskLearner) and any(map(is_stock_search, layers_of(estimator))):
        learner = snapshot(learner)
        mark_selected(learner, record_of(learner).ignored)
    return learner


def _is_search(estimator: Any) -> bool:
    return hasattr(estimator, "param_grid") or hasattr(estimator, "param_distributions")


def is_learner(estimator: Any) -> bool:
    """Tell a learner, which makes regressors for new tasks, from a plain regressor."""
    if _is_search(estimator):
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
    """Return a learner as it is, and a plain regressor as one that fits it to each task."""
    if is_learner(estimator):
        return estimator
    if isinstance(estimator, Pipeline) and is_learner(estimator[-1]):
        raise TypeError(
            "Expected a learner, got a Pipeline that ends in one, whose regressors would lack the "
            "earlier steps. Give those to the learner as preprocessor=...."
        )
    if not hasattr(estimator, "predict"):
        raise TypeError(f"Expected a learner or a regressor, got {estimator!r}.")
    return PerTaskLearner(estimator, target_range=target_range)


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
            "regressor in PerTaskLearner; of a TaskRegressor, pass meta_."
        )
    if isinstance(learner, Learner):
        check_is_fitted(learner)
        learner = snapshot(learner)
    source = read_tasks(X, y, groups, getattr(learner, "task", None))
    # A model knows where its time stands, with or without the task column.
    return learner, source if learned_model(learner) else source.timed(time_setting([learner]))


def first_setting(name: str, learners: Iterable[Any], given: Any = None) -> Any:
    """Return the setting that was given, or else the first that one of the learners has."""
    values = (given, *(getattr(learner, name, None) for learner in learners))
    return next((value for value in values if value is not None), None)


def time_setting(learners: Iterable[Any], given: Any = None) -> Any:
    """Return the ``time`` given, or else the one that the learners name, also in searches."""
    if given is not None:
        return given
    found = []
    for learner in learners:
        found.append(getattr(learner, "time", None))
        if found[-1] is None and _is_search(learner):
            inner = learner.estimator
            found.append(time_setting(inner if isinstance(inner, list | tuple) else [inner]))
    names = [name for i, name in enumerate(found) if name is not None and name not in found[:i]]
    if len(names) > 1:
        raise ValueError(
            f"Expected the learners to name one time column, got {names}. Pass time= to say "
            "which of them puts the rows in order."
        )
    return names[0] if names else None


def wants_classes(learner: Any) -> bool:
    """Tell a learner of yes-or-no targets, also in a search."""
    if _is_search(learner) or isinstance(learner, FrozenEstimator):
        inner = learner.estimator
        return any(map(wants_classes, inner if isinstance(inner, list | tuple) else [inner]))
    return getattr(learner, "likelihood", None) == "bernoulli"


def fit_on(learner: Any, source: Source) -> Any:
    """Fit a learner. One from elsewhere gets the tasks as a list of ``(X, y)`` pairs."""
    if isinstance(learner, FrozenEstimator):
        return snapshot(unwrap(learner))  # What is noted on it later must not reach the original.
    return learner.fit(source if isinstance(learner, Recording) else list(source.take()))
