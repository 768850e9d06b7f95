"""The kinds of warning, for :func:`warnings.filterwarnings`, and one kind of error.

An optimiser that stops early gives scikit-learn's ``ConvergenceWarning`` instead.
"""

__all__ = [
    "DataWarning",
    "EvaluationWarning",
    "ExtrapolationWarning",
    "FitWarning",
    "OutlierWarning",
    "SeenTaskWarning",
    "SklearnMetaWarning",
    "TaskSplitError",
    "UnseenValueWarning",
]


class SklearnMetaWarning(UserWarning):
    """The base class of this package's warnings."""


class DataWarning(SklearnMetaWarning):
    """A table, its labels or its weights may be read in another way than was meant."""


class EvaluationWarning(SklearnMetaWarning):
    """A score or a calibration leaves out tasks, or measures something other than was asked."""


class ExtrapolationWarning(SklearnMetaWarning):
    """Intervals are asked for at times that they do not cover."""


class FitWarning(SklearnMetaWarning):
    """The chosen model, or an approximation to it, does not suit the past tasks."""


class OutlierWarning(SklearnMetaWarning):
    """Some labels lie far from the others, or from the prior."""


class SeenTaskWarning(SklearnMetaWarning):
    """A score or an interval is too good, because the learner was fitted on its tasks."""


class UnseenValueWarning(SklearnMetaWarning):
    """New rows hold a level, a gap or a value unlike any in the past tasks."""


class TaskSplitError(ValueError):
    """Rows that are to be scored have no task ids, or belong to tasks that were learned from.

    It stops a scikit-learn search or cross-validation, whatever its ``error_score``.
    """
