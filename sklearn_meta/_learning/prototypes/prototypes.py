"""The result of fitting a prototype to each past task."""

from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._learning.prototypes.setup import Settings
from sklearn_meta._model.priors import Component
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# Keeps the prior mean finite in directions that no past task explores.
MEAN_PENALTY = 0.01
# Prototypes whose mean square is below this, in standardised units, are rounding.
_SILENT = 1e-24


class Prototypes(Frozen, tag="prototypes"):
    """The parts of a chorus, and what a learner needs to add more tasks.

    ``weights`` has a row of basis weights for each past task; it is ``None`` after a Dask fit.
    ``progress`` is the state from which the fitting function resumes when tasks are added.
    """

    basis: Basis
    component: Component
    n_tasks: int
    weights: Any
    progress: Any

    @property
    def tasks(self) -> Tasks | None:
        """The past tasks in the model's units, if the prototypes are weights on their rows."""
        if isinstance(self.progress, Prototypes):
            return self.progress.tasks
        return self.progress if isinstance(self.progress, Tasks) else None


def clipping(squared_norms: Array, kappa: float) -> Array:
    """Return the factors that bring each prototype's norm down to at most ``kappa``."""
    return kappa / np.maximum(np.sqrt(np.maximum(squared_norms, 0)), kappa)


def worst_case_gain(settings: Settings, prototype_lam: float, n_tasks: int) -> float:
    """Return Maurer's normalisation of the summed prototypes, ``1 / (kappa**2 * n)``."""
    return (prototype_lam if settings.kappa is None else settings.kappa**-2) / n_tasks


def unit_gain(mean_diagonal: float) -> float:
    """Return the factor that gives the prototypes' kernel mean diagonal 1, or 0 if it vanishes."""
    return 1 / mean_diagonal if mean_diagonal > _SILENT else 0.0


def noise_level(squares: float, n_rows: float, n_fitted: float) -> float:
    """Estimate the noise variance from the prototypes' residuals and degrees of freedom."""
    return float(squares / max(n_rows - n_fitted, 1))


def trailing_prototypes(
    basis: Basis, mean: Array, n_tasks: int, gain: float, noise: float, progress: Any
) -> Prototypes:
    """Assemble the result when the prototypes are themselves the basis's last functions."""
    selector = sparse.eye_array(n_tasks, basis.width, k=basis.width - n_tasks, format="csr")
    mean = np.pad(mean, (0, basis.width - len(mean)))
    component = Component.single(mean, sparse.csr_array(np.sqrt(gain) * selector.T), noise)
    return Prototypes(basis, component, n_tasks, selector, progress)
