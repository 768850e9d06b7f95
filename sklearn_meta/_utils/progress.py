"""Progress reports through scikit-learn's callbacks, which arrived in its release 1.9."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # pragma: no cover

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Nothing to mix in before scikit-learn 1.9."""

    def with_callbacks(method: Any) -> Any:
        """Leave the method as it is."""
        return method


# Wraps the items of a named stage, of known number, to report each as it is done.
Tracker: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]


def untracked(items: Iterable[Any], name: str, total: int) -> Iterable[Any]:
    """Report nothing."""
    return items


def in_one_step(track: Tracker, name: str, work: Callable[[], Any]) -> Any:
    """Do work that cannot be divided, and report it as a stage."""
    (result,) = track((each() for each in [work]), name, 1)
    return result


@dataclass(frozen=True, eq=False)
class Progress:
    """The :data:`Tracker` of one fit. Before scikit-learn 1.9 it has no ``context``."""

    estimator: Any
    context: Any

    def __call__(self, items: Iterable[Any], name: str, total: int) -> Iterable[Any]:
        """Report the items of a stage as they are done; a stage with none is not shown."""
        return items if self.context is None or not total else self._reporting(items, name, total)

    def _reporting(self, items: Iterable[Any], name: str, total: int) -> Iterator[Any]:
        stage = self.context.subcontext(task_name=name, max_subtasks=total)
        stage.call_on_fit_task_begin(estimator=self.estimator)
        for item in items:
            step = stage.subcontext(task_name="step")
            step.call_on_fit_task_begin(estimator=self.estimator)
            step.call_on_fit_task_end(estimator=self.estimator)
            yield item
        stage.call_on_fit_task_end(estimator=self.estimator)

    def delegated(self, name: str, inner: Any) -> AbstractContextManager[Any]:
        """Let an inner estimator's fit report a stage."""
        if self.context is None:  # pragma: no cover
            return nullcontext()
        return self.context.subcontext(task_name=name).propagate_callback_context(inner)


@contextmanager
def progress(estimator: Any) -> Iterator[Progress]:
    """Report one fit, whose method is decorated by ``with_callbacks``, and its stages."""
    if not hasattr(estimator, "set_callbacks"):  # pragma: no cover
        yield Progress(estimator, None)
        return
    fit = estimator._init_callback_context(max_subtasks=None)
    fit.call_on_fit_task_begin(estimator=estimator)
    yield Progress(estimator, fit)
    fit.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={})
