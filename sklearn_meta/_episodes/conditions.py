"""What must hold of the tasks on which a learner is scored, calibrated or certified."""

from dataclasses import replace
from typing import Any

from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.enclosing import is_being_scored
from sklearn_meta._episodes.history import History
from sklearn_meta._episodes.nesting import setting_of
from sklearn_meta._episodes.record import classes_of, learned_model, record_of
from sklearn_meta._episodes.row_wise import agree, is_row_wise, parts_of, probed_rows
from sklearn_meta._episodes.seen import refuse_copies
from sklearn_meta._model.model import Model
from sklearn_meta._utils.typing import Matrix, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import SeenTaskWarning


def _is_pairwise(kernel: Any, rows: Matrix) -> bool:
    gram = kernel(rows, rows)
    return all(agree(kernel(rows[part], rows), gram[part]) for part in parts_of(len(gram)))


def require_row_wise(model: Model, X: Table) -> None:
    """Refuse a preprocessor or a kernel whose result for a row depends on the other rows."""
    # A guarantee is measured on many tasks at once, and used on one: the two must agree.
    scaling, basis, X = model.scaling, model.prior.basis, probed_rows(X)
    transformer, kernel, rows = scaling.encoder.transformer, basis.exact, scaling.matrix(X)
    is_custom = kernel is not None and kernel.is_custom
    if transformer is not None and not is_row_wise(transformer.transform, X):
        culprit = "preprocessor"
    elif (is_custom and not _is_pairwise(kernel, rows)) or not is_row_wise(basis, rows):
        culprit = "kernel or pooled model"
    else:
        return
    raise ValueError(
        f"A guarantee needs each row treated on its own, but the learner's {culprit} gives a row "
        "other values in the company of others. Learn any statistics in fit, or fix them in "
        "advance."
    )


def timed_for(learner: Any, source: Source) -> Source:
    """Set the source's time column from the learner, unless a fitted model will locate it."""
    return source if learned_model(learner) else source.timed(setting_of(learner, "time"))


def unseen_tasks(
    learners: list[Any], source: Source, labels: bool = False, assume_unseen: bool = False
) -> Tasks:
    """Gather the tasks, refusing any that a learner, or a frozen part of one, has seen.

    Times come from the source, or else from the first learner. That learner's classes, if it has
    any, are coded as 0 and 1.
    """
    given = source.coded(classes_of(learners[0]) if learners else None).take(labels)
    views = [_as_read_by(learner, given) for learner in learners] or [given]
    models = list(map(learned_model, learners))
    # If only some of the learners parse columns, all must be given the unparsed ones.
    is_alike = len({bool(model and model.scaling.columns.readings) for model in models}) == 1
    tasks = views[0] if is_alike else given
    if models and (model := models[0]) is not None:
        tasks = replace(tasks, time=model.scaling.timed(views[0]).time)
        if not labels:
            model.scaling.likelihood.given(views[0].inputs).check(tasks.y, source.locate)
    if assume_unseen:
        return tasks
    for learner, model, view in zip(learners, models, views, strict=False):
        record = record_of(learner)
        if model is not None and record.is_lost:
            raise ValueError(
                "A learner fitted on a Dask DataFrame keeps no record of its tasks, so it cannot "
                "check that these are unseen. Scorers, certify and calibrate take "
                "assume_unseen=True."
            )
        if record.seen is not None:
            record.seen.refuse_overlap(view, source.ids)
            record.seen.refuse_near_matches(source)
            if labels:
                record.seen.refuse_shared_classes(view)
    History.of_parts(*learners).refuse_overlap(tasks, source.ids)
    return tasks


def _as_read_by(learner: Any, tasks: Tasks) -> Tasks:
    model = learned_model(learner)
    return tasks if model is None else model.scaling.columns.select(type(learner).__name__, tasks)


def warn_unless_searching(message: str, category: type[Warning]) -> None:
    """Warn, unless the call is one of the many that a search or a cross-validation makes."""
    if not is_being_scored():
        warn(message, category)


def scored_tasks(
    learner: Any, source: Source, labels: bool = False, assume_unseen: bool = False
) -> Tasks:
    """Gather tasks to score: unseen ones, or exactly those of ``fit``, with a warning.

    A partial overlap with the tasks of ``fit`` is refused, as it comes from splitting by rows.
    """
    seen = None if assume_unseen else record_of(learner).seen
    if seen is not None and len(seen.fingerprints) == len(source):
        tasks = unseen_tasks([learner], source, labels, assume_unseen=True)
        if seen.are_exactly(tasks):
            warn_unless_searching(
                "The learner has already seen exactly these tasks, so this is a training score, "
                "and too good. Score unseen tasks to learn how well it does.",
                SeenTaskWarning,
            )
            return tasks
    return unseen_tasks([learner], source, labels, assume_unseen)


def guaranteeing_tasks(
    learners: list[Any], source: Source, labels: bool = False, assume_unseen: bool = False
) -> tuple[Tasks, int]:
    """Gather tasks that are valid for a guarantee, and count those that are equal by chance."""
    source.require_independent()
    tasks = unseen_tasks(learners, source, labels, assume_unseen)
    for model in filter(None, map(learned_model, learners)):
        require_row_wise(model, model.select(probed_rows(tasks.X)))
    return tasks, 0 if assume_unseen else refuse_copies(tasks, record_of(learners[0]).seen)
