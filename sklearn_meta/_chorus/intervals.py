"""Prediction intervals: from the model's own distribution, or conformal across tasks."""

from dataclasses import replace

import numpy as np
from scipy import stats

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.episodes import predict_draws
from sklearn_meta._chorus.posterior import PRIOR_ROWS
from sklearn_meta._core.conformal import Calibration, tasks_needed
from sklearn_meta._core.draws import Protocol
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._core.typing import Array

OPT_OUT = "or pass conformal=False for the model's own interval, which has no guarantee."


def calibrated(chorus: Chorus, tasks: Tasks, protocols: list[Protocol]) -> Chorus:
    """Return the chorus with a calibration for each protocol's number of shots."""
    calibrations = []
    for protocol in protocols:
        assert protocol.n_shots is not None
        draws = protocol.draw(tasks)
        mean, std = predict_draws(chorus, draws, std=True)
        scores, query = np.abs(draws.tasks.y - mean) / std, draws.query
        calibrations.append(
            Calibration.of(
                protocol.n_shots, scores[query], draws.weights()[query], len(draws.tasks)
            )
        )
    return replace(chorus, _calibrations=tuple(calibrations))


def wants_conformal(chorus: Chorus, conformal: bool | None) -> bool:
    """Resolve the ``conformal`` argument; ``None`` means if calibrated."""
    if conformal and not chorus.calibrated_shots:
        raise ValueError(
            "conformal=True needs a calibrated chorus, but this one is not. Call the learner's "
            f"calibrate on unseen tasks before make_regressor, {OPT_OUT}"
        )
    return bool(chorus.calibrated_shots if conformal is None else conformal)


def multiplier(chorus: Chorus, n_rows: float, coverage: float, conformal: bool) -> float:
    """Return an interval's half-width in standard deviations, after ``n_rows`` labelled rows."""
    if not conformal:
        # Ridge's noise level is estimated from few rows, which Student's t allows for.
        degrees = np.inf if chorus.lam is None else PRIOR_ROWS + n_rows
        return float(stats.t.ppf((1 + coverage) / 2, degrees))
    if n_rows not in chorus.calibrated_shots:
        raise ValueError(
            f"Intervals are calibrated for n_shots in {list(chorus.calibrated_shots)}, but the "
            f"task has {n_rows:g} labelled rows. Add that count to calibrate's n_shots, {OPT_OUT}"
        )
    calibration = chorus._calibrations[chorus.calibrated_shots.index(int(n_rows))]
    result = calibration.multiplier(coverage)
    if np.isinf(result) and chorus.target_range is None:
        raise ValueError(
            f"coverage={coverage} needs at least {tasks_needed(coverage)} calibration tasks, got "
            f"{calibration.n_tasks}. Calibrate on more, lower the coverage, {OPT_OUT}"
        )
    return result


def interval(chorus: Chorus, mean: Array, half_width: Array) -> Array:
    """Return lower and upper ends, inside the target's range."""
    ends = np.column_stack([mean - half_width, mean + half_width])
    return ends if chorus.target_range is None else np.clip(ends, *chorus.target_range)
