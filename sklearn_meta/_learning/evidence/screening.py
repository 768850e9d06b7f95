"""Check the past targets and find their outliers before the scaling is fitted."""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from sklearn_meta._data.classes import Glance, LabelType, find_classes
from sklearn_meta._data.sources import MOST_REPEATS, Source, read_targets
from sklearn_meta._data.tables import read_labels
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.past_outliers import Targets, past_outliers
from sklearn_meta._likelihoods.base import Likelihood, oddities, suited_to
from sklearn_meta._likelihoods.names import LIKELIHOODS
from sklearn_meta._model.outliers import report_outliers
from sklearn_meta._preprocessing.scaling import require_in_range
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

_LEFT_OUT = (
    "What tasks share is learned without such labels. The learner lists them in discounted_rows_, "
    "which for an estimator around it is meta_.discounted_rows_."
)


def glance_at(shards: Shards) -> Glance:
    """Return enough of the targets to tell what kind they are."""
    return reduce(add, shards.each(Source.glance))


def _labels(name: str, source: Source) -> tuple[Array, bool, LabelType]:
    """Return a source's class labels; raise on too many, while rows can be located."""
    if source.classes is not None:
        return source.classes, True, source.label_type
    labels = np.unique(read_labels(y := source.y[source.positions], "class label"))
    if len(labels) > 1:
        find_classes(y, name, source.label_type, source.locate)
    return labels, False, source.label_type


def with_classes(shards: Shards, likelihood: Likelihood, limits: Any) -> tuple[Shards, Likelihood]:
    """Code any classes as 0, 1, ..., and return the likelihood that knows them."""
    if likelihood.labels is None:
        return shards, likelihood
    labels, (is_coded, *_), (type, *_) = zip(
        *shards.each(partial(_labels, likelihood.tag)), strict=True
    )
    if not is_coded or (likelihood.tag == "bernoulli" and len(labels[0]) > 2):
        labels = (find_classes(np.concatenate(labels), likelihood.tag, type, lambda _: "a row"),)
    low, high = (likelihood := likelihood.with_labels(labels[0])).limits
    if limits is not None and not (likelihood.has_numbers and limits[0] <= low < high <= limits[1]):
        raise ValueError(
            f"likelihood={likelihood.tag!r} knows its range from the classes, so it needs no "
            f"target_range, got {limits}. Leave it unset."
        )
    return shards.then(partial(Source.coded, classes=labels[0])), likelihood


def _targets(source: Source) -> Array:
    return read_targets(source.y[source.positions], source.locate)


def _oddities(source: Source) -> Array:
    return oddities(_targets(source))


def for_rates(shards: Shards, likelihood: Likelihood) -> Likelihood:
    """Return the likelihood that ``"auto"`` takes for targets with an exposure."""
    counts = np.sum(shards.each(_oddities), axis=0)
    # A negative target is left for that likelihood to refuse.
    return replace(LIKELIHOODS[suited_to(counts * [0, 1, 1])], columns=likelihood.columns)


def _checked(likelihood: Likelihood, limits: Any, source: Source) -> Targets:
    y, inputs = _targets(source), source.unchecked().inputs if source.input_positions else None
    likelihood.given(inputs).check(y, source.locate)
    require_in_range(y, limits, source.locate)
    return Targets(source, y, inputs, likelihood)


def _totals(discounted: Array, own: Targets) -> Array:
    weights = own.tasks.counts
    if len(discounted):
        weights = weights * ~np.isin(own.source.origins, discounted)
    return own.likelihood.totals(own.tasks.y, weights)


def _started(targets: Shards, likelihood: Likelihood, discounted: Array) -> Likelihood:
    return likelihood.started(np.sum(targets.each(partial(_totals, discounted)), axis=0))


def _weigh(own: Targets) -> list[float]:
    """Return the total weight, the counts of weighted and of all rows, and ``sum(weights % 1)``."""
    n_given, weights = len(own.source.y), own.source.weights
    if weights is None:
        return [n_given, n_given, n_given, 0]
    return [weights.sum(), len(own.tasks.y), n_given, float(np.sum(weights % 1))]


def _ends(discounted: Array, own: Targets) -> tuple[float, float]:
    y = own.tasks.y[~np.isin(own.source.origins, discounted)] if len(discounted) else own.tasks.y
    return y.min(initial=np.inf), y.max(initial=-np.inf)


@dataclass(frozen=True, eq=False)
class Screened:
    """The tasks to learn from, the ends of their targets, and the rows left out as outliers.

    The ``likelihood`` is the one from which learning starts.
    """

    shards: Shards
    likelihood: Likelihood
    lowest: float
    highest: float
    discounted: Array


def screened(shards: Shards, likelihood: Likelihood, limits: Any, options: Options) -> Screened:
    """Check the targets, and leave out any that cannot be right."""
    targets = shards.then(partial(_checked, likelihood, limits))
    total, n_weighted, n_given, fractions = np.sum(targets.each(_weigh), axis=0)
    if total / n_weighted < 0.1:
        warn(
            "A weight of k counts a row k times, but the mean of sample_weight is "
            f"{total / n_weighted:.2g}, so the past tasks count as nearly empty. If the weights "
            "are only relative, divide them by their mean.",
            DataWarning,
        )
    discounted = np.empty(0, dtype=np.intp)
    start = _started(targets, likelihood, discounted)
    if options.is_robust:
        origins, y, ids = past_outliers(targets.then(partial(Targets.under, other=start)), start)

        def locate(row: int) -> str:
            return f"row {origins[row]} (task {ids[row].item()!r})"

        rows = report_outliers(np.arange(len(y)), y.item, locate, options.discounts, _LEFT_OUT)
        discounted = np.sort(origins[rows])
    if len(discounted):
        shards = shards.then(partial(Source.without, origins=discounted))
        start = _started(targets, likelihood, discounted)
    if total <= MOST_REPEATS + n_given and not fractions:
        shards = shards.then(Source.repeated)
    ends = np.array(targets.each(partial(_ends, discounted)))
    return Screened(shards, start, ends[:, 0].min(), ends[:, 1].max(), discounted)
