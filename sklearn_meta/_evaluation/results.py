"""What a comparison found, as numbers, a table and a data frame."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._evaluation.baselines import PER_TASK
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.typing import Array

_ROWS = {"random": "labelled rows", "first": "first rows"}


class _Tabular(Versioned):
    """Shows itself as a table, in a terminal or a notebook."""

    def _table(self) -> tuple[str, list[list[str]]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        caption, rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in rows
        ]
        return "\n".join([caption, *lines])

    def _repr_html_(self) -> str:
        caption, rows = self._table()
        body = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(["th"] + ["td"] * (len(rows) - 1), rows, strict=True)
        )
        return f"<table><caption>{html.escape(caption)}</caption>{body}</table>"


def _mean(values: Array) -> float:
    return float(values.mean()) if len(values) else np.nan


def _standard_error(values: Array) -> float:
    return float(values.std() / (len(values) - 1) ** 0.5) if len(values) > 1 else np.nan


def _counted(n_tasks: int, n_left_out: int) -> str:
    return f"{n_tasks} held-out tasks" + f" ({n_left_out} too small, left out)" * (n_left_out > 0)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(_Tabular):
    """The errors of learners and baselines after ``n_shots`` rows. Print it for a table.

    Attributes
    ----------
    n_shots : int
        The rows learned from.
    tasks : ndarray of shape (n_tasks,)
        The ids, or list positions, of the tasks that were scored.
    task_errors : dict of str to ndarray of shape (n_tasks,)
        Each task's mean squared error, by learner.
    n_left_out : int
        Tasks too small to be scored.
    support : {"first", "random"}
        Which of a task's rows were learned from.
    scoring : str or None
        The name of the metric, if one was given.
    task_scores : dict of str to ndarray of shape (n_tasks,), or None
        Each task's score under ``scoring``, by learner: greater is better, and NaN is undefined.
    """

    n_shots: int
    tasks: Array
    task_errors: dict[str, Array]
    n_left_out: int
    support: str = "random"
    scoring: str | None = None
    task_scores: dict[str, Array] | None = None

    @property
    def mse(self) -> dict[str, float]:
        """The mean squared error, with equal weight for every task."""
        return {name: float(errors.mean()) for name, errors in self.task_errors.items()}

    @property
    def standard_error(self) -> dict[str, float]:
        """The standard error of ``mse`` over tasks, taking the fitted learners as given."""
        return {name: _standard_error(errors) for name, errors in self.task_errors.items()}

    def _of_defined(self, statistic: Callable[[Array], Any]) -> dict[str, Any]:
        if self.task_scores is None:
            raise AttributeError("There are scores only if scoring was given. Use mse.")
        return {name: statistic(s[~np.isnan(s)]) for name, s in self.task_scores.items()}

    @property
    def score(self) -> dict[str, float]:
        """The mean of ``scoring`` over the tasks on which it is defined."""
        return self._of_defined(_mean)

    @property
    def score_standard_error(self) -> dict[str, float]:
        """The standard error of ``score`` over the tasks on which it is defined."""
        return self._of_defined(_standard_error)

    @property
    def n_undefined(self) -> dict[str, int]:
        """The number of tasks on which ``scoring`` is undefined in every draw."""
        return self._of_defined(lambda scores: len(self.tasks) - len(scores))

    @property
    def share_improved(self) -> dict[str, float]:
        """The share of tasks with a lower error than under per-task ridge, or a higher score."""
        scores = self.task_scores or {name: -each for name, each in self.task_errors.items()}
        ridge = scores[PER_TASK]
        return {
            name: _mean((each > ridge)[~(np.isnan(each) | np.isnan(ridge))])
            for name, each in scores.items()
        }

    def to_frame(self) -> Any:
        """Return the results as a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            Indexed by ``learner``, with the columns ``rmse``, ``mse``, ``standard_error`` and
            ``share_improved``. With ``scoring``, the columns ``score``, ``score_standard_error``
            and ``n_undefined`` come first.
        """
        import pandas as pd

        scored = ["score", "score_standard_error", "n_undefined"] if self.scoring else []
        names = [*scored, "mse", "standard_error", "share_improved"]
        frame = pd.DataFrame({name: getattr(self, name) for name in names})
        frame.insert(len(scored), "rmse", frame["mse"] ** 0.5)
        return frame.rename_axis("learner")

    def _table(self) -> tuple[str, list[list[str]]]:
        rmse = {name: mse**0.5 for name, mse in self.mse.items()}
        columns: list[tuple[str, dict[str, Any], str]] = [("RMSE", rmse, ".4g")]
        if self.scoring is None:
            columns += [("MSE", self.mse, ".4g"), ("std. error", self.standard_error, ".2g")]
        else:
            columns += [(self.scoring, self.score, ".4g")]
            columns += [("std. error", self.score_standard_error, ".2g")]
            if any(self.n_undefined.values()):
                columns += [("tasks undefined", self.n_undefined, "d")]
        columns += [(f"tasks improved over {PER_TASK}", self.share_improved, ".0%")]
        rows = [[name, *(f"{each[name]:{form}}" for _, each, form in columns)] for name in rmse]
        caption = (
            f"{self.n_shots} {_ROWS[self.support]}, {_counted(len(self.tasks), self.n_left_out)}"
        )
        return caption, [["", *(heading for heading, _, _ in columns)], *rows]


@dataclass(frozen=True, eq=False, repr=False)
class FewShotCurve(_Tabular):
    """Errors against the number of labelled rows, on the same tasks throughout.

    Attributes
    ----------
    comparisons : tuple of Comparison
        One for each number of rows.
    """

    comparisons: tuple[Comparison, ...]

    @property
    def n_shots(self) -> Array:
        """The numbers of labelled rows, ascending."""
        return np.array([point.n_shots for point in self.comparisons])

    def _along(self, values: list[dict[str, float]]) -> dict[str, Array]:
        return {name: np.array([point[name] for point in values]) for name in values[0]}

    @property
    def mse(self) -> dict[str, Array]:
        """Each learner's mean squared error at each of ``n_shots``."""
        return self._along([point.mse for point in self.comparisons])

    @property
    def standard_error(self) -> dict[str, Array]:
        """The standard errors of ``mse`` over tasks."""
        return self._along([point.standard_error for point in self.comparisons])

    @property
    def score(self) -> dict[str, Array]:
        """Each learner's mean ``scoring`` at each of ``n_shots``, if one was given."""
        return self._along([point.score for point in self.comparisons])

    @property
    def score_standard_error(self) -> dict[str, Array]:
        """The standard errors of ``score`` over tasks."""
        return self._along([point.score_standard_error for point in self.comparisons])

    def to_frame(self) -> Any:
        """Return the results as a pandas data frame.

        Returns
        -------
        pandas.DataFrame
            A row for each ``n_shots`` and ``learner``, with those two columns and then the ones of
            :meth:`Comparison.to_frame`.
        """
        import pandas as pd

        frames = {point.n_shots: point.to_frame() for point in self.comparisons}
        return pd.concat(frames, names=["n_shots"]).reset_index()

    def _table(self) -> tuple[str, list[list[str]]]:
        first = self.comparisons[0]
        values = self.score if first.scoring else self.mse
        rows = [[name, *(f"{value:.4g}" for value in each)] for name, each in values.items()]
        if first.scoring and any(most := [max(p.n_undefined.values()) for p in self.comparisons]):
            rows.append(["tasks undefined, at most", *map(str, most)])
        quantity = first.scoring or "Mean squared error"
        caption = f"{quantity} on {_counted(len(first.tasks), first.n_left_out)}"
        return caption, [[_ROWS[first.support], *map(str, self.n_shots)], *rows]
