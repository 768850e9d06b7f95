"""The likelihoods that users can ask for."""

import numpy as np

from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._likelihoods.bernoulli import YES_OR_NO
from sklearn_meta._likelihoods.binomial import Binomial
from sklearn_meta._likelihoods.categorical import Categorical
from sklearn_meta._likelihoods.counts import NegativeBinomial, Poisson
from sklearn_meta._likelihoods.gamma import Gamma
from sklearn_meta._likelihoods.logarithmic import LogNormal
from sklearn_meta._likelihoods.ordinal import Ordinal
from sklearn_meta._likelihoods.tweedie import Tweedie

_OF_CLASSES = YES_OR_NO, Ordinal.of(np.arange(2)), Categorical(np.arange(2))
_OF_NUMBERS = GAUSSIAN, Binomial(), Poisson(), NegativeBinomial(), LogNormal(), Gamma(), Tweedie()
OF_CLASSES = tuple(each.tag for each in _OF_CLASSES)
# Initial values; a fit sets the classes or the dispersion.
LIKELIHOODS: dict[str, Likelihood] = {each.tag: each for each in (*_OF_NUMBERS, *_OF_CLASSES)}


def on_log_scale(lowest: float) -> Likelihood:
    """Return the likelihood that ``"auto"`` takes for positive targets, given the lowest."""
    return LogNormal(lowest / 2)
