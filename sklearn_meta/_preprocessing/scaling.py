"""The frozen path from the data's units to the model's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data.clock import Clock
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.hashes import fold_by_content
from sklearn_meta._data.rows import Rows, read_inputs, relative_weights
from sklearn_meta._data.tables import (
    by_row_number,
    column_label,
    largest_beyond,
    to_dense,
    with_small_indices,
)
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._likelihoods.truncation import Truncation
from sklearn_meta._persistence.parts import Frozen, Part
from sklearn_meta._preprocessing.encoding.crossed import N_FOLDS
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._utils.typing import Array, Locate, Matrix, Table

# How many standard deviations a feature may lie from its past mean. Beyond the first, a polynomial
# kernel overflows. Beyond the second, a labelled row's pseudo-target cannot be solved for.
_FARTHEST, _FARTHEST_SITE = 1e20, 1e6


class Standardiser(Frozen, tag="standardiser"):
    """``(x - center) * inverse_scale``. Sparse rows are only scaled; see ``pending_center``."""

    center: Array
    inverse_scale: Array
    is_sparse: bool

    @classmethod
    def of(cls, moments: Moments, is_sparse: bool = False) -> "Standardiser":
        """Bring measured columns to mean 0 and variance 1, and constant ones to 0."""
        return cls(moments.mean, moments.inverse_std, is_sparse)

    def __call__(self, rows: Matrix) -> Matrix:
        """Return new rows, sparse if and only if the past rows stayed sparse."""
        if rows.dtype == object:
            return rows
        if self.is_sparse:
            rows = sparse.csr_array(rows)
            data = rows.data * self.inverse_scale[rows.indices]
            scaled = sparse.csr_array((data, rows.indices.copy(), rows.indptr.copy()), rows.shape)
            return with_small_indices(scaled)
        rows = to_dense(rows) - self.center
        rows *= self.inverse_scale
        return rows

    @property
    def rescales(self) -> bool:
        """Whether it changes the unit of any column."""
        return bool((self.inverse_scale != 1).any())

    @property
    def pending_center(self) -> Array | None:
        """What is still to be subtracted from the rows that this returns."""
        return self.center * self.inverse_scale if self.is_sparse else None


def require_in_range(y: Array, limits: tuple[float, float] | None, locate: Locate) -> None:
    """Refuse targets outside their declared range."""
    if limits is None:
        return
    outside = (y < limits[0]) | (y > limits[1])
    if outside.any():
        row = int(outside.argmax())
        raise ValueError(
            f"y must lie in target_range={limits}, got {y[row]} in {locate(row)}. Declare the "
            "range that holds every possible target."
        )


def with_extra(variance: Array | float, extra: Array) -> Array:
    """Add each row's extra variance, a rough estimate, keeping at least a quarter of the base."""
    return np.maximum(variance + extra, variance / 4)


def linked(likelihood: Likelihood, tasks: Tasks) -> Tasks:
    """Put the targets on the scale of the link, on which an encoder learns from them."""
    return tasks.with_data(tasks.X, likelihood.given(tasks.inputs).link(tasks.y))


class Scaling(Part, tag="scaling"):
    """Everything that is done to rows and targets before a kernel sees them.

    ``y_center`` and ``y_scale`` are the origin and unit of the latent function, on the scale of the
    likelihood's link. ``weight_unit`` is the sample weight that counts as one labelled row.
    """

    columns: Columns
    encoder: Encoder
    standardiser: Standardiser
    y_center: float
    y_scale: float
    target_range: tuple[float, float] | None
    clock: Clock | None = None
    likelihood: Likelihood = GAUSSIAN
    truncation: Truncation | None = None
    weight_unit: float = 1.0

    def matrix(
        self, X: Table, locate: Locate = by_row_number, folds: Array | None = None
    ) -> Matrix:
        """Encode and standardise features whose columns have been checked."""
        rows = self.standardiser(self.encoder(self.columns.without_inputs(X), locate, folds))
        self._require_near(rows, _FARTHEST, X, locate)
        return rows

    def _require_near(self, rows: Matrix, limit: float, X: Table, locate: Locate) -> None:
        """Refuse standardised rows that are too far out to compute with."""
        if rows.dtype != object and (found := largest_beyond(rows, limit)):
            if not self.standardiser.rescales:  # The rows are still in the user's units.
                return
            (row, column, distance), X = found, self.encoder.table(self.columns.without_inputs(X))
            raise ValueError(
                f"Expected features within {limit:g} standard deviations of their past mean, but "
                f"{column_label(X, self.encoder.owners(X.shape[1])[column])} of {locate(row)} lies "
                f"{abs(distance):.3g} away. Correct it, or replace it by NaN if it is missing."
            )

    def rows(self, X: Table, locate: Locate = by_row_number, timed: bool = True) -> Rows:
        """Return checked features as rows to predict, in the model's units."""
        time, inputs = self.time(X, locate) if timed else None, self.inputs(X, locate)
        return Rows(self.matrix(X, locate), None, time=time, inputs=inputs)

    def inputs(self, X: Table, locate: Locate = by_row_number) -> Array | None:
        """Return the columns of checked features that the likelihood reads, if any."""
        inputs = read_inputs(X, self.columns.input_positions, locate)
        self.likelihood.given(inputs).check_sizes(locate)
        return inputs

    @property
    def owners(self) -> Array:
        """The position among the features of each encoded column's origin, with no preprocessor."""
        return (seen := self.columns.encoded)[self.encoder.owners(len(seen))]

    @property
    def codings(self) -> dict[int, Any]:
        """The codings of categories and dates, by their positions among the features."""
        pairs = zip(self.columns.encoded.tolist(), self.encoder.codings, strict=False)
        return {position: coding for position, coding in pairs if coding is not None}

    def time(self, X: Table, locate: Locate = by_row_number) -> Array | None:
        """Return the time of each row of checked features, if the learner has a time column."""
        return None if self.clock is None else self.clock(X, locate)

    def timed(self, tasks: Tasks) -> Tasks:
        """Set the times of tasks with checked features from the time column, unless already set."""
        if tasks.time is not None:
            return tasks
        return replace(tasks, time=self.time(tasks.X, tasks.locate))

    def is_timed(self) -> Array:
        """Mark the encoded columns that are known to come from the time column."""
        if self.clock is None or self.encoder.transformer is not None:
            return np.zeros(len(self.standardiser.center), dtype=bool)
        return self.owners == self.clock.position

    def unscaled(self, rows: Any) -> Array:
        """Return the targets of prepared rows in the user's units."""
        return self.likelihood.given(rows.inputs).restored(rows.y, self.y_center, self.y_scale)

    def prepare(self, tasks: Tasks, cross_fit: bool = False, locate: Locate | None = None) -> Tasks:
        """Check the targets of tasks with checked features, and return them in the model's units.

        ``cross_fit`` gives each past task the target encoding that was fitted without its fold.
        """
        X, locate, folds = tasks.X, locate or tasks.locate, None
        likelihood = self.likelihood.given(inputs := self.inputs(X, locate))
        require_in_range(tasks.y, self.target_range, locate)
        likelihood.check(tasks.y, locate)
        if cross_fit and self.encoder.is_cross_fitted:
            table = self.encoder.table(self.columns.without_inputs(X))
            encoded = tasks.with_data(table, likelihood.link(tasks.y))
            folds = tasks.per_row(fold_by_content(encoded, N_FOLDS))
        y, time = (
            likelihood.standardised(tasks.y, self.y_center, self.y_scale),
            self.time(X, locate),
        )
        return replace(tasks, X=self.matrix(X, locate, folds), y=y, time=time, inputs=inputs)

    def prepare_labelled(self, tasks: Tasks, locate: Locate | None = None) -> Tasks:
        """Prepare tasks that a prior is to be conditioned on, with their rows' extra noise."""
        prepared = self.prepare(tasks, locate=locate)
        if self.likelihood.given(prepared.inputs).first_sites(prepared.y) is not None:
            self._require_near(prepared.X, _FARTHEST_SITE, tasks.X, locate or tasks.locate)
        if self.weight_unit != 1:
            prepared = replace(prepared, weights=relative_weights(tasks.weights, self.weight_unit))
        if not self.encoder.has_uneven_noise:
            return prepared
        extra = self.encoder.extra_variance(self.columns.without_inputs(tasks.X), None)
        return replace(prepared, extra_noise=self.likelihood.link_noise(extra) / self.y_scale**2)

    def restore_std(self, std: Array, X: Table, n_labelled: Array | float) -> Array:
        """Return standard deviations on the link's scale, for the rows of checked features."""
        extra = self.encoder.extra_variance(self.columns.without_inputs(X), n_labelled)
        std = self.y_scale * std
        return np.sqrt(with_extra(std**2, extra)) if extra.any() else std

    def restore(self, predictions: Array) -> Array:
        """Return predictions of a Gaussian target in its units, inside its range."""
        return self.clip(self.y_center + self.y_scale * predictions)

    def clip(self, y: Array) -> Array:
        """Bring values in the target's units into its range."""
        return y if self.target_range is None else np.clip(y, *self.target_range)

    def encoded_names(self) -> list[str]:
        """Return the names of the encoded columns, made up if a user's preprocessor gives none."""
        labels = self.columns.labels
        try:
            return self.encoder.output_names(tuple(labels[j] for j in self.columns.encoded))
        except AttributeError:
            return [f"x{j}" for j in range(len(self.standardiser.center))]

    def mark(self, keys: Iterable[Any], argument: str) -> Array:
        """Mark the encoded columns that are named, or that come from named columns of the table.

        With a user's preprocessor the origins are unknown, so ``keys`` refer to its output.
        """
        columns, encoder, width = self.columns, self.encoder, len(self.standardiser.center)
        marked, transformer = np.zeros(width, dtype=bool), encoder.transformer
        names = np.array(self.encoded_names(), str)
        inputs, places, count = names, np.arange(width), width
        if transformer is None:
            owners, count = self.owners, columns.table_width
            inputs, places = np.array(columns.labels, str)[owners], columns.positions[owners]
        for key in keys:
            if isinstance(key, str):
                found = inputs == key if key in inputs else names == key
                # A ColumnTransformer puts the name of its step in front.
                found = found if found.any() else np.char.endswith(inputs, f"__{key}")
            else:
                found = places == (key + count if key < 0 else key)
            if not found.any():
                whose = "X" if transformer is None else "the preprocessor's output"
                raise ValueError(
                    f"{argument} must list features of {whose}, by name or position, got {key!r}. "
                    f"The features are {list(dict.fromkeys(inputs.tolist()))[:50]}."
                )
            marked |= found
        return marked

    def probes(self) -> Matrix:
        """Return the origin and each unit vector, whose images determine an affine function."""
        width = len(self.standardiser.center)
        probes = sparse.eye_array(width + 1, width, k=-1, format="csr")
        return probes if self.standardiser.is_sparse else probes.toarray()

    def affine(self, at_probes: Array) -> tuple[Array, Array]:
        """Return intercepts and slopes, per encoded column, from values at :meth:`probes`."""
        origin, standardiser = at_probes[..., 0], self.standardiser
        slopes = (at_probes[..., 1:] - origin[..., None]) * standardiser.inverse_scale
        intercept = origin if standardiser.is_sparse else origin - slopes @ standardiser.center
        return self.y_center + self.y_scale * intercept, self.y_scale * slopes
