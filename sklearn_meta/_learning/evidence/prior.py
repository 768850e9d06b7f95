"""Fit the prior's components to a design, in the way that the options ask for."""

from dataclasses import replace

import numpy as np

from sklearn_meta._features.folds import Folds
from sklearn_meta._features.learned import LearnedBasis
from sklearn_meta._learning.evidence import laplace, sites
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.mixture import learn_mixture
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.shrunk import Estimate
from sklearn_meta._learning.evidence.single import learn_single
from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._model.priors import Component, MixturePrior
from sklearn_meta._utils.warning import collecting, warn
from sklearn_meta.exceptions import FitWarning

# The loss against a rival likelihood, in nats per row, that gives a warning. When Poisson loses
# this much, its 90% intervals cover about 80%.
_MISFIT = 0.05
# A larger loss over all rows is no chance: twice it is about chi-squared, on one degree of freedom.
_BY_CHANCE = 5
# A slope this large, on the link's scale and for a standardised column, indicates separation.
_SEPARATED = 10
_TOO_HIGH = 2


def _score(design: Design, prior: Component, *likelihoods: NonGaussian) -> float:
    """Return the best of some likelihoods' mean log-probabilities of a row, given its cavity."""
    cavities = sites.row_cavities(design, *sites.row_marginals(design, prior.mean, prior.factor))
    return max(sites.left_out_score(design, each, *cavities) for each in likelihoods)


def _warn_of_misfit(design: Design, prior: Component) -> None:
    if not (likelihood := design.observations[0]).rivals:
        return
    gain = _score(design, prior, *likelihood.rivals) - _score(design, prior, likelihood)
    if gain > max(_MISFIT, _BY_CHANCE / design.n_rows):
        warn(likelihood.misfit, FitWarning)


def _with_row_variance(design: Design, prior: Component, start: NonGaussian) -> Design:
    """Give a classical fit the variance that its rows clearly have of their own, if any."""
    wide = sites.under_prior(replace(design, likelihood=start), prior)
    plain = sites.under_prior(design, prior)
    gain = _score(wide, prior, wide.observations[0]) - _score(plain, prior, start.classical)
    if gain <= _BY_CHANCE / design.n_rows:
        return design
    warn(start.misfit, FitWarning)
    return replace(design, likelihood=wide.likelihood)


def _warn_if_mean_is_off(design: Design, prior: Component) -> None:
    (likelihood, y), values = design.observations, design.values()
    stds = np.linalg.norm(values @ prior.factor, axis=1)
    means = likelihood.mean(values @ design.shifted(prior.mean), stds)
    both, lowest = (means, likelihood.restored(y, 0, 1)), likelihood.limits[0]
    expected, observed = (np.average(each, weights=design.tasks.weights) for each in both)
    if expected - lowest > _TOO_HIGH * (observed - lowest):
        warn(
            f"The fitted prior expects a mean target of {expected:.3g}, but the past one is "
            f"{observed:.3g}. Laplace's method inflates variances where events are rare, and a "
            "long-tailed column magnifies them. Use shrinkage='auto', or fewer varying columns.",
            FitWarning,
        )


def _by_laplace(design: Design, options: Options) -> tuple[PriorFit, Design]:
    if design.extra:
        raise ValueError(
            f"With likelihood={design.likelihood.tag!r}, shrinkage=0 needs the linear form, got "
            "non-linear features. Use kernel='linear' and mean='linear', or shrinkage='auto'."
        )
    start = design.observations[0].given(None)
    design = replace(design, likelihood=start.classical)
    found = laplace.maximise_laplace(design, max_iter=options.max_iter, tol=options.tol or 1e-4)
    (prior,) = found[0].components
    if max(np.abs(prior.mean).max(), np.abs(prior.factor).max()) > _SEPARATED or (
        np.diag(found[0].uncertainty).max() > _SEPARATED**2
    ):
        warn(
            "Some columns or tasks separate the targets perfectly, so the likelihood has no "
            "maximum. A slight penalty keeps the estimates finite, but their sizes and standard "
            "errors mean nothing. Use shrinkage='auto'.",
            FitWarning,
        )
    else:
        _warn_if_mean_is_off(found[1], prior)
    return (found[0], _with_row_variance(found[1], prior, start)) if start.row_variance else found


def _by_gaussian_steps(
    design: Design,
    folds: Folds,
    options: Options,
    rng: np.random.Generator,
    diagonal: Estimate | None = None,
) -> PriorFit:
    if options.shrinkage == "auto":
        return learn_mixture(design, folds, options.max_iter, options.tol, rng, diagonal)
    return learn_single(design, folds, options.shrinkage, options.max_iter, options.tol)


def fit_prior(
    basis: LearnedBasis, design: Design, folds: Folds, options: Options, rng: np.random.Generator
) -> tuple[LearnedBasis, PriorFit, Design]:
    """Return the basis, the components, and the design with the likelihood and sites as learned.

    As in stacking, the pooled model's weight must not be negative. Where tasks share their rows, a
    fold's own targets can be recovered from the overall mean minus the out-of-fold prediction, so a
    negative weight would leak them. The prior is then refitted without the pooled model.
    """
    with collecting() as said:
        search, fitted = _fit_components(design, folds, options, rng)
    mean, j = MixturePrior(basis, search.components).average_mean(), 1 + design.tasks.X.shape[1]
    # A weight within one standard error of zero leaks nothing, and tasks may still vary in it.
    if basis.pooled is not None and mean[j] < -np.sqrt(search.uncertainty[j, j]):
        found = _fit_components(design.without_pooled(), folds, options, rng)
        return replace(basis, pooled=None), *found
    for message, category in said:
        warn(message, category)
    return basis, search, fitted


def _fit_components(
    design: Design, folds: Folds, options: Options, rng: np.random.Generator
) -> tuple[PriorFit, Design]:
    if not design.has_sites:
        return _by_gaussian_steps(design, folds, options, rng), design
    if options.is_maximum_likelihood:
        search, design = _by_laplace(design, options)
    else:
        design, diagonal = sites.settled(design, options.max_iter)
        search = _by_gaussian_steps(design, folds, options, rng, diagonal)
        (prior,) = search.components
        value = search.log_likelihood + sites.log_correction(design, prior)
        search = replace(search, log_likelihood=value)
        _warn_of_misfit(design, prior)

    def shifted(components: tuple[Component, ...]) -> tuple[Component, ...]:
        return tuple(replace(each, mean=design.shifted(each.mean)) for each in components)

    held_out = tuple(map(shifted, search.held_out))
    return replace(search, components=shifted(search.components), held_out=held_out), design
