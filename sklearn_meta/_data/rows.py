"""Rows with their targets, times, weights and other per-row arrays."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._persistence.parts import Part
from sklearn_meta._utils.typing import Array, Locate, Table

_PER_ROW = ("y", "time", "weights", "extra_noise", "inputs")
# The values to fill in when stacking rows that lack one of these arrays with rows that have it.
_NEUTRAL = {"weights": 1.0, "extra_noise": 0.0}


class Rows(Part):
    """Features ``X`` and targets ``y``, which are ``None`` for rows that are to be predicted.

    Attributes
    ----------
    time : ndarray of shape (n_rows,) or None
        The rows' times, if the learner has any.
    weights : ndarray of shape (n_rows,) or None
        How many times each row counts, if not once.
    extra_noise : ndarray of shape (n_rows,) or None
        What missing values and rare levels add to a row's noise variance, in the model's units.
    inputs : ndarray of shape (n_rows, n_inputs) or None
        The columns that the likelihood reads.
    """

    X: Table
    y: Any
    time: Array | None = field(default=None, kw_only=True)
    weights: Array | None = field(default=None, kw_only=True)
    extra_noise: Array | None = field(default=None, kw_only=True)
    inputs: Array | None = field(default=None, kw_only=True)

    @property
    def counts(self) -> Array:
        """How many times each row counts."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def __getitem__(self, rows: Array | slice) -> "Rows":
        arrays = ((name, getattr(self, name)) for name in _PER_ROW)
        picked: Any = {name: None if each is None else each[rows] for name, each in arrays}
        return Rows(tables.take_rows(self.X, rows), **picked)

    def _filled(self, name: str) -> Array:
        values = getattr(self, name)
        return np.full(len(self.y), _NEUTRAL[name]) if values is None else values

    @staticmethod
    def stacked(parts: Sequence["Rows"]) -> "Rows":
        """Return the rows of all parts, one below the other."""
        joined: Any = {"y": None}
        for name in _PER_ROW:
            if any(getattr(part, name) is not None for part in parts):
                joined[name] = np.concatenate([part._filled(name) for part in parts])
        return Rows(tables.stack_rows([part.X for part in parts]), **joined)


def relative_weights(weights: Array | None, unit: float) -> Array | None:
    """Divide weights by their unit, and return ``None`` if all are then one."""
    if weights is None:
        return None
    # Trees and folds can turn on the last digit, which a change of scale would move.
    mantissas, exponents = np.frexp(weights / unit)
    weights = np.ldexp(mantissas.astype(np.float32).astype(np.float64), exponents)
    return None if (weights == 1).all() else weights


def read_inputs(X: Table, positions: tuple[int, ...], locate: Locate) -> Array | None:
    """Return the columns that a likelihood reads as finite numbers, if there are any."""
    columns = []
    for position in positions:
        subject = f"An exposure or trials must be a number in {tables.column_label(X, position)}"
        try:
            columns.append(tables.to_floats(tables.get_column(X, position)))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{subject}, but {error}. Convert the column.") from None
        if not (is_finite := np.isfinite(columns[-1])).all():
            row = int(is_finite.argmin())
            raise ValueError(f"{subject}, got {columns[-1][row]} in {locate(row)}. Fill it in.")
    return np.column_stack(columns) if columns else None
