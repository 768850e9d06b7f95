"""Learners side by side, on the same folds and draws."""

import html
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklearn_meta._data.encoding.coding import expecting_unseen_values
from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._episodes.conditions import unseen_tasks
from sklearn_meta._episodes.losses import decoded, range_of, signed_errors
from sklearn_meta._episodes.record import classes_of
from sklearn_meta._episodes.samplers import SUPPORTS, Sampler, make_sampler
from sklearn_meta._episodes.splitting import shuffled_folds
from sklearn_meta._estimators.per_task import PerTaskLearner
from sklearn_meta._evaluation import wrappers
from sklearn_meta._evaluation.baselines import (
    LAST_VALUE,
    PER_TASK,
    POOLED,
    POOLED_OFFSET,
    Baselines,
)
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.checks import check_count, check_option, check_shot_counts, seed_from
from sklearn_meta._utils.typing import Array, ColumnKeys
from sklearn_meta._utils.warning import warn

_SHOTS = (0, 1, 2, 3, 5, 10, 20)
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
        Each one's mean squared error, by learner.
    n_left_out : int
        Tasks too small to be scored.
    support : {"first", "random"}
        Which of a task's rows were learned from.
    """

    n_shots: int
    tasks: Array
    task_errors: dict[str, Array]
    n_left_out: int
    support: str = "random"

    @property
    def mse(self) -> dict[str, float]:
        """The mean squared error, with equal weight for every task."""
        return {name: float(errors.mean()) for name, errors in self.task_errors.items()}

    @property
    def standard_error(self) -> dict[str, float]:
        """The standard error of ``mse`` over tasks, taking the fitted learners as given."""
        degrees = len(self.tasks) - 1 or np.nan
        return {name: float(e.std() / degrees**0.5) for name, e in self.task_errors.items()}

    @property
    def share_improved(self) -> dict[str, float]:
        """The share of tasks with a lower error than under per-task ridge."""
        reference = self.task_errors[PER_TASK]
        return {name: float(np.mean(e < reference)) for name, e in self.task_errors.items()}

    def _table(self) -> tuple[str, list[list[str]]]:
        errors, shares = self.standard_error, self.share_improved
        rows = [
            [name, f"{mse**0.5:.4g}", f"{mse:.4g}", f"{errors[name]:.2g}", f"{shares[name]:.0%}"]
            for name, mse in self.mse.items()
        ]
        caption = (
            f"{self.n_shots} {_ROWS[self.support]}, {_counted(len(self.tasks), self.n_left_out)}"
        )
        return caption, [["", "RMSE", "MSE", "std. error", "tasks improved"], *rows]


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
        """Their standard errors over tasks."""
        return self._along([point.standard_error for point in self.comparisons])

    def _table(self) -> tuple[str, list[list[str]]]:
        first = self.comparisons[0]
        rows = [[name, *(f"{value:.4g}" for value in mse)] for name, mse in self.mse.items()]
        caption = f"Mean squared error on {_counted(len(first.tasks), first.n_left_out)}"
        return caption, [[_ROWS[first.support], *map(str, self.n_shots)], *rows]


def _named(learners: Any) -> dict[str, Any]:
    if not isinstance(learners, dict):
        listed = list(learners) if isinstance(learners, list | tuple) else [learners]
        names = [type(learner).__name__ for learner in listed]
        counts = Counter(names)
        names = [f"{name} {i}" if counts[name] > 1 else name for i, name in enumerate(names)]
        learners = dict(zip(names, listed, strict=True))
    for name in (name for name, each in learners.items() if wrappers.forgets_when_cloned(each)):
        warn(
            f"{name} is fitted, but will be fitted anew to each task's few labelled rows. To "
            "compare it as it stands, wrap it in FrozenEstimator.",
            stacklevel=3,
        )
    return {str(name): wrappers.as_learner(learner) for name, learner in learners.items()}


def _fold_errors(
    learners: dict[str, Any], past: Source, new: Source, samplers: list[Sampler]
) -> list[dict[str, Array]]:
    preprocessor = wrappers.first_setting("preprocessor", learners.values())
    preprocessor = preprocessor if hasattr(preprocessor, "transform") else None
    fitted = {name: wrappers.fitted_clone(each, past) for name, each in learners.items()}
    limits = wrappers.first_setting("target_range", learners.values())
    of_labels = (range_of(each) for each in fitted.values() if classes_of(each) is not None)
    baselines = Baselines.fit(past, preprocessor, next(of_labels, limits))
    tasks, classes = (
        unseen_tasks(list(fitted.values()), new),
        classes_of(next(iter(fitted.values()), None)),
    )
    results = []
    for sampler in samplers:
        draws = decoded(sampler.draw(tasks), classes)
        with expecting_unseen_values():
            errors = baselines.squared_errors(draws, sampler.support == "first")
            own = {
                # With no rows to fit, a plain regressor knows what per-task ridge knows.
                name: errors[PER_TASK]
                if sampler.n_shots == 0 and isinstance(learner, PerTaskLearner)
                else signed_errors(learner, draws, range_of(learner)) ** 2
                for name, learner in fitted.items()
            }
        results.append({name: draws.task_means(e) for name, e in (own | errors).items()})
    return results


def few_shot_curve(
    learners: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    n_shots: Any = None,
    support: str = "auto",
    task: ColumnKeys | None = None,
    time: str | int | None = None,
    cv: Any = 3,
    n_draws: int = 5,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> FewShotCurve:
    """Measure the error against the number of labelled rows, beside the baselines.

    Every point uses the same tasks: those with more rows than the largest count. Smaller ones are
    still learned from.

    Parameters
    ----------
    learners, X, y, groups : see :func:`compare`
        As there.
    n_shots : list of int, default=None
        The numbers of rows. By default, those of 0, 1, 2, 3, 5, 10 and 20 that are below the median
        size of a task. With none, per-task ridge predicts the past tasks' mean.
    support, task, time, cv, n_draws, random_state, n_jobs : see :func:`compare`
        As there.

    Returns
    -------
    FewShotCurve
        The errors and their standard errors.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> from sklearn_meta.model_selection import few_shot_curve
    >>> few_shot_curve(MetaRidge(), make_linear_environment().sample(60, n_samples=12)).n_shots
    array([ 0,  1,  2,  3,  5, 10])
    """
    named, seed = _named(learners), seed_from(random_state)
    source = read_tasks(X, y, groups, wrappers.first_setting("task", named.values(), task))
    source = source.timed(wrappers.time_setting(named.values(), time))
    if any(map(wrappers.wants_classes, named.values())):
        coded = source.binary()
        source = source if np.asarray(coded.classes).dtype.kind in "biuf" else coded
    check_option(support, "support", SUPPORTS)
    if support == "auto":
        support = "random" if source.time_position is None else "first"
    baselines = [PER_TASK, POOLED, POOLED_OFFSET] + [LAST_VALUE] * (support == "first")
    if taken := sorted(named.keys() & baselines):
        raise ValueError(f"The names {taken} belong to the baselines. Choose others.")
    if n_shots is None:
        n_shots = [count for count in _SHOTS if count < np.median(source.sizes)]
    counts = check_shot_counts(n_shots)
    samplers = [make_sampler(count, n_draws, seed, support) for count in counts]
    usable = source.sizes > max(counts, default=np.inf)
    splits = shuffled_folds(cv, len(source), seed)
    folds = [(train, test[usable[test]]) for train, test in splits if usable[test].any()]
    if not folds:
        raise ValueError(
            f"n_shots={n_shots} needs held-out tasks with more rows than that, but the largest "
            f"task has {source.sizes.max()}. Lower n_shots."
        )
    results = Parallel(n_jobs)(
        delayed(_fold_errors)(named, source.subset(train), source.subset(test), samplers)
        for train, test in folds
    )
    # A splitter may hold a task out more than once; it still counts as one.
    scored, place = np.unique(np.concatenate([test for _, test in folds]), return_inverse=True)
    n_left_out = len(np.unique(np.concatenate([test for _, test in splits]))) - len(scored)
    comparisons = []
    for count, by_fold in zip(counts, zip(*results, strict=True), strict=True):
        errors = {
            name: np.bincount(place, np.concatenate([fold[name] for fold in by_fold]))
            / np.bincount(place)
            for name in by_fold[0]
        }
        comparisons.append(Comparison(count, source.names[scored], errors, n_left_out, support))
    return FewShotCurve(tuple(comparisons))


def compare(
    learners: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    n_shots: int = 5,
    support: str = "auto",
    task: ColumnKeys | None = None,
    time: str | int | None = None,
    cv: Any = 3,
    n_draws: int = 5,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> Comparison:
    """Cross-validate learners over tasks, beside baselines, on the same draws.

    The baselines are ``RidgeCV`` on each task alone, ridge on all past rows pooled, and that plus
    a shrunken offset for the task. They get standardised columns, and the first ``preprocessor``
    and ``target_range`` that a learner has. After first rows there is also the last value.

    If a learner has ``likelihood="bernoulli"``, labels that are not numbers reach all as 0 and 1.
    The squared error of a probability is then its Brier score.

    Parameters
    ----------
    learners : estimator, list of estimators, or dict of them by name
        Learners, which are cloned and fitted on each fold, or plain regressors, which are fitted
        to each task alone.
    X : list of (X, y), or long table
        The tasks.
    y : array-like of shape (n_samples,), default=None
        A long table's targets.
    groups : array-like of shape (n_samples,), default=None
        A long table's task ids, unless ``task`` names their column.
    n_shots : int, default=5
        The rows learned from. Tasks with no more are not scored.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if there is a ``time``.
    task : str, int or list of them, default=None
        A long table's task column, if the learners do not name it.
    time : str or int, default=None
        The time column, likewise. All learners get the same rows, whichever of them names it.
    cv : int, splitter or iterable, default=3
        Splits tasks, never rows. An integer means :class:`TaskKFold`.
    n_draws : int, default=5
        Random draws of the labelled rows from each task.
    random_state : int, default=0
        Seeds the folds and the draws.
    n_jobs : int, default=None
        Folds run at once, through joblib.

    Returns
    -------
    Comparison
        The errors, their standard errors, and the share of tasks improved.

    Examples
    --------
    >>> from sklearn_meta import MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> from sklearn_meta.model_selection import compare
    >>> result = compare(MetaRidge(), make_linear_environment().sample(90))
    >>> min(result.mse, key=result.mse.get)
    'MetaRidge'
    """
    shots = [check_count(n_shots, "n_shots", 0)]
    rows: Any = dict(groups=groups, n_shots=shots, support=support, task=task, time=time)
    draws = dict(cv=cv, n_draws=n_draws, random_state=random_state, n_jobs=n_jobs)
    return few_shot_curve(learners, X, y, **rows, **draws).comparisons[0]
