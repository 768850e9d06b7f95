"""CP-Regression that chooses its own settings on held-out tasks."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import MetaEstimatorMixin
from sklearn.model_selection import ParameterGrid
from sklearn.utils.parallel import delayed

from sklearn_meta._episodes.copies import without_copies
from sklearn_meta._episodes.record import Record, mark_selected
from sklearn_meta._episodes.samplers import Sampler, make_sampler
from sklearn_meta._episodes.search import LossScorer, score_fold, search_results
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._episodes.splitting import split_tasks
from sklearn_meta._estimators.meta_ridge import MetaRidge, PrototypeLearner
from sklearn_meta._learning.prototypes.fit import PrototypeFit
from sklearn_meta._shards.local import LocalShards
from sklearn_meta._utils import checks
from sklearn_meta._utils.parallel import in_rounds
from sklearn_meta._utils.progress import progress, with_callbacks
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import ColumnKeys, Table

_MUS = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99)
_LAMS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_PROTOTYPE_LAMS = (0.01, 0.1, 1.0)


def _grid(values: Any, name: str, check: Any) -> list[float]:
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError(f"{name} must be a non-empty list of numbers, got {values!r}.")
    return [check(value) for value in values]


def _candidate(
    params: dict[str, Any], fit: PrototypeFit, seen: Seen, template: Table, mu: float, lam: float
) -> MetaRidge:
    learner = MetaRidge(**params, mu=mu, lam=lam, prototype_lam=fit.lam)
    learner._keep(fit, Record(seen), template, mu, lam)
    return learner


class MetaRidgeCV(MetaEstimatorMixin, PrototypeLearner):
    """:class:`MetaRidge` with ``mu``, ``lam`` and ``prototype_lam`` chosen on held-out tasks.

    It gives the scores and the winner of ``GridSearchCV`` on a list of the same tasks, but shares
    one decomposition among all values of ``lam``, and then refits on all tasks.

    Parameters
    ----------
    mus : list of float, default=(0, 0.25, 0.5, 0.75, 0.9, 0.99)
        Values of ``mu`` to try.
    lams : list of float, default=(1e-4, 3e-4, ..., 3, 10)
        Values of ``lam`` to try.
    prototype_lams : list of float, default=(0.01, 0.1, 1)
        Values of ``prototype_lam`` to try.
    n_shots : int or None, default=5
        The labelled rows that a new task will have. ``None`` means leave-one-out.
    support : {"auto", "first", "random"}, default="auto"
        Whether the labelled rows are a task's earliest, or random ones. ``"auto"`` means
        ``"first"`` if the learner has ``time``.
    n_draws : int, default=5
        Random draws of those rows from each held-out task.
    cv : int, splitter or iterable, default=3
        Splits tasks, never rows. An integer means ``KFold`` over the tasks in the order of their
        list, or in ascending order of id; :class:`~sklearn_meta.model_selection.TaskKFold`
        shuffles them, which a bound scorer's scores need in order to be bounds.
    scoring : callable, default=None
        ``scoring(learner, tasks)``. ``None`` is minus the mean squared error. A scorer from
        :mod:`sklearn_meta.metrics` brings its own ``n_shots``, ``n_draws`` and seed.
    kernel, kernel_params, primer, scaling, kappa, target_range : see :class:`MetaRidge`
        As there.
    n_components, preprocessor, task, time : see :class:`MetaRidge`
        As there.
    n_jobs : int, default=None
        Workers, through joblib. It changes no result.
    random_state : int, default=None
        Seeds the draws, and what it seeds in :class:`MetaRidge`. ``None`` means 0.

    Attributes
    ----------
    chorus_ : Chorus
        What was learned from all tasks with the best settings.
    mu_, lam_, prototype_lam_ : float
        The best settings; the first such in ``cv_results_`` if several tie.
    best_params_ : dict
        The same, by name.
    best_score_ : float
        Their mean score over the folds. It certifies nothing about the refit.
    best_index_ : int
        Their place in ``cv_results_``.
    cv_results_ : dict
        As in ``GridSearchCV``. Times are shared out evenly among the candidates.
    n_splits_ : int
        The number of folds, less any whose tasks are all too small to score.
    kernel_, n_components_, n_features_in_, feature_names_in_ : see :class:`MetaRidge`
        As there.

    Examples
    --------
    >>> from sklearn_meta import MetaRidgeCV
    >>> from sklearn_meta.datasets import make_low_rank_environment
    >>> MetaRidgeCV().fit(make_low_rank_environment().sample(90)).mu_
    0.99
    """

    def __init__(
        self,
        *,
        mus: Any = _MUS,
        lams: Any = _LAMS,
        prototype_lams: Any = _PROTOTYPE_LAMS,
        n_shots: int | None = 5,
        support: str = "auto",
        n_draws: int = 5,
        cv: Any = 3,
        scoring: Any = None,
        kernel: Any = "linear",
        kernel_params: dict[str, Any] | None = None,
        primer: Any = None,
        scaling: str = "auto",
        kappa: float | None = None,
        target_range: tuple[float, float] | None = None,
        n_components: int | str | None = "auto",
        preprocessor: Any = None,
        task: ColumnKeys | None = None,
        time: str | int | None = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ):
        self.mus = mus
        self.lams = lams
        self.prototype_lams = prototype_lams
        self.n_shots = n_shots
        self.support = support
        self.n_draws = n_draws
        self.cv = cv
        self.scoring = scoring
        self.kernel = kernel
        self.kernel_params = kernel_params
        self.primer = primer
        self.scaling = scaling
        self.kappa = kappa
        self.target_range = target_range
        self.n_components = n_components
        self.preprocessor = preprocessor
        self.task = task
        self.time = time
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _checked_scoring(self, seed: int) -> tuple[Any, Sampler]:
        if not (self.scoring is None or callable(self.scoring)):
            raise TypeError(
                "scoring must be None or a callable scoring(learner, tasks), such as those in "
                f"sklearn_meta.metrics, got {self.scoring!r}. For one of scikit-learn's, pass "
                "make_few_shot_scorer(scoring=...)."
            )
        default = LossScorer(sampler=make_sampler(self.n_shots, self.n_draws, seed))
        scoring = default if self.scoring is None else self.scoring
        if isinstance(scoring, LossScorer):
            scoring = replace(scoring, sampler=scoring.sampler.asking(self.support))
        elif self.support != "auto":
            raise ValueError(
                f"support={self.support!r} cannot reach scoring={scoring!r}, which draws its own "
                "rows. Leave one of them unset."
            )
        sampler = (scoring if isinstance(scoring, LossScorer) else default).sampler
        if sampler.n_shots == 0:
            raise ValueError("n_shots must be at least 1 to choose mu and lam, got 0.")
        return scoring, sampler

    @with_callbacks
    @single_threaded
    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Choose the settings, then learn the chorus from all tasks.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks of any sizes. A table is an array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times, but a row is never both labelled and
            predicted. For a list, one array for each task.

        Returns
        -------
        self
            The fitted learner.
        """
        settings = self._checked_settings()
        scoring, sampler = self._checked_scoring(settings.seed)
        grid = {
            name: _grid(getattr(self, f"{name}s"), f"{name}s", check)
            for name, check in [
                ("lam", partial(checks.check_positive, name="lam")),
                ("mu", checks.check_mu),
                ("prototype_lam", partial(checks.check_positive, name="prototype_lam")),
            ]
        }
        past = self._with_readings(self._read_shards(X, y, groups, sample_weight)).collect("")
        source = past.timed(self.time)
        folds = split_tasks(self.cv, source)
        # Skip folds with no row to predict. If none has any, keep them, so that the sampler raises.
        usable = without_copies(source.take()).sizes > sampler.too_few
        folds = [(train, test) for train, test in folds if usable[test].any()] or folds
        shared = MetaRidge().get_params().keys() - grid.keys()
        candidate = partial(_candidate, {name: getattr(self, name) for name in shared})
        score = delayed(score_fold)
        with progress(self) as track:
            calls = (
                score(*map(source.subset, fold), settings, grid, scoring, candidate)
                for fold in folds
            )
            scored = track(in_rounds(calls, self.n_jobs), "folds", len(folds))
            results = search_results(list(ParameterGrid(grid)), scored)
            index = int(results["rank_test_score"].argmin())
            best = results["params"][index]
            with updating(self) as draft:
                shards = LocalShards.of(source.repeated(), self.n_jobs).gathered(track)
                draft._learn(shards, past, settings, **best)
                mark_selected(draft, None)
                draft.cv_results_, draft.n_splits_ = results, len(folds)
                draft.best_index_, draft.best_params_ = index, dict(best)
                draft.best_score_ = float(results["mean_test_score"][index])
                draft.mu_, draft.lam_ = best["mu"], best["lam"]
                draft.prototype_lam_ = best["prototype_lam"]
        return self
