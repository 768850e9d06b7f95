"""Adapt to one task's numeric targets, and say what is amiss with them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_meta._data.hashes import row_hashes
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model.adapted import Adapted, Labelled, adapt
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.outliers import BLUNDER
from sklearn_meta._model.posterior import predict_unadapted
from sklearn_meta._model.sufficient import SufficientStatistics
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import OutlierWarning

# In standard deviations of the past targets. One or two such labels may be mere outliers.
_FAR = 3
_MOST_COMPARED = 2000


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit to one task, its rows' leave-one-out moments, and the positions of its blunders.

    Where the mean of a target needs no spread, all three moments are that mean.
    """

    adapted: Adapted
    left_out: Array
    blunders: Array


def adapt_regression(chorus: Chorus, mu: Any, lam: Any, task: Tasks, is_plain: bool) -> Regression:
    """Adapt, say what is amiss with the labels, and recognise a past task."""
    (adapted, fit), model = adapt(chorus, mu, lam, task), model_of(chorus)
    assert adapted.solution is not None
    used = np.ones(len(task.y), dtype=bool) if task.weights is None else task.weights > 0
    left_out, prior, place = np.empty((3, len(used))), adapted.prior, np.flatnonzero(used)
    fitted, blunders = np.empty(len(place)), np.zeros(len(used), dtype=bool)

    def moments(predictive: Latent) -> Array:
        found = predictive.moments() if model.scaling.likelihood.link_name else predictive.mean()
        return found[..., 0, 0, :]

    pieces = (
        fit.posteriors()
        if isinstance(fit, SufficientStatistics)
        else [(np.arange(len(place)), fit)]
    )
    for rows, posterior in pieces:
        left_out[:, place[rows]] = moments(posterior.leave_one_out(is_plain))[..., : len(rows)]
        fitted[rows] = adapted.solution.predict(prior, posterior.support).mean()[0, 0, : len(rows)]
    if not used.all():
        unused = task.select(np.flatnonzero(~used))
        left_out[:, ~used] = moments(adapted.at(unused.X, unused.time))
    if isinstance(fit, SufficientStatistics):
        blunders[used] = fit.blunders
    elif prior.guard is not None:
        blunders[used] = prior.guard.blunders_of(fit, task.y[used][None, None])[0, 0]
    gaps = task.y - left_out[0]
    is_far = len(gaps) > 2 and abs(gaps).max() > _FAR and abs(np.median(gaps)) > _FAR
    if is_far and not (is_plain or prior.likelihood.is_discrete):
        _warn_if_labels_are_ignored(adapted, task)
    if prior.guard is not None and used.sum() == 1 and prior.likelihood.labels is None:
        surprise = np.abs(gaps)
        if prior.likelihood.is_discrete:
            surprise = prior.likelihood.surprise(task.y, *left_out[:2])
        _warn_if_lone_label_is_far(float(surprise[used][0]))
    hashes = np.sort(row_hashes(task.X)[used])
    adapted = replace(adapted, labelled=Labelled(hashes, float(fitted.min()), float(fitted.max())))
    if model.past is not None and (fold := model.past.folds(task)[0]) >= 0:
        other = adapt(Chorus(model.without(fold)), mu, lam, task)[0] if model.past.without else None
        adapted = replace(adapted, is_past=True, held_out=other)
    return Regression(adapted, left_out, np.flatnonzero(blunders))


def _warn_if_lone_label_is_far(gap: float) -> None:
    if gap > BLUNDER:
        warn(
            f"This task's only label lies {gap:.1f} standard deviations from the prior. One "
            "label cannot tell a typo from a task unlike the past ones. Check it, or add another.",
            OutlierWarning,
        )


def _warn_if_labels_are_ignored(adapted: Adapted, task: Tasks) -> None:
    task = task.select(np.arange(0, len(task.y), 1 + len(task.y) // _MOST_COMPARED))
    before = np.median(task.y - predict_unadapted(adapted.prior, task.X, task.time).mean())
    after = np.median(task.y - adapted.at(task.X, task.time).mean())
    if abs(before) > _FAR and after / before > 0.75:
        warn(
            f"This task's labels lie {abs(before):.1f} standard deviations from the prior, but "
            "past tasks differed so little, or lam is so large, that predictions stay near the "
            "prior. Check the labels' units, or use MetaRidge with a smaller lam.",
            OutlierWarning,
        )
