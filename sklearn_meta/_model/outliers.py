"""Find the labels that the other rows of their task rule out."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import OutlierWarning

# A row is examined if it lies this many robust standard deviations from the others of its task,
# or else this many of the past targets' own.
_SUSPECT, _ALWAYS = 3.0, 5.0
# Short of that it must also lie twice as far out as all but a few: more make a pattern.
_BEYOND_TAIL, _FEW_ROWS, _FEW_SHARE = 2.0, 2, 0.05
# It is an outlier if it lies this many standard deviations from the others' prediction of it.
OUTLYING = 6.0
# A standard deviation above the first of these comes from the heavy tail, and rests on few rows.
# The limit then grows, by up to the second as a factor.
_WIDE, _MOST_WIDENED = 1.5, 3.0
# Distances within this ratio of one another are of one kind.
_ALIKE = 4
_MOST_ROUNDS, _N_NAMED = 4, 3
MAD_TO_STD = 1.4826


def report_outliers(
    rows: Array, target: Callable[[int], Any], locate: Callable[[int], str], discounts: bool
) -> Array:
    """Warn of the outliers among the targets, and return those that are discounted."""
    if len(rows):
        named = ", ".join(f"{target(row):.6g} in {locate(row)}" for row in rows[:_N_NAMED].tolist())
        more = f", and {len(rows) - _N_NAMED:,} more" * (len(rows) > _N_NAMED)
        outcome = "This form takes every label as it is: correct any typo, or use shrinkage='auto'."
        if discounts:
            outcome = (
                "Such labels are left out, and listed in discounted_rows_. Correct any typo; if "
                "they are right, try another likelihood, or robust=False."
            )
        message = f"Expected labels like the others, but y is far off: {named}{more}. {outcome}"
        warn(message, OutlierWarning)
    return rows[: len(rows) * discounts]


def _quantiles(values: Array, weights: Array, *levels: Array | float) -> list[Array]:
    """Return the least values that have more than such shares of the weight at or below them."""
    order = np.argsort(values)
    ordered, mass = (np.take_along_axis(each, order, axis=-1) for each in (values, weights))
    mass = mass.cumsum(axis=-1) / mass.sum(axis=-1, keepdims=True)
    places = (np.argmax(mass > level, axis=-1, keepdims=True) for level in levels)
    return [np.take_along_axis(ordered, place, axis=-1) for place in places]


def _suspects(residuals: Array, noise: Array | float, time: Array | None, weights: Array) -> Array:
    """Mark the residuals from the prior mean that stand out from the rest: at most half."""
    # Where the rows split evenly, the prior decides.
    gaps = np.abs(residuals - np.clip(0, *_quantiles(residuals, weights, 0.5 - 1e-9, 0.5 + 1e-9)))
    few = np.clip(_FEW_ROWS / weights.sum(axis=-1, keepdims=True), _FEW_SHARE, 0.5)
    usual, tail = _quantiles(gaps, weights, 0.5 - 1e-9, 1 - few - 1e-9)
    far = np.clip(_ALWAYS, usual, np.maximum(_SUSPECT * MAD_TO_STD * usual, _BEYOND_TAIL * tail))
    suspects = (gaps > np.maximum(far, _SUSPECT * noise**0.5)) & (weights > 0)
    if time is None:
        return suspects
    return suspects & ~_changed(time, gaps, is_ordinary=~suspects & (weights > 0))


def _changed(time: Array, gaps: Array, is_ordinary: Array) -> Array:
    """Mark the rows of the last two or more times, if all stand out alike: the task has changed."""
    is_late = time > time.max(axis=-1, keepdims=True, where=is_ordinary, initial=-np.inf)
    lasts = np.any(is_late & (time < time.max(axis=-1, keepdims=True)), axis=-1, keepdims=True)
    least = gaps.min(axis=-1, keepdims=True, where=is_late, initial=np.inf)
    return is_late & lasts & np.all(gaps * is_late < _ALIKE * least, axis=-1, keepdims=True)


def search_outliers(
    prior: Prior,
    likelihood: Likelihood,
    expected: Array,
    y: Array,
    time: Array | None,
    weights: Array | None,
    excess_of: Callable[[Array, Array], Array],
) -> Array:
    """Mark the outliers among labels, given the prior mean that is ``expected`` at each.

    ``excess_of(tasks, out)`` gives the :func:`excess` of the marked rows of the marked tasks.
    """
    found = np.zeros(y.shape, dtype=bool)
    if likelihood.labels is not None:
        return found
    weights = np.ones(y.shape) * (1 if weights is None else weights)
    residuals = likelihood.latent(y) - expected
    noise = likelihood.label_noise(prior.mean_noise, y + 0.5)
    is_open: Any = np.ones(y.shape[:-1], dtype=bool)
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        suspects = _suspects(residuals, noise, time, weights * ~found) & is_open[..., None]
        if not (is_open := suspects.any(axis=-1)).any():
            break
        # Suspects are left out together, as two outliers would otherwise vouch for each other.
        beyond = excess_of(is_open, found | suspects) * suspects
        # The gross ones go first, and the rest are judged as if those had never been there.
        new = beyond > np.maximum(beyond.max(axis=-1, keepdims=True) / 2 * bool(rounds_left), 1)
        found, is_open = found | new, new.any(axis=-1)
    return found


def find_outliers(prior: Prior, batch: Batch) -> Array:
    """Mark the outliers in a batch; none if the prior has no model of them."""
    if prior.outliers is None or not batch.y.size:
        return np.zeros(batch.y.shape, dtype=bool)

    def excess_of(tasks: Array, out: Array) -> Array:
        found = np.zeros(batch.y.shape)
        found[tasks] = excess(prior, batch.at(batch.index[tasks, None]), out[tasks, None])[:, 0]
        return found

    expected = batch.combination(prior.average_mean())
    rows = batch.y, batch.time, batch.weights
    return search_outliers(prior, batch.likelihood(prior), expected, *rows, excess_of)


def excess(prior: Prior, batch: Batch, out: Array) -> Array:
    """Return how far each row left ``out`` lies from the others; an outlier exceeds one."""
    assert prior.outliers is not None
    usual, likelihood, y = prior.outliers.usual, batch.likelihood(prior), batch.y
    others, result = Conditioned.without(prior, batch, out), np.zeros(y.shape)
    mean, std, _ = others.predict(batch).moments()[:, out]
    if others.ordinary.is_approximate:
        surprise = likelihood.at(out).surprise(y[out], mean, std)
        gaps = np.abs(likelihood.latent(y)[out] - np.logaddexp(mean, np.log(0.5)))
        result[out] = np.minimum(surprise / OUTLYING, gaps / (usual + TINY))
    else:
        far = OUTLYING * std * np.clip(std / _WIDE, 1, _MOST_WIDENED)
        far = np.minimum(far, OUTLYING * _usual_std(prior, batch, out, usual)[out])
        gaps = np.abs(y[out] - mean)
        result[out] = gaps / np.maximum(far, usual)
    if (are_many := out.sum(axis=-1, keepdims=True) > _FEW_ROWS).any():
        # Rows that predict one another show an effect of some column.
        left = np.abs(likelihood.latent(y) - Conditioned.without(prior, batch).left_out().mean())
        result[out] *= ~(np.broadcast_to(are_many, y.shape)[out] & (left[out] < gaps / _ALIKE))
    # A row of little weight, or of much noise, is discounted already.
    for weights in (batch.weights, batch.factors_without(None)):
        result *= 1 if weights is None else np.minimum(weights, 1) ** 0.5
    return result


def _usual_std(prior: Prior, batch: Batch, out: Array, usual: float) -> Array:
    """Return the prior's standard deviation if all rows but one vary as usual, else infinity.

    A mild surprise among those rows could otherwise widen the posterior enough to hide an outlier.
    """
    before = Conditioned.without(prior, batch.at(batch.index[..., :0])).predict(batch)
    weights = ~out * (1.0 if batch.weights is None else batch.weights)
    residuals = np.where(out, 0, batch.y - before.mean())
    residuals -= np.average(residuals, -1, weights, keepdims=True)
    own = np.sqrt(np.average(residuals**2, -1, weights, keepdims=True))
    return np.where((own < usual) & (out.sum(axis=-1, keepdims=True) == 1), before.std(), np.inf)
