"""The series model, conditioned on each task's latest rows."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_meta._linalg.ridge import matvec, whitening
from sklearn_meta._model.forecast.history import History, average
from sklearn_meta._model.forecast.series import Points, Series
from sklearn_meta._model.latent import TINY
from sklearn_meta._utils.typing import Array

# The part of a task's level that lies beyond this many standard deviations is not shrunk.
_FARTHEST = 4.0
# A level shift is doubtful from the first of these standard errors, and sure from the second.
_SHIFT = (6.0, 10.0)
# A one-step error counts half as much towards the volatility after this many more steps.
_HALF_LIFE = 16
# The ratios of a task's variances rest on this share of the prior rows that its volatility does.
_RATIO_ROWS = 0.2


def _total(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)


def _by_step(history: History, whitener: Array, errors: Array) -> Array:
    """Turn rows' standardised one-step errors into those of their times' means."""
    effects = np.einsum("...ij,...ij->...i", whitener, history.ties)
    return matvec(history.ties, effects * errors) / np.sqrt(matvec(history.ties, effects**2))


def _level_shift(history: History, whitener: Array, errors: Array) -> tuple[Array, Array, Array]:
    """Find each history's likeliest jump that has a step before it, and two or more from it on.

    Return its probability, its size, and a mask of the rows before it.
    """
    time, effects = history.time, whitener[..., ::-1].cumsum(axis=-1)[..., ::-1]
    # The level before the jump is left free, as a relative series has hardly any of its own.
    level = effects[..., 0] / np.sqrt(_total(effects[..., 0] ** 2))
    errors = errors - level * _total(level * errors)
    effects = effects - level[..., None] * (level[..., None, :] @ effects)
    products, squares = matvec(effects.mT, errors), np.sum(effects**2, axis=-2) + TINY
    counts, is_first = history.between(0, history.n_steps - 1), np.diff(time, prepend=np.inf) > 0
    is_open = is_first & (history.steps_after > 0.5) & (matvec(history.ties, counts) > 0.5)
    gains = is_open * products**2 / squares
    at = gains.argmax(axis=-1, keepdims=True)
    gain, size = (np.take_along_axis(each, at, axis=-1) for each in (gains, products / squares))
    left = errors - size * np.take_along_axis(effects, at[..., None], axis=-1)[..., 0]
    variance = _total(counts * _by_step(history, whitener, left) ** 2)
    variance = np.maximum(variance / np.maximum(history.n_steps - 2, 1), 1)
    return np.interp(np.sqrt(gain / variance), _SHIFT, (0, 1)), size, np.arange(time.shape[-1]) < at


def _volatility(series: Series, history: History, errors: Array, half_life: float) -> Array:
    """Return a task's standard deviations over a typical task's, given its steps' errors."""
    # The first error is that of the task's level, and says nothing of how much it varies.
    counts = history.between(0, history.n_steps - 1) * 0.5 ** (history.steps_after / half_life)
    return np.sqrt(1 + _total(counts * (errors**2 - 1)) / (series.prior_rows + _total(counts)))


def _own_variances(
    series: Series, history: History, parts: list[Array], whitener: Array, residuals: Array
) -> tuple[Array, Array]:
    """Return a task's factor on each part of its covariance, and more variance for odd steps.

    The factors are one step of MacKay's update, with a prior. The rest is Huber's weighting.
    """
    precision, errors = whitener.mT @ whitener, matvec(whitener, residuals)
    volatility = _volatility(series, history, _by_step(history, whitener, errors), np.inf)
    dual, factors = matvec(whitener.mT, errors) / volatility, []
    for part in parts:
        size, n_used = _total(dual * matvec(part, dual)), np.sum(precision * part, axis=(-2, -1))
        n_used = n_used[..., None]
        factors.append(1 + (size - n_used) / (_RATIO_ROWS * series.prior_rows + n_used))
    of_step = matvec(history.ties, np.einsum("...ij,...ij->...i", precision, history.ties))
    excess = matvec(history.ties, dual) ** 2 / of_step / series.outlying**2 - 1
    # The last step may be the start of a change.
    return np.array(factors), np.maximum(excess, 0) / of_step * np.minimum(history.steps_after, 1)


@dataclass(frozen=True, eq=False)
class SeriesPosterior:
    """The series model's posterior for a batch of histories.

    Attributes
    ----------
    slopes : ndarray of shape (tasks or 1, 1, n_slopes)
        The trend's.
    history : History
        The rows less the ``offset``, with those before any level shift moved to the new level.
    offset : ndarray
        The part of a task's level that the past tasks give no guidance on.
    residuals, errors : ndarray
        The rows' gaps from the trend, and those times the ``whitener`` of their covariance.
    factors : ndarray
        A task's factors on the variances of its movement, its seasons and its noise.
    volatility : ndarray
        A task's factor on all standard deviations, from its recent one-step errors.
    shift, shifted : ndarray
        The size of the likeliest level shift, and its probability.
    """

    series: Series
    slopes: Array
    history: History
    points: Points
    offset: Array
    residuals: Array
    errors: Array
    whitener: Array
    factors: Array
    volatility: Array
    shift: Array
    shifted: Array

    @classmethod
    def of(
        cls, series: Series, slopes: Array, history: History, points: Points, residuals: Array
    ) -> "SeriesPosterior":
        """Condition on a history, given its ``points`` and its ``residuals`` from the trend."""
        fixed, *parts = series.kernels(points, points)
        gram, noise = fixed + sum(parts), series.noise(history.weights, history.full_weight)
        diagonal = np.einsum("...ii->...i", gram)
        reach = _FARTHEST * np.sqrt(average(diagonal, history.weights) + series.variances[-1])
        diagonal += noise
        whitener = whitening(gram)

        shifted, shift, is_before = _level_shift(history, whitener, matvec(whitener, residuals))
        level = average(residuals + (moved := shifted * shift * is_before), history.weights)
        offset = level - (1 - shifted) * np.clip(level, -reach, reach)
        residuals = residuals + (moved := moved - offset)

        of_step = history.ties / matvec(history.ties, 1 / noise)[..., None]
        parts = [np.broadcast_to(each, gram.shape) for each in (*parts, of_step)]
        factors, extra = _own_variances(series, history, parts, whitener, residuals)
        gram += history.ties * extra[..., None]
        for factor, part in zip(factors, parts, strict=True):
            gram += (factor[..., None] - 1) * part
        errors = matvec(whitener := whitening(gram), residuals)
        volatility = _volatility(series, history, _by_step(history, whitener, errors), _HALF_LIFE)
        history = replace(history, y=history.y + moved)
        found = offset, residuals, errors, whitener, factors, np.maximum(volatility, TINY)
        return cls(series, slopes, history, points, *found, shift, shifted)

    @property
    def step_errors(self) -> Array:
        """The one-step error at each row's time, in the task's own standard deviations."""
        return _by_step(self.history, self.whitener, self.errors) / self.volatility

    @property
    def noise(self) -> Array:
        """The noise variance of a later row, at a typical volatility."""
        return self.factors[2] * self.series.variances[-1]

    def trend(self, points: Points) -> Array:
        """Return the shared trend at some rows."""
        return self.series.terms.trend(points, self.slopes)

    def season(self, points: Points) -> Array:
        """Return the shared seasons' part of the trend."""
        pairs = zip(points.waves, self.series.terms.blocks[2:-1], strict=True)
        return sum((matvec(w, self.slopes[..., block]) for w, block in pairs), 0 * points.age)

    def kernel(self, left: Points, right: Points | None = None) -> Array:
        """Return the prior covariance of the task's own deviation, or just its diagonal."""
        fixed, moving, seasonal = self.series.kernels(left, right)
        factors = self.factors[..., None] if right else self.factors
        return fixed + factors[0] * moving + factors[1] * seasonal

    def loadings(self, points: Points) -> Array:
        """Return the effect of each of the ``errors`` on the task's own deviation at later rows."""
        return self.kernel(points, self.points) @ self.whitener.mT
