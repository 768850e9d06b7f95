"""Find past targets that cannot be right, before anything is learned from them.

No model exists yet, and one such target would spoil every mean and variance. So the test is crude,
and passes whatever might be the tail of a skewed target, or might follow from the columns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, maxabs_scale
from sklearn.tree import DecisionTreeClassifier

from sklearn_meta._data.hashes import as_numbers, example_hashes
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tables import take_rows, with_small_indices
from sklearn_meta._data.tasks import Tasks, group_equal, offsets_of
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._utils.typing import Array, Rows, Table
from sklearn_meta._utils.warning import warn

MAD_TO_STD = 1.4826
# At most this share of the rows can be blunders, and fewer rows than this show no pattern.
_LARGEST_SHARE, _LEAST_ROWS = 0.05, 30
# Blunders lie this many times as far out as that share begins,
_FAR = 3.5
# and beyond a gap of this ratio: among the rows of their task, or among all rows.
_GAP_WITHIN, _GAP_OVERALL = 2.0, 5.0
# Counts vary by large factors, so theirs must also lie this far out on the log scale.
_FAR_COUNT = 3.0
# The share of a row's distance, or of the far rows, that the columns have to account for.
_EXPLAINED = 0.25
_MOST_COMPARED, _N_FOLDS, N_NAMED = 5000, 5, 3


def report_blunders(
    rows: Array, target: Callable[[int], Any], locate: Callable[[int], str], discounts: bool
) -> Array:
    """Warn of the blunders among the targets, and return those that are discounted."""
    if len(rows):
        named = ", ".join(f"{target(row):.6g} in {locate(row)}" for row in rows[:N_NAMED].tolist())
        more = f", and {len(rows) - N_NAMED:,} more" * (len(rows) > N_NAMED)
        outcome = "This form takes every label as it is: correct any typo, or use shrinkage='auto'."
        if discounts:
            outcome = (
                "Such labels are left out, and listed in discounted_rows_. Correct any typo; if "
                "they are right, try another likelihood, or robust=False."
            )
        message = f"Expected labels like the others, but y is far off: {named}{more}. {outcome}"
        warn(message, stacklevel=4)
    return rows[: len(rows) * discounts]


def _task_medians(values: Array, tasks: Tasks) -> Array:
    # Padding to a power of two sorts tasks of many sizes in a few calls.
    sizes, medians = tasks.sizes, np.empty(len(tasks))
    for members in group_equal(np.ceil(np.log2(sizes)).astype(np.int8)):
        steps, own = np.arange(sizes[members].max()), sizes[members]
        rows = values.take(tasks.offsets[members, None] + steps, mode="clip")
        rows[steps >= own[:, None]] = np.inf
        rows.sort()
        medians[members] = rows[np.arange(len(own)), (own - 1) // 2]
    return tasks.per_row(medians)


def _usual(distances: Array) -> float:
    """Return the distance beyond which blunders may lie. If nearly all are zero, use the rest."""
    usual = np.sort(distances)[int((1 - _LARGEST_SHARE) * (len(distances) - 1))]
    return float(usual or (np.median(distances[distances > 0]) if distances.any() else 1))


def _beyond_a_gap(distances: Array, gap: float) -> Array:
    """Mark the distances above the lowest gap that is far out, in units of the usual one."""
    top = np.sort(np.append(distances[distances > 1], 1))
    starts = top[1:][(top[1:] > _FAR) & (top[1:] > gap * top[:-1])]
    return distances >= starts.min(initial=np.inf)


def _outlying(tasks: Tasks, likelihood: Likelihood) -> Array:
    y, judged = likelihood.steadied(tasks.y), tasks.per_row(tasks.sizes > 2)
    gaps = np.abs(y - _task_medians(y, tasks)) * judged
    usual = _usual(gaps[judged]) if judged.any() else 1.0
    # A row that the user has given little weight is discounted already.
    weights = tasks.weights
    lightness = 1 if weights is None else np.minimum(weights / np.median(weights), 1) ** 0.5
    within = np.zeros(len(y), dtype=bool)
    if gaps.max() > _FAR * usual:
        # A task that spreads widely has a right to large gaps. Two deviations are about the usual.
        own = 2 * MAD_TO_STD * _task_medians(gaps, tasks)
        within = _beyond_a_gap(lightness * gaps / np.maximum(own, usual), _GAP_WITHIN)
    y = likelihood.link(tasks.y)
    if likelihood.is_discrete:
        within &= np.abs(y - _task_medians(y, tasks)) > _FAR_COUNT
    gaps = np.abs(y - np.median(y))
    return within | _beyond_a_gap(lightness * gaps * ~within / _usual(gaps), _GAP_OVERALL)


def _comparable(X: Table) -> Rows:
    """Return any table as finite numbers of at most about one; gaps are put in the middle."""
    X = as_numbers(X, days=True)
    if sparse.issparse(X):
        X.data = np.nan_to_num(X.data, posinf=0, neginf=0)
        return with_small_indices(maxabs_scale(X))
    X = np.ma.masked_invalid(X)
    X = (X - np.ma.median(X, axis=0)).filled(0)
    return maxabs_scale(X)


def _explained(tasks: Tasks, y: Array, is_far: Array) -> Array:
    """Mark the far rows that the others' slopes predict, or whose columns set them apart."""
    keys = example_hashes(tasks)
    order = np.argsort(keys, kind="stable")  # The rows' own order must not matter.
    far, rest = order[is_far[order]], order[~is_far[order]][:_MOST_COMPARED]
    rows, center = np.concatenate([far, rest]), np.median(y)
    X, is_explained = _comparable(take_rows(tasks.X, rows)), np.zeros(len(y), dtype=bool)
    ridge = make_pipeline(StandardScaler(with_mean=False), Ridge())
    predicted = ridge.fit(X[len(far) :], y[rest]).predict(X[: len(far)])
    is_explained[far] = (predicted - center) / (y[far] - center + (y[far] == center)) > _EXPLAINED
    folds = np.append(np.arange(len(far)) % _N_FOLDS, np.full(len(rest), -1))
    is_foreseen = np.zeros(len(rows), dtype=bool)
    for fold in range(min(len(far), _N_FOLDS) * (len(far) > 1)):
        tree = DecisionTreeClassifier(max_depth=4, random_state=0)
        tree.fit(X[folds != fold], is_far[rows[folds != fold]])
        is_foreseen[folds == fold] = tree.predict(X[folds == fold])
    # Among many far rows, a tree hits one or two by chance.
    is_explained[rows] |= is_foreseen & (is_foreseen.sum() > _EXPLAINED * len(far))
    return is_explained


def past_blunders(source: Source, y: Array, likelihood: Likelihood) -> Array:
    """Return the positions of the blunders among a source's gathered targets."""
    if len(y) < _LEAST_ROWS or likelihood.labels is not None:
        return np.empty(0, dtype=np.intp)
    weights = None if source.weights is None else source.weights[source.positions]
    tasks = Tasks(None, y, offsets_of(source.sizes), source.names, weights=weights)
    with np.errstate(over="ignore", invalid="ignore"):
        is_far = _outlying(tasks, likelihood)
    if is_far.any() and (tasks := source.take()).X.shape[1]:
        is_far &= ~_explained(tasks, likelihood.link(y), is_far)
    return np.flatnonzero(is_far)
