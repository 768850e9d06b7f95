"""Progress reports through scikit-learn's callbacks, which arrived in its release 1.9."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


@contextmanager
def progress(estimator: Any) -> Iterator[Tracker]:
    """Report one fit, whose method is decorated by ``with_callbacks``, and its stages."""
    if not hasattr(estimator, "set_callbacks"):  # pragma: no cover
        yield untracked
        return
    fit = estimator._init_callback_context(max_subtasks=None)

    def track(items: Iterable[Any], name: str, total: int) -> Iterator[Any]:
        stage = fit.subcontext(task_name=name, max_subtasks=total)
        stage.call_on_fit_task_begin(estimator=estimator)
        for item in items:
            step = stage.subcontext(task_name="step")
            step.call_on_fit_task_begin(estimator=estimator)
            step.call_on_fit_task_end(estimator=estimator)
            yield item
        stage.call_on_fit_task_end(estimator=estimator)

    fit.call_on_fit_task_begin(estimator=estimator)
    yield track
    fit.call_on_fit_task_end(estimator=estimator, reconstruction_attributes={})


@contextmanager
def delegated_progress(estimator: Any, inner: Any) -> Iterator[None]:
    """Report one fit whose work is all done by an inner estimator."""
    if not hasattr(estimator, "set_callbacks"):  # pragma: no cover
        yield
        return
    fit = estimator._init_callback_context(max_subtasks=1)
    fit.call_on_fit_task_begin(estimator=estimator)
    with fit.subcontext(task_name="search").propagate_callback_context(inner):
        yield
    fit.call_on_fit_task_end(estimator=estimator)
