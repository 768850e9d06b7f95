"""A certificate's terms against the number of tasks."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import clone

from sklearn_meta._data.sources import Source
from sklearn_meta._episodes.record import classes_of, record_of
from sklearn_meta._episodes.samplers import make_sampler
from sklearn_meta._episodes.splitting import shuffled
from sklearn_meta._estimators.learner import as_fitted
from sklearn_meta._evaluation.certified import CertifiedLearner
from sklearn_meta._evaluation.held_out import certify
from sklearn_meta._evaluation.stability import certify_by_stability, stable_learner
from sklearn_meta._evaluation.wrappers import read_for
from sklearn_meta.bounds._certificate import Certificate, percent, rounded_up
from sklearn_meta.bounds._losses import Loss
from sklearn_meta.bounds._shares import delta_of_each, scored_tasks_needed
from sklearn_meta.displays._base import Display, styled


def _subsets(source: Source, shares: Sequence[float]) -> list[Source]:
    order = shuffled(source, 0)
    counts = sorted({max(2, round(share * len(source))) for share in shares})
    return [source.subset(np.sort(order[:count])) for count in counts]


def _is_staged_on(learner: Any, source: Source) -> bool:
    seen = record_of(learner).seen if isinstance(learner, CertifiedLearner) else None
    return seen is not None and seen.are_exactly(source.coded(classes_of(learner)).take())


def _large_enough(subsets: list[Source], n_shots: int | None, least: int) -> list[Source]:
    """Keep the subsets that have so many tasks with a row to predict, and always the last."""
    too_few = make_sampler(n_shots, 1, 0).too_few
    return [*(each for each in subsets[:-1] if np.sum(each.sizes > too_few) >= least), subsets[-1]]


def _in_stages(learner: Any, subsets: list[Source], params: dict[str, Any]) -> list[Certificate]:
    """Return the certificates of refits on each subset large enough, and always on the last."""
    learner = as_fitted(learner).set_params(**params)
    last, least = learner.fit(subsets[-1]).certificate_, learner.min_tasks + 1
    if last.share is not None:  # All bars must be about the same share.
        delta = delta_of_each(last.delta, last.share_won is not None)
        least = 2 * scored_tasks_needed(learner.set_params(share=last.share).share, delta)
    enough = _large_enough(subsets, learner.n_shots, least)[:-1]
    return [*(learner.fit(tasks).certificate_ for tasks in enough), last]


class CertificateDisplay(Display):
    """Certificates as stacks of their terms, one for each number of tasks.

    It shows how the bound tightens with more tasks. Each bar is valid on its own, but picking the
    lowest voids the guarantee.

    Parameters
    ----------
    certificates : list of Certificate
        Certificates with the same terms.
    """

    def __init__(self, certificates: Sequence[Certificate]):
        self.certificates = certificates

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        method: str = "betting",
        shares: Sequence[float] = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1),
        ax: Any = None,
        **params: Any,
    ) -> Self:
        """Certify on growing random subsets of the tasks, and draw.

        Parameters
        ----------
        estimator : fitted learner
            With ``method="stability"``, a clone is fitted on each subset. A
            :class:`~sklearn_meta.CertifiedLearner` that is given its own tasks is refitted too, on
            each subset that is large enough.
        X : list of (X, y), or long table
            Unseen tasks, or in those two cases the past ones.
        y, groups : array-like of shape (n_samples,), default=None
            A long table's targets, and its task ids unless the learner names their column.
        method : str, default="betting"
            ``"stability"``, or a method of :func:`~sklearn_meta.certify`.
        shares : list of float in (0, 1], default=(1/16, 1/8, 1/4, 1/2, 1)
            The shares of the tasks to use.
        ax : matplotlib Axes, default=None
            Where to draw.
        **params : dict
            Passed to :func:`~sklearn_meta.certify` or :func:`~sklearn_meta.certify_by_stability`,
            or set on the clone of a ``CertifiedLearner``.

        Returns
        -------
        CertificateDisplay
            The drawn display.
        """
        if not (len(shares) and min(shares) > 0 and max(shares) <= 1):
            raise ValueError(f"shares must be numbers in (0, 1], got {shares!r}.")
        if method == "stability":
            estimator = stable_learner(estimator)
        learner, source = read_for(estimator, X, y, groups)
        subsets = _subsets(source, shares)
        if method == "stability":
            certificates = [
                certify_by_stability(clone(learner).fit(t), t, **params) for t in subsets
            ]
        elif method == "betting" and _is_staged_on(learner, source):
            certificates = _in_stages(learner, subsets, params)
        else:
            if share := params.get("share"):
                delta = delta_of_each(params.get("delta", 0.05), params.get("baseline") is not None)
                least = scored_tasks_needed(share, delta)
                subsets = _large_enough(subsets, params.get("n_shots", 5), least)
            certificates = [certify(learner, tasks, method=method, **params) for tasks in subsets]
        return cls(certificates).plot(ax)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        first, places = self.certificates[0], np.arange(len(self.certificates))
        # A paired certificate has a negative term, so stacked bars would overlap: draw them apart.
        width = 0.7 if all(min(c.terms.values()) >= 0 for c in self.certificates) else 0.35
        level = np.zeros(len(places))
        for index, name in enumerate(first.terms):
            heights = np.array([certificate.terms[name] for certificate in self.certificates])
            shift = 0 if width == 0.7 else (index - 0.5) * width
            bars = styled({"width": width, "label": name}, style, "bar")
            ax.bar(places + shift, heights, bottom=level, **bars)
            level += heights
        ax.hlines(level, places - 0.35, places + 0.35, color="black", label="bound")
        for place, bound in enumerate(certificate.bound for certificate in self.certificates):
            label, top = f"{rounded_up(bound):.4g}", (place, max(bound, 0))
            ax.annotate(label, top, (0, 3), textcoords="offset points", ha="center")
        ax.set_xticks(places, [str(certificate.n_tasks) for certificate in self.certificates])
        loss = Loss(first.loss, first.tolerance)
        quantity = loss.of_mean()
        if first.share is not None:
            quantity = f"{loss.of_error()} of {percent(first.share)} of tasks"
        if "observed difference" in first.terms:
            quantity += ", less the baseline's"
        ax.set(
            xlabel="Tasks",
            ylabel=quantity[0].upper() + quantity[1:],
            title=f"{first.method}, delta = {first.delta:g}",
        )
        ax.use_sticky_edges = width == 0.7
        ax.margins(y=0.25)
        ax.legend(loc="upper right")
