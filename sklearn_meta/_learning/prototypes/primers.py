"""Prototypes from a regressor of the user's, in place of ridge."""

from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklearn_meta._data.ordering import in_canonical_order
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import PrimedBasis
from sklearn_meta._learning.prototypes.prototypes import Prototypes, trailing_prototypes, unit_gain
from sklearn_meta._learning.prototypes.setup import PrototypeSetup, Settings
from sklearn_meta._utils.checks import weight_argument
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.seeding import seeded_clone


def primed(
    tasks: Tasks, setup: PrototypeSetup, by_ridge: Prototypes, earlier: Prototypes | None
) -> Prototypes:
    """Fit a primer to each task's residuals from the prior mean that ridge gave."""
    primers = _fit_primers(tasks, by_ridge, setup.settings)
    if earlier is not None and isinstance(earlier.basis, PrimedBasis):
        primers = earlier.basis.primers + primers
    sample = setup.sample.copy()  # Some regressors need writable rows.
    squares = sum(np.sum(primer.predict(sample) ** 2) for primer in primers)
    if not np.isfinite(squares):
        raise ValueError("The primer must predict finite values, got NaN or infinity.")
    basis, gain = PrimedBasis(by_ridge.basis, primers), unit_gain(squares / sample.shape[0])
    mean, (noise,) = by_ridge.component.mean, by_ridge.component.noises
    return trailing_prototypes(basis, mean, len(primers), gain, noise, by_ridge)


def _fit_primers(tasks: Tasks, by_ridge: Prototypes, settings: Settings) -> tuple[Any, ...]:
    tasks, order = in_canonical_order(tasks)
    parts = chunks(len(tasks.y), by_ridge.basis.width)
    prior = np.concatenate([by_ridge.basis(tasks.X[p]) @ by_ridge.component.mean for p in parts])
    # Trees break ties by the last digits, which depend on the order of the input.
    residuals = tasks.with_data(tasks.X, np.round(tasks.y - prior, 9))
    each = (residuals.take(np.array([task])) for task in range(len(tasks)))
    primers = Parallel(settings.n_jobs)(
        delayed(_fit_primer)(seeded_clone(settings.primer, settings.seed), task) for task in each
    )
    return tuple(primers[i] for i in np.argsort(order))


def _fit_primer(primer: Any, task: Tasks) -> Any:
    weights = weight_argument(primer, task.weights, "primer")
    try:
        # Some regressors, such as nearest neighbours, fail on a small task only when they predict.
        primer.fit(task.X, task.y, **weights).predict(task.X[:1])
    except ValueError as error:
        where = f"{task.locate(0)} of {len(task.y)} rows"
        raise ValueError(f"The primer failed on {where}: {error}") from error
    return primer
