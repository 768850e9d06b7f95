"""Check a prior on episodes of held-out tasks, and take the blend, width and level from them."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.episodes import Episodes
from sklearn_meta._learning.evidence.explanation import Check
from sklearn_meta._learning.evidence.robustness import with_rare_scales
from sklearn_meta._learning.evidence.sites import row_marginals
from sklearn_meta._linalg.blend import blend
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Component, HeavyTail, Recalibration
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.typing import Array

# Episodes have none of a task's rows, few or many.
_FEW, _MANY = 5, 25
# In the blend, the episodes with few rows and with many have these weights.
_EPISODE_WEIGHTS = np.array([3, 1])
# The plain model leads as if it had been best on this many rows.
_PLAIN_ROWS = 3
# Totals that are 3% off cost as much as 2% more squared error.
_BIAS_COST = 20
# The single Gaussian is a fallback for a biased mixture, so its squared error counts 10% higher.
_SINGLE_COST = 0.1
# A candidate with less weight is not worth its decomposition.
_LEAST_WEIGHT = 0.02
# Many rows can overrule the blend, by this much log evidence.
_LEEWAY = 30.0
# The coverage that is checked, and that interval's half-width in standard deviations.
_COVERAGE, _HALF_WIDTH = 0.9, ndtri(0.95)
# The measured width is raised by this many of its standard errors.
_CAUTION = 1.5


def _shares(episodes: list[Episodes], tasks: Tasks) -> Array:
    """Weigh the plain model, the single Gaussian and its mixture, by their errors and biases."""
    height = max(float(np.average(tasks.y, weights=tasks.weights) - tasks.y.min()), TINY**0.5)
    costs, weights = np.diag([0, _SINGLE_COST, 0]), _EPISODE_WEIGHTS[: len(episodes)]
    for each, weight in zip(episodes, weights / weights.sum(), strict=True):
        errors = each.error_products()
        errors /= max(np.diag(errors).mean(), TINY)
        parts = np.einsum("er,erc->ec", each.weights, each.means - each.linear[..., :1]) / height
        # The level corrects a bias only as well as it was measured, so two standard errors count.
        biases, spread = parts.sum(axis=0), parts - parts.mean(axis=0)
        costs += weight * (errors + _BIAS_COST * (np.outer(biases, biases) + 4 * spread.T @ spread))
    # Variances are fitted to all folds, which flatters the flexible model if columns are many.
    pull = _PLAIN_ROWS / len(tasks.y) + (tasks.X.shape[1] / len(tasks.y)) ** 2
    shares = blend(costs, np.eye(len(costs))[0], pull)
    return shares * (shares > _LEAST_WEIGHT) / shares[shares > _LEAST_WEIGHT].sum()


def _width(episodes: Episodes, shares: Array, n_rows: int) -> float:
    """Return the factor that makes intervals cover as they claim, if they do not."""
    mean, std = episodes.moments(shares)
    scores, weights = np.ravel(np.abs(episodes.y - mean) / std), episodes.weights.ravel()
    found = np.quantile(scores, _COVERAGE, method="inverted_cdf", weights=weights)
    return max(float(found / _HALF_WIDTH * (1 + _CAUTION / n_rows**0.5)), 1)


def _level(
    episodes: Episodes, shares: Array, width: float, scaling: Scaling, smearing: float
) -> float:
    """Return the shift that makes predictions add up to the targets.

    The linear predictions stand in for the targets, as they have much less noise. Under a log link
    they are multiplied by ``smearing``, which gives them the targets' total.
    """
    (mean, std), linear = episodes.moments(shares), np.moveaxis(episodes.linear, -1, 0)
    if scaling.likelihood.link_name is None:
        # The sum is shrunk toward zero, as far as the episodes' variation explains it.
        parts = np.sum(episodes.weights * (linear[0] - mean), axis=1) * bool(episodes.n_shots)
        return float(parts.sum() ** 3 / (parts.sum() ** 2 + len(parts) * parts.var() + TINY))
    wanted = scaling.unscaled(episodes)
    if episodes.n_shots:
        wanted = smearing * expected_targets(scaling, episodes, *linear)
    predicted = expected_targets(scaling, episodes, mean, width * std)
    return float(np.log(episodes.average(wanted) / episodes.average(predicted))) / scaling.y_scale


def _measured(episodes: Episodes, shares: Array, scaling: Scaling) -> Check:
    (mean, std), observed = episodes.moments(shares), scaling.unscaled(episodes)
    predicted = expected_targets(scaling, episodes, mean, std)
    plain = expected_targets(scaling, episodes, *episodes.moments(np.eye(len(shares))[0]))
    error, of_plain = (
        float(episodes.average((each - observed) ** 2)) ** 0.5 for each in (predicted, plain)
    )
    coverage = float(episodes.average(np.abs(episodes.y - mean) <= _HALF_WIDTH * std))
    own, total = float(episodes.average(predicted)), float(episodes.average(observed))
    totals = own / total if observed.min() >= 0 < total else None
    return Check(episodes.n_shots, error, of_plain, float(shares[0]), coverage, totals)


def expected_targets(scaling: Scaling, rows: Episodes | Rows, mean: Array, std: Array) -> Array:
    """Return the expected targets, in the user's units."""
    center, std = scaling.y_center + scaling.y_scale * mean, scaling.y_scale * std
    if scaling.truncation is not None:
        center, share = scaling.truncation(center, std)
        std = share * std
    return scaling.likelihood.given(rows.inputs).mean(center, std)


def _smearing(scaling: Scaling, design: Design, single: Component) -> float:
    """Return the total of all targets, over that of one Gaussian's fit to them."""
    if scaling.likelihood.link_name is None:
        return 1.0
    tasks, noise = design.tasks, np.average(single.noises, weights=single.weights)
    known = replace(design, precisions=np.full(len(tasks.y), 1 / noise))
    mean, variance = row_marginals(known, single.mean, single.factor)
    fitted = expected_targets(scaling, tasks, mean, np.sqrt(variance + noise))
    return float(tasks.counts @ scaling.unscaled(tasks) / (tasks.counts @ fitted))


def _weighted(components: tuple[Component, ...], shares: Array) -> tuple[Component, ...]:
    """Give the candidates, which have equal weights, these shares; drop those with none."""
    factors = len(shares) * shares[np.minimum(np.arange(len(components)), len(shares) - 1)]
    pairs = zip(components, factors, strict=True)
    return tuple(replace(each, weights=factor * each.weights) for each, factor in pairs if factor)


def _without_mixture(components: tuple[Component, ...], shares: Array) -> tuple[Component, ...]:
    """Let the single Gaussian stand in for its mixture, in a smaller and quicker prior."""
    plain, single = _weighted(components[:2], np.full(2, 3 / 4))
    single = replace(single, is_linear=bool(shares[1] > shares[2]))
    return _weighted((plain, single), np.array([shares[0], shares[1:].sum()]))


def unchecked(model: Model, design: Design) -> Model:
    """With too few tasks for folds, give the fit to the past rows their total."""
    best = max(model.prior.components, key=lambda each: each.weights.sum())
    level = np.log(_smearing(model.scaling, design, best)) / model.scaling.y_scale
    recalibration = Recalibration(np.array([0, np.inf]), np.full(2, level), np.ones(2))
    return replace(model, prior=replace(model.prior, leeway=_LEEWAY, recalibration=recalibration))


def checked(
    model: Model, search: PriorFit, design: Design, folds: Folds, rng: np.random.Generator
) -> tuple[Model, PriorFit, tuple[Check, ...]]:
    """Blend the candidates and recalibrate them; also return what the episodes showed."""
    prior, scaling, tasks, seed = model.prior, model.scaling, design.tasks, rng.integers(2**31)
    typical = int(np.sort(tasks.per_row(tasks.sizes))[len(tasks.y) // 2])
    counts = sorted({min(count, typical - 1) for count in (0, _FEW, _MANY)})

    def run(n_shots: int, tail: HeavyTail | None = None) -> Episodes:
        # Outliers and a rare heavy tail would cost much time, and change little.
        quick = replace(prior, outliers=None, heavy_tail=tail)
        priors = [replace(quick, components=each) for each in search.held_out]
        return Episodes.of(priors, design, folds, n_shots, np.random.default_rng(seed))

    few, tail = run(min(_FEW, counts[-1])), None
    # The evidence favours free scales wherever noise is uneven, even if they predict worse.
    if prior.heavy_tail and (rare := with_rare_scales(prior.heavy_tail)):
        other = run(few.n_shots, prior.heavy_tail)
        if np.diag(other.error_products()).min() < np.diag(few.error_products()).min():
            few, tail = other, prior.heavy_tail
        prior = replace(prior, heavy_tail=tail or rare)
    episodes = [few if count == few.n_shots else run(count, tail) for count in counts]

    shares = _shares(episodes[1:] or episodes, tasks)
    smearing = _smearing(scaling, design, prior.components[1])
    widths = [_width(each, shares, len(tasks.y)) for each in episodes]
    levels = [
        _level(e, shares, w, scaling, smearing) for e, w in zip(episodes, widths, strict=True)
    ]
    # Many rows outweigh any bias of the prior, but not one in the step back from a link's scale.
    last = levels[-1] * (scaling.likelihood.link_name is not None)
    table = [*counts, np.inf], [*levels, last], [*widths, widths[-1]]
    components = _weighted(prior.components, shares)
    recalibration = Recalibration(*map(np.array, table))
    prior = replace(prior, components=components, leeway=_LEEWAY, recalibration=recalibration)
    held_out = tuple(_without_mixture(each, shares) for each in search.held_out)
    checks = tuple(_measured(each, shares, scaling) for each in episodes)
    return replace(model, prior=prior), replace(search, held_out=held_out), checks
