"""The stand-in chorus that makes CPRegressor and CPClassifier plain ridge regression."""

import numpy as np
from scipy import sparse

from sklearn_meta._data.columns import Columns
from sklearn_meta._data.tables import by_row_number
from sklearn_meta._features.basis import Basis, LinearBasis
from sklearn_meta._features.dual import WideBasis
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._model.chorus import Chorus
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Component, PrototypePrior
from sklearn_meta._preprocessing.encoding.encoder import Encoder
from sklearn_meta._preprocessing.scaling import Scaling, Standardiser
from sklearn_meta._preprocessing.summaries import Moments, require_measurable
from sklearn_meta._utils.typing import Array, Table

PLAIN_LAM = 0.01


def plain_chorus(X: Table, y: Array, weights: Array | None) -> Chorus:
    """Return a linear chorus centred on the task, which equals an unpenalised intercept."""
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
    return Chorus(Model(scaling, PrototypePrior(basis, (component,), 0.0, PLAIN_LAM), n_tasks=0))
