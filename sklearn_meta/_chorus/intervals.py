"""Prediction intervals: from the model's own distribution, or conformal across tasks."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import stats

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.episodes import predict_by_task, predict_draws
from sklearn_meta._chorus.posterior import PRIOR_ROWS
from sklearn_meta._core.conformal import Calibration, tasks_needed
from sklearn_meta._core.draws import Protocol
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._core.typing import Array, Rows

OPT_OUT = "or pass conformal=False for the model's own interval, which has no guarantee."


def calibrated(
    chorus: Chorus, tasks: Tasks, protocols: list[Protocol], assumed_unseen: bool
) -> Chorus:
    """Return the chorus with a calibration for each protocol's number of shots."""
    calibrations = []
    for protocol in protocols:
        assert protocol.n_shots is not None
        draws = protocol.draw(tasks)
        mean, std = predict_draws(chorus, draws, std=True)
        scores, query = np.abs(draws.tasks.y - mean) / std, draws.query
        calibration = Calibration.of(
            protocol.n_shots, scores[query], draws.weights()[query], len(draws.tasks)
        )
        calibrations.append(
            replace(calibration, n_left_out=draws.n_left_out, assumed_unseen=assumed_unseen)
        )
        if draws.n_left_out:
            warnings.warn(
                f"{draws.n_left_out} of these {len(tasks)} tasks have no row left to predict after "
                f"{protocol.n_shots}, and were left out. The guarantee covers only tasks with more "
                f"than {protocol.n_shots} rows. Leave the others out yourself to silence this.",
                UserWarning,
                stacklevel=3,
            )
    return replace(chorus, _calibrations=tuple(calibrations))


def spread_around(mean: Array, held_out_mean: Array, held_out_std: Array) -> Array:
    """Return the error of ``mean`` that a chorus expects which never saw the task."""
    return np.hypot(held_out_std, mean - held_out_mean)


def warn_of_past_task() -> None:
    """Say that nothing could correct the spread of a task that the chorus has seen."""
    warnings.warn(
        "The learner was fitted on these labelled rows, so their standard deviations and intervals "
        "are too narrow. TaskRegressor corrects that if it is fitted on all past tasks, "
        "and there are several.",
        UserWarning,
        stacklevel=4,
    )


def predict_with_past(
    chorus: Chorus, known: Tasks, folds: Array, rows: Rows, task: Array
) -> tuple[Array, Array, Array]:
    """Do as ``predict_by_task``, with honest spreads for past tasks, whose rows are marked.

    ``folds`` gives the known tasks' folds in the chorus; those with -1 are looked up by content.
    """
    past, wanted, folds = chorus._past, np.unique(task[task >= 0]), np.append(folds, -1)
    if past is not None and len(wanted := wanted[folds[wanted] < 0]):
        folds[wanted] = past.folds(known.take(wanted))
    folds = folds[task]
    means, spreads = predict_by_task(chorus, known, rows, task, std=True)
    if past is not None and past.without:
        for fold in np.unique(folds[folds >= 0]):
            some = np.flatnonzero(folds == fold)
            held_out = predict_by_task(chorus._without(fold), known, rows[some], task[some], True)
            spreads[some] = spread_around(means[some], *held_out)
    elif folds.max() >= 0:
        warn_of_past_task()
    return means, spreads, folds >= 0


def wants_conformal(chorus: Chorus, conformal: bool | None) -> bool:
    """Resolve the ``conformal`` argument; ``None`` means if calibrated."""
    if conformal and not chorus.calibrated_shots:
        raise ValueError(
            "conformal=True needs a calibrated chorus, but this one is not. Call the learner's "
            f"calibrate on unseen tasks before make_regressor, {OPT_OUT}"
        )
    return bool(chorus.calibrated_shots if conformal is None else conformal)


def multiplier(
    chorus: Chorus, n_rows: float, coverage: float, conformal: bool, is_past: bool = False
) -> float:
    """Return an interval's half-width in standard deviations, after ``n_rows`` labelled rows."""
    if not conformal:
        # Ridge's noise level is estimated from few rows, which Student's t allows for.
        degrees = np.inf if chorus.lam is None else PRIOR_ROWS + n_rows
        own = float(stats.t.ppf((1 + coverage) / 2, degrees))
        errors = chorus._past.errors if is_past and chorus._past else None
        if errors is None:
            return own
        measured = errors.multiplier(coverage)
        return measured if measured < np.inf else max(errors.largest, own)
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
