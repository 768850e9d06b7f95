"""From past tasks to prototypes, and from those to a model."""

from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_meta._data.ordering import canonical_order
from sklearn_meta._data.sources import Source
from sklearn_meta._learning.prototypes.dual import fit_dual
from sklearn_meta._learning.prototypes.primal import fit_primal
from sklearn_meta._learning.prototypes.primers import primed
from sklearn_meta._learning.prototypes.prototypes import Prototypes
from sklearn_meta._learning.prototypes.setup import PrototypeSetup
from sklearn_meta._model.model import Model
from sklearn_meta._model.out_of_fold import OutOfFold, PastRows
from sklearn_meta._model.priors import PrototypePrior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._shards.base import Shards
from sklearn_meta._shards.local import LocalShards

_N_FOLDS = 3
# With this many tasks for each function, a task's mean leverage on the chorus is below 5%.
_TASKS_PER_FUNCTION = 20


def _by_ridge(
    shards: Shards, setup: PrototypeSetup, lam: float, earlier: Prototypes | None
) -> Prototypes:
    if setup.basis is not None:
        return fit_primal(shards, setup.basis, setup.settings, lam, earlier)
    tasks = shards.collect("An exact kernel, or a linear one on very many columns,")
    return fit_dual(tasks if earlier is None else earlier.progress + tasks, setup, lam)


class PrototypeFit(Frozen, tag="prototype_fit"):
    """Prototypes under the penalty ``lam``, and all that is needed to add more."""

    setup: PrototypeSetup
    prototypes: Prototypes
    lam: float

    @classmethod
    def of(
        cls, shards: Shards, setup: PrototypeSetup, lam: float, earlier: Prototypes | None = None
    ) -> "PrototypeFit":
        """Fit a prototype to each raw task, adding to ``earlier`` ones if given."""
        shards = shards.then(partial(setup.prepare, cross_fit=earlier is None))
        if setup.settings.primer is None:
            return cls(setup, _by_ridge(shards, setup, lam, earlier), lam)
        tasks = shards.collect("A primer")
        by_ridge = _by_ridge(shards, setup, lam, earlier and earlier.progress)
        return cls(setup, primed(tasks, setup, by_ridge, earlier), lam)

    @property
    def flatters_its_tasks(self) -> bool:
        """Whether a past task's own prototype noticeably lowers its errors."""
        # Under fixed scaling a prototype's share of the kernel is at most mu / n_tasks.
        is_few = self.prototypes.n_tasks < _TASKS_PER_FUNCTION * self.prototypes.basis.width
        return is_few and not self.setup.settings.fixed

    def model(self, mu: float, lam: float) -> Model:
        """Assemble the model, which holds nothing that only the learner needs."""
        prototypes, tasks = self.prototypes, self.prototypes.tasks
        prior = PrototypePrior(prototypes.basis, (prototypes.component,), mu, lam)
        # Cross-fitted rows differ from the same rows encoded later, so they could not be matched.
        can_tell = self.flatters_its_tasks and not self.setup.scaling.encoder.is_cross_fitted
        past = OutOfFold.of(tasks) if tasks is not None and can_tell else None
        return Model(self.setup.scaling, prior, prototypes.n_tasks, past=past)

    def with_past(self, model: Model, past: Source) -> Model:
        """Return the model with a record by which it recognises the ``past`` tasks.

        If these are all of its tasks, the prototypes are also refitted without each fold.
        """
        if not (len(past) and self.flatters_its_tasks):
            return model
        tasks, without = past.take(), []
        if not len(past) == model.n_tasks > 1:
            return replace(model, past=model.past or OutOfFold.of(model.scaling.prepare(tasks)))
        folds = np.argsort(canonical_order(tasks)[0]) % _N_FOLDS
        for fold in range(folds.max() + 1):
            others = past.subset(np.flatnonzero(folds != fold))
            fit = self.of(
                LocalShards.of(others, self.setup.settings.n_jobs).gathered(), self.setup, self.lam
            )
            without.append((fit.prototypes.basis, (fit.prototypes.component,)))
        rows = PastRows.of(model.scaling.prepare(tasks))
        return replace(model, past=OutOfFold(rows, folds, tuple(without)))
