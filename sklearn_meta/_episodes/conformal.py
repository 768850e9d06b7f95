"""Conformal scores on unseen tasks."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.predictions import outcomes
from sklearn_meta._episodes.samplers import Sampler
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.model import Model
from sklearn_meta._utils.warning import warn


def calibrated(model: Model, tasks: Tasks, samplers: list[Sampler], assumed_unseen: bool) -> Model:
    """Return the model with a calibration for each sampler's number of shots."""
    calibrations = []
    for sampler in samplers:
        assert sampler.n_shots is not None
        draws = sampler.draw(tasks)
        scores, query = outcomes(model, draws).surprise(draws.tasks.y), draws.query
        calibration = Calibration.of(
            sampler.n_shots, scores[query], draws.weights()[query], len(draws.tasks)
        )
        calibration = replace(
            calibration,
            n_left_out=draws.n_left_out,
            assumed_unseen=assumed_unseen,
            support=sampler.settled(tasks).support,
            last_time=-np.inf if tasks.time is None else float(tasks.time.max()),
        )
        calibrations.append(calibration)
        if draws.n_left_out:
            warn(
                f"{draws.n_left_out} of these {len(tasks)} tasks have no row left to predict after "
                f"{sampler.n_shots}, and were left out. The guarantee covers only tasks with more "
                f"than {sampler.n_shots} rows. Leave the others out yourself to silence this.",
                stacklevel=3,
            )
    return replace(model, calibrations=tuple(calibrations))
