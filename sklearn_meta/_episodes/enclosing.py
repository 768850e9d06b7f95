"""What scikit-learn is doing around a fit, where a certificate or a search's winner depends on it.

A pipeline does not tell its last step what came before, and a search does not tell its winner that
it was chosen. Only the call stack shows either, and no other module decides anything by it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import get_tags

from sklearn_meta._episodes.nesting import is_search
from sklearn_meta._utils.callers import callers
from sklearn_meta.exceptions import TaskSplitError

F = TypeVar("F", bound=Callable[..., Any])
_FOLDS = "sklearn.model_selection._validation"
# The stack is not read beyond these modules: a fit on a fold is not a search's refit, and this
# package's own searches account for their selection themselves.
_BOUNDARIES = (_FOLDS, "sklearn_meta._evaluation.wrappers")


def _enclosing() -> list[Any]:
    """Return the scikit-learn estimators whose methods are running, innermost first."""
    found = {}
    for module, frame in callers():
        if module in _BOUNDARIES:
            break
        if module.startswith("sklearn.") and (owner := frame.f_locals.get("self")) is not None:
            found[id(owner)] = owner
    return list(found.values())


def steps_of(estimator: Any) -> list[Any]:
    """Return the steps of a pipeline and of those inside it, or else the estimator alone."""
    if isinstance(estimator, Pipeline):
        return [leaf for _, step in estimator.steps for leaf in steps_of(step)]
    return [] if estimator is None or estimator == "passthrough" else [estimator]


def learns_from_rows(step: Any) -> bool:
    """Tell whether a step's transform depends on the data that it was fitted on."""
    # PolynomialFeatures learns only the number of columns.
    is_fixed = isinstance(step, FrozenEstimator | PolynomialFeatures)
    return not is_fixed and (not hasattr(step, "__sklearn_tags__") or get_tags(step).requires_fit)


def _holds(step: Any, kind: type) -> bool:
    parts = step.get_params().values() if hasattr(step, "get_params") else []
    return any(isinstance(each, kind) for each in [step, *parts])


def earlier_steps(estimator: Any) -> Iterator[Any]:
    """Yield the transformers that the data went through on their way to this estimator's fit."""
    for owner in _enclosing():
        if isinstance(owner, TransformedTargetRegressor):
            yield from steps_of(owner.transformer)
        elif isinstance(owner, Pipeline):
            steps = steps_of(owner)
            # The estimator may be a clone of what the pipeline holds.
            places = (j for j, step in enumerate(steps) if _holds(step, type(estimator)))
            yield from steps[: max(places, default=0)]


def learning_step(estimator: Any) -> Any:
    """Return the first earlier step that was fitted on this estimator's data, or ``None``."""
    return next(filter(learns_from_rows, earlier_steps(estimator)), None)


def refuse_learning_step(estimator: Any) -> None:
    """Raise if a self-certifying estimator follows a step that was fitted on the same tasks."""
    if (step := learning_step(estimator)) is not None:
        name = type(estimator).__name__
        raise ValueError(
            f"{name} must score tasks that nothing has learned from, but the {type(step).__name__} "
            "before it was just fitted on all of them, so the certificate could be false. Put the "
            f"pipeline inside, as in {name}(make_pipeline(step, learner)); or fit the step on "
            "other tasks, and wrap it in FrozenEstimator."
        )


def _n_tried(search: Any) -> int:
    if hasattr(search, "n_candidates_"):  # Successive halving.
        return int(search.n_candidates_[0])
    return len(ParameterGrid(search.param_grid)) if hasattr(search, "param_grid") else search.n_iter


def chosen_among() -> int:
    """Return how many candidates a search tried, if this fit is the refit of its winner, else 1.

    A search in which no candidate has a score takes the first for its winner. That is refused.
    """
    count = 1
    for search in filter(is_search, _enclosing()):
        if np.isnan(getattr(search, "best_score_", 0.0)):
            raise ValueError(
                f"Every candidate of this {type(search).__name__} scored NaN, so it would return "
                "its first, whatever that is worth. Give it error_score='raise' to see the cause."
            )
        count *= _n_tried(search)
    return count


def is_being_scored() -> bool:
    """Tell whether a search or a cross-validation is scoring one of its folds."""
    names = (frame.f_code.co_name for module, frame in callers() if module == _FOLDS)
    return next(names, None) == "_score"


@dataclass(frozen=True)
class _Refusal:
    """Stands in for a score, and raises its error when scikit-learn unwraps it.

    scikit-learn looks up a score's ``item`` outside the block that turns errors into NaN. If it
    ever stops doing so, it will still refuse this as no number, and show the error's text.
    """

    error: TaskSplitError

    @property
    def item(self) -> NoReturn:
        raise self.error

    def __str__(self) -> str:
        return str(self.error)


def stops_searches(score: F) -> F:
    """Wrap ``score`` so that folds which split a task stop a search or a cross-validation.

    scikit-learn turns an exception in a score into NaN and goes on. So the ``TaskSplitError`` is
    returned inside a ``_Refusal``, which raises it a moment later.
    """

    @wraps(score)
    def stopping(*args: Any, **kwargs: Any) -> Any:
        try:
            return score(*args, **kwargs)
        except TaskSplitError as error:
            if is_being_scored():
                return _Refusal(error)
            raise

    return cast(F, stopping)
