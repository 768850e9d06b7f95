"""Adapt to one task's numeric targets, and warn of suspicious ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_meta._data.hashes import row_hashes
from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model.adapted import MOST_KEPT_ROWS, Adapted, Labelled, adapt
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.conditioning import outliers_of, without_rows
from sklearn_meta._model.leave_one_out import leave_one_out
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import OutlierWarning

# A far residual, in standard deviations of the past targets. One or two may be mere outliers.
_FAR = 3
# A task's only label is doubted beyond this many standard deviations of its prediction.
_OUTLYING = 6
_MOST_COMPARED = 2000


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit to one task, its rows' leave-one-out moments, and the positions of its outliers."""

    adapted: Adapted
    left_out: Array
    outliers: Array


def adapt_regression(
    chorus: Chorus, mu: Any, lam: Any, task: Tasks, is_plain: bool, fold: int | None = None
) -> Regression:
    """Adapt to a task, and warn of suspicious targets.

    ``fold`` is that of a past task, or -1 for a new one. By default its rows decide.
    """
    (adapted, solved), model = adapt(chorus, mu, lam, task), model_of(chorus)
    prior, posterior, used = adapted.prior, adapted.posterior, np.flatnonzero(task.counts)
    assert posterior is not None
    with_std, means = prior.likelihood.mean_needs_std, posterior.without_covariance()
    left_out, fitted = np.empty((3 if with_std else 1, len(task.y))), np.empty(len(used))
    if isinstance(solved, Conditioned):
        pieces: Any = [(np.arange(len(used)), solved)]
        outliers = used[outliers_of(solved)[0, 0]]
    else:
        pieces, outliers = solved.pieces(), used[solved.outliers]
    for rows, piece in pieces:
        found = leave_one_out(piece, with_std, free_intercept=is_plain)
        left_out[:, used[rows]] = found[:, 0, 0, : len(rows)]
        fitted[rows] = means.predict(prior, piece.ordinary.batch).mean()[0, 0, : len(rows)]
    if len(unused := np.flatnonzero(task.counts == 0)):
        latent = posterior.predict(prior, Batch.of(prior, task[unused]))
        left_out[:, unused] = latent.moments(with_std)[:, 0, 0]

    is_approximate, gaps = piece.ordinary.is_approximate, task.y - left_out[0]
    is_far = len(gaps) > 2 and abs(gaps).max() > _FAR and abs(np.median(gaps)) > _FAR
    if is_far and not (is_plain or is_approximate):
        _warn_if_labels_are_ignored(prior, means, task[:: 1 + len(task.y) // _MOST_COMPARED])
    if prior.outliers is not None and len(used) == 1:
        surprise = np.abs(gaps)
        if is_approximate:
            surprise = prior.likelihood.given(task.inputs).surprise(task.y, *left_out[:2])
        _warn_if_lone_label_is_far(float(surprise[used[0]]))

    hashes = np.sort(row_hashes(task.X)[used])
    adapted = replace(adapted, labelled=Labelled(hashes, float(fitted.min()), float(fitted.max())))
    if len(task.y) <= MOST_KEPT_ROWS:  # Selecting makes copies, which may then be frozen.
        adapted = replace(adapted, rows=task.select(np.arange(len(task.y))))
    if fold is None:
        fold = -1 if model.past is None else int(model.past.folds(task)[0])
    if fold >= 0:
        others = model.without_folds
        other = adapt(Chorus(others[fold]), mu, lam, task)[0] if others else None
        adapted = replace(adapted, is_past=True, held_out=other)
    return Regression(adapted, left_out, outliers)


def _warn_if_lone_label_is_far(gap: float) -> None:
    if gap > _OUTLYING:
        warn(
            f"This task's only label lies {gap:.1f} standard deviations from the prior. One "
            "label cannot tell a typo from a task unlike the past ones. Check it, or add another.",
            OutlierWarning,
        )


def _warn_if_labels_are_ignored(prior: Prior, posterior: Posterior, rows: Rows) -> None:
    batch = Batch.of(prior, rows)
    before, after = (
        np.median(rows.y - each.predict(prior, batch).mean())
        for each in (without_rows(prior), posterior)
    )
    if abs(before) > _FAR and after / before > 0.75:
        warn(
            f"This task's labels lie {abs(before):.1f} standard deviations from the prior, but "
            "past tasks differed so little, or lam is so large, that predictions stay near the "
            "prior. Check the labels' units, or use MetaRidge with a smaller lam.",
            OutlierWarning,
        )
