"""Check a prior on episodes of held-out tasks, and take the blend, width and level from them."""

import os
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.robustness import with_rare_scales
from sklearn_meta._learning.evidence.sites import row_marginals
from sklearn_meta._linalg.blend import blend
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import Component, HeavyTail, MixturePrior, Recalibration
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.typing import Array

E = lambda k, v: float(os.environ.get(k, v))

# Episodes have none of a task's rows, few or many. Each kind has at most this many episodes, and
# this many labelled rows in all.
_FEW, _MANY = 5, 40
_N_EPISODES, _LABELLED_ROWS, _N_ASKED = int(E("NE", 300)), int(E("NL", 1500)), int(E("NA", 10))
# The plain model leads as if it had been best on this many rows.
_PLAIN_ROWS = E("PR", 3)
# Totals that are 3% off cost as much as 2% more squared error.
_BIAS_COST = E("BC", 20)
_SINGLE_COST = E("SC", 0.03)
# A candidate with less weight is not worth its decomposition.
_LEAST_WEIGHT = 0.02
COVERAGE = 0.9


class Check(Frozen, tag="check"):
    """The results on held-out tasks after ``n_shots`` labelled rows, in the target's units.

    ``totals`` is predicted over observed, and ``coverage`` that of the model's own intervals, both
    before they were corrected.
    """

    n_shots: int
    error: float
    plain_error: float
    plain_weight: float
    coverage: float
    totals: float


@dataclass(frozen=True, eq=False)
class Episodes:
    """Held-out rows, shaped (episodes, rows), and on a last axis each candidate's predictions.

    ``linear`` stacks the mean and standard deviation of the single Gaussian alone. That is
    linear in the labels, so it has no bias, whatever their distribution.
    """

    n_shots: int
    y: Array
    weights: Array
    inputs: Array | None
    means: Array
    variances: Array
    linear: Array

    @classmethod
    def of(
        cls,
        priors: list[MixturePrior],
        batch: Batch,
        design: Design,
        folds: Folds,
        n_shots: int,
        rng: np.random.Generator,
    ) -> "Episodes":
        """Predict other rows of tasks from ``n_shots`` random ones, by out-of-fold ``priors``."""
        tasks, found = design.tasks, []
        large = np.flatnonzero(tasks.sizes > n_shots)
        count = min(_N_EPISODES, _LABELLED_ROWS // max(n_shots, 1), tasks.sizes[large].sum())
        chosen = np.resize(large, count)
        # Each episode takes consecutive rows, from a random place in its task's shuffled rows.
        shuffled = np.lexsort((rng.random(len(tasks.y)), tasks.task_of_row))
        sizes, first = tasks.sizes[chosen, None], tasks.offsets[chosen, None]
        asked = n_shots + np.arange(min(_N_ASKED, sizes.max() - n_shots))
        steps = np.append(np.arange(n_shots), asked)
        rows = shuffled[first + (rng.integers(sizes) + steps) % sizes]
        for fold, prior in enumerate(priors):
            if len(some := np.flatnonzero(folds.labels[chosen] == fold)):
                known, query = np.split(rows[some, None], [n_shots], axis=-1)
                found.append((some, *_by_candidate(prior, batch.at(known), batch.at(query))))
        order, *predictions = map(np.concatenate, zip(*found, strict=True))
        query = rows[order, n_shots:]
        weights = tasks.counts[query] * (asked < sizes[order])
        inputs = None if tasks.inputs is None else tasks.inputs[query]
        return cls(n_shots, tasks.y[query], weights / weights.sum(), inputs, *predictions)

    def least_error(self) -> float:
        """Return the mean squared error of the best candidate."""
        return float(np.tensordot(self.weights, (self.means - self.y[..., None]) ** 2).min())

    def products(self, height: float) -> Array:
        """Return the mean products of the candidates' errors, relative to their mean square.

        Added to them are those of their biases, relative to the targets' mean ``height``.
        """
        errors = self.means - self.y[..., None]
        products = np.einsum("er,eri,erj->ij", self.weights, errors, errors)
        biases = np.einsum("er,eri->i", self.weights, self.means - self.linear[..., :1]) / height
        return products / max(np.diag(products).mean(), TINY) + _BIAS_COST * np.outer(
            biases, biases
        )

    def moments(self, shares: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of a blend."""
        mean = self.means @ shares
        variance = (self.variances + (self.means - mean[..., None]) ** 2) @ shares
        return mean, np.sqrt(np.maximum(variance, TINY))

    def width(self, shares: Array, n_rows: int) -> float:
        """Return the factor that makes intervals cover as they claim, if they do not."""
        mean, std = self.moments(shares)
        scores, weights = np.ravel(np.abs(self.y - mean) / std), self.weights.ravel()
        found = np.quantile(scores, COVERAGE, method="inverted_cdf", weights=weights)
        # The quantile is an estimate, and its relative standard error is about 1 / sqrt(n_rows).
        return max(float(found / ndtri((1 + COVERAGE) / 2) * (1 + E("WL", 1.5) / n_rows**0.5)), 1)

    def observed(self, scaling: Scaling) -> Array:
        """Return the targets in the user's units."""
        own = scaling.likelihood.given(self.inputs)
        return own.restored(self.y, scaling.y_center, scaling.y_scale)

    def level(self, scaling: Scaling, shares: Array, width: float, smearing: float) -> float:
        """Return the shift that makes predictions add up to the targets.

        The linear predictions stand in for the targets, as they have much less noise. Under a log
        link they are multiplied by ``smearing``, which gives them the targets' total.
        """
        mean, std = self.moments(shares)
        if scaling.likelihood.link_name is None:
            parts = np.sum(self.weights * (self.linear[..., 0] - mean), axis=1)
            return _beyond_chance(parts) if self.n_shots else 0.0
        predicted, wanted = (
            _expected(scaling, self.inputs, mean, width * std),
            self.observed(scaling),
        )
        if self.n_shots:
            wanted = smearing * _expected(scaling, self.inputs, *np.moveaxis(self.linear, -1, 0))
        ratio = np.vdot(self.weights, wanted) / np.vdot(self.weights, predicted)
        return float(np.log(ratio)) / scaling.y_scale

    def check(self, scaling: Scaling, shares: Array) -> Check:
        """Measure a blend, and the plain model alone."""
        mean, std = self.moments(shares)
        predicted, observed = _expected(scaling, self.inputs, mean, std), self.observed(scaling)
        plain = _expected(scaling, self.inputs, *self.moments(np.eye(len(shares))[0]))
        is_covered = np.abs(self.y - mean) <= ndtri((1 + COVERAGE) / 2) * std
        squares = (predicted - observed) ** 2, (plain - observed) ** 2
        error, plain_error, coverage, own, total = (
            float(np.vdot(self.weights, each))
            for each in (*squares, is_covered, predicted, observed)
        )
        totals = own / total if observed.min() >= 0 < total else np.nan
        return Check(self.n_shots, error**0.5, plain_error**0.5, shares[0], coverage, totals)


def _expected(scaling: Scaling, inputs: Array | None, mean: Array, std: Array) -> Array:
    """Return the expected targets, in the user's units."""
    center, std = scaling.y_center + scaling.y_scale * mean, scaling.y_scale * std
    if scaling.truncation is not None:
        center, share = scaling.truncation(center, std)
        std = share * std
    return scaling.likelihood.given(inputs).mean(center, std)


def _smearing(scaling: Scaling, design: Design, single: Component) -> float:
    """Return the total of all targets, over that of the single Gaussian's fit to them."""
    if scaling.likelihood.link_name is None:
        return 1.0
    tasks, noise = design.tasks, np.average(single.noises, weights=single.weights)
    known = replace(design, precisions=np.full(len(tasks.y), 1 / noise))
    mean, variance = row_marginals(known, single.mean, single.factor)
    fitted = _expected(scaling, tasks.inputs, mean, np.sqrt(variance + noise))
    own = scaling.likelihood.given(tasks.inputs)
    return (
        tasks.counts
        @ own.restored(tasks.y, scaling.y_center, scaling.y_scale)
        / (tasks.counts @ fitted)
    )


def _beyond_chance(parts: Array) -> float:
    """Return a sum over episodes, shrunk toward zero as far as their variation explains it."""
    total = float(parts.sum())
    return total**3 / (total**2 + len(parts) * float(parts.var()) + TINY)


def _by_candidate(prior: MixturePrior, known: Batch, query: Batch) -> tuple[Array, ...]:
    """Return each candidate's means and variances, and the linear predictions."""
    shape, places = query.index.shape[::2], prior.candidates
    if not known.index.size:  # Episodes without rows share one posterior.
        known, query = known.at(known.index[:1]), query.at(query.index.reshape(1, 1, -1))
    latent, owners = condition(prior, known).predict(query), np.eye(places[-1] + 1)[places]
    # Any further members are the heavy tail's, which every candidate has.
    factors = np.ones((latent.means.shape[-1], owners.shape[1]))
    factors[: len(places)] = owners / (prior.by_member("weights") @ owners)
    center, variances = latent.mean()[..., None], latent.variances() + latent.noises
    gaps, single = latent.means - center, np.argmax(places == 1)
    means = latent.shares * gaps @ factors
    squares = latent.shares * (variances + gaps**2) @ factors
    linear = np.stack([latent.means[..., single], np.sqrt(variances[..., single])], axis=-1)
    return tuple(each.reshape(*shape, -1) for each in (center + means, squares - means**2, linear))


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
    return replace(model, prior=replace(model.prior, recalibration=recalibration))


def checked(
    model: Model, search: PriorFit, design: Design, folds: Folds, rng: np.random.Generator
) -> tuple[Model, PriorFit, tuple[Check, ...]]:
    """Blend the candidates and recalibrate them; also return what the episodes showed."""
    prior, tasks = model.prior, design.tasks
    assert isinstance(prior, MixturePrior)
    batch = Batch.of_values(replace(tasks, weights=None), np.hstack(design.parts), tasks.weights)
    typical = int(np.sort(tasks.per_row(tasks.sizes))[len(tasks.y) // 2])
    counts = sorted({min(count, max(typical - 1, 0)) for count in (0, _FEW, _MANY)})
    seed = rng.integers(2**31)

    def run(n_shots: int, tail: HeavyTail | None = None) -> Episodes:
        # Outliers and a rare heavy tail would cost much time, and change little.
        quick = replace(prior, outliers=None, heavy_tail=tail)
        priors = [replace(quick, components=each) for each in search.held_out]
        return Episodes.of(priors, batch, design, folds, n_shots, np.random.default_rng(seed))

    few, tail = run(min(_FEW, counts[-1])), None
    # The evidence favours free scales wherever noise is uneven, even if they predict worse.
    if prior.heavy_tail and (rare := with_rare_scales(prior.heavy_tail)):
        if (other := run(few.n_shots, prior.heavy_tail)).least_error() < few.least_error():
            few, tail = other, prior.heavy_tail
        prior = replace(prior, heavy_tail=tail or rare)
    episodes = [few if count == few.n_shots else run(count, tail) for count in counts]

    height = max(float(np.average(tasks.y, weights=tasks.weights) - tasks.y.min()), TINY**0.5)
    products = np.mean([each.products(height) for each in episodes[len(counts) > 1 :]], axis=0)
    # The single Gaussian is only a fallback for a biased mixture, so it has to be clearly better.
    products[1, 1] += _SINGLE_COST
    # Variances are fitted to all folds, which flatters the flexible model if columns are many.
    pull = _PLAIN_ROWS / len(tasks.y) + (tasks.X.shape[1] / len(tasks.y)) ** 2
    shares = blend(products, np.eye(len(products))[0], pull)
    shares = shares * (shares > _LEAST_WEIGHT) / shares[shares > _LEAST_WEIGHT].sum()
    smearing = _smearing(model.scaling, design, prior.components[1])
    widths = [each.width(shares, len(tasks.y)) for each in episodes]
    levels = [
        each.level(model.scaling, shares, w, smearing)
        for each, w in zip(episodes, widths, strict=True)
    ]
    # Many rows outweigh any bias of the prior, but not one in the step back from a link's scale.
    last = levels[-1] * (model.scaling.likelihood.link_name is not None)
    table = [*counts, np.inf], [*levels, last], [*widths, widths[-1]]
    if E("V", 0):
        print(
            shares.round(2),
            np.round(table, 2).tolist(),
            [c.weights.sum().round(4) for c in prior.heavy_tail.components],
        )
    prior = replace(
        prior,
        components=_weighted(prior.components, shares),
        recalibration=Recalibration(*map(np.array, table)),
    )
    held_out = tuple(_without_mixture(each, shares) for each in search.held_out)
    search = replace(search, components=prior.components, held_out=held_out)
    checks = tuple(each.check(model.scaling, shares) for each in episodes)
    return replace(model, prior=prior), search, checks
