"""Find past targets that cannot be right, before anything is learned from them.

No model exists yet, and one such target would spoil every mean and variance. So the test is crude,
and passes whatever might be the tail of a skewed target, or might follow from the columns.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, maxabs_scale
from sklearn.tree import DecisionTreeClassifier

from sklearn_meta._data.hashes import as_numbers, example_hashes, mix
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tables import take_rows, with_small_indices
from sklearn_meta._data.tasks import Tasks, group_equal, offsets_of
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array, Matrix, Table

# At most this share of the rows can be outliers, and fewer rows than this show no pattern.
_LARGEST_SHARE, _LEAST_ROWS = 0.05, 30
# Few distances show little of their tail: this many make the usual one count double.
_DOUBT = 10
# Outliers lie this many times as far out as that share begins,
_FAR = 3.5
# and beyond a gap of this ratio: among the rows of their task, or among all rows.
_GAP_WITHIN, _GAP_OVERALL = 2.0, 5.0
# More mistakes than both this number and this share of the rows are part of the distribution.
_FEW, _RARE = 3, 0.001
# But not at this many times the size of the usual targets, as in the wrong units.
_IMPLAUSIBLE = 30
# Counts vary by large factors, so theirs must also lie this far out on the log scale.
_FAR_COUNT = 3.0
# The share of a row's distance, or of the far rows, that the columns have to account for.
_EXPLAINED = 0.25
_MOST_COMPARED, _N_FOLDS, _MAD_TO_STD = 5000, 5, 1.4826
_may_overflow = partial(np.errstate, over="ignore", invalid="ignore")


def task_medians(values: Array, tasks: Tasks) -> Array:
    """Return the lower median of each row's task."""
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
    """Return the distance beyond which outliers may lie. Zeros, however many, do not lower it."""
    usual = np.sort(distances)[int((1 - _LARGEST_SHARE) * (len(distances) - 1))]
    if not len(positive := distances[distances > 0]):
        return 1.0
    return float(max(usual, np.median(positive)) * (1 + _DOUBT / len(positive)))


class Targets:
    """One shard's checked targets, and how far each lies from its task's median."""

    def __init__(self, source: Source, y: Array, inputs: Array | None, likelihood: Likelihood):
        weights = None if source.weights is None else source.weights[source.positions]
        self.source, self.likelihood = source, likelihood.given(inputs)
        offsets = offsets_of(source.sizes)
        self.tasks = Tasks(None, y, offsets, source.names, weights=weights, inputs=inputs)

    def under(self, other: Likelihood) -> "Targets":
        """Return the same targets under another likelihood."""
        return Targets(self.source, self.tasks.y, self.tasks.inputs, other)

    @cached_property
    def linked(self) -> Array:
        """The targets on the link's scale."""
        return self.likelihood.link(self.tasks.y)

    @cached_property
    def is_judged(self) -> Array:
        """Whether a row's task has enough others to compare it with."""
        return self.tasks.per_row(self.tasks.sizes > 2)

    @cached_property
    def gaps(self) -> Array:
        """Those distances, where the noise is about even."""
        y = self.likelihood.stabilised(self.tasks.y)
        return np.abs(y - task_medians(y, self.tasks)) * self.is_judged

    @cached_property
    def own_gaps(self) -> Array:
        """The usual gap in each row's task, which is about two deviations."""
        return 2 * _MAD_TO_STD * task_medians(self.gaps, self.tasks)


@dataclass(frozen=True)
class _Rule:
    """What is usual in the whole table, and from how many times that distance a row is far."""

    center: float
    usual_gap: float
    usual_distance: float
    usual_weight: float
    in_counts: bool
    n_rows: int
    far_within: float = np.inf
    far_overall: float = np.inf

    def _lightness(self, own: Targets) -> Array | float:
        # A row of little weight, or of little exposure, is discounted already.
        weights = own.likelihood.reliabilities() * own.tasks.counts
        return np.minimum(weights / self.usual_weight, 1) ** 0.5

    @_may_overflow()
    def within(self, own: Targets) -> Array:
        """Return the distances within tasks, relative to the task's or the table's usual one."""
        return self._lightness(own) * own.gaps / np.maximum(own.own_gaps, self.usual_gap)

    def _is_far_within(self, own: Targets) -> Array:
        if self.far_within == np.inf:
            return np.zeros(len(own.linked), dtype=bool)
        is_far = self.within(own) >= self.far_within
        if self.in_counts:
            is_far &= np.abs(own.linked - task_medians(own.linked, own.tasks)) > _FAR_COUNT
        return is_far

    @_may_overflow()
    def overall(self, own: Targets) -> Array:
        """Return the distances from the median of all rows, of those not far within their task."""
        gaps = np.abs(own.linked - self.center) * ~self._is_far_within(own)
        return self._lightness(own) * gaps / self.usual_distance

    def is_far(self, own: Targets) -> Array:
        """Mark the rows that are far in either way."""
        return self._is_far_within(own) | (self.overall(own) >= self.far_overall)


@_may_overflow()
def _glance(stride: int, own: Targets) -> tuple[Array, ...]:
    """Return some rows' gaps, targets and weights; then the largest gap, and the targets' ends."""
    some: Any = slice(None) if stride == 1 else mix(own.source.origins) % np.uint64(stride) == 0
    found = own.gaps[some][own.is_judged[some]], own.linked[some], own.tasks.counts[some]
    return *found, own.gaps.max(keepdims=True), np.array([own.linked.min(), own.linked.max()])


def _steps(distances_of: Callable[[Targets], Array], own: Targets) -> Array:
    """Return the distances above one that may border on a gap: the ends of each power of two."""
    top = np.sort((distances := distances_of(own))[distances > 1])
    is_end = np.ones(len(top), dtype=bool)
    octaves = np.floor(np.log2(top))
    is_end[1:-1] = octaves[:-2] != octaves[2:]
    return top[is_end]


def _beyond_a_gap(targets: Shards, distances_of: Any, gap: float) -> float:
    """Return the distance above the lowest gap that is far out, in units of the usual one."""
    top = np.sort(np.concatenate([[1], *targets.each(partial(_steps, distances_of))]))
    return float(top[1:][(top[1:] > _FAR) & (top[1:] > gap * top[:-1])].min(initial=np.inf))


@_may_overflow()
def _find_rule(targets: Shards, in_counts: bool) -> _Rule | None:
    """Return it, unless no row is far."""
    glances = zip(*targets.each(partial(_glance, targets.stride)), strict=True)
    gaps, y, weights, largest, ends = map(np.concatenate, glances)
    if len(y) < _LEAST_ROWS:
        return None
    center, usual_weight = float(np.median(y)), float(np.median(weights))
    rule = _Rule(
        center,
        _usual(gaps) if len(gaps) else 1,
        _usual(np.abs(y - center)),
        usual_weight,
        in_counts,
        len(y) * targets.stride,
    )
    if largest.max() > _FAR * rule.usual_gap:
        rule = replace(rule, far_within=_beyond_a_gap(targets, rule.within, _GAP_WITHIN))
    if np.abs(ends - center).max() > _FAR * rule.usual_distance:
        rule = replace(rule, far_overall=_beyond_a_gap(targets, rule.overall, _GAP_OVERALL))
    return rule if min(rule.far_within, rule.far_overall) < np.inf else None


def _comparable(X: Table) -> Matrix:
    """Return any table as finite numbers of at most about one; gaps are put in the middle."""
    X = as_numbers(X, days=True)
    if sparse.issparse(X):
        X.data = np.nan_to_num(X.data, posinf=0, neginf=0)
        return with_small_indices(maxabs_scale(X))
    X = np.ma.masked_invalid(X)
    X = (X - np.ma.median(X, axis=0)).filled(0)
    return maxabs_scale(X)


def _explained(tasks: Tasks, y: Array, is_far: Array, center: float) -> Array:
    """Mark the far rows that the others' slopes predict, or whose columns set them apart."""
    order = np.argsort(example_hashes(tasks), kind="stable")  # The rows' own must not matter.
    far, rest = order[is_far[order]], order[~is_far[order]][:_MOST_COMPARED]
    rows = np.concatenate([far, rest])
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


def _far_and_compared(rule: _Rule, own: Targets) -> tuple[Tasks, Array, Array]:
    """Return the far rows and the others of lowest hash; mark the far ones, and give origins."""
    tasks, is_far = own.source.take(), rule.is_far(own)
    order = np.argsort(example_hashes(tasks), kind="stable")
    rows = np.union1d(np.flatnonzero(is_far), order[~is_far[order]][:_MOST_COMPARED])
    return tasks.select(rows), is_far[rows], own.source.origins[rows]


def past_outliers(targets: Shards, likelihood: Likelihood) -> tuple[Array, Array, Array]:
    """Return the origins, values and task ids of the outliers among shards of targets."""
    in_counts = not likelihood.has_gaussian_noise
    if likelihood.is_bounded or (rule := _find_rule(targets, in_counts)) is None:
        return np.empty(0, dtype=np.intp), np.empty(0), np.empty(0)
    parts, marks, places = zip(*targets.each(partial(_far_and_compared, rule)), strict=True)
    tasks, is_far, origins = Tasks.joined(parts), np.concatenate(marks), np.concatenate(places)
    linked = likelihood.given(tasks.inputs).link(tasks.y)
    if is_far.any() and tasks.X.shape[1]:
        is_far &= ~_explained(tasks, linked, is_far, rule.center)
    # One code for a missing value, or one task in the wrong units, is a single mistake.
    n_mistakes = min(len(np.unique(each[is_far])) for each in (tasks.y, tasks.task_of_row))
    if n_mistakes > max(_FEW, _RARE * rule.n_rows):
        is_far &= np.abs(linked) > _IMPLAUSIBLE * (abs(rule.center) + rule.usual_distance)
    rows, ids = np.flatnonzero(is_far), tasks.per_row(tasks.names)
    rows = rows[np.argsort(ids[rows], kind="stable")]
    return origins[rows], tasks.y[rows], ids[rows]
