"""What a learner keeps from its fit, beside the model, in order to explain it."""

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.groupings import added_variances
from sklearn_meta._learning.evidence.importances import importances
from sklearn_meta._learning.evidence.maximum import onto_span
from sklearn_meta._learning.evidence.sample import TableStatistics
from sklearn_meta._model.model import Model
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.measurements import Measurements
from sklearn_meta._utils.typing import Array


class Check(Frozen, tag="check"):
    """The results on held-out tasks after ``n_shots`` labelled rows, in the target's units.

    ``totals`` is predicted over observed, unless a target is negative. It and the ``coverage`` were
    measured before the level and the width were corrected.
    """

    n_shots: int
    error: float
    plain_error: float
    plain_weight: float
    coverage: float
    totals: float | None


class Explanation(Frozen, tag="explanation"):
    """Facts about the past rows and the prior; none of the rows themselves.

    Attributes
    ----------
    n_rows, n_used : float
        The past rows, and those that were learned from, each counted by its weight.
    size_range : (float, float)
        The weighted row counts of the smallest task and the largest.
    uncertainty : ndarray of shape (width, width), or None
        The covariance of a linear basis's mean coefficients.
    between : float
        The variance between tasks of the function at a row, over the rows, in the model's units.
    importances : ndarray of shape (n_columns,), or None
        The importance of each of the table's columns, other than its task columns.
    is_fixed : ndarray or None
        Marks the encoded columns whose slopes all tasks share, unless they were reduced to fewer.
    checks : tuple of Check
        The results on held-out tasks, by ascending number of labelled rows.
    from_groupings : ndarray or None
        What nested and crossed groupings add to the squared standard errors, in the data's units.
    """

    n_rows: float
    n_used: float
    size_range: tuple[float, float]
    uncertainty: Array | None
    between: float
    importances: Array | None
    is_fixed: Array | None
    from_groupings: Array | None = None
    checks: tuple[Check, ...] = ()

    @classmethod
    def of(
        cls,
        model: Model,
        search: PriorFit,
        design: Design,
        raw: Tasks,
        measured: Measurements,
        statistics: TableStatistics,
    ) -> "Explanation":
        """Measure a model that ``search`` found on ``design``, made from the ``raw`` tasks."""
        everything, factor = design.everything, model.prior.joined_factors()
        gram = design.unweighted().gram if everything is None else everything.gram()[:-1, :-1]
        gram = gram / design.n_fitted_rows
        variances = (measured.moments.std * model.scaling.standardiser.inverse_scale) ** 2
        uncertainty, added, width = None, None, design.tasks.X.shape[1]
        if model.prior.basis.is_linear:
            span = onto_span(gram)
            uncertainty = span @ search.uncertainty @ span
            added = added_variances(model, design, raw)
        return cls(
            statistics.total,
            design.n_fitted_rows,
            (statistics.least, statistics.most),
            uncertainty,
            float(np.vdot(factor, gram @ factor)),
            importances(model, raw, gram, variances),
            ~design.blocks.varies[1 : 1 + width] if width == len(variances) else None,
            added,
        )

    def std_errors(self, model: Model) -> Array:
        """Return the standard errors of the mean intercept and slopes, in the data's units."""
        to_data = model.to_data_units()
        variances = np.maximum(np.einsum("ij,ij->j", to_data, self.uncertainty @ to_data), 0)
        return np.sqrt(variances + (0 if self.from_groupings is None else self.from_groupings))
