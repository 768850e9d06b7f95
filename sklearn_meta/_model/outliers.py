"""Keep one wrong label, or one odd task, from spoiling a posterior."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._model.heavy_tail import HeavyTail
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.posterior import Batch, Posterior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import OutlierWarning

if TYPE_CHECKING:
    from sklearn_meta._model.priors import Prior

# A row is examined if it lies this many robust standard deviations from the others of its task,
# or else this many of the past targets' own.
_SUSPECT, _ALWAYS = 3.0, 5.0
# Short of that it must also lie twice as far out as all but a few: more make a pattern.
_BEYOND_TAIL, _FEW_ROWS, _FEW_SHARE = 2.0, 2, 0.05
# It is a blunder if it lies this many spreads from their prediction of it.
BLUNDER = 6.0
# A spread beyond the first of these is a stranger's own. It rests on few rows, and takes up to the
# second times as many.
_WIDE, _MOST_WIDENED = 1.5, 3.0
# Distances within this ratio of one another are of one kind.
_ALIKE = 4
_MOST_ROUNDS, _N_NAMED = 4, 3
MAD_TO_STD = 1.4826


def report_outliers(
    rows: Array, target: Callable[[int], Any], locate: Callable[[int], str], discounts: bool
) -> Array:
    """Warn of the blunders among the targets, and return those that are discounted."""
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


def _suspects(
    prior: "Prior", expected: Array, y: Array, time: Array | None, weights: Array
) -> Array:
    """Mark the rows that stand out from the others, around the prior mean. That is at most half."""
    noise: Array | float = prior.mean_noise
    if isinstance(likelihood := prior.likelihood, Discrete):
        noise, y = 1 / likelihood.information(y + 0.5), likelihood.link(y)
    residuals = y - expected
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


def find_blunders(
    prior: "Prior",
    expected: Array,
    y: Array,
    time: Array | None,
    counts: Array | None,
    excess_of: Callable[[Array, Array], Array],
) -> Array:
    """Mark the labels that their task's other rows rule out, given the prior mean at each.

    ``excess_of`` gives the excess for the marked tasks, with the marked rows left out.
    """
    found = np.zeros(y.shape, dtype=bool)
    if prior.likelihood.labels is not None:
        return found
    weights = np.ones(y.shape) * (1 if counts is None else counts)
    is_open: Any = np.ones(y.shape[:-1], dtype=bool)
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        suspects = _suspects(prior, expected, y, time, weights * ~found) & is_open[..., None]
        if not (is_open := suspects.any(axis=-1)).any():
            break
        # Suspects are left out together, as two blunders would otherwise vouch for each other.
        excess = excess_of(is_open, found | suspects) * suspects
        # The gross ones go first, and the rest are judged as if those had never been there.
        new = excess > np.maximum(excess.max(axis=-1, keepdims=True) / 2 * bool(rounds_left), 1)
        found, is_open = found | new, new.any(axis=-1)
    return found


class OutlierModel(Frozen, tag="guard"):
    """Finds blunders, and leaves them out if it ``discounts``. It may allow for a ``stranger``.

    A target is no blunder within the ``usual`` distance on the link's scale, as past rows had it.
    """

    discounts: bool
    usual: float = 0.0
    stranger: HeavyTail | None = None

    def condition(
        self, prior: "Prior", support: Batch, y: Array, counts: Array | None
    ) -> Posterior:
        """Adapt to labelled rows."""
        dropped = self.blunders(prior, support, y, counts) if self.discounts else None
        return self.without(prior, support, y, counts, dropped)

    def blunders(self, prior: "Prior", support: Batch, y: Array, counts: Array | None) -> Array:
        """Mark the labels that the task's other rows rule out."""

        def excess(is_open: Array, out: Array) -> Array:
            some = support.at(support.index[is_open, None]), y[is_open, None], counts
            found = np.zeros(y.shape)
            found[is_open] = self.excess(prior, *some, out[is_open, None])[:, 0]
            return found

        expected = (support.design @ prior.average_mean()).reshape(support.index.shape)
        time = None if support.time is None else support.times
        return find_blunders(prior, expected, y, time, counts, excess)

    def blunders_of(self, posterior: Posterior, y: Array) -> Array:
        """Mark those among the labels that gave a posterior, whether or not it left them out."""
        if not self.discounts:
            return self.blunders(posterior.prior, posterior.support, y, posterior.counts)
        return np.zeros(y.shape, dtype=bool) if posterior.dropped is None else posterior.dropped

    def excess(
        self, prior: "Prior", support: Batch, y: Array, counts: Array | None, out: Array
    ) -> Array:
        """Return how far each row left ``out`` lies from the others; a blunder exceeds one."""
        predictive = self.without(prior, support, y, counts, out).predict(support)
        mean, spread, excess = predictive.mean()[out], predictive.spread()[out], np.zeros(y.shape)
        if prior.likelihood.is_discrete:
            surprise = prior.likelihood.surprise(y[out], mean, spread)
            gaps = np.abs(prior.likelihood.link(y[out]) - np.logaddexp(mean, np.log(0.5)))
            excess[out] = np.minimum(surprise / BLUNDER, gaps / (self.usual + TINY))
        else:
            far = BLUNDER * spread * np.clip(spread / _WIDE, 1, _MOST_WIDENED)
            far = np.minimum(far, BLUNDER * self._usual_spread(prior, support, y, counts, out)[out])
            gaps = np.abs(y[out] - mean)
            excess[out] = gaps / np.maximum(far, self.usual)
        if (are_many := out.sum(axis=-1, keepdims=True) > _FEW_ROWS).any():
            # Rows that predict one another show an effect of some column.
            together = self.without(prior, support, y, counts, None).leave_one_out().mean()
            rough = prior.likelihood.link(y) if prior.likelihood.is_discrete else y
            left = np.abs(rough - together)
            excess[out] *= ~(np.broadcast_to(are_many, y.shape)[out] & (left[out] < gaps / _ALIKE))
        # A row of little weight, or of much noise, is discounted already.
        for weights in (counts, support.factors_without(None)):
            excess *= 1 if weights is None else np.minimum(weights, 1) ** 0.5
        return excess

    def _usual_spread(
        self, prior: "Prior", support: Batch, y: Array, counts: Array | None, out: Array
    ) -> Array:
        """Return the prior's spread where all rows but one vary as usual, and else infinity.

        A mild surprise among those rows could otherwise widen the spread enough to hide a blunder.
        """
        before = prior.posterior(support.at(support.index[..., :0]), y[..., :0]).predict(support)
        weights: Any = {"axis": -1, "weights": ~out * (1.0 if counts is None else counts)}
        residuals = np.where(out, 0, y - before.mean())
        residuals -= np.average(residuals, keepdims=True, **weights)
        own = np.sqrt(np.average(residuals**2, keepdims=True, **weights))
        is_usual = (own < self.usual) & (out.sum(axis=-1, keepdims=True) == 1)
        return np.where(is_usual, before.spread(), np.inf)

    def without(
        self, prior: "Prior", support: Batch, y: Array, counts: Array | None, dropped: Array | None
    ) -> Posterior:
        """Adapt to the rows but those ``dropped``, allowing for any stranger."""
        if dropped is None or not dropped.any():
            dropped = None
        else:  # A dropped row keeps a trace of weight, which a huge label could still use.
            y = np.where(dropped, np.where(dropped, np.inf, y).min(axis=-1, keepdims=True), y)
        posterior = prior.posterior(support, y, counts, dropped)
        strange = None if self.stranger is None else self.stranger.condition(posterior, y)
        return replace(posterior, strange=strange) if strange and strange.share.any() else posterior
