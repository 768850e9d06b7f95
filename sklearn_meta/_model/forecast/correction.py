"""From three forecasts to one: a blend, and forests that correct what it gets wrong."""

import numpy as np

from sklearn_meta._features.pooled import Forest
from sklearn_meta._model.forecast.outlook import Outlook
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


def nearness(horizon: Array, knots: Array) -> Array:
    """Return each row's weights on the knots, for linear interpolation in the log horizon."""
    logs = np.log(np.clip(horizon, knots[0], knots[-1]))
    return np.column_stack([np.interp(logs, np.log(knots), each) for each in np.eye(len(knots))])


def starting_points(outlook: Outlook, mixing: Array) -> Array:
    """Return what each forest corrects: the blend, and the last value.

    The last value is unaffected if a model extrapolates badly on an unusual task.
    """
    return np.column_stack([np.sum(outlook.forecasts * mixing, axis=1), outlook.last_value])


class Correction(Frozen, tag="correction"):
    """Blends the forecasts, and corrects the result with forests.

    The arrays have a row for each of ``horizons``, as the best weights depend on the horizon.
    ``mixing`` blends the forecasts. The forests predict errors in units of ``sizes``. ``shares``
    weighs the blend itself, then each corrected starting point.
    """

    horizons: Array
    mixing: Array
    sizes: Array
    forests: tuple[Forest, ...]
    shares: Array

    def __call__(self, outlook: Outlook) -> Array:
        """Return the corrected forecasts."""
        near = nearness(outlook.horizon, self.horizons)
        starts = starting_points(outlook, near @ self.mixing)
        errors = np.column_stack([forest(outlook.description) for forest in self.forests])
        candidates = np.column_stack([starts[:, 0], starts + errors * (near @ self.sizes)])
        return np.sum(candidates * (near @ self.shares), axis=1)
