"""Find an estimator's pre-fitted parts, and the tasks that they were fitted on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import ismethod
from typing import Any

from sklearn.frozen import FrozenEstimator

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.record import record_of
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._utils.typing import Array


def _fitted_parts(value: Any) -> Iterator[Any]:
    """Yield whatever in a parameter's value stays fitted when it is cloned."""
    inside: list[Any] = []
    if isinstance(value, Chorus):
        yield value
    elif isinstance(value, FrozenEstimator) or ismethod(value):
        owner = value.__self__ if ismethod(value) else value.estimator
        if isinstance(owner, Chorus) or hasattr(owner, "fit"):
            yield owner
            inside = [] if isinstance(owner, Chorus) else [owner]
    elif isinstance(value, partial):
        inside = [value.func, value.args, value.keywords]
    elif isinstance(value, list | tuple | dict):
        inside = list(value.values() if isinstance(value, dict) else value)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        inside = [value.get_params(deep=False)]
    for each in inside:
        yield from _fitted_parts(each)


def _seen_by(part: Any) -> Seen | None:
    part = getattr(part, "best_estimator_", part)
    return record_of(getattr(part, "meta_", part)).seen


def _knows_most(chorus: Chorus, tasks: Tasks) -> bool:
    # A chorus deep in a pipeline may take other columns or targets.
    with suppress(ValueError):
        if (model := model_of(chorus)).past is not None:
            found = model.past.folds(model.scaling.prepare(tasks)) >= 0
            return bool(found.mean() > 0.5)
    return False


@dataclass(frozen=True)
class History:
    """Records of the tasks that pre-fitted parts have seen, and the names of parts without one.

    A chorus has no record, but may recognise its past tasks.
    """

    seen: tuple[Seen, ...]
    unrecorded: tuple[str, ...]
    choruses: tuple[Chorus, ...]

    @classmethod
    def of_parts(cls, *estimators: Any) -> "History":
        """Search the estimators' parameters for frozen steps, choruses and their methods."""
        parts = [(part, _seen_by(part)) for part in _fitted_parts(estimators)]
        names = (type(part).__name__ for part, record in parts if record is None)
        seen = tuple(record for _, record in parts if record is not None)
        choruses = tuple(part for part, _ in parts if isinstance(part, Chorus))
        return cls(seen, tuple(dict.fromkeys(names)), choruses)

    def __bool__(self) -> bool:
        return bool(self.seen or self.unrecorded)

    def refuse_overlap(self, tasks: Tasks, ids: Array | None) -> None:
        """Raise if a part has seen any of the tasks."""
        for record in self.seen:
            record.refuse_overlap(tasks, ids)
        for chorus in self.choruses:
            if _knows_most(chorus, tasks):
                raise ValueError(
                    f"Expected unseen tasks, but {chorus!r} has already seen most of these "
                    f"{len(tasks)}. Use others, or pass the learner, to be refitted on each fold."
                )
