"""From past tasks to a model, by marginal likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.learned import MAX_COLUMNS, LearnedBasis
from sklearn_meta._learning.evidence.basis import fit_basis
from sklearn_meta._learning.evidence.corrections import correct_on_folds
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.explanation import Explanation
from sklearn_meta._learning.evidence.extrapolation import with_extrapolation
from sklearn_meta._learning.evidence.kernel_features import KernelChoice
from sklearn_meta._learning.evidence.noise import noise_is_identified
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.past import Past
from sklearn_meta._learning.evidence.prior import fit_prior
from sklearn_meta._learning.evidence.robustness import learn_heavy_tail, learn_outlier_model
from sklearn_meta._learning.evidence.rotations import Rotations, sharpened
from sklearn_meta._learning.evidence.sample import Sample, draw_sample
from sklearn_meta._likelihoods.truncation import Truncation
from sklearn_meta._model.model import Model
from sklearn_meta._model.priors import MixturePrior
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.progress import in_one_step
from sklearn_meta._utils.warning import collecting, warn

# The least room above a row's center before truncation, on the log scale: this constant (a factor
# of e) plus this many standard deviations of the noise.
_ROOM, _NOISE_ROOM = 1.0, 3.0


@dataclass(frozen=True, eq=False)
class EvidenceFit:
    """A model, the search that gave it, and the ``raw`` tasks used, in the model's order.

    ``log_likelihood`` is in the target's units, and ``noise_variance`` on the link's scale.
    """

    model: Model
    search: PriorFit
    log_likelihood: float
    raw: Tasks
    noise_is_identified: bool
    explanation: Explanation
    noise_variance: float
    rotations: Rotations | None


def fit_by_evidence(first: Past, *others: Past) -> EvidenceFit:
    """Learn features and a prior; for several classes, one of each from the same rows."""
    with collecting() as said:
        fit = _fit(first, None)
        fits = [fit, *(_fit(each, fit.raw) for each in others)]
    for message, category in dict.fromkeys(said):
        warn(message, category)
    return _joined(fits) if others else fit


def _fit(past: Past, raw: Tasks | None) -> EvidenceFit:
    shards, measured, options = past.used.shards, past.measured, past.options
    if options.is_maximum_likelihood and (n_columns := len(measured.moments.mean)) > MAX_COLUMNS:
        raise ValueError(
            f"shrinkage=0 fits a full covariance over at most {MAX_COLUMNS} columns, got "
            f"{n_columns}. Use shrinkage='auto', or fewer columns."
        )
    n_outliers = len(past.used.discounted)
    rng, kernel = np.random.default_rng(options.seed), KernelChoice.of(shards, measured, options)

    sample = draw_sample(shards, measured, options, raw)
    folds = Folds.of(len(sample.tasks), options.n_folds, rng)
    basis, design = fit_basis(sample, folds, measured.scaling, kernel, options, rng, shards.track)
    basis, search, design = in_one_step(
        shards.track, "learn the prior", partial(fit_prior, basis, design, folds, options, rng)
    )
    model = _assembled(measured.scaling, basis, search, design, sample, options, n_outliers)
    correct = partial(correct_on_folds, model, search, design, sample, folds, shards, options, rng)
    model, checks, rotations = in_one_step(shards.track, "check on held-out tasks", correct)

    statistics, scaling = sample.statistics, replace(model.scaling, weight_unit=past.weight_unit)
    noise = scaling.y_scale**2 * model.prior.mean_noise
    explanation = Explanation.of(model, search, design, sample.raw, measured, statistics)
    return EvidenceFit(
        with_extrapolation(replace(model, scaling=scaling), sample),
        search,
        _log_likelihood(search, design, sample, scaling),
        sample.raw,
        design.has_sites or noise_is_identified(design, bool(basis.smooth or kernel)),
        replace(explanation, checks=checks),
        scaling.likelihood.typical_noise(noise, statistics.total_y / statistics.total),
        rotations,
    )


def _assembled(
    scaling: Scaling,
    basis: LearnedBasis,
    search: PriorFit,
    design: Design,
    sample: Sample,
    options: Options,
    n_outliers: int,
) -> Model:
    """Put the model together, with any outlier model and truncation."""
    likelihood = design.likelihood
    scaling = replace(scaling, likelihood=likelihood)
    prior = MixturePrior(basis, search.components, likelihood=likelihood)
    if not options.is_mixed_model:
        prior = replace(prior, heavy_tail=learn_heavy_tail(design, prior))
    if options.truncates:
        room = (
            _ROOM + _NOISE_ROOM * scaling.y_scale * likelihood.link_noise(prior.mean_noise) ** 0.5
        )
        scaling = replace(scaling, truncation=Truncation(sample.statistics.highest, room))
    model = Model(scaling, prior, sample.statistics.n_tasks)
    if not options.is_robust or likelihood.is_bounded:
        return model
    outliers = learn_outlier_model(design, model, options.discounts, n_outliers / model.n_tasks)
    return replace(model, prior=replace(prior, outliers=outliers))


def _log_likelihood(search: PriorFit, design: Design, sample: Sample, scaling: Scaling) -> float:
    """Return the log density of the fitted targets in the user's units."""
    n_rows, jacobian = design.n_fitted_rows, sample.statistics.log_jacobian
    if sample.everything is None:
        own = scaling.likelihood.given(sample.tasks.inputs)
        jacobian = float(sample.tasks.counts @ own.log_jacobian(sample.raw.y[sample.used]))
    return float(search.log_likelihood - n_rows * np.log(scaling.y_scale) + jacobian)


def _joined(fits: Sequence[EvidenceFit]) -> EvidenceFit:
    """Combine the fits for each of several classes. Their figures are averaged, or added."""
    # Probabilities need no intervals, and so no out-of-fold models.
    first, models = fits[0], [replace(each.model, past=None) for each in fits]
    if checks := [each.rotations for each in fits if each.rotations]:
        models = sharpened(models, checks)
    model = replace(models[0], stages=tuple((1.0, each) for each in models[1:]), own_weight=1.0)
    searches, explanations = (
        [getattr(f, name) for f in fits] for name in ("search", "explanation")
    )
    search = max(searches, key=lambda each: (not each.converged, each.n_iter))
    between, importances = np.mean([each.between for each in explanations]), None
    if all(each.importances is not None for each in explanations):
        importances = np.mean([each.importances for each in explanations], axis=0)
    explanation = replace(first.explanation, between=float(between), importances=importances)
    total = sum(each.log_likelihood for each in fits)
    return replace(first, model=model, search=search, log_likelihood=total, explanation=explanation)
