"""The user's tasks in their input format, from which subsets are gathered on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d

from sklearn_meta._data import tables
from sklearn_meta._data.classes import MOST_CLASSES, Glance, LabelType, code_classes, find_classes
from sklearn_meta._data.clock import date_columns, dated_column, find_time, is_auto, read_time
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.ids import combine_ids, id_parts, require_distinct
from sklearn_meta._data.reading.readings import Reading, Survey, read_columns
from sklearn_meta._data.reading.task_columns import fill_within
from sklearn_meta._data.reading.text import clean_all
from sklearn_meta._data.rows import Rows, read_inputs
from sklearn_meta._data.tasks import Tasks, offsets_of, ranges
from sklearn_meta._utils.checks import is_number_or_none
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly
from sklearn_meta.exceptions import TaskSplitError

_NO_IDS = (
    "Expected a task id for every row of the long table, got none. Name the id column with "
    "task=... (on TaskKFold too), or pass groups=.... In a search a task column always works; "
    "groups needs sklearn.set_config(enable_metadata_routing=True), and even then no scorer of "
    "scikit-learn's own passes it to predict."
)
# Integer weights are expanded into repeated rows only if that adds at most this many rows.
MOST_REPEATS = 500_000
_PLAIN = LabelType()


class SharedRowsTask(tuple):
    """An ``(X, y)`` pair from :func:`make_one_vs_rest_tasks`, whose rows other tasks share."""


class Episode(tuple):
    """An ``(X, y)`` pair that :func:`make_episodes` drew from a fixed pool of rows."""


@dataclass(frozen=True, eq=False)
class Source:
    """Tasks that are not copied until :meth:`take` gathers some of them.

    Task ``t`` has the ``sizes[t]`` rows that ``order`` lists from ``starts[t]`` on. If ``order`` is
    ``None`` the targets are in order already, and the task's features are entry ``names[t]`` of
    the list ``X``. Any ``weights`` are in the order of ``y``; if the user's are all one, there are
    none, and ``has_unit_weights`` is set.
    ``time_position`` is the position of the time column among the features, if rows are drawn in
    time order. If ``classes`` is set, the targets index it. If ``X`` is one partition of
    the user's table, ``numbers`` holds its rows' positions in the whole table.

    ``X`` is never modified. Gathered rows are converted by ``readings``, once those are set, and
    missing values in the ``task_level`` columns are filled within each task. ``are_exact`` is true
    for ids of a categorical dtype, which count as distinct however similar they look.
    """

    X: Any
    y: Array
    order: Array | None
    starts: Array
    sizes: Array
    names: Array
    has_ids: bool = False
    task_positions: tuple[int, ...] = ()
    shares_rows: bool = False
    from_pool: bool = False
    weights: Array | None = None
    time_position: int | None = None
    classes: Array | None = None
    numbers: Array | None = None
    readings: tuple[Reading | None, ...] | None = None
    task_level: tuple[int, ...] = ()
    time_reading: Reading | None = None
    are_exact: bool = False
    input_positions: tuple[int, ...] = ()
    has_unit_weights: bool = False
    label_type: LabelType = _PLAIN
    target_name: str | None = None

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def ids(self) -> Array | None:
        """The tasks' ids. A position in a list is not an id."""
        return self.names if self.has_ids else None

    @property
    def template(self) -> Table:
        """A table with the tasks' columns, the task column included."""
        return self.X[0] if self.order is None else self.X

    @property
    def columns(self) -> Columns:
        """The columns that a model fitted on these tasks expects."""
        columns = Columns.of(self.template, self.task_positions)
        return replace(
            columns,
            readings=self.readings or (),
            task_level=self.task_level,
            input_positions=self.input_positions,
            target_name=self.target_name,
        )

    @property
    def positions(self) -> Array:
        """The index in ``y`` of each row that :meth:`take` gathers."""
        rows = ranges(self.starts, self.sizes)
        return rows if self.order is None else self.order[rows]

    @property
    def origins(self) -> Array:
        """The position in the user's whole table of each row that :meth:`take` gathers."""
        return self.positions if self.numbers is None else self.numbers[self.positions]

    def locate(self, row: int) -> str:
        """Name a gathered row for a message. Rows of a task list are numbered across tasks."""
        task = np.searchsorted(offsets_of(self.sizes), row, "right") - 1
        return f"row {self.origins[row]} (task {self.names[task].item()!r})"

    def coded(self, classes: Array | None) -> "Source":
        """Return the source with its targets encoded as 0, 1, ..., if ``classes`` is given."""
        if classes is None or self.classes is not None:
            return self
        y, rows = np.zeros(len(self.y)), self.positions
        y[rows] = code_classes(self.y[rows], classes, self.locate)
        return replace(self, y=y, classes=classes)

    def glance(self) -> Glance:
        """Return some of the distinct targets. Episodes cut from classes count as numbers."""
        if self.classes is not None:
            return Glance(frozenset(self.classes.tolist()), self.label_type, True)
        if self.shares_rows or self.from_pool:
            return Glance(frozenset(range(3)), _PLAIN)
        # Nearly every numeric target shows a third value in its first rows.
        few = set(self.y[self.positions[:64]].tolist()) if len(self.y) else set()
        if len(few) <= 2 or any(isinstance(each, str) for each in few):
            few = set(self.y[self.positions].tolist())
        return Glance(frozenset(islice(few, MOST_CLASSES + 1)), self.label_type)

    def with_classes(self, likelihood: str) -> "Source":
        """Find the targets' classes under the named likelihood, and encode the targets by them."""
        if self.classes is not None:
            return self
        classes = find_classes(self.y[self.positions], likelihood, self.label_type, self.locate)
        return self.coded(classes)

    def without(self, origins: Array) -> "Source":
        """Drop the rows at ``origins`` in the user's table, and any task left empty."""
        is_kept = ~np.isin(
            np.arange(len(self.y)) if self.numbers is None else self.numbers, origins
        )
        return self if is_kept.all() else self._repeating(is_kept.astype(np.intp))

    def require_independent(self) -> None:
        """Refuse tasks that were cut from one data set."""
        if self.shares_rows:
            raise ValueError(
                "A guarantee needs independent tasks, but these share rows: they come from "
                "make_one_vs_rest_tasks. Use make_episodes on classes unused in learning, with "
                "loss='zero_one'."
            )

    def subset(self, tasks: Array) -> "Source":
        """Return some of the tasks, by position, without copying their rows."""
        starts, sizes, names = self.starts[tasks], self.sizes[tasks], self.names[tasks]
        return replace(self, starts=starts, sizes=sizes, names=names)

    def timed(self, time: Any) -> "Source":
        """Return the source with ``time`` as its time column, unless it has one already."""
        if self.time_position is None and is_auto(time):
            with quietly():  # Any warning is the learner's to give.
                time = self.dated_column()
        if self.time_position is not None or time is None:
            return self
        position = find_time(self.template, time, self.task_positions)
        assert position is not None
        reading = Survey.of(self.column(position)).time_reading(f"column {time!r}")
        return replace(self, time_position=position, time_reading=reading)

    def dated_column(self) -> int | None:
        """Return the position of the time that ``"auto"`` finds, if any."""
        if not (tables.is_frame(self.template) and len(self)):
            return None
        return dated_column(self.template, self.task_positions, *date_columns(self.unchecked()))

    def column(self, position: int) -> Any:
        """Return one feature of these tasks' rows, as it was given, and in any order."""
        place = int(np.delete(np.arange(self.template.shape[1]), self.task_positions)[position])
        if self.order is None:
            return np.concatenate(
                [tables.get_column(self.X[i], place) for i in self.names.tolist()]
            )
        column = tables.get_column(self.X, place)
        if self.sizes.sum() == len(self.order) == len(self.y):
            return column
        if tables.is_frame(self.X):
            return tables.wrap(column)[self.positions].to_native()
        return column[self.positions]

    def weighted(self, sample_weight: Any) -> "Source":
        """Attach the user's weights, and drop the rows of weight zero."""
        return self.with_weights(sample_weight).positive()

    def with_weights(self, sample_weight: Any) -> "Source":
        """Attach the user's weights, and keep every row."""
        if isinstance(sample_weight, list | tuple) and any(map(np.ndim, sample_weight[:1])):
            if list(map(np.size, sample_weight)) != self.sizes.tolist():
                raise ValueError(
                    f"sample_weight must hold one array for each of the {len(self)} tasks, as "
                    f"long as its y, got {len(sample_weight)} that do not match."
                )
            sample_weight = np.concatenate(sample_weight)
        if (weights := read_weights(sample_weight, len(self.y))) is None:
            return self
        if (weights == 1).all():
            return replace(self, has_unit_weights=True)
        return replace(self, weights=weights)

    def with_ones(self) -> "Source":
        """Restore weights that are all one, which differ from none if weights have a unit."""
        is_dropped = self.has_unit_weights and self.weights is None
        return replace(self, weights=np.ones(len(self.y))) if is_dropped else self

    def positive(self) -> "Source":
        """Drop the rows of weight zero, and any task left empty."""
        if self.weights is None or (weights := self.weights[self.positions]).all():
            return self
        if not weights.any():
            raise ValueError(
                f"Expected a row to learn from, but sample_weight is zero in all {len(self)} tasks "
                "of this fit. Leave such tasks out."
            )
        return self._repeating((self.weights > 0).astype(np.intp))

    def repeated(self) -> "Source":
        """Expand integer weights into repeated rows, unless that adds too many rows.

        Subsamples, trees and draws depend on the rows, so weights alone would not equal repetition.
        """
        weights = self.weights
        if weights is None or (weights % 1).any() or weights.sum() > MOST_REPEATS + len(weights):
            return self
        return replace(self._repeating(weights.astype(np.intp)), weights=None)

    def _repeating(self, times: Array) -> "Source":
        X, rows = tables.stack_rows(self.X) if self.order is None else self.X, self.positions
        sizes = np.add.reduceat(times[rows], offsets_of(self.sizes)[:-1])
        order, starts = np.repeat(rows, times[rows]), offsets_of(sizes)[:-1]
        result = replace(self, X=X, order=order, starts=starts, sizes=sizes)
        return result.subset(np.flatnonzero(sizes))

    def unchecked(self) -> Tasks:
        """Gather the tasks, less the task column, with their targets as they were given."""
        rows = self.positions
        if self.order is None:
            X = tables.stack_rows([self.X[i] for i in self.names.tolist()])
        else:
            X = tables.take_rows(self.X, rows)
        X = read_columns(tables.drop_columns(X, self.task_positions), self.readings or ())
        if self.task_level:
            X = fill_within(X, self.task_level, np.arange(len(self)).repeat(self.sizes))
        weights = None if self.weights is None else self.weights[rows]
        inputs = read_inputs(X, self.input_positions, self.locate)
        return Tasks.of(
            Rows(X, self.y[rows], weights=weights, inputs=inputs), self.sizes, self.names
        )

    def take(self, labels: bool = False) -> Tasks:
        """Gather the tasks, less the task column. Targets are floats unless ``labels``."""
        tasks = self.unchecked()
        X, y = tasks.X, tasks.y
        if self.time_position is not None:
            time = read_time(X, self.time_position, tasks.locate, self.time_reading)[0]
            tasks = replace(tasks, time=time)
        y = tables.read_labels(y, "class label") if labels else read_targets(y, tasks.locate)
        return tasks.with_data(X, y)


def without_named(X: Any, *given: Any) -> tuple[Any, ...]:
    """Return ``X`` and ``given``, moving any column that ``given`` names out of the data frame."""
    names = [each for each in given if isinstance(each, str)]
    if not (names and tables.is_frame(X)):
        return X, *given
    X = tables.as_table(X)
    found = {name: tables.find_column(X, name, "y or sample_weight") for name in names}
    columns = (
        tables.get_column(X, found[each]) if isinstance(each, str) else each for each in given
    )
    return tables.drop_columns(X, list(found.values())), *columns


def _not_numeric(y: Array, locate: Callable[[int], str]) -> str:
    """Name a target that is no number, and the likelihood that would take ``y`` as classes."""
    values = y.tolist()
    row = next((j for j, value in enumerate(values) if not is_number_or_none(value)), 0)
    if len({value for value in values if isinstance(value, str)}) <= 2:
        remedy = "If it holds two classes, use BayesianMetaRidge(likelihood='bernoulli')."
    else:
        remedy = (
            "If it holds classes, use BayesianMetaRidge(likelihood='categorical'), or 'ordinal' "
            "if they have an order."
        )
    return (
        f"y must be numeric, got {values[row]!r} in {locate(row)}. Convert it to numbers. {remedy}"
    )


def read_targets(y: Array, locate: Callable[[int], str]) -> Array:
    """Return finite float64 targets; ``locate`` names the place of a bad row."""
    try:
        y = y.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise ValueError(_not_numeric(y, locate)) from None
    finite = np.isfinite(y)
    if not finite.all():
        raise ValueError(
            f"y contains NaN or infinity in {locate(int(finite.argmin()))}, or is masked there. "
            "Every row needs a finite target: fill it in or remove the row."
        )
    return y


def read_y(y: Any, n_rows: int) -> Array:
    """Return the targets or labels as a flat array with one entry for each row."""
    if y is None:
        raise ValueError(
            "This estimator requires y to be passed, but the target y is None. Only a learner "
            "can do without, when X is a list of (X, y) pairs."
        )
    if isinstance(y, str):
        raise ValueError(f"y={y!r} can name a column only in a data frame. Pass the targets.")
    y = np.asarray(y) if isinstance(y, list | tuple) else tables.to_values(y)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported. y must be real.")
    if y.dtype.kind in "mM":
        raise ValueError(f"y must be numeric, got {y.dtype}. Convert it, for example to days.")
    if y.ndim != 1:
        y = column_or_1d(y, warn=True)
    if len(y) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has {len(y)}."
        )
    return y


def require_rows(X: Table, needs_columns: bool = True) -> None:
    """Refuse a table with nothing to learn from."""
    for count, what in zip(X.shape, ("sample", "feature"), strict=True):
        if count == 0 and (needs_columns or what == "sample"):
            raise ValueError(
                f"Found 0 {what}(s) (shape={X.shape}) while a minimum of 1 is required."
            )


def read_ids(X: Table, groups: Any, task: Any) -> tuple[Array, tuple[int, ...]]:
    """Return each row's task id, and the positions of any columns that it came from."""
    if np.isscalar(groups):
        raise TypeError(f"groups must hold one task id for each row, got {groups!r}.")
    if positions := tables.find_columns(X, task, "task"):
        return ids_at(X, positions), positions
    if groups is None:
        raise TaskSplitError(_NO_IDS)
    return _exact_ids(groups, X.shape[0]), ()


def ids_at(X: Table, positions: tuple[int, ...]) -> Array:
    """Return the ids that some columns hold together."""
    parts = [_exact_ids(tables.get_column(X, j), X.shape[0]) for j in positions]
    names = tables.column_names(X)
    return combine_ids(parts, [names[j] if names else f"x{j}" for j in positions])


def _exact_ids(column: Any, n_rows: int) -> Array:
    ids = tables.read_labels(column, "task id")
    if len(ids) != n_rows:
        raise ValueError(f"Expected {n_rows} task ids, one for each row, got {len(ids)}.")
    if ids.dtype.kind == "U" and (is_blank := (ids := clean_all(ids)) == "").any():
        raise ValueError(
            f"The task id is blank in {is_blank.sum()} rows, first in row {is_blank.argmax()}. "
            "Fill it in, or remove those rows."
        )
    if ids.dtype.kind == "f" and len(ids):
        largest = max(ids.max(), -ids.min())
        if not largest < 2.0 ** (np.finfo(ids.dtype).nmant + 1):
            raise ValueError(
                f"Task ids must be exact, but {ids.dtype} merges ids as large as {largest:.0f} "
                "(or inf). Pass integers or strings, in a data frame or as groups=."
            )
    return ids


def _stable_order(ids: Array) -> Array:
    size = len(ids)
    if ids.dtype.names:  # Far quicker than sorting the records.
        return np.lexsort(id_parts(ids)[::-1])
    if not (ids.dtype.kind in "iu" and size and 0 <= ids.min() <= ids.max() < 2**63 // size):
        return np.argsort(ids, kind="stable")
    # Sorting id and position as one number stays in cache; an indirect sort does not.
    keys = ids.astype(np.int64) * size
    keys += np.arange(size)
    keys.sort()
    return np.remainder(keys, size, out=keys)


def sort_by_id(ids: Array) -> tuple[Array, Array, Array]:
    """Return the row order that sorts by id, the distinct ids, and the rows each one has."""
    order = _stable_order(ids)
    ordered = ids[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]])[: len(ids)])
    return order, ordered[starts], np.diff(starts, append=len(ids))


def is_task_list(X: Any) -> bool:
    """Tell a list of ``(X, y)`` pairs from a table written as a list of rows."""
    if not isinstance(X, list | tuple):
        return False
    first = X[0] if len(X) else ((), ())
    return isinstance(first, list | tuple) and len(first) > 0 and not _is_cell(first[0])


def _is_cell(value: Any) -> bool:
    return value is None or np.isscalar(value)


def read_tasks(X: Any, y: Any = None, groups: Any = None, task: Any = None) -> Source:
    """Read a list of ``(X, y)`` pairs, or a long table with a task column or ``groups``.

    A long table's tasks come in ascending order of id. Beside a task column or a list, ``groups``
    is taken to be meant for a splitter.
    """
    if isinstance(X, Source):
        return X
    if is_task_list(X):
        if y is not None or (groups is not None and len(groups) != len(X)):
            raise ValueError(
                "A list of (X, y) pairs carries its own targets and tasks, but y or groups was "
                "passed too. Leave them out, or pass one long table."
            )
        return _read_list(X, task)
    if y is None and not (hasattr(X, "shape") or isinstance(X, list | tuple)):
        raise TypeError(
            "Expected a list of (X, y) pairs or a long table, got "
            f"{type(X).__name__} and the target y is None. Wrap the pairs in list(...)."
        )
    X, y = without_named(tables.as_table(X), y)
    require_rows(X, needs_columns=groups is None)
    described, y = _described(y), read_y(y, X.shape[0])
    ids, positions = read_ids(X, groups, task)
    order, names, sizes = sort_by_id(ids)
    source = Source(X, y, order, offsets_of(sizes)[:-1], sizes, names, True, positions)
    return _with_distinct_ids(replace(source, **described), groups)


def name_of(y: Any) -> str | None:
    """Return the name of a series of targets, or the name that stands for one."""
    name = y if isinstance(y, str) else getattr(y, "name", None)
    return name if isinstance(name, str) and name else None


def _described(y: Any) -> dict[str, Any]:
    return {"label_type": LabelType.of(y), "target_name": name_of(y)}


def has_exact_ids(X: Table, groups: Any, positions: tuple[int, ...]) -> bool:
    """Tell whether the ids have a categorical dtype, which declares similar ids to be distinct."""
    columns = [tables.get_column(X, j) for j in positions] or [groups]
    return any(map(tables.is_declared_category, columns))


def _with_distinct_ids(source: Source, groups: Any = None) -> Source:
    if has_exact_ids(source.X, groups, source.task_positions):
        return replace(source, are_exact=True)
    require_distinct(source.names)
    return source


def _read_list(pairs: Sequence[Any], task: Any) -> Source:
    if len(pairs) == 0:
        raise ValueError("Expected at least one task, got an empty list.")
    Xs, ys = [], []
    for index, pair in enumerate(pairs):
        try:
            X, y = pair
            # Checking each task in full would cost more than solving it.
            if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64):
                X = tables.as_table(X)
            if not (type(y) is np.ndarray and y.shape == X.shape[:1] and y.dtype == np.float64):
                y = read_y(y, X.shape[0])
        except (TypeError, ValueError) as error:
            raise ValueError(f"task {index} is not a valid (X, y) pair: {error}") from None
        Xs.append(X)
        ys.append(y)
    sizes = np.fromiter(map(len, ys), dtype=np.intp, count=len(ys))
    if not sizes.all():
        raise ValueError(f"task {sizes.argmin()} has no rows. Remove it from the list.")
    _require_same_columns(Xs)
    # Tables cut from a long one may still hold its task column.
    has_ids = not set(tables.as_keys(task)).isdisjoint(tables.column_names(Xs[0]) or ())
    names = np.arange(len(Xs))
    kinds = set(map(type, pairs))
    marks: dict[str, Any] = {"shares_rows": SharedRowsTask in kinds, "from_pool": Episode in kinds}
    if not any(marks.values()):
        marks |= _described(pairs[0][1])
    y, starts = np.concatenate(ys), offsets_of(sizes)[:-1]
    if not tables.is_frame(Xs[0]):
        return Source(Xs, y, None, starts, sizes, names, **marks)
    X = tables.stack_rows(Xs)
    names, positions = _one_id_each(X, task, starts, sizes) if has_ids else (names, ())
    source = Source(X, y, np.arange(len(y)), starts, sizes, names, has_ids, positions, **marks)
    return _with_distinct_ids(source)


def _one_id_each(X: Table, task: Any, starts: Array, sizes: Array) -> tuple[Array, tuple[int, ...]]:
    ids, positions = read_ids(X, None, task)
    n_distinct = len(np.unique(ids))
    if np.any(ids != np.repeat(ids[starts], sizes)) or n_distinct != len(starts):
        raise ValueError(
            f"Each table in a list must be one whole task, but {len(starts)} tables mix or repeat "
            f"the {n_distinct} ids in column {task!r}. Pass one long table."
        )
    return ids[starts], positions


def _require_same_columns(Xs: list[Table]) -> None:
    def layout(X: Table) -> tuple[type, Any]:
        return type(X), X.shape[1] if type(X) is np.ndarray else _columns(X)

    expected = layout(Xs[0])
    for index, found in enumerate(map(layout, Xs)):
        if found != expected:
            raise ValueError(
                f"All tasks need the same features in the same order, but task 0 has "
                f"{expected[1]} ({expected[0].__name__}) and task {index} has {found[1]} "
                f"({found[0].__name__})."
            )


def _columns(X: Table) -> Any:
    return tables.column_labels(X) if tables.is_frame(X) else X.shape[1]


def stacked(X: Any) -> Table:
    """Return a list of tasks as one table, and anything else as it is."""
    return tables.stack_rows([tables.as_table(rows) for rows, _ in X]) if is_task_list(X) else X


def read_weights(sample_weight: Any, n_rows: int) -> Array | None:
    """Return one non-negative weight for each row, or ``None``."""
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        tables.unmasked(sample_weight),
        ensure_2d=False,
        dtype=np.float64,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},), got {weights.shape}.")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError(
            "sample_weight must be non-negative with at least one non-zero weight, got values "
            f"from {weights.min()} to {weights.max()}."
        )
    return weights
