"""Features for the kernel that a user chose."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.kernel_checks import check_kernel
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.landmarks import SAMPLE_ROWS, enough_landmarks
from sklearn_meta._features.learned import MAX_COLUMNS, Projection
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._learning.evidence.kernel import learn_kernel
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._preprocessing.measurements import Measurements
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array, Matrix

# The prior has a full covariance over the features, so its cost is cubic in their number.
_MOST_LANDMARKS = 256
_N_PRINCIPAL = 32


@dataclass(frozen=True, eq=False)
class KernelChoice:
    """A non-linear kernel, and distinct past rows in random order from which to take landmarks."""

    kernel: Kernel
    sample: Matrix
    n_rows: float
    options: Options

    @classmethod
    def of(cls, shards: Shards, measured: Measurements, options: Options) -> "KernelChoice | None":
        """Sample rows and check the kernel on them; return ``None`` if it is linear or unused."""
        kernel, wanted = options.kernel, options.n_components
        if kernel is None or kernel.is_linear or not len(measured.moments.mean):
            return None
        kernel = replace(kernel, center=measured.scaling.standardiser.pending_center)
        size = SAMPLE_ROWS if isinstance(wanted, str) else max(wanted, SAMPLE_ROWS)
        sample = measured.sample(shards, size, options.seed)
        check_kernel(kernel, sample, measured.scaling)
        return cls(kernel, sample, measured.moments.count, options)

    def features(self, tasks: Tasks) -> NystroemBasis:
        """Return Nystroem features, after learning any kernel parameters from these tasks.

        The kernel is scaled to a mean diagonal of one.
        """
        kernel, count = self.kernel, self.options.n_components
        if self.options.learns_kernel:
            kernel = learn_kernel(kernel, tasks, self.options.max_iter)
        if isinstance(count, str):
            count = enough_landmarks(kernel, self.sample, self.n_rows, _MOST_LANDMARKS)
        kernel = replace(kernel, gain=1 / float(kernel.diagonal(self.sample[:256]).mean() or 1))
        return NystroemBasis.of(kernel, self.sample[:count], constant=False)

    @property
    def has_columns(self) -> bool:
        """Whether the kernel reads vectors, and few enough columns to learn a slope for each."""
        is_vector = self.kernel.inputs == "raw" and isinstance(self.sample, np.ndarray)
        return is_vector and self.sample.shape[1] <= MAX_COLUMNS

    def readout(self, features: Array, rows: Matrix) -> Projection:
        """Return a projection of a user's kernel's features that replaces the columns.

        It gives the columns' least-squares reconstruction if :attr:`has_columns`, and otherwise the
        features' principal components.
        """
        center = features.mean(axis=0)
        centred = features - center
        values, vectors = np.linalg.eigh(centred.T @ centred)
        kept = np.flatnonzero(values > 1e-10 * np.vdot(features, features))[::-1]
        values, vectors = values[kept], vectors[:, kept]
        if not self.has_columns:
            vectors = vectors[:, :_N_PRINCIPAL]
            largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(vectors.shape[1])]
            return Projection(center, vectors * np.sign(largest))
        return Projection(center, vectors / values @ (vectors.T @ (centred.T @ (rows - rows[0]))))
