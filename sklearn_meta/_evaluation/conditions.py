"""What must hold of the tasks on which a learner is scored or certified."""

import warnings
from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_meta._chorus.row_wise import require_row_wise
from sklearn_meta._core.row_wise import is_row_wise
from sklearn_meta._core.seen import by_chance, refuse_copies
from sklearn_meta._core.sources import Source, is_task_list
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._estimators.history import History
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._estimators.state import snapshot

_NO_RECORD = "there is no record to check."


def _layers(estimator: Any) -> list[Any]:
    """Return an estimator and what it wraps, through searches, pipelines and freezing."""
    if isinstance(estimator, FrozenEstimator):
        inner = estimator.estimator
    elif isinstance(estimator, Pipeline):
        inner = estimator[-1]
    else:
        inner = getattr(estimator, "best_estimator_", None)
    return [estimator] if inner is None else [estimator, *_layers(inner)]


def _is_stock_search(layer: Any) -> bool:
    is_search = not isinstance(layer, FrozenEstimator) and hasattr(layer, "best_estimator_")
    return is_search and not hasattr(layer, "certificate_")


def with_searches(estimator: Any, learner: Any) -> Any:
    """Return the learner, knowing that it has seen the tasks on which a search chose it."""
    if isinstance(learner, PerTaskLearner) and any(map(_is_stock_search, _layers(estimator))):
        learner = snapshot(learner)
        learner._mark_selected(learner._fitted_on)
    return learner


def unseen_tasks(
    learners: list[Any], source: Source, loss: str, assume_unseen: bool = False
) -> Tasks:
    """Gather the tasks, refusing any that one of the learners, or a part of one, has seen."""
    tasks = source.take(labels=loss == "zero_one")
    for learner in learners:
        if isinstance(learner, Learner | PerTaskLearner):
            tasks = learner._unseen(tasks, source.ids, assume_unseen)
            if loss == "zero_one" and learner._seen is not None and not assume_unseen:
                learner._seen.refuse_shared_classes(tasks)
    if not assume_unseen:
        History.of_parts(*learners).refuse_overlap(tasks, source.ids)
    return tasks


def _around_learner(estimator: Any, X: Any) -> list[str]:
    """Check the pipelines and searches around a learner; return what must be assumed of them."""
    layers, assumptions = _layers(estimator), []
    has_no_record = isinstance(layers[-1], PerTaskLearner) and layers[-1]._fitted_on is None
    for place, layer in enumerate(layers):
        # Around a frozen learner, they were fitted on tasks that are not in its record.
        is_apart = any(isinstance(inner, FrozenEstimator) for inner in layers[place:])
        if isinstance(layer, Pipeline) and len(layer) > 1:
            if not is_task_list(X) and not is_row_wise(layer[:-1].transform, X):
                raise ValueError(
                    "A guarantee needs each row treated on its own, but the pipeline gives a row "
                    "other values in the company of others. Learn any statistics in fit."
                )
            assumptions.append("New rows go through the pipeline's earlier steps, as fitted.")
            if is_apart or History.of_parts(layer[:-1]).unrecorded:
                assumptions.append(f"Those steps have not seen these tasks; {_NO_RECORD}")
        elif _is_stock_search(layer) and (is_apart or has_no_record):
            assumptions.append(f"The search has not seen these tasks; {_NO_RECORD}")
    return assumptions


def _warn_if_fitted_on(learner: Any, tasks: Tasks, source: Source) -> None:
    record = learner._fitted_on if isinstance(learner, PerTaskLearner) else None
    if record and (len(record.known_ids(source.ids)) or record.known_content(tasks).any()):
        warnings.warn(
            "This PerTaskLearner was fitted on these tasks. It learned nothing from them, but if "
            "a search chose it on them, the certificate is void. Use new tasks, or SieveSearchCV.",
            UserWarning,
            stacklevel=5,
        )


def certifying_tasks(
    estimator: Any, X: Any, learners: list[Any], source: Source, loss: str, assume_unseen: bool
) -> tuple[Tasks, list[str]]:
    """Return tasks that can bear a guarantee, and the conditions that could not be checked.

    ``learners`` holds the one inside ``estimator``, then any baseline.
    """
    source.require_independent()
    learner = with_searches(estimator, learners[0])
    assumptions = _around_learner(estimator, X)
    is_plain = isinstance(learner, PerTaskLearner)
    if is_plain and History.of_parts(learner).unrecorded and not assume_unseen:
        raise ValueError(
            f"{learner.estimator!r} carries earlier learning but no record of its tasks, so these "
            "may not be unseen. Pass the learner itself, or assume_unseen=True."
        )
    tasks = unseen_tasks([learner, *learners[1:]], source, loss, assume_unseen)
    for each in learners:
        if isinstance(each, Learner):
            require_row_wise(each.chorus_, tasks.X)

    is_ours = isinstance(learner, Learner | PerTaskLearner)
    has_record = is_plain or (is_ours and learner._seen is not None)
    if assume_unseen:
        assumptions.append("These tasks are unseen, and no copies of one another; not checked.")
    else:
        assumptions += by_chance(refuse_copies(tasks, learner._seen if is_ours else None))
        _warn_if_fitted_on(learner, tasks, source)
    if not has_record:
        assumptions.append(f"The learner has not seen these tasks; {_NO_RECORD}")
    if names := History.of_parts(*learners).unrecorded:
        parts = ", ".join(names)
        assumptions.append(f"What was fitted before ({parts}) has not seen them; {_NO_RECORD}")
    return tasks, assumptions
