"""What a chorus of prototypes needs to judge its own past tasks fairly."""

from dataclasses import replace

import numpy as np

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.distil import distil
from sklearn_meta._chorus.past import Past, PastRows
from sklearn_meta._chorus.space import Settings, Space
from sklearn_meta._core.identity import canonical_order
from sklearn_meta._core.shards import LocalShards
from sklearn_meta._core.sources import Source
from sklearn_meta._core.tasks import Tasks

_N_FOLDS = 3
# With this many tasks for each function, a task's mean leverage on the chorus is below 5%.
_TASKS_PER_FUNCTION = 20


def flatters_its_tasks(chorus: Chorus, space: Space) -> bool:
    """Tell whether a past task's own prototype noticeably lowers its errors."""
    # Under fixed scaling a prototype's share of the kernel is at most mu / n_tasks.
    return not space.fixed and chorus.n_tasks < _TASKS_PER_FUNCTION * chorus._basis.width


def with_past_rows(chorus: Chorus, tasks: Tasks) -> Chorus:
    """Let a chorus recognise past tasks, given in the model's units."""
    return replace(chorus, _past=Past(PastRows.of(tasks), np.zeros(len(tasks), dtype=np.intp)))


def cross_fitted(
    chorus: Chorus, source: Source, space: Space, settings: Settings, prototype_lam: float
) -> Chorus:
    """Add to a chorus the versions of it that are learned without each fold of its tasks."""
    tasks = source.take()
    folds, without = np.argsort(canonical_order(tasks)[0]) % _N_FOLDS, []
    for fold in range(folds.max() + 1):
        shards = LocalShards(source.subset(np.flatnonzero(folds != fold)), settings.n_jobs)
        prototypes = distil(shards, space, settings, prototype_lam)
        without.append((prototypes.basis, (prototypes.component,)))
    return replace(chorus, _past=Past(PastRows.of(space.prepare(tasks)), folds, tuple(without)))
