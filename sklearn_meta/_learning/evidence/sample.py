"""The past rows to learn from: all of a small table, or a sample that is drawn shard by shard.

The sample depends on the rows' content, and not on their order, units or partitions.
"""

import zlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data.hashes import fingerprints, mix
from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.ordering import in_canonical_order, opaque_keys, project
from sklearn_meta._data.tasks import Tasks, even_share, ranges
from sklearn_meta._features.learned import MAX_COLUMNS
from sklearn_meta._learning.evidence.copies import distinct_rows
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.rare import COMPANIONS, Rarity, sample_with
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._preprocessing.measurements import Measurements
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._shards.base import Shards, Stage
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning

# The linear form gains nothing from over _LEAST_SAMPLE rows, but trees do. They get twice that, or
# half the rows if more, up to _MOST_CELLS numbers for the columns and about 80 more features.
_LEAST_SAMPLE, _MOST_CELLS, _MORE_FEATURES = 60_000, 45_000_000, 80
# Tasks are drawn at random, so draw this share more than are needed, plus this many.
_SPARE_SHARE, _SPARE_TASKS = 0.1, 20
_N_BINS = 256
# If the tasks' counts in hash bins have a higher ratio of variance to mean, some are duplicates.
_OVERDISPERSED = 1.5


@dataclass(frozen=True, eq=False)
class TableStatistics:
    """The count of tasks of each size, and the sum, minimum and maximum of their total weights.

    ``highest`` is the largest target on the scale of the link, ``total_y`` is the targets' sum,
    and ``log_jacobian`` is the sum of :meth:`Likelihood.log_jacobian`.
    """

    sizes: Counter[int]
    total: float
    least: float
    most: float
    highest: float
    total_y: float
    log_jacobian: float

    @classmethod
    def of(cls, shards: Shards, likelihood: Likelihood) -> "TableStatistics":
        """Compute the statistics in one pass over the shards."""
        return shards.sum(partial(_count, likelihood), "count rows")[0]

    def __add__(self, other: "TableStatistics") -> "TableStatistics":
        ends = min(self.least, other.least), max(self.most, other.most)
        sums = self.total_y + other.total_y, self.log_jacobian + other.log_jacobian
        targets = max(self.highest, other.highest), *sums
        return TableStatistics(self.sizes + other.sizes, self.total + other.total, *ends, *targets)

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return self.sizes.total()

    @property
    def n_rows(self) -> int:
        """The number of rows, whatever their weights."""
        return sum(size * count for size, count in self.sizes.items())


def _count(likelihood: Likelihood, tasks: Tasks) -> Any:
    sizes, counts = (each.tolist() for each in np.unique(tasks.sizes, return_counts=True))
    totals, y, own = tasks.totals, tasks.y, likelihood.given(tasks.inputs)
    sums = (tasks.weigh(each).sum() for each in (y, own.log_jacobian(y)))
    figures = map(float, (totals.sum(), totals.min(), totals.max(), own.link(y).max(), *sums))
    return (TableStatistics(Counter(dict(zip(sizes, counts, strict=True))), *figures),)


def _listed(tasks: Tasks) -> Any:
    return ([tasks] if len(tasks) else [],)


def _gathered(shards: Shards, stage: Stage | None = None) -> Tasks:
    """Apply any ``stage``, and gather the tasks in this process in ascending order of id."""
    (parts,) = (shards if stage is None else shards.then(stage)).sum(_listed, "gather rows")
    tasks = Tasks.joined(parts)
    return tasks.take(np.argsort(tasks.names, kind="stable"))


def _phases(scaling: Scaling, seed: int, tasks: Tasks) -> Array:
    """Give each prepared row a pseudo-random number in [0, 1), which rounding barely moves."""
    if scaling.encoder.is_opaque:
        of_rows = opaque_keys(tasks.X, seed) / 2.0**64
    else:
        of_rows = project(tasks.X, np.zeros(tasks.X.shape[1]), np.ones(tasks.X.shape[1]), seed)
    return (997 * (of_rows + np.pi * tasks.y) + 0.5**0.5) % 1


def _bin_counts(tasks: Tasks) -> Any:
    bins = (mix(fingerprints(tasks)[:, 0]) % np.uint64(_N_BINS)).astype(np.intp)
    return (np.bincount(bins, minlength=_N_BINS),)


def _draw(
    scaling: Scaling, rarity: Rarity, seed: int, most: int, share: float, by_id: bool, raw: Tasks
) -> Tasks:
    """Keep a ``share`` of the tasks, and at most ``most`` rows of each; and the rare rows."""
    tasks, sizes = scaling.prepare(raw), raw.sizes
    phases, chances = _phases(scaling, seed, tasks), rarity.chances(tasks.X)
    keys = np.add.reduceat(phases, raw.offsets[:-1])
    if by_id:
        names = np.array([zlib.crc32(repr(name).encode()) for name in raw.names.tolist()])
        keys += mix(names) / 2.0**64
    is_needed = keys % 1 < np.add.reduceat(chances, raw.offsets[:-1])
    counts = np.minimum(sizes, np.where(keys % 1 < share, most, COMPANIONS * is_needed))
    # Systematic sampling of a task's sorted rows keeps duplicates in their true proportion.
    task = np.repeat(np.arange(len(raw)), counts)
    steps = ranges(np.zeros_like(counts), counts) + (keys[task] / share) % 1
    places = np.minimum((steps * sizes[task] / counts[task]).astype(np.intp), sizes[task] - 1)
    order = np.lexsort((phases, raw.task_of_row))
    rare = np.flatnonzero(chances * raw.per_row(is_needed))
    return raw.select(np.union1d(order[raw.offsets[task] + places], rare))


def _sampled_rows(
    shards: Shards,
    scaling: Scaling,
    rarity: Rarity,
    statistics: TableStatistics,
    size: int,
    seed: int,
) -> Tasks:
    """Return a little over ``size`` raw rows, spread as evenly over the tasks as possible."""
    sizes, counts = np.transpose(sorted(statistics.sizes.items()))
    most = even_share(sizes, counts, size)
    share = (1 + _SPARE_SHARE) * size / (np.minimum(sizes, most) @ counts)
    share, by_id = min(share + _SPARE_TASKS / statistics.n_tasks, 1), False
    if share < 1:
        # Duplicate tasks hash alike and would be drawn all or none, so hash their ids too.
        (bins,) = shards.sum(_bin_counts, "compare tasks")
        by_id = bins.var() > _OVERDISPERSED * bins.mean()
    return _gathered(shards, partial(_draw, scaling, rarity, seed, most, share, by_id))


def sample_size(n_rows: int, n_columns: int, options: Options) -> int:
    """Return the largest number of rows to gather in one process."""
    if not isinstance(options.max_samples, str):
        return options.max_samples
    if options.is_linear_form:
        return _LEAST_SAMPLE
    most = _MOST_CELLS // (min(n_columns, MAX_COLUMNS) + _MORE_FEATURES)
    return min(max(n_rows // 2, 2 * _LEAST_SAMPLE), most)


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows gathered in one process, with their tasks in random order.

    Attributes
    ----------
    raw, tasks : Tasks
        The rows as they were given, and those at the positions ``used`` in the model's units.
    is_partial : bool
        Whether the table has more rows.
    everything : Shards or None
        All tasks in the model's units, if the sample is partial and the prior is fitted to all.
    """

    raw: Tasks
    used: Array
    tasks: Tasks
    statistics: TableStatistics
    is_partial: bool
    everything: Shards | None


def prepared(raw: Tasks, scaling: Scaling, options: Options) -> tuple[Array, Tasks]:
    """Return the positions of the rows to learn from, and those rows in the model's units."""
    tasks = scaling.prepare(raw, cross_fit=True)
    if not options.merges_copies:
        return np.arange(len(tasks.y)), tasks
    used, weights = distinct_rows(tasks)
    return used, replace(tasks.select(used), weights=weights)


def _needs_sample(shards: Shards, n_rows: int, size: int, options: Options) -> bool:
    if n_rows <= size or options.has_sums or not options.is_mixed_model:
        return n_rows > size
    # This mixed model cannot be fitted from sums, so it uses all rows unless they are on Dask.
    if not shards.is_local:
        warn(
            f"On Dask, likelihood={options.likelihood.tag!r} with shrinkage={options.shrinkage} "
            f"learns from {size:,} of the {n_rows:,} rows, where in memory it uses all. "
            "Raise max_samples, or use shrinkage=0.",
            FitWarning,
        )
    return not shards.is_local


def draw_sample(
    shards: Shards, measured: Measurements, options: Options, raw: Tasks | None = None
) -> Sample:
    """Gather the rows to learn from, unless they are given as another sample's ``raw`` ones."""
    scaling, n_columns = measured.scaling, len(measured.moments.mean)
    statistics = TableStatistics.of(shards, scaling.likelihood)
    size = sample_size(statistics.n_rows, n_columns, options)
    is_partial = _needs_sample(shards, statistics.n_rows, size, options)
    if raw is None and is_partial:
        rarity = Rarity.of(measured, size, statistics.n_rows)
        raw = _sampled_rows(shards, scaling, rarity, statistics, size, options.seed)
        raw, _ = in_canonical_order(raw)
        raw = raw.select(sample_with(raw, rarity.chances(scaling.matrix(raw.X)), size))
    elif raw is None:
        raw = shards.collect("BayesianMetaRidge") if shards.is_local else _gathered(shards)
        # Folds depend on the tasks' order, but linear maximum likelihood uses no folds.
        if not (options.is_mixed_model and options.is_maximum_likelihood):
            raw, _ = in_canonical_order(raw)
    (used, tasks), everything = prepared(raw, scaling, options), None
    if is_partial and options.has_sums:
        everything = shards.then(partial(scaling.prepare, cross_fit=True))
    return Sample(raw, used, tasks, statistics, is_partial, everything)


def _series(scaling: Scaling, seed: int, ids: Array, thin: Any, raw: Tasks) -> Tasks:
    raw = raw.take(np.flatnonzero(find_ids(ids, raw.names) >= 0))
    if not len(raw):
        return raw
    order = np.lexsort((_phases(scaling, seed, scaling.prepare(raw)), raw.task_of_row))
    return thin(scaling.timed(raw.regroup(order, raw.sizes, raw.names)))


def series_of(shards: Shards, scaling: Scaling, ids: Array, thin: Stage, seed: int) -> Tasks:
    """Return the raw tasks with these ids, in the order of ``ids``, after applying ``thin``."""
    tasks = _gathered(shards, partial(_series, scaling, seed, np.sort(ids), thin))
    return tasks.take(find_ids(tasks.names, ids))
