"""What all prototypes of one learner share: its settings, a scaling and a base kernel."""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis, LinearBasis
from sklearn_meta._features.kernel_checks import check_kernel
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.landmarks import SAMPLE_ROWS, enough_landmarks
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._persistence.parts import Frozen, Part
from sklearn_meta._preprocessing.measurements import measure_tasks, measure_time
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.memory import MAX_NARROW, require_cells
from sklearn_meta._utils.typing import Array, Matrix

# n_components="auto" is exact up to this many past rows, and approximate beyond.
MAX_EXACT_ROWS = 2000
# _MAX_WORK is the cost of _MOST_LANDMARKS landmarks on 32,768 rows, which takes some seconds.
_MOST_LANDMARKS, _MAX_WORK = 1024, 2**35
_UNIT_BALL = 1 + 1e-9


class Settings(Part, tag="settings"):
    """A learner's checked arguments, less those that only a new task uses."""

    kernel: Kernel
    fixed: bool
    kappa: float | None
    primer: Any
    target_range: tuple[float, float] | None
    n_components: int | str | None
    preprocessor: Any
    n_jobs: int | None
    seed: int
    time: str | int | None = None


class PrototypeSetup(Frozen, tag="prototype_setup"):
    """The settings, scaling and base kernel that a learner's prototypes share.

    ``basis`` holds the kernel's finite features, or ``None``. ``sample`` holds some past rows.
    """

    settings: Settings
    scaling: Scaling
    kernel: Kernel
    basis: Basis | None
    sample: Matrix

    def reaching(self, shards: Shards) -> "PrototypeSetup":
        """Return the setup with its last seen time advanced to cover the tasks in ``shards``."""
        if (clock := self.scaling.clock) is None:
            return self
        clock += measure_time(shards, clock.position, clock.reading)
        return replace(self, scaling=replace(self.scaling, clock=clock))

    def prepare(self, tasks: Tasks, cross_fit: bool) -> Tasks:
        """Return tasks in the model's units, checked against what the scaling assumes."""
        tasks = self.scaling.prepare(tasks, cross_fit)
        if self.settings.fixed:
            diagonal = self.kernel.diagonal(tasks.X)
            if diagonal.max() > _UNIT_BALL:
                raise ValueError(
                    f"scaling='fixed' needs k(x, x) <= 1 on every row, got {diagonal.max():.10g} "
                    f"in {tasks.locate(int(diagonal.argmax()))}. Divide X by a constant known in "
                    "advance, use a normalised kernel such as 'rbf', or use scaling='auto'."
                )
        return tasks


def _n_landmarks(settings: Settings, n_rows: float, is_wide: bool) -> int | str | None:
    wanted = settings.n_components
    if settings.kernel.is_linear:
        return wanted if is_wide and isinstance(wanted, int) else None
    is_small = settings.fixed or n_rows <= MAX_EXACT_ROWS
    return None if wanted == "auto" and is_small else wanted


def fit_setup(shards: Shards, settings: Settings) -> tuple[PrototypeSetup, Array | None]:
    """Return the setup for these past tasks, and the tasks' hashes."""
    measured = measure_tasks(
        shards,
        preprocessor=settings.preprocessor,
        target_range=settings.target_range,
        seed=settings.seed,
        time=settings.time,
        fixed=settings.fixed,
        inputs=settings.kernel.inputs,
    )
    if settings.primer is not None and measured.scaling.encoder.is_opaque:
        raise ValueError(
            f"A primer cannot read {settings.kernel.inputs}, which only the kernel understands, "
            f"got primer={settings.primer!r}. Leave it unset."
        )
    standardiser, n_rows = measured.scaling.standardiser, measured.moments.count
    kernel = replace(settings.kernel, center=standardiser.pending_center)
    n_columns = len(standardiser.center)
    if n_columns == 0:  # Every kernel is then a constant.
        kernel = Kernel("linear", {})
        settings = replace(settings, kernel=kernel, primer=None)
    n_landmarks = _n_landmarks(settings, n_rows, n_columns > MAX_NARROW)
    n_given = n_landmarks if isinstance(n_landmarks, int) else 0
    what = f"n_components={n_given}"
    require_cells(8 * int(min(n_given, n_rows)) ** 2, what, "Lower n_components")

    sample = None
    if not kernel.is_linear or n_landmarks or settings.primer is not None:
        sample = measured.sample(shards, max(SAMPLE_ROWS, n_given), settings.seed)
        check_kernel(kernel, sample, measured.scaling)
    if not settings.fixed:
        # Half of the kernel is constant, for a task's intercept; the rest has mean diagonal 1/2.
        size = measured.mean_squared_norm if kernel.is_linear else np.mean(kernel.diagonal(sample))
        kernel = replace(kernel, offset=0.5, gain=0.5 / float(size or 1))

    basis: Basis | None = None
    if n_landmarks is not None and sample is not None:
        count = n_given or enough_landmarks(kernel, sample, n_rows, _MOST_LANDMARKS, _MAX_WORK)
        basis = NystroemBasis.of(kernel, sample[:count])
    elif kernel.is_linear and n_columns <= MAX_NARROW:
        basis = LinearBasis(kernel, n_columns)
    return PrototypeSetup(settings, measured.scaling, kernel, basis, sample), measured.hashes
