"""How many landmarks a Nystroem approximation needs."""

import numpy as np

from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._utils.typing import Array, Matrix
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning

# Enough distinct rows for the largest number of landmarks, plus rows to validate them on.
SAMPLE_ROWS = 2000
_FEWEST, _JUDGED_ROWS = 64, 128
# Shares of the kernel's variation left unexplained: the target, and the most without a warning.
_ENOUGH, _TOLERABLE = 0.002, 0.1
# Variation below this share of the diagonal has no effect beside the noise.
_FAINT = 0.01


def _variation(gram: Array, repeats: float) -> float:
    """Return the mean square of a centred kernel over pairs of past rows, of which some repeat."""
    apart = gram - np.diag(np.diag(gram))
    count = len(gram)
    means = apart.sum(axis=0) / (count - 1)
    centred = gram - means - means[:, None] + means.mean()
    diagonal = np.sum(np.diag(centred) ** 2)
    return float((np.sum(centred**2) - diagonal) / (count**2 - count) + repeats * diagonal / count)


def _warn(count: int, missed: float, advice: str) -> None:
    warn(
        f"n_components='auto' stopped at {count} landmarks, which miss {min(missed, 1):.1%} of how "
        f"the kernel varies between rows. {advice} n_components.",
        FitWarning,
    )


def enough_landmarks(
    kernel: Kernel, sample: Matrix, n_rows: float, most: int, max_work: float = np.inf
) -> int:
    """Return a number of landmarks, doubled until they approximate the kernel on other rows.

    Doubling stops at ``most``, with a warning if the approximation is still poor. ``sample`` holds
    distinct rows among the ``n_rows`` past ones, in random order. The kernel's diagonal counts only
    as far as rows repeat, as its error otherwise acts as noise. ``max_work`` limits the cost of a
    fit, which is ``n_rows`` times the squared number of landmarks.
    """
    n_distinct, count = sample.shape[0], _FEWEST
    if n_distinct <= count:
        return n_distinct
    kernel, judged = Kernel(kernel.function, kernel.params, kernel.center), sample[-_JUDGED_ROWS:]
    repeats = max(1 / n_distinct - 1 / n_rows, 0) if n_distinct < SAMPLE_ROWS else 0
    gram = kernel(judged, judged)
    floor = (_FAINT * np.mean(np.diag(gram) - gram.mean())) ** 2
    whole = max(_variation(gram, repeats), floor, 1e-24 * gram.max() ** 2, 1e-300)
    while count < n_distinct:
        features = NystroemBasis.of(kernel, sample[:count], constant=False)(judged)
        missed = _variation(gram - features @ features.T, repeats) / whole
        if missed <= _ENOUGH:
            return count
        if count >= most:
            if missed > _TOLERABLE:
                _warn(count, missed, "It may be too narrow for these columns: widen it, or raise")
            return count
        if n_rows * (2 * count) ** 2 > max_work:
            _warn(count, missed, f"That saves time on {n_rows:,.0f} rows. For accuracy, raise")
            return count
        count *= 2
    return n_distinct
