"""Check the past targets and find their outliers before the scaling is fitted."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data.classes import two_classes
from sklearn_meta._data.sources import MOST_REPEATS, Source, read_targets
from sklearn_meta._data.tables import read_labels
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.past_outliers import Targets, past_outliers
from sklearn_meta._likelihoods.base import Likelihood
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


def _labels(source: Source) -> Array:
    """Return a source's one or two class labels; raise on more, while rows can be located."""
    if source.classes is not None:
        return source.classes
    labels = np.unique(read_labels(source.y[source.positions], "class label"))
    return labels if len(labels) == 1 else two_classes(source.y[source.positions], source.locate)


def with_classes(shards: Shards, likelihood: Likelihood, limits: Any) -> tuple[Shards, Likelihood]:
    """Code any two classes as 0 and 1, and return the likelihood that knows them."""
    if likelihood.labels is None:
        return shards, likelihood
    if limits is not None and not limits[0] <= 0 < 1 <= limits[1]:
        raise ValueError(
            f"likelihood='bernoulli' predicts probabilities, so it needs no target_range, got "
            f"{limits}. Leave it unset."
        )
    classes = two_classes(np.concatenate(shards.each(_labels)), lambda _: "another row")
    return shards.then(partial(Source.coded, classes=classes)), likelihood.with_labels(classes)


def _checked(likelihood: Likelihood, limits: Any, source: Source) -> Targets:
    y = read_targets(source.y[source.positions], source.locate)
    likelihood = likelihood.given(source.unchecked().inputs if source.input_positions else None)
    likelihood.check(y, source.locate)
    require_in_range(y, limits, source.locate)
    return Targets(source, y, likelihood)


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
    """The tasks to learn from, the ends of their targets, and the rows left out as outliers."""

    shards: Shards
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
    if options.is_robust:
        origins, y, ids = past_outliers(targets, likelihood)

        def locate(row: int) -> str:
            return f"row {origins[row]} (task {ids[row].item()!r})"

        rows = report_outliers(np.arange(len(y)), y.item, locate, options.discounts, _LEFT_OUT)
        discounted = np.sort(origins[rows])
    if len(discounted):
        shards = shards.then(partial(Source.without, origins=discounted))
    if total <= MOST_REPEATS + n_given and not fractions:
        shards = shards.then(Source.repeated)
    ends = np.array(targets.each(partial(_ends, discounted)))
    return Screened(shards, ends[:, 0].min(), ends[:, 1].max(), discounted)
