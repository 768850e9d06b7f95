"""The assumptions of a certificate that cannot be checked, as sentences."""

from typing import Any

from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from sklearn_meta._data.sources import Source, is_task_list
from sklearn_meta._data.tables import missing_cells
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.conditions import guaranteeing_tasks
from sklearn_meta._episodes.history import History
from sklearn_meta._episodes.nesting import nested
from sklearn_meta._episodes.record import record_of
from sklearn_meta._episodes.row_wise import is_row_wise
from sklearn_meta._episodes.seen import by_chance
from sklearn_meta._estimators.learner import reads_text
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._evaluation.wrappers import is_stock_search, layers_of, with_searches
from sklearn_meta._preprocessing.column_types import on_source, with_task_level

_NO_RECORD = "there is no record to check."


def _around_learner(estimator: Any, X: Any) -> list[str]:
    """Check the pipelines and searches around a learner; return what must be assumed of them."""
    layers, assumptions = layers_of(estimator), []
    has_no_record = isinstance(layers[-1], PerTaskLearner) and record_of(layers[-1]).ignored is None
    for place, layer in enumerate(layers):
        # Layers around a frozen learner were fitted on tasks that are not in its record.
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
        elif is_stock_search(layer) and (is_apart or has_no_record):
            assumptions.append(f"The search has not seen these tasks; {_NO_RECORD}")
    return assumptions


def refuse_search_winners(estimator: Any, source: Source) -> None:
    """Raise if a learner that is to be refitted got its parameters from these very tasks."""
    given = estimator if isinstance(estimator, list | tuple) else [estimator]
    for record in (record_of(each) for one in given for each in nested(one)):
        if record.was_searched and (seen := record.seen) is not None:
            tasks = source.take(labels=True)
            if len(seen.known_ids(source.ids)) or seen.known_content(tasks).any():
                raise ValueError(
                    "Expected parameters that were fixed without these tasks, but a search chose "
                    "the learner's on them, so the certificate could be false. Pass the search "
                    "itself to CertifiedLearner, or its grid to SieveSearchCV."
                )


def _of_filled_columns(source: Source) -> list[str]:
    """Return an assumption for each task-level column that has missing values.

    Scoring fills them from all of a task's rows, but a new task will have only a few.
    """
    positions = on_source(with_task_level, source, None).task_level
    names = [source.columns.labels[j] for j in positions if missing_cells(source.column(j)).any()]
    return [
        f"A new task's labelled rows give its value in column {name!r}, if it has one."
        for name in names
    ]


def certifying_tasks(
    estimator: Any, X: Any, learners: list[Any], source: Source, labels: bool, assume_unseen: bool
) -> tuple[Tasks, list[str]]:
    """Return the tasks, checked as valid for a certificate, and the unchecked assumptions.

    ``learners`` holds the learner inside ``estimator``, then any baseline.
    """
    learner = with_searches(estimator, learners[0])
    assumptions = _around_learner(estimator, X)
    plain = [each.estimator for each in nested(learner) if isinstance(each, PerTaskLearner)]
    if plain and History.of_parts(learner).unrecorded and not assume_unseen:
        raise ValueError(
            f"{plain[0]!r} carries earlier learning but no record of its tasks, so these "
            "may not be unseen. Pass the learner itself, or assume_unseen=True."
        )
    learners = [learner, *learners[1:]]
    tasks, n_equal = guaranteeing_tasks(learners, source, labels, assume_unseen)
    if assume_unseen:
        assumptions.append("These tasks are unseen, and no copies of one another; not checked.")
    else:
        assumptions += by_chance(n_equal)
    if any(map(reads_text, nested(learner))):
        assumptions += _of_filled_columns(source)
    if record_of(learner).is_lost:
        assumptions.append(f"The learner has not seen these tasks; {_NO_RECORD}")
    if names := History.of_parts(*learners).unrecorded:
        parts = ", ".join(names)
        assumptions.append(f"What was fitted before ({parts}) has not seen them; {_NO_RECORD}")
    return tasks, assumptions
