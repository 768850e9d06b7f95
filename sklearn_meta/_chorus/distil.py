"""From past tasks to prototypes, by the route that the space calls for."""

from typing import Any

import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from sklearn_meta._chorus.bases import PrimedBasis
from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.dual import fit_dual
from sklearn_meta._chorus.primal import fit_primal
from sklearn_meta._chorus.prototypes import Prototypes, trailing_prototypes, unit_gain
from sklearn_meta._chorus.space import Settings, Space
from sklearn_meta._core.identity import in_canonical_order
from sklearn_meta._core.memory import chunks
from sklearn_meta._core.seeding import seeded_clone
from sklearn_meta._core.shards import Shards
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._core.typing import Array, Rows


def distil(
    shards: Shards, space: Space, settings: Settings, lam: float, earlier: Prototypes | None = None
) -> Prototypes:
    """Fit a prototype to each raw task, adding to ``earlier`` ones if given."""
    shards = shards.then(space.prepare)
    if settings.primer is None:
        return _by_ridge(shards, space, settings, lam, earlier)
    tasks = shards.collect("A primer")
    by_ridge = _by_ridge(shards, space, settings, lam, earlier and earlier.memo)
    primers = _fit_primers(tasks, by_ridge, settings)
    if earlier is not None and isinstance(earlier.basis, PrimedBasis):
        primers = earlier.basis.primers + primers
    squares = sum(np.sum(primer.predict(space.sample) ** 2) for primer in primers)
    if not np.isfinite(squares):
        raise ValueError("The primer must predict finite values, got NaN or infinity.")
    basis, gain = PrimedBasis(by_ridge.basis, primers), unit_gain(squares / space.sample.shape[0])
    mean, (noise,) = by_ridge.component.mean, by_ridge.component.noises
    return trailing_prototypes(basis, mean, len(primers), gain, noise, by_ridge)


def _by_ridge(
    shards: Shards, space: Space, settings: Settings, lam: float, earlier: Prototypes | None
) -> Prototypes:
    if space.basis is not None:
        return fit_primal(shards, space.basis, settings, lam, earlier)
    tasks = shards.collect("An exact kernel, or a linear one on very many columns,")
    return fit_dual(tasks if earlier is None else earlier.memo + tasks, space, settings, lam)


def _fit_primers(tasks: Tasks, by_ridge: Prototypes, settings: Settings) -> tuple[Any, ...]:
    tasks, order = in_canonical_order(tasks)
    parts = chunks(len(tasks.y), by_ridge.basis.width)
    prior = np.concatenate([by_ridge.basis(tasks.X[p]) @ by_ridge.component.mean for p in parts])
    # Trees break ties by the last digits, which depend on the order of the input.
    residuals = tasks.with_data(tasks.X, np.round(tasks.y - prior, 9))
    primers = Parallel(settings.n_jobs)(
        delayed(_fit_primer)(seeded_clone(settings.primer, settings.seed), X, y, name)
        for (X, y), name in zip(residuals, tasks.names.tolist(), strict=True)
    )
    return tuple(primers[i] for i in np.argsort(order))


def _fit_primer(primer: Any, X: Rows, y: Array, name: Any) -> Any:
    try:
        # Some regressors, such as nearest neighbours, fail on a small task only when they predict.
        primer.fit(X, y).predict(X[:1])
    except ValueError as error:
        raise ValueError(f"The primer failed on task {name!r} of {len(y)} rows: {error}") from error
    return primer


def make_chorus(space: Space, prototypes: Prototypes, mu: float, lam: float) -> Chorus:
    """Assemble the chorus, which holds nothing that only the learner needs."""
    components = (prototypes.component,)
    return Chorus(space.scaling, prototypes.basis, components, mu, lam, prototypes.n_tasks)
