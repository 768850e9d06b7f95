"""CP-Regression that chooses its own settings on held-out tasks."""

import time
from collections.abc import Iterable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import MetaEstimatorMixin
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.parallel import delayed

from sklearn_meta._chorus.distil import distil, make_chorus
from sklearn_meta._chorus.episodes import grid_losses
from sklearn_meta._chorus.row_wise import require_row_wise
from sklearn_meta._chorus.space import Settings, fit_space
from sklearn_meta._core import checks
from sklearn_meta._core.draws import Protocol
from sklearn_meta._core.parallel import in_rounds
from sklearn_meta._core.seen import Seen, refuse_copies
from sklearn_meta._core.shards import LocalShards
from sklearn_meta._core.sources import Source
from sklearn_meta._core.typing import Array
from sklearn_meta._estimators.meta_ridge import MetaRidge, PrototypeLearner
from sklearn_meta._estimators.progress import progress, with_callbacks
from sklearn_meta._estimators.state import updating

_MUS = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99)
_LAMS = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_PROTOTYPE_LAMS = (0.01, 0.1, 1.0)


def split_tasks(cv: Any, n_tasks: int) -> list[tuple[Array, Array]]:
    """Apply a splitter to the tasks themselves, as ``GridSearchCV`` does to a list of them."""
    splitter, positions = check_cv(cv), np.arange(n_tasks)
    wants_groups = get_routing_for_object(splitter).consumes("split", ["groups"])
    try:
        folds = list(splitter.split(positions[:, None], None, positions if wants_groups else None))
    except ValueError as error:
        raise ValueError(f"cv={cv!r} cannot split {n_tasks} task(s): {error}") from None
    for train, test in folds:
        if not np.isin(np.r_[train, test], positions).all() or np.isin(test, train).any():
            raise ValueError(
                f"cv must give disjoint positions of tasks, from 0 to {n_tasks - 1}, but a split "
                "overlaps or goes beyond that. Split tasks, not rows."
            )
    return [(np.asarray(train), np.asarray(test)) for train, test in folds]


def _grid(values: Any, name: str, check: Any) -> list[float]:
    if np.ndim(values) != 1 or len(values) == 0:
        raise ValueError(f"{name} must be a non-empty list of numbers, got {values!r}.")
    return [check(value) for value in values]


def _score_fold(
    train: Source,
    test: Source,
    settings: Settings,
    grid: dict[str, list[float]],
    protocol: Protocol,
    scoring: Any,
    template: MetaRidge,
) -> tuple[Array, float, float]:
    """Return scores in the order of ``ParameterGrid``, and the times to fit and to score."""
    start = time.perf_counter()
    shards = LocalShards(train)
    space, hashes = fit_space(shards, settings)
    fitted = [distil(shards, space, settings, lam) for lam in grid["prototype_lam"]]
    fit_time = time.perf_counter() - start

    mus, lams = np.array(grid["mu"]), np.array(grid["lam"])
    scores = np.empty((len(lams), len(mus), len(fitted)))
    if scoring is None or (hasattr(scoring, "score_losses") and scoring.loss == "squared"):
        held = test.take()
        if hasattr(scoring, "certify"):
            test.require_independent()
            require_row_wise(make_chorus(space, fitted[0], 0, 1), held.X)
            if not scoring.assume_unseen:
                seen = Seen.of(train, hashes)
                seen.refuse_overlap(held, None)
                refuse_copies(held, seen)
        draws = protocol.draw(held)
        for k, prototypes in enumerate(fitted):
            losses = grid_losses(make_chorus(space, prototypes, 0, 1), draws, mus, lams)
            if scoring is None:
                scores[..., k] = -losses.mean(axis=-1).T
            else:
                of_losses = partial(scoring.score_losses, target_range=settings.target_range)
                scores[..., k] = np.apply_along_axis(of_losses, -1, losses).T
    else:
        seen, tasks = Seen.of(train, hashes), list(test.take())
        for i, j, k in np.ndindex(scores.shape):
            chosen = {"lam": lams[i], "mu": mus[j], "prototype_lam": grid["prototype_lam"][k]}
            learner = MetaRidge(**template.get_params(deep=False) | chosen)
            learner._keep(space, fitted[k], seen, train.template, settings, **chosen)
            scores[i, j, k] = scoring(learner, tasks)
    return scores.ravel(), fit_time, time.perf_counter() - start - fit_time


def _results(candidates: list[dict[str, float]], folds: Iterable[Any]) -> dict[str, Any]:
    scores, fit_times, score_times = map(np.array, zip(*folds, strict=True))
    if not np.isfinite(scores).all():
        raise ValueError(
            f"Every score must be finite, but {np.sum(~np.isfinite(scores))} of {scores.size} are "
            "NaN or infinite. Check the scorer."
        )
    results: dict[str, Any] = {}
    for name, times in [("fit", fit_times), ("score", score_times)]:
        each = times / len(candidates)
        results[f"mean_{name}_time"] = np.full(len(candidates), each.mean())
        results[f"std_{name}_time"] = np.full(len(candidates), each.std())
    for name in candidates[0]:
        results[f"param_{name}"] = np.ma.array([params[name] for params in candidates], mask=False)
    results["params"] = candidates
    results |= {f"split{i}_test_score": fold for i, fold in enumerate(scores)}
    results["mean_test_score"], results["std_test_score"] = scores.mean(axis=0), scores.std(axis=0)
    results["rank_test_score"] = rankdata(-scores.mean(axis=0), method="min").astype(np.int32)
    return results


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
    n_components, preprocessor, task : see :class:`MetaRidge`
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
    n_features_in_, feature_names_in_ : see :class:`MetaRidge`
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
        task: str | int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
    ):
        self.mus = mus
        self.lams = lams
        self.prototype_lams = prototype_lams
        self.n_shots = n_shots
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
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _protocol(self, seed: int) -> Protocol:
        if not (self.scoring is None or callable(self.scoring)):
            raise TypeError(
                "scoring must be None or a callable scoring(learner, tasks), such as those in "
                f"sklearn_meta.metrics, got {self.scoring!r}."
            )
        protocol = Protocol.checked(self.n_shots, self.n_draws, seed)
        protocol = getattr(self.scoring, "protocol", protocol)
        if protocol.n_shots == 0:
            raise ValueError("n_shots must be at least 1 to choose mu and lam, got 0.")
        return protocol

    @with_callbacks
    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Choose the settings, then learn the chorus from all tasks.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks of any sizes. A table is an array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.

        Returns
        -------
        self
            The fitted learner.
        """
        settings = self._checked_settings()
        protocol = self._protocol(settings.seed)
        grid = {
            name: _grid(getattr(self, f"{name}s"), f"{name}s", check)
            for name, check in [
                ("lam", partial(checks.check_positive, name="lam")),
                ("mu", checks.check_mu),
                ("prototype_lam", partial(checks.check_positive, name="prototype_lam")),
            ]
        }
        source = self._read_past(X, y, groups)
        folds = split_tasks(self.cv, len(source))
        # A fold with no row to predict is skipped. If all are so, drawing from one says why.
        usable = source.sizes > (protocol.n_shots or 1)
        folds = [(train, test) for train, test in folds if usable[test].any()] or folds
        shared = MetaRidge().get_params().keys() - grid.keys()
        template = MetaRidge(**{name: getattr(self, name) for name in shared})
        score = delayed(_score_fold)
        with progress(self) as track:
            calls = (
                score(*map(source.subset, fold), settings, grid, protocol, self.scoring, template)
                for fold in folds
            )
            scored = track(in_rounds(calls, self.n_jobs), "folds", len(folds))
            results = _results(list(ParameterGrid(grid)), scored)
            index = int(results["rank_test_score"].argmin())
            best = results["params"][index]
            with updating(self) as draft:
                draft._learn(LocalShards(source, self.n_jobs, track), source, settings, **best)
                draft._was_selected = True
                draft.cv_results_, draft.n_splits_ = results, len(folds)
                draft.best_index_, draft.best_params_ = index, dict(best)
                draft.best_score_ = float(results["mean_test_score"][index])
                draft.mu_, draft.lam_ = best["mu"], best["lam"]
                draft.prototype_lam_ = best["prototype_lam"]
        return self
