"""The prior for a discrete target."""

from dataclasses import replace

import numpy as np

from sklearn_meta._learning.evidence import laplace, sites
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.mixture import learn_mixture
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.single import learn_single
from sklearn_meta._likelihoods.counts import NegativeBinomial, Poisson
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import FitWarning

# In nats for each row. Poisson's 90% intervals then cover about 80%.
_OVERDISPERSED = 0.05
# No slope that the rows determine is this large, on the link's scale and for a standardised column.
_SEPARATED = 10
_TOO_HIGH = 2


def _warn_if_overdispersed(design: Design, prior: Component) -> None:
    cavities = sites.row_cavities(design, *sites.row_marginals(design, prior.mean, prior.factor))
    rivals = [Poisson(), *map(NegativeBinomial, np.geomspace(1e-4, 10, 8))]
    own, *others = (sites.left_out_score(design, each, *cavities) for each in rivals)
    # Twice the log-likelihood ratio is about chi-squared, on one degree of freedom.
    if max(others) - own > max(_OVERDISPERSED, 5 / design.n_rows):
        warn(
            "likelihood='poisson' expects a variance equal to the mean, but these counts vary "
            "more, so intervals will be too narrow. Use likelihood='negative_binomial'.",
            FitWarning,
        )


def _warn_if_mean_is_off(design: Design, prior: Component) -> None:
    (likelihood, y), values = design.discrete, np.hstack(design.parts)
    spreads = np.linalg.norm(values @ prior.factor, axis=1)
    means = likelihood.mean(values @ design.shifted(prior.mean), spreads)
    expected, observed = (np.average(each, weights=design.tasks.weights) for each in (means, y))
    if expected > _TOO_HIGH * observed:
        warn(
            f"The fitted prior expects a mean target of {expected:.3g}, but the past one is "
            f"{observed:.3g}. Laplace's method inflates variances where events are rare, and a "
            "long-tailed column magnifies them. Use shrinkage='auto', or fewer varying columns.",
            FitWarning,
        )


def _by_maximum_likelihood(design: Design, options: Options) -> tuple[PriorFit, Design]:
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


def learn_discrete(
    design: Design, options: Options, rng: np.random.Generator
) -> tuple[PriorFit, Design]:
    """Return the prior on the link's scale, and the design with the likelihood as learned."""
    if options.shrinkage == 0:
        search, design = _by_maximum_likelihood(design, options)
    else:
        design, diagonal = sites.settled(design, options.max_iter)
        if options.shrinkage == "auto":
            search = learn_mixture(design, options.max_iter, options.tol or 1e-2, rng, diagonal)
        else:
            search = learn_single(design, options.shrinkage, options.max_iter, options.tol)
        (prior,) = search.components
        value = laplace.log_likelihood(design, design.shifted(prior.mean), prior.factor)
        search = replace(search, log_likelihood=value)
        if isinstance(design.likelihood, Poisson):
            _warn_if_overdispersed(design, prior)

    def shifted(components: tuple[Component, ...]) -> tuple[Component, ...]:
        return tuple(replace(each, mean=design.shifted(each.mean)) for each in components)

    held_out = tuple(map(shifted, search.held_out))
    return replace(search, components=shifted(search.components), held_out=held_out), design
