"""Make sample weights relative, so that their scale does not matter."""

from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_meta._data.rows import relative_weights
from sklearn_meta._data.sources import Source
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._shards.base import Shards


def _total(source: Source) -> tuple[float, int]:
    n_rows, weights = int(source.sizes.sum()), source.weights
    return n_rows if weights is None else float(weights[source.positions].sum()), n_rows


def _divided(unit: float, source: Source) -> Source:
    weights = relative_weights(source.with_ones().weights, unit)
    return replace(source, weights=weights, has_unit_weights=False)


def with_relative_weights(shards: Shards, options: Options) -> tuple[Shards, float]:
    """Divide the sources' positive weights by their mean, and return that too.

    The linear form keeps frequency weights, under which a weight of ``k`` is ``k`` rows.
    """
    if options.is_linear_form:
        return shards, 1.0
    total, n_rows = np.sum(shards.each(_total), axis=0)
    unit = float(total / n_rows)
    return shards.then(partial(_divided, unit)), unit
