"""The look at the past targets that comes before anything is measured, here or on Dask."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from sklearn_meta._data.blunders import N_NAMED, past_blunders, report_blunders
from sklearn_meta._data.classes import two_classes
from sklearn_meta._data.scaling import require_in_range
from sklearn_meta._data.sources import MOST_REPEATS, Source, read_targets
from sklearn_meta._data.tables import read_labels
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._likelihoods.bernoulli import Bernoulli
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn

T = TypeVar("T")


class Partitions(Protocol):
    """Sources that each hold whole tasks."""

    def edited(self, edit: Callable[[Source], Source]) -> Self:
        """Return the same, each changed."""

    def each(self, function: Callable[[Source], T]) -> list[T]:
        """Return what a function makes of each."""


P = TypeVar("P", bound=Partitions)


@dataclass(frozen=True, eq=False)
class OnePartition:
    """Tasks in memory."""

    source: Source

    def edited(self, edit: Callable[[Source], Source]) -> "OnePartition":
        """Return the same, changed."""
        return OnePartition(edit(self.source))

    def each(self, function: Callable[[Source], T]) -> list[T]:
        """Return what a function makes of them."""
        return [function(self.source)]


def _labels(source: Source) -> Array:
    """Return the one or two labels here; more are refused while their rows can be named."""
    if source.classes is not None:
        return source.classes
    labels = np.unique(read_labels(source.y[source.positions], "class label"))
    return labels if len(labels) == 1 else two_classes(source.y[source.positions], source.locate)


def with_classes(partitions: P, likelihood: Likelihood, limits: Any) -> tuple[P, Likelihood]:
    """Code any two classes as 0 and 1, and return the likelihood that knows them."""
    if likelihood.labels is None:
        return partitions, likelihood
    if limits is not None and not limits[0] <= 0 < 1 <= limits[1]:
        raise ValueError(
            f"likelihood='bernoulli' predicts probabilities, so it needs no target_range, got "
            f"{limits}. Leave it unset."
        )
    classes = two_classes(np.concatenate(partitions.each(_labels)), lambda _: "another row")
    return partitions.edited(partial(Source.coded, classes=classes)), Bernoulli(np.array(classes))


@dataclass(frozen=True, eq=False)
class _Findings:
    """The blunders' numbers among the user's rows, their values and places; and the weights."""

    origins: Array
    y: Array
    places: list[str]
    total_weight: float
    n_weighted: int
    n_given: int
    are_whole: bool


def _examine(likelihood: Likelihood, limits: Any, is_robust: bool, source: Source) -> _Findings:
    y = read_targets(source.y[source.positions], source.locate)
    likelihood.check(y, source.locate)
    require_in_range(y, limits, source.locate)
    rows = past_blunders(source, y, likelihood) if is_robust else np.empty(0, np.intp)
    # Only the first few are ever named.
    places = [source.locate(row) for row in rows[:N_NAMED].tolist()] + [""] * len(rows[N_NAMED:])
    weights = np.ones(len(source.y)) if source.weights is None else source.weights
    facts = weights.sum(), int(np.count_nonzero(weights)), len(weights), not (weights % 1).any()
    return _Findings(source.origins[rows], y[rows], places, *facts)


def screened(
    partitions: P, likelihood: Likelihood, limits: Any, options: Options
) -> tuple[P, Array]:
    """Check the targets. Return the tasks to learn from, and the rows left out as blunders."""
    found = partitions.each(partial(_examine, likelihood, limits, options.is_robust))
    total = sum(each.total_weight for each in found)
    if (typical := total / sum(each.n_weighted for each in found)) < 0.1:
        warn(
            f"A weight of k counts a row k times, but the mean of sample_weight is {typical:.2g}, "
            "so the past tasks count as nearly empty. If the weights are only relative, divide "
            "them by their mean.",
            stacklevel=4,
        )
    origins, y = (np.concatenate([getattr(f, name) for f in found]) for name in ("origins", "y"))
    places = [place for each in found for place in each.places]
    rows = report_blunders(np.arange(len(y)), y.item, places.__getitem__, options.discounts)
    if len(discounted := np.sort(origins[rows])):
        partitions = partitions.edited(partial(Source.without, origins=discounted))
    are_few = total <= MOST_REPEATS + sum(each.n_given for each in found)
    if are_few and all(each.are_whole for each in found):
        partitions = partitions.edited(Source.repeated)
    return partitions, discounted
