"""Tell what scikit-learn is calling a method for, where no argument says so."""

import traceback


def is_called_from(*modules: str) -> bool:
    """Tell whether code in one of these modules or packages is among the callers."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith(modules) for name in callers)
