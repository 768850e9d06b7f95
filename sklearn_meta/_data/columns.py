"""Which columns a chorus expects."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.reading.readings import Reading, read_columns
from sklearn_meta._data.reading.task_columns import fill_within
from sklearn_meta._data.reading.text import clean
from sklearn_meta._data.rows import read_inputs
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._persistence.parts import Part, read_only
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

_FEW_ROWS = 64


class Columns(Part, tag="columns"):
    """The number and names of the features, and the positions of the task columns in the table.

    ``readings`` says how the default encoding parses each feature. ``task_level`` holds the
    positions of the features that are constant within a task, and ``input_positions`` those
    that only the likelihood may read. ``target_name`` is the name that the targets had, if any.
    """

    count: int
    names: tuple[str, ...] | None
    task_positions: tuple[int, ...] = ()
    task_names: tuple[str, ...] = ()
    readings: tuple[Reading | None, ...] = ()
    task_level: tuple[int, ...] = ()
    input_positions: tuple[int, ...] = ()
    target_name: str | None = None

    @classmethod
    def of(cls, X: Table, task_positions: tuple[int, ...] = ()) -> "Columns":
        """Describe a table that may include task columns."""
        names, count = tables.column_names(X), X.shape[1] - len(task_positions)
        if names is None:
            return cls(count, None, task_positions)
        features = tuple(name for j, name in enumerate(names) if j not in task_positions)
        return cls(count, features, task_positions, tuple(names[j] for j in task_positions))

    @property
    def labels(self) -> tuple[str, ...]:
        """The features' names, made up as scikit-learn does if they have none."""
        return self.names or tuple(f"x{j}" for j in range(self.count))

    @property
    def table_width(self) -> int:
        """The number of columns in the fitted table, task columns included."""
        return self.count + len(self.task_positions)

    @cached_property
    def positions(self) -> Array:
        """The positions of the features in the fitted table."""
        return read_only(np.delete(np.arange(self.table_width), self.task_positions))

    def read_few(self, X: Any, task: Any) -> tuple[Array, Array] | None:
        """Return the features and ids of a small pandas frame, or ``None`` if it needs full checks.

        This fast path needs the fitted columns, with finite numbers as features. Each data frame
        operation costs as much as predicting a row, so the frame is converted only once.
        """
        if not (tables.is_pandas(X) and X.ndim == 2 and 0 < len(X) <= _FEW_ROWS):
            return None
        if tables.as_keys(task) != list(self.task_names) or len(self.task_names) != 1:
            return None
        if tables.column_labels(X) != self.table_labels:
            return None
        cells = X.to_numpy(object)
        features, ids = cells[:, self.positions], cells[:, self.task_positions].ravel().tolist()
        kinds = set(map(type, ids))
        if not set(map(type, features.flat)) <= {float, int} or kinds not in ({int}, {str}):
            return None
        if kinds == {str} and not all(each and clean(each) == each for each in ids):
            return None
        features, exact = features.astype(float), np.array(ids)
        is_plain = (
            np.isfinite(features).all() and exact.tolist() == ids and exact.dtype.kind in "iU"
        )
        return (features, exact) if is_plain else None

    @cached_property
    def table_labels(self) -> list[str] | None:
        """The names of the fitted table's columns, task columns included, if it had any."""
        if self.names is None:
            return None
        places = [*self.positions, *self.task_positions]
        return [name for _, name in sorted(zip(places, self.names + self.task_names, strict=True))]

    def split(self, X: Any, owner: str) -> tuple[Table, tuple[int, ...]]:
        """Check a table; return its features, and the positions of any task columns."""
        X = tables.as_table(X)
        names = tables.column_names(X)
        positions = self.task_positions if X.shape[1] == self.table_width else ()
        if names is not None and self.names is not None:
            positions = tuple(names.index(name) for name in self.task_names if name in names)
        if self.count == 0 and X.shape[1] == len(positions):
            return np.empty((X.shape[0], 0)), positions
        if positions:
            X = tables.drop_columns(X, positions)
            names = tables.column_names(X)
        if names is not None and self.names is not None and names != self.names:
            raise ValueError(_name_mismatch(self.names, names))
        if X.shape[1] != self.count:
            extra = ", with or without the task column" * bool(self.task_positions)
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
            warn(message, DataWarning)
        return read_columns(X, self.readings), positions

    def find(self, X: Table, keys: Any, argument: str) -> tuple[int, ...]:
        """Return where some columns of the fitted table stand among the features."""
        found = tables.find_columns(X, keys, argument)
        if set(found) & set(self.task_positions):
            raise ValueError(f"{argument} must not name a task column, got {keys!r}.")
        return tuple(np.searchsorted(self.positions, found).tolist())

    def without_inputs(self, X: Table) -> Table:
        """Return checked features, less the columns that the likelihood reads."""
        return tables.drop_columns(X, self.input_positions)

    @property
    def encoded(self) -> Array:
        """The positions of the features that :meth:`without_inputs` keeps."""
        return np.delete(np.arange(self.count), self.input_positions)

    def for_encoder(self, template: Table) -> "Columns":
        """Describe the fitted table with the likelihood's columns set aside, like task columns."""
        aside = *self.task_positions, *self.positions[list(self.input_positions)].tolist()
        readings = tuple(self.readings[j] for j in self.encoded) if self.readings else ()
        return replace(Columns.of(template, aside), readings=readings)

    def select(self, owner: str, tasks: Tasks) -> Tasks:
        """Return tasks with checked features."""
        X = self.split(tasks.X, owner)[0]
        if self.task_level:
            X = fill_within(X, self.task_level, tasks.task_of_row)
        return replace(tasks, X=X, inputs=read_inputs(X, self.input_positions, tasks.locate))

    def require_task(self, X: Table, task: Any, owner: str) -> None:
        """Raise if ``task`` is positional and ``X`` has the wrong width to include its columns."""
        width = self.count + len(tables.as_keys(task))
        if tables.has_positions(task) and X.shape[1] != width:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {width} features "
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
