"""Prediction intervals: from the model's own distribution, or conformal across tasks."""

import numpy as np

from sklearn_meta._model.calibration import Calibration, tasks_needed
from sklearn_meta._model.model import Model
from sklearn_meta._model.predictive import standard_quantile
from sklearn_meta._utils.checks import is_bounded
from sklearn_meta._utils.typing import Array

OPT_OUT = "or pass conformal=False for the model's own interval, which has no guarantee."


def wants_conformal(model: Model, conformal: bool | None) -> bool:
    """Resolve the ``conformal`` argument; ``None`` means if calibrated."""
    if conformal and not model.calibrations:
        raise ValueError(
            "conformal=True needs a calibrated chorus, but this one is not. Call the learner's "
            f"calibrate on unseen tasks before make_regressor, {OPT_OUT}"
        )
    return bool(model.calibrations if conformal is None else conformal)


def multiplier(
    model: Model, n_rows: float, coverage: float, conformal: bool, is_past: bool = False
) -> float:
    """Return an interval's half-width in standard deviations, after ``n_rows`` labelled rows."""
    if not conformal:
        own = standard_quantile((1 + coverage) / 2, model.prior.degrees(n_rows))
        errors = model.past.errors if is_past and model.past else None
        if errors is None:
            return own
        measured = errors.multiplier(coverage)
        return measured if measured < np.inf else max(errors.largest, own)
    by_shots: dict[float, Calibration] = {each.n_shots: each for each in model.calibrations}
    if n_rows not in by_shots:
        raise ValueError(
            f"Intervals are calibrated for n_shots in {list(by_shots)}, but the "
            f"task has {n_rows:g} labelled rows. Add that count to calibrate's n_shots, {OPT_OUT}"
        )
    calibration = by_shots[n_rows]
    result = calibration.multiplier(coverage)
    if np.isinf(result) and not is_bounded(model.scaling.target_range):
        raise ValueError(
            f"coverage={coverage} needs at least {tasks_needed(coverage)} calibration tasks, got "
            f"{calibration.n_tasks}. Calibrate on more, lower the coverage, {OPT_OUT}"
        )
    return result


def interval(model: Model, mean: Array, half_width: Array) -> Array:
    """Return lower and upper ends, inside the target's range."""
    return model.scaling.clip(np.column_stack([mean - half_width, mean + half_width]))
