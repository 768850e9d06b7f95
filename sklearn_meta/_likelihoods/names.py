"""The likelihoods that users can ask for."""

import numpy as np

from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._likelihoods.bernoulli import Bernoulli
from sklearn_meta._likelihoods.counts import NegativeBinomial, Poisson
from sklearn_meta._likelihoods.logarithmic import LogNormal

# Initial values; a fit sets the classes or the dispersion.
LIKELIHOODS: dict[str, Likelihood] = {
    each.tag: each
    for each in (GAUSSIAN, Bernoulli(np.arange(2)), Poisson(), NegativeBinomial(), LogNormal())
}


def on_log_scale(lowest: float) -> Likelihood:
    """Return the likelihood that ``"auto"`` takes for positive targets, given the lowest."""
    return LogNormal(lowest / 2)
