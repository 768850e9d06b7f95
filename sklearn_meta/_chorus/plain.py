"""The stand-in chorus that makes a consumer plain ridge regression."""

import numpy as np
from scipy import sparse

from sklearn_meta._chorus.bases import Basis, LinearBasis, WideBasis
from sklearn_meta._chorus.chorus import Chorus, Component
from sklearn_meta._chorus.columns import Columns
from sklearn_meta._chorus.encoding import Encoder, by_row_number
from sklearn_meta._chorus.scaling import Scaling, Standardiser
from sklearn_meta._core.kernels import Kernel
from sklearn_meta._core.summaries import Moments, require_measurable
from sklearn_meta._core.typing import Array, Table

PLAIN_LAM = 0.01


def plain_chorus(X: Table, y: Array, weights: Array | None) -> Chorus:
    """Centre on the task itself, which is the same as an unpenalised intercept."""
    columns, rows = Columns.of(X), Encoder()(X, by_row_number)
    require_measurable(Moments.of(y[:, None]), lambda _: "y")
    shares = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()
    standardiser = Standardiser(shares @ rows, np.ones(columns.count), sparse.issparse(rows))
    scaling = Scaling(columns, Encoder(), standardiser, float(shares @ y), 1.0, None)
    kernel = Kernel("linear", {}, standardiser.pending_center)
    basis: Basis = LinearBasis(kernel, columns.count)
    if standardiser.is_sparse:
        basis = WideBasis(kernel, sparse.csr_array((columns.count + 2, 1)))
    variance = float(shares @ (y - scaling.y_center) ** 2) if len(y) > 1 else np.inf
    component = Component.single(np.zeros(basis.width), np.zeros((basis.width, 1)), variance)
    return Chorus(scaling, basis, (component,), 0.0, PLAIN_LAM, 0)
