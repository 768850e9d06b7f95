"""Screen and measure the past tasks, under the likelihood that was asked for or that suits them."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn_meta._data.classes import are_two_labels
from sklearn_meta._data.sources import Source
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.scale import prefers_logarithm
from sklearn_meta._learning.evidence.screening import (
    Screened,
    screened,
    with_classes,
)
from sklearn_meta._learning.evidence.weights import with_relative_weights
from sklearn_meta._likelihoods.names import LIKELIHOODS, on_log_scale
from sklearn_meta._preprocessing.measurements import Measurements, measure_tasks
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.warning import collecting, warn

# Over a smaller ratio of targets, the logarithm is nearly a straight line.
_LEAST_RATIO = 3


@dataclass(frozen=True, eq=False)
class Past:
    """The tasks as ``given``, those to learn from, their measurements, and the final options."""

    given: Shards
    used: Screened
    measured: Measurements
    options: Options
    weight_unit: float

    @classmethod
    def of(cls, given: Shards, options: Options, track: Any, **settings: Any) -> "Past":
        """Resolve the likelihood. ``settings`` are those of :func:`measure_tasks`."""
        limits, likelihood = settings["target_range"], options.likelihood
        if options.chooses_likelihood and are_two_labels(given.each(Source.few_targets), limits):
            likelihood, options = LIKELIHOODS["bernoulli"], replace(options, is_auto=False)
        given, likelihood = with_classes(given, likelihood, limits)
        if likelihood.columns:
            inputs = given.columns.find(
                given.template, likelihood.columns, "The likelihood's columns"
            )
            given = given.read_as(input_positions=inputs)

        relative, unit = with_relative_weights(given, options)

        def under(options: Options) -> "Past":
            used = screened(relative, options.likelihood, limits, options)
            used = replace(used, shards=used.shards.gathered(track))
            inputs = "standardised" if options.kernel is None else options.kernel.inputs
            more: Any = {"seed": options.seed, "inputs": inputs, "likelihood": options.likelihood}
            return cls(given, used, measure_tasks(used.shards, **settings, **more), options, unit)

        with collecting() as said:
            past = under(options := replace(options, likelihood=likelihood))
        used = past.used
        if (
            options.chooses_likelihood
            and 0 < _LEAST_RATIO * used.lowest < used.highest
            and prefers_logarithm(used.shards, past.measured, options)
        ):
            return under(replace(options, likelihood=on_log_scale(float(used.lowest))))
        for message, category in said:
            warn(message, category)
        return past
