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
from sklearn_meta._model.priors import Component, MixturePrior
from sklearn_meta._utils.warning import collecting, warn
from sklearn_meta.exceptions import FitWarning

# The loss against a rival likelihood, in nats per row, that gives a warning. When Poisson loses
# this much, its 90% intervals cover about 80%.
_MISFIT = 0.05
# A slope this large, on the link's scale and for a standardised column, indicates separation.
_SEPARATED = 10
_TOO_HIGH = 2


def _warn_of_misfit(design: Design, prior: Component) -> None:
    if not (likelihood := design.observations[0]).rivals:
        return
    cavities = sites.row_cavities(design, *sites.row_marginals(design, prior.mean, prior.factor))
    own, *others = (
        sites.left_out_score(design, each, *cavities) for each in (likelihood, *likelihood.rivals)
    )
    # Twice the log-likelihood ratio is about chi-squared, on one degree of freedom.
    if max(others) - own > max(_MISFIT, 5 / design.n_rows):
        warn(likelihood.misfit, FitWarning)


def _warn_if_mean_is_off(design: Design, prior: Component) -> None:
    (likelihood, y), values = design.observations, np.hstack(design.parts)
    stds = np.linalg.norm(values @ prior.factor, axis=1)
    means = likelihood.mean(values @ design.shifted(prior.mean), stds)
    expected, observed = (np.average(each, weights=design.tasks.weights) for each in (means, y))
    if expected > _TOO_HIGH * observed:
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
    return found


def _by_gaussian_steps(
    design: Design,
    folds: Folds,
    options: Options,
    rng: np.random.Generator,
    diagonal: Estimate | None = None,
) -> PriorFit:
    if options.shrinkage == "auto":
        return learn_mixture(design, folds, options.max_iter, options.tol or 1e-2, rng, diagonal)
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
        value = laplace.log_likelihood(design, design.shifted(prior.mean), prior.factor)
        search = replace(search, log_likelihood=value)
        _warn_of_misfit(design, prior)

    def shifted(components: tuple[Component, ...]) -> tuple[Component, ...]:
        return tuple(replace(each, mean=design.shifted(each.mean)) for each in components)

    held_out = tuple(map(shifted, search.held_out))
    return replace(search, components=shifted(search.components), held_out=held_out), design
