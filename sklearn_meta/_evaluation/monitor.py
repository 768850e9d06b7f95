"""Watch whether live tasks still keep to a certificate."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.hashes import fingerprints, random_order, task_hashes
from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._episodes.conditions import timed_for, unseen_tasks
from sklearn_meta._episodes.losses import episode_losses, range_of
from sklearn_meta._episodes.nesting import setting_of
from sklearn_meta._episodes.record import classes_of
from sklearn_meta._episodes.samplers import make_sampler
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._estimators.table import TableEstimator
from sklearn_meta._evaluation.wrappers import is_learner, unwrap
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._utils.checks import check_probability, seed_from
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn
from sklearn_meta.bounds._certificate import Certificate
from sklearn_meta.bounds._losses import Loss
from sklearn_meta.bounds._monitoring import Evidence
from sklearn_meta.exceptions import EvaluationWarning

# An error that ties with the bound may differ from it by rounding.
_ROUNDING = 1e-9


def _checked_certificate(certified: Any, given: Any) -> Certificate:
    certificate = getattr(certified, "certificate_", None) if given is None else given
    if not (isinstance(certificate, Certificate) and is_learner(unwrap(certified))):
        raise TypeError(
            f"Expected a fitted CertifiedLearner or SieveSearchCV, got {certified!r}. For another "
            "learner, pass the result of certify as certificate=."
        )
    if certificate.support is None:
        raise ValueError(
            "Expected a bound on the mean loss of held-out tasks, or on a share of them, got one "
            f"by method={certificate.method!r}, on a difference, or from an earlier release. Use "
            "CertifiedLearner, or certify with its default method."
        )
    return certificate


class CertificateMonitor(Versioned):
    """Sound an alarm when live tasks have more error than a certificate allows.

    A certificate assumes that new tasks come from the population of the past ones. The monitor
    scores each new task as the certificate did, and bets against its claim. While the claim holds,
    the alarm ever sounds with probability at most ``delta``, however long you watch. Silence
    proves nothing.

    Parameters
    ----------
    certified : fitted CertifiedLearner or SieveSearchCV
        It is watched as it stands now. With ``certificate``, it can be any fitted learner. A table
        estimator stands for its ``meta_``.
    certificate : Certificate, default=None
        What :func:`certify` gave for that learner. ``None`` means its ``certificate_``.
    delta : float in (0, 1), default=0.05
        The probability of a false alarm, beside the certificate's own of being false.
    assume_unseen : bool, default=False
        Skip the check that the learner and the monitor have not seen a task before.
    random_state : int, default=0
        Seeds the draws of labelled rows, and the order of the tasks within one update.

    Examples
    --------
    >>> from sklearn_meta import CertificateMonitor, CertifiedLearner, MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> tasks = make_linear_environment().sample(160)
    >>> monitor = CertificateMonitor(CertifiedLearner(MetaRidge()).fit(tasks[:100]))
    >>> monitor.update(tasks[100:130]).alarm_
    False
    >>> monitor.update([(X, 3 * y) for X, y in tasks[130:]]).alarm_
    True
    """

    def __init__(
        self,
        certified: Any,
        *,
        certificate: Certificate | None = None,
        delta: float = 0.05,
        assume_unseen: bool = False,
        random_state: Any = 0,
    ):
        if isinstance(certified, TableEstimator):
            check_is_fitted(certified)
            certified = certified.meta_
        self._certificate = _checked_certificate(certified, certificate)
        self._learner, self._assumes_unseen = snapshot(unwrap(certified)), assume_unseen
        self._delta, self._seed = check_probability(delta), seed_from(random_state)
        self._evidence, self._seen = Evidence(), Seen(np.empty((0, 2), np.uint64))

    @property
    def evidence_(self) -> float:
        """The present evidence against the certificate. It starts at 1, and can rise and fall."""
        return self._evidence.value

    @property
    def alarm_(self) -> bool:
        """Whether the evidence has ever reached ``1 / delta``."""
        return self._evidence.highest >= 1 / self._delta

    @property
    def n_tasks_(self) -> int:
        """The number of tasks that have been scored."""
        return self._evidence.count

    def __repr__(self) -> str:
        state = f"n_tasks_={self.n_tasks_}, evidence_={self.evidence_:.3g}, alarm_={self.alarm_}"
        return f"{type(self).__name__}({state})"

    @single_threaded
    def update(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Score more tasks.

        Give each task once, when its rows are complete, and do not choose which or when by their
        errors. A target outside the certified ``target_range`` sounds the alarm at once.

        Parameters
        ----------
        X : list of (X, y), or long table
            New tasks. Those with no row left to predict are skipped with a warning.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless the learner's ``task`` names their column.

        Returns
        -------
        self
            The updated monitor.
        """
        source = read_tasks(X, y, groups, setting_of(self._learner, "task"))
        with updating(self) as draft, expecting_unseen_values():
            draft._add(timed_for(draft._learner, source))
        return self

    def _add(self, source: Source) -> None:
        learner, claim = self._learner, self._certificate
        loss = Loss(claim.loss, claim.tolerance)
        seed = np.random.default_rng([self._seed, self.n_tasks_])
        sampler = make_sampler(claim.n_shots, 1, seed, claim.support, claim.per_class)
        tasks = unseen_tasks([learner], source, loss.is_of_labels, self._assumes_unseen)
        if not (usable := sampler.usable(tasks)).all():
            warn(
                f"The certificate covers {sampler.covered}, so {np.sum(~usable)} of these "
                f"{len(tasks)} were skipped. Give them again when they have enough rows.",
                EvaluationWarning,
            )
        if not len(kept := np.flatnonzero(usable)):
            return
        tasks, ids = tasks.take(kept), source.subset(kept).ids
        if self.n_tasks_ and not self._assumes_unseen:
            self._seen.refuse_repeats(tasks, ids)
        classes, limits = classes_of(learner), None if loss.is_of_labels else range_of(learner)
        if limits and classes is None and (np.clip(tasks.y, *limits) != tasks.y).any():
            ratios: Array = np.full(len(tasks), np.inf)
        else:
            (losses,) = episode_losses(learner, sampler.draw(tasks), loss, limits, classes)
            ratios = losses / claim.bound if claim.share is None else self._by_share(losses, loss)
        # A table may be sorted by something that goes with the loss.
        order = random_order(task_hashes(tasks), seed_from(seed))
        self._evidence = self._evidence.after(ratios[order])
        self._seen = self._seen.joined(Seen(fingerprints(tasks), () if ids is None else (ids,)))

    def _by_share(self, losses: Array, loss: Loss) -> Array:
        claim = self._certificate
        assert claim.share is not None
        return (loss.error(losses) > claim.bound * (1 + _ROUNDING)) / (1 - claim.share)
