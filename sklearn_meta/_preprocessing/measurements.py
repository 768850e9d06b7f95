"""The first passes over the past tasks: validate, fingerprint and measure them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from scipy import sparse
from sklearn.frozen import FrozenEstimator

from sklearn_meta._data import tables
from sklearn_meta._data.clock import Clock, date_columns, dated_column, find_time, is_auto
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.hashes import fingerprints
from sklearn_meta._data.ordering import in_canonical_order, opaque_keys, sampling_keys
from sklearn_meta._data.reading.readings import Reading, Survey
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._preprocessing.encoding.categories import Indicators
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.encoding.fit import MAX_INDICATORS, fit_encoder
from sklearn_meta._preprocessing.encoding.imputer import Imputer
from sklearn_meta._preprocessing.encoding.opaque import opaque_encoder
from sklearn_meta._preprocessing.encoding.steps import Steps
from sklearn_meta._preprocessing.scaling import Scaling, Standardiser, linked, require_in_range
from sklearn_meta._preprocessing.summaries import (
    Moments,
    Sample,
    absolute_deviations,
    departure_scales,
    require_measurable,
)
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.seeding import seeded_clone
from sklearn_meta._utils.typing import Array, Matrix, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

# The form in which a kernel receives the table. "tempered" is standardised, except that columns
# which are mostly constant are not blown up.
Inputs = Literal["standardised", "tempered", "raw", "objects", "row numbers"]
STANDARDISED = ("standardised", "tempered")
# Scales are tempered among more columns than this, if that would halve one of them.
_FEW_COLUMNS, _BLOWN_UP = 20, 0.5
FOR_OBJECTS = "If it is a kernel on strings or objects, set its requires_vector_input to False."


@dataclass(frozen=True, eq=False)
class Measurements:
    """The fitted scaling, the encoded columns' moments, and any fingerprints of the tasks."""

    scaling: Scaling
    moments: Moments
    hashes: Array | None

    @property
    def mean_squared_norm(self) -> float:
        """The mean diagonal of the linear kernel on the standardised rows."""
        moments, standardiser = self.moments, self.scaling.standardiser
        squares = moments.std**2 + (moments.mean - standardiser.center) ** 2
        return float(squares @ standardiser.inverse_scale**2)

    def sample(self, shards: Shards, size: int, seed: int) -> Matrix:
        """Pick distinct standardised rows, whatever the order and the split of the tasks."""
        step = partial(_sample, self.scaling.encoder, self.moments, size, seed)
        (sample,) = _without_inputs(shards).sum(step, "sample rows")
        return self.scaling.standardiser(sample.rows)


def _with_table(change: Callable[[Table], Table], tasks: Tasks) -> Tasks:
    return tasks.with_data(change(tasks.X), tasks.y)


def _without_inputs(shards: Shards) -> Shards:
    if not (columns := shards.columns).input_positions:
        return shards
    shards = shards.then(partial(_with_table, columns.without_inputs))
    return replace(shards, columns=columns.for_encoder(shards.template))


def _sample(encoder: Encoder, moments: Moments, size: int, seed: int, tasks: Tasks) -> Any:
    rows = encoder(tasks.X, tasks.locate)
    if encoder.is_opaque:
        keys = opaque_keys(rows, seed)
    else:
        keys = sampling_keys(rows, moments.mean, moments.inverse_std, seed)
    return (Sample.of(size, keys, rows),)


def _measure(
    encoder: Encoder, finds_gaps: bool, target_range: Any, likelihood: Likelihood, tasks: Tasks
) -> Any:
    require_in_range(tasks.y, target_range, tasks.locate)
    rows = (encoder.read if finds_gaps else encoder)(tasks.X, tasks.locate)
    rows = np.zeros(rows.shape) if rows.dtype == object else rows
    with np.errstate(over="ignore", invalid="ignore"):
        targets = likelihood.given(tasks.inputs).link(tasks.y)[:, None]
        moments = Moments.of(rows, tasks.weights), Moments.of(targets, tasks.weights)
    return (*moments, int(sparse.issparse(rows))), fingerprints(tasks)


def _survey(position: int, tasks: Tasks) -> Any:
    return (Survey.of(tables.get_column(tasks.X, position)),)


def _clock(position: int, reading: Reading | None, tasks: Tasks) -> Any:
    return Clock.of(tasks, position, reading)


def _time_reading(shards: Shards, position: int) -> Reading | None:
    (survey,) = shards.sum(partial(_survey, position), "look at times")
    place = int(shards.columns.positions[position])
    return survey.time_reading(tables.column_label(shards.template, place))


def measure_time(shards: Shards, position: int, reading: Reading | None) -> Clock:
    """Check the time column, and find the last time in it and the usual step."""
    clock, spacing = shards.sum(partial(_clock, position, reading), "read times")
    return replace(clock, schedule=spacing.schedule())


def _given_encoder(shards: Shards, columns: Columns, preprocessor: Any, seed: int) -> Encoder:
    if isinstance(preprocessor, list):
        tasks, _ = in_canonical_order(shards.collect("A list of preprocessing steps"))
        return Encoder(transformer=Steps.fit(preprocessor, columns, tasks, seed))
    if isinstance(preprocessor, FrozenEstimator):
        return Encoder(transformer=preprocessor)
    if hasattr(preprocessor, "transform"):
        tasks, _ = in_canonical_order(shards.collect("An unfitted preprocessor"))
        return Encoder(transformer=seeded_clone(preprocessor, seed).fit(tasks.X, tasks.y))
    if preprocessor is not None and preprocessor != "passthrough":
        raise ValueError(
            "preprocessor must be None, 'passthrough', a transformer or a list of them, got "
            f"{preprocessor!r}."
        )
    return Encoder()


def _warn_of_text(encoder: Encoder, features: Table) -> None:
    """Warn that a user's kernel gets one-hot columns, where raw text may have been meant."""
    for j, coding in enumerate(encoder.codings):
        if (
            isinstance(coding, Indicators)
            and (coding.n_levels > MAX_INDICATORS or len(encoder.codings) == 1)
            and not tables.is_declared_category(tables.get_column(features, j))
        ):
            warn(
                f"The kernel gets {tables.column_label(features, j)} as {coding.n_levels:,} "
                f"indicators, not as text. {FOR_OBJECTS} If they are categories, give the column "
                "a categorical type.",
                DataWarning,
            )


def _default_encoder(
    shards: Shards, given: Encoder, measure: Any, raw_columns: bool
) -> tuple[Encoder, Any]:
    """Return the encoder and the encoded rows' measurements, in one pass for plain numbers."""
    if given.transformer is None:
        features = tables.drop_columns(
            tables.take_rows(shards.template, slice(0)), shards.columns.task_positions
        )
    else:
        shards = shards.then(partial(_with_table, given.table))
        features = shards.collect("A list of preprocessing steps").X
    is_coded = tables.is_frame(features) and tables.untyped_columns(features)
    if not (is_coded or shards.columns.readings):
        measured = measure(given, finds_gaps=True)
        if not np.isnan(means := measured[0][0].mean).any():
            return replace(given, imputer=Imputer(means)), measured
    encoder = fit_encoder(shards, features, all_indicators=raw_columns)
    if raw_columns:
        _warn_of_text(encoder, features)
    encoder = replace(encoder, transformer=given.transformer)
    return encoder, measure(encoder)


def _deviations(encoder: Encoder, center: Array, tasks: Tasks) -> Any:
    return (absolute_deviations(encoder(tasks.X, tasks.locate), center, tasks.weights),)


def _tempered(shards: Shards, encoder: Encoder, moments: Moments) -> Array:
    """Return scales under which rare values, as of pixels or words, do not rule the distances."""
    plain = moments.inverse_std
    if len(plain) <= _FEW_COLUMNS:
        return plain
    (deviations,) = shards.sum(partial(_deviations, encoder, moments.mean), "measure deviations")
    scales = departure_scales(moments, deviations)
    return scales if np.any(scales < _BLOWN_UP * plain) else plain


def _encoded_label(columns: Columns, encoder: Encoder, position: int) -> str:
    if encoder.transformer is not None:
        return f"column {position} of the preprocessor's output"
    owner = int(encoder.owners(columns.count)[position])
    return f"column {columns.names[owner] if columns.names else owner!r}"


def measure_tasks(
    shards: Shards,
    *,
    preprocessor: Any,
    target_range: tuple[float, float] | None,
    seed: int,
    time: Any = None,
    fixed: bool = False,
    inputs: Inputs = "standardised",
    likelihood: Likelihood = GAUSSIAN,
) -> Measurements:
    """Fit the scaling. With ``fixed``, no encoding, centre or scale is estimated from the data."""
    columns = shards.columns
    if is_auto(time) and tables.is_frame(shards.template):
        (counts,) = shards.sum(date_columns, "look for dates")
        time = dated_column(shards.template, columns.task_positions, counts)
    position = find_time(shards.template, time, columns.task_positions)
    if position in columns.input_positions:
        raise ValueError(f"time={time!r} is the exposure or the trials too. Pass a copy of it.")
    clock = None
    if position is not None:
        # Under the default encoding the time column is already parsed, like all others.
        is_read = preprocessor is None and not fixed and inputs in (*STANDARDISED, "raw")
        clock = measure_time(shards, position, None if is_read else _time_reading(shards, position))

    shards = _without_inputs(shards)

    def measure(encoder: Encoder, finds_gaps: bool = False) -> Any:
        step = partial(_measure, encoder, finds_gaps, target_range, likelihood)
        return shards.sum_and_list(step, "measure rows")

    encoder = _given_encoder(shards, shards.columns, preprocessor, seed)
    raw_columns = inputs not in STANDARDISED
    encodes = not fixed and (preprocessor is None or isinstance(preprocessor, list))
    if inputs in ("objects", "row numbers"):
        takes_objects = inputs == "objects"
        place = position and int(np.searchsorted(columns.encoded, position))
        encoder = opaque_encoder(shards, encoder.transformer, place, takes_objects) or encoder
    if encodes and not encoder.is_opaque:
        on_link = shards.then(partial(linked, likelihood))
        encoder, measured = _default_encoder(on_link, encoder, measure, raw_columns)
    else:
        measured = measure(encoder)
    (moments, targets, n_sparse), hashes = measured

    if not (np.isfinite(moments.squares).all() and np.isfinite(targets.squares).all()):
        raise ValueError("The squares of X and y must be finite, but they overflow. Rescale them.")
    if not fixed:
        require_measurable(moments, lambda j: _encoded_label(shards.columns, encoder, j))
        require_measurable(targets, lambda j: "y")
    width = len(moments.mean)
    standardiser = Standardiser(np.zeros(width), np.ones(width), n_sparse > 0)
    if encodes and not raw_columns:
        scales = (
            _tempered(shards, encoder, moments) if inputs == "tempered" else moments.inverse_std
        )
        standardiser = Standardiser(moments.mean, encoder.scales(scales), n_sparse > 0)
    if fixed:
        low, high = target_range or (0.0, 1.0)
        center, scale = low, high - low
    else:
        center, scale = likelihood.units(float(targets.mean[0]), float(targets.std[0]))
    scaling = Scaling(
        columns, encoder, standardiser, center, scale, target_range, clock, likelihood
    )
    # Tasks are recognised by all their columns, but the hashes were taken without the inputs.
    return Measurements(scaling, moments, None if columns.input_positions else hashes)
