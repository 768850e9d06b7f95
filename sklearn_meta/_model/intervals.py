"""Prediction intervals: from the model's own distribution, or conformal across tasks."""

import numpy as np
from scipy.special import stdtrit

from sklearn_meta._model.calibration import Calibration, tasks_needed
from sklearn_meta._model.model import Model
from sklearn_meta._utils.checks import is_bounded
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import ExtrapolationWarning

OPT_OUT = "or pass conformal=False for the model's own, uncalibrated interval."


def wants_conformal(model: Model, conformal: bool | None, noise: bool) -> bool:
    """Resolve the ``conformal`` argument; ``None`` means if calibrated, and for observations."""
    if conformal and not noise:
        raise ValueError(
            "conformal=True needs noise=True, as an expected target is never observed and cannot "
            f"be calibrated on. Leave noise unset, {OPT_OUT}"
        )
    if conformal and not model.calibrations:
        raise ValueError(
            "conformal=True needs a calibrated chorus, but this one is not. Call the learner's "
            f"calibrate before make_regressor, {OPT_OUT}"
        )
    return bool(noise and model.calibrations if conformal is None else conformal)


def scope(model: Model) -> str:
    """Say which tasks a calibration is for, in words that promise no more than it does."""
    if any(each.n_folds for each in model.calibrations):
        return "Cross-fitted intervals are an estimate for unseen tasks"
    return "Conformal intervals hold for unseen tasks"


def multiplier(
    model: Model, n_rows: float, coverage: float, conformal: bool, is_past: bool = False
) -> float:
    """Return an interval's half-width in standard deviations, after ``n_rows`` labelled rows."""
    if not conformal:
        own = float(stdtrit(model.prior.degrees(n_rows), (1 + coverage) / 2))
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
    calibration, scaling = by_shots[n_rows], model.scaling
    result = calibration.multiplier(coverage)
    has_ends = is_bounded(scaling.target_range) or scaling.likelihood.is_bounded
    if np.isinf(result) and not has_ends:
        raise ValueError(
            f"coverage={coverage} needs at least {tasks_needed(coverage)} calibration tasks, got "
            f"{calibration.n_tasks}. Calibrate on more, lower the coverage, {OPT_OUT}"
        )
    return result


def warn_of_times(
    model: Model, time: Array | None, labelled: Array | float, conformal: bool
) -> None:
    """Warn if standard deviations or intervals are requested at times they do not cover.

    ``labelled`` is the time of the latest labelled row of each row's task.
    """
    if time is None or (clock := model.scaling.clock) is None:
        return
    calibrations = model.calibrations if conformal else ()
    last = max([clock.last, *(each.last_time for each in calibrations)])
    beyond = f"{np.sum(time > last)} of these rows lie after {clock.show(last)}, the last time seen"
    if conformal and time.max() > last:
        message = (
            f"{beyond}. No guarantee covers them, as all tasks may change together from then on. "
            f"Backtest with CalendarSplit, {OPT_OUT}"
        )
    elif time.max() > last and model.prior.forecaster is None:
        message = (
            f"{beyond}. This learner takes the past pattern to go on, so its intervals "
            "there are too narrow. The default BayesianMetaRidge widens them, given time and "
            "at least three past tasks that span some."
        )
    elif any(each.support == "first" for each in calibrations) and np.any(time < labelled):
        message = (
            "Intervals are calibrated for the rows that come after a task's first ones, but "
            f"{np.sum(time < labelled)} of these rows come before a labelled one. Calibrate with "
            f"support='random', {OPT_OUT}"
        )
    else:
        return
    warn(message, ExtrapolationWarning)
