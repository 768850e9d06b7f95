"""The prior for a discrete target."""

import os
from dataclasses import replace

import numpy as np

from sklearn_meta._learning.evidence import laplace, sites
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.mixture import learn_mixture
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.single import learn_single
from sklearn_meta._model.priors import Component, MixturePrior
from sklearn_meta._utils.typing import Array


def _moments(search: PriorFit) -> tuple[Array, Array]:
    prior = MixturePrior(None, search.components)
    return prior.average_mean(), prior.kernel_root()


def learn_discrete(
    design: Design, options: Options, rng: np.random.Generator
) -> tuple[PriorFit, Design]:
    """Return the prior on the link's scale, and the design with the likelihood as learned."""
    if options.shrinkage == 0:
        search, design = laplace.maximise_laplace(
            design, max_iter=options.max_iter, tol=options.tol or 1e-4
        )
    else:
        design, start = sites.settled(design)

        def learn() -> PriorFit:
            if options.shrinkage == "auto":
                return learn_mixture(
                    design,
                    options.max_iter,
                    options.tol or float(os.environ.get("TOL", 1e-2)),
                    rng,
                    start,
                )
            return learn_single(design, options.shrinkage, options.max_iter, options.tol)

        search = learn()
        for _ in range(int(os.environ.get("AGAIN", 0))):
            design = sites.resettled(design, *_moments(search))
            search = learn()
        mean, factor = _moments(search)
        value = laplace.log_likelihood(design, design.shifted(mean), factor)
        search = replace(search, log_likelihood=value)

    def shifted(components: tuple[Component, ...]) -> tuple[Component, ...]:
        return tuple(replace(each, mean=design.shifted(each.mean)) for each in components)

    held_out = tuple(map(shifted, search.held_out))
    return replace(search, components=shifted(search.components), held_out=held_out), design
