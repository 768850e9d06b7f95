"""Which columns a chorus expects."""

import warnings
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Table


class Columns(Part, tag="columns"):
    """The features' count and names, and where the task column stood among them."""

    count: int
    names: tuple[str, ...] | None
    task_position: int | None = None
    task_name: str | None = None

    @classmethod
    def of(cls, X: Table, task_position: int | None = None) -> "Columns":
        """Describe a table that may include a task column."""
        names = tables.column_names(X)
        if task_position is None:
            return cls(X.shape[1], names)
        if X.shape[1] == 1:
            raise ValueError(
                "Expected at least one feature beside the task column, got 1 feature(s) in all."
            )
        if names is None:
            return cls(X.shape[1] - 1, None, task_position)
        features = names[:task_position] + names[task_position + 1 :]
        return cls(len(features), features, task_position, names[task_position])

    def split(self, X: Any, owner: str) -> tuple[Table, int | None]:
        """Check a table; return its features, and the task column's position if it has one."""
        X = tables.as_table(X)
        names = tables.column_names(X)
        position = self.task_position if X.shape[1] == self.count + 1 else None
        if names is not None and self.names is not None:
            position = names.index(self.task_name) if self.task_name in names else None
        if position is not None:
            X = tables.drop_column(X, position)
            names = tables.column_names(X)
        if names is not None and self.names is not None and names != self.names:
            raise ValueError(_name_mismatch(self.names, names))
        if X.shape[1] != self.count:
            extra = "" if self.task_position is None else ", with or without the task column"
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.count} features as "
                f"input{extra}."
            )
        if (names is None) != (self.names is None):
            message = (
                f"X does not have valid feature names, but {owner} was fitted with feature names"
                if names is None
                else f"X has feature names, but {owner} was fitted without feature names"
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        return X, position

    def select(self, owner: str, tasks: Tasks) -> Tasks:
        """Return tasks with checked features."""
        return tasks.with_data(self.split(tasks.X, owner)[0], tasks.y)

    def require_task(self, X: Table, task: Any, owner: str) -> None:
        """Refuse a table too narrow to hold the features beside the column numbered ``task``."""
        if not isinstance(task, str | None) and X.shape[1] != self.count + 1:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.count + 1} features "
                "as input, the task column included."
            )


def _name_mismatch(expected: tuple[str, ...], found: tuple[str, ...]) -> str:
    # The opening follows scikit-learn's wording, which its estimator checks look for.
    unseen, missing = sorted(set(found) - set(expected)), sorted(set(expected) - set(found))
    lines = ["The feature names should match those that were passed during fit."]
    if unseen:
        lines += ["Feature names unseen at fit time:", *(f"- {name}" for name in unseen[:10])]
    if missing:
        lines += ["Feature names seen at fit time, yet now missing:"]
        lines += [f"- {name}" for name in missing[:10]]
    if not unseen and not missing:
        moved = [(want, got) for want, got in zip(expected, found, strict=False) if want != got]
        lines += ["Feature names must be in the same order as they were in fit."]
        lines += [f"- expected {want!r}, got {got!r}" for want, got in moved[:10]]
    return "\n".join([*lines, "Select the columns with X[list(model.feature_names_in_)]."])


def record_columns(estimator: Any, X: Table) -> None:
    """Set ``n_features_in_`` and ``feature_names_in_`` from the table that was fitted."""
    estimator.n_features_in_ = X.shape[1]
    names = tables.column_names(X)
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, dtype=object)
