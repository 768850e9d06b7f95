"""From simple forecasts to one: a blend, a forest that corrects it, and the variance left."""

import numpy as np

from sklearn_meta._features.forest import Forest
from sklearn_meta._model.forecast.outlook import Outlook
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


def nearness(horizon: Array, knots: Array) -> Array:
    """Return each row's weights on the knots, for linear interpolation in the log horizon."""
    logs = np.log(np.clip(horizon, knots[0], knots[-1]))
    return np.column_stack([np.interp(logs, np.log(knots), each) for each in np.eye(len(knots))])


class Candidate(Frozen, tag="forecast_candidate"):
    """A blend of the forecasts by ``mixing``, plus any forest's prediction of its error."""

    mixing: Array
    forest: Forest | None = None
    sizes: Array | None = None

    def __call__(self, forecasts: Array, description: Array, near: Array) -> Array:
        """Return it, given each row's weights on the horizons."""
        blend = np.sum(forecasts * (near @ self.mixing), axis=1)
        if self.forest is None:
            return blend
        return blend + self.forest(description) * (near @ self.sizes)


class Correction(Frozen, tag="correction"):
    """An average of ``candidates`` by ``shares``, and the ``variances`` of its error.

    The best weights depend on the horizon, so the shares and the candidates' arrays have a row for
    each of the ``horizons``. The variances are factors on those of the posterior and of the series
    model, and then the three of a :class:`Drift`. All but the first grow with a task's volatility.

    Unless the noise is Gaussian, ``on_link`` adds a variance on the link's scale: a constant, and
    a factor on :meth:`reach`. Its last entry moves the center, for each unit of that variance.
    """

    horizons: Array
    candidates: tuple[Candidate, ...]
    shares: Array
    variances: Array
    on_link: tuple[float, ...] = (0.0, 0.0, 0.0)

    def reach(self, horizon: Array) -> Array:
        """Return horizons over the longest that it was learned for, and at most one."""
        return np.minimum(horizon / self.horizons[-1], 1)

    def __call__(self, outlook: Outlook, rows: Array) -> Array:
        """Return the corrected forecasts of some of the rows."""
        near = nearness(outlook.horizon[rows], self.horizons)
        given = outlook.forecasts[rows], outlook.description[rows], near
        found = np.column_stack([each(*given) for each in self.candidates])
        return np.sum(found * (near @ self.shares), axis=1)
