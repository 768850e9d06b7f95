"""A guarantee is measured on many tasks at once, and used on one: the two must agree."""

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._core.kernels import Kernel
from sklearn_meta._core.row_wise import agree, is_row_wise, parts_of, probed_rows
from sklearn_meta._core.typing import Rows, Table


def _is_pairwise(kernel: Kernel, rows: Rows) -> bool:
    gram = kernel(rows, rows)
    return all(agree(kernel(rows[part], rows), gram[part]) for part in parts_of(len(gram)))


def require_row_wise(chorus: Chorus, X: Table) -> None:
    """Refuse a preprocessor or a kernel whose result for a row depends on the other rows."""
    scaling, basis, X = chorus._scaling, chorus._basis, probed_rows(X)
    transformer, kernel, rows = scaling.encoder.transformer, basis.exact, scaling.rows(X)
    if transformer is not None and not is_row_wise(transformer.transform, X):
        culprit = "preprocessor"
    elif (kernel and kernel.is_custom and not _is_pairwise(kernel, rows)) or not is_row_wise(
        basis, rows
    ):
        culprit = "kernel or pooled model"
    else:
        return
    raise ValueError(
        f"A guarantee needs each row treated on its own, but the learner's {culprit} gives a row "
        "other values in the company of others. Learn any statistics in fit, or fix them in "
        "advance."
    )
