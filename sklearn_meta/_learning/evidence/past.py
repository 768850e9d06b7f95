"""Screen and measure the past tasks, under the likelihood that was asked for or that suits them."""

from dataclasses import dataclass, replace
from typing import Any

from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.scale import prefers_logarithm
from sklearn_meta._learning.evidence.screening import (
    Screened,
    for_rates,
    glance_at,
    screened,
    with_classes,
)
from sklearn_meta._learning.evidence.weights import with_relative_weights
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._likelihoods.names import LIKELIHOODS, on_log_scale
from sklearn_meta._preprocessing.measurements import Measurements, measure_tasks
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.warning import collecting, quietly, warn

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
    def of(cls, given: Shards, options: Options, track: Any, **settings: Any) -> list["Past"]:
        """Resolve the likelihood, and return the past as each of its models sees it.

        ``settings`` are those of :func:`measure_tasks`.
        """
        limits, likelihood = settings["target_range"], options.likelihood
        if options.chooses_likelihood and (name := glance_at(given).likelihood(limits)):
            likelihood, options = LIKELIHOODS[name], replace(options, is_auto=False)
        elif options.is_auto and likelihood.size_name == "exposure":
            likelihood = for_rates(given, likelihood)
        given, likelihood = with_classes(given, likelihood, limits)
        if likelihood.labels is not None:  # The classes set the range.
            limits = settings["target_range"] = None
        if likelihood.columns:
            name = str(likelihood.size_name)
            inputs = given.columns.find(given.template, likelihood.columns, name)
            given = given.read_as(input_positions=inputs)

        relative, unit = with_relative_weights(given, options)

        def under(likelihood: Likelihood) -> "Past":
            used = screened(relative, likelihood, limits, options)
            used = replace(used, shards=used.shards.gathered(track))
            inputs = "standardised" if options.kernel is None else options.kernel.inputs
            more: Any = {"seed": options.seed, "inputs": inputs, "likelihood": used.likelihood}
            measured = measure_tasks(used.shards, **settings, **more)
            return cls(given, used, measured, replace(options, likelihood=used.likelihood), unit)

        with collecting() as said:
            past = under(likelihood)
        used = past.used
        if (
            options.chooses_likelihood
            and 0 < _LEAST_RATIO * used.lowest < used.highest
            and prefers_logarithm(used.shards, past.measured, past.options)
        ):
            return [under(on_log_scale(float(used.lowest)))]
        for message, category in said:
            warn(message, category)
        with quietly():  # The first model has given any warnings.
            return [past, *map(under, likelihood.stages)]
