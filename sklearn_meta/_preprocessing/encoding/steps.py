"""The steps of a pipeline that ended in a learner, as a preprocessor for one task's rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
from sklearn.pipeline import make_pipeline

from sklearn_meta._data import tables
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.reading.readings import Reading, Survey, read_columns
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.seeding import seeded_clone
from sklearn_meta._utils.typing import Table


class Steps(Part, tag="steps"):
    """A fitted ``pipeline`` that expects the task columns, which a new task's rows need not have.

    The pipeline gets zeros in place of the task columns, which are then dropped from its output.
    ``names`` are the output's column names, and ``readings`` convert its columns.
    """

    pipeline: Any
    task_positions: tuple[int, ...]
    task_names: tuple[str, ...]
    names: tuple[str, ...] = ()
    readings: tuple[Reading | None, ...] = ()

    @classmethod
    def fit(cls, steps: Sequence[Any], columns: Columns, tasks: Tasks, seed: int) -> "Steps":
        """Fit clones of the steps."""
        pipeline = seeded_clone(make_pipeline(*steps), seed)
        result = cls(pipeline, columns.task_positions, columns.task_names)
        pipeline.fit(result._with_ids(tasks.X), tasks.y)
        X = result.transform(tasks.X)
        places = range(X.shape[1] if tables.is_frame(X) else 0)
        readings = (
            Survey.of(tables.get_column(X, j)).reading(tables.column_label(X, j)) for j in places
        )
        return replace(result, names=Columns.of(X).labels, readings=tuple(readings))

    def _with_ids(self, X: Table) -> Table:
        if not (self.task_names and tables.is_frame(X)):
            return X
        labels = tables.column_labels(X)
        for position, name in sorted(zip(self.task_positions, self.task_names, strict=True)):
            labels.insert(position, name)
        zeros = {name: nw.lit(0) for name in self.task_names}
        return tables.wrap(X).with_columns(**zeros).select(labels).to_native()

    def _is_id(self, name: str) -> bool:
        # A ColumnTransformer puts the name of its step in front.
        return any(name == own or name.endswith(f"__{own}") for own in self.task_names)

    def transform(self, X: Table) -> Table:
        """Return the steps' output."""
        X = tables.as_table(self.pipeline.transform(self._with_ids(X)))
        names = tables.column_names(X) or ()
        X = tables.drop_columns(X, [j for j, name in enumerate(names) if self._is_id(name)])
        return read_columns(X, self.readings)

    def get_feature_names_out(self) -> list[str]:
        """Return the names of the output columns."""
        return list(self.names)
