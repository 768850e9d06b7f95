"""Tell who is calling a method, and what for, where no argument says so."""

import inspect
from collections.abc import Iterator
from types import FrameType


def callers() -> Iterator[tuple[str, FrameType]]:
    """Yield the module and the frame of each running call, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if (module := frame.f_globals.get("__name__", "")) != __name__:
            yield module, frame
        frame = frame.f_back


def depth_in_package() -> int:
    """Return the ``stacklevel`` of the line that made the outermost call to this package."""
    # A fit that reports progress is called through a wrapper of scikit-learn's.
    levels, own = enumerate(callers(), start=2), ("sklearn_meta.", "sklearn.callback.")
    return max(level for level, (module, _) in levels if module.startswith(own))
