"""The interface of a likelihood, and its implementation for Gaussian noise."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_meta._persistence.parts import NOT_SAVED, Part
from sklearn_meta._utils.typing import Array, Locate


@dataclass(frozen=True, eq=False)
class Sites:
    """Gaussian approximations of rows' likelihoods: pseudo-targets, and their precisions."""

    targets: Array
    precisions: Array

    def toward(self, other: "Sites", share: Array | float) -> "Sites":
        """Move part of the way to other sites, in natural parameters."""
        kept, added = (1 - share) * self.precisions, share * other.precisions
        return Sites((kept * self.targets + added * other.targets) / (kept + added), kept + added)


class Likelihood(Part):
    """The distribution of a target, given a task's latent function. Its tag is its public name.

    This base class implements Gaussian noise on the scale of the link. Predictive methods take a
    Gaussian on that scale, whose ``center`` and ``std`` include any such noise. With
    ``noise=False`` they describe a row's expected target instead of an observed one.

    ``columns`` names any columns of X that are inputs of the likelihood rather than features. After
    :meth:`given`, ``inputs`` has an array for each, shaped like the rows' targets.
    """

    columns: tuple[str | int, ...] = field(default=(), kw_only=True)
    inputs: tuple[Array, ...] = field(default=(), kw_only=True, compare=False, metadata=NOT_SAVED)

    # The fields that are learned, each with its range. They are positive.
    parameter_ranges: ClassVar[dict[str, tuple[float, float]]] = {}
    # Whether Gaussian formulas are exact on the scale of the link.
    has_gaussian_noise: ClassVar[bool] = True
    # The scale on which a task's function is linear in its features, if not the target's.
    link_name: ClassVar[str | None] = None
    # For error messages: what the targets must be, and what to do if they are not.
    support: ClassVar[str] = ""
    remedy: ClassVar[str] = ""

    def given(self, inputs: Array | None) -> Self:
        """Return the likelihood of some rows, whose ``inputs`` have a last axis over columns."""
        if inputs is None:
            return replace(self, inputs=()) if self.inputs else self
        return replace(self, inputs=tuple(np.moveaxis(inputs, -1, 0)))

    def at(self, key: Any) -> Self:
        """Return the likelihood of the rows ``key``, by indexing each of the inputs."""
        return replace(self, inputs=tuple(a[key] for a in self.inputs)) if self.inputs else self

    @property
    def with_last_axis(self) -> Self:
        """The likelihood for arrays that have one more axis than the targets."""
        return self.at(np.s_[..., None])

    @property
    def theta(self) -> Array:
        """The logarithms of the learned parameters."""
        return np.log([getattr(self, name) for name in self.parameter_ranges])

    @property
    def bounds(self) -> Array:
        """The range of each entry of :attr:`theta`."""
        return np.log(list(self.parameter_ranges.values())).reshape(-1, 2)

    def with_theta(self, theta: Array) -> Self:
        """Return the likelihood with other learned parameters."""
        return replace(
            self, **dict(zip(self.parameter_ranges, np.exp(theta).tolist(), strict=True))
        )

    @property
    def labels(self) -> Array | None:
        """The classes that the targets 0 and 1 stand for, if they do."""
        return None

    def with_labels(self, classes: Array) -> Self:
        """Return the likelihood for other :attr:`labels`, if it has any."""
        return self

    def allows(self, y: Array) -> Array:
        """Mark the targets that are possible."""
        return np.ones(len(y), dtype=bool)

    def check(self, y: Array, locate: Locate) -> None:
        """Refuse a target that is impossible."""
        if self.support and not (allowed := self.allows(y)).all():
            row = int(allowed.argmin())
            raise ValueError(
                f"likelihood={self.tag!r} needs {self.support} in y, got {y[row]:.12g} in "
                f"{locate(row)}. {self.remedy}"
            )

    def link(self, y: Array) -> Array:
        """Put targets on the scale of the link; only roughly if their noise is not Gaussian."""
        return y

    def stabilised(self, y: Array) -> Array:
        """Apply a variance-stabilising transform to the targets."""
        return self.link(y)

    def log_jacobian(self, total: float) -> float:
        """Return what the link adds to a log density, given the ``total`` of the linked targets."""
        return 0.0

    def units(self, mean: float, std: float) -> tuple[float, float]:
        """Return the origin and unit of the latent function, given the linked targets' moments."""
        return mean, std or 1.0

    def standardised(self, y: Array, origin: float, unit: float) -> Array:
        """Return the targets in the model's units, given the result of :meth:`units`."""
        return (self.link(y) - origin) / unit

    def restored(self, y: Array, origin: float, unit: float) -> Array:
        """Undo :meth:`standardised`."""
        return self.mean(origin + unit * y, 0 * y)

    def latent(self, y: Array) -> Array:
        """Return the values of the latent function that standardised targets suggest."""
        return y

    def first_sites(self, y: Array) -> Sites | None:
        """Return sites from standardised targets alone, or ``None`` if they need none."""
        return None

    def sites(
        self, y: Array, weights: Array, mean: Array, features: Array
    ) -> tuple[Sites, Array] | None:
        """Return the sites of a stack of tasks under a prior, or ``None`` if they need none.

        The function is ``mean + features @ w``, for a standard normal ``w``, and a row counts
        ``weights`` times. With the sites comes the term that turns the log density of the weighted
        pseudo-targets into the targets' log evidence.
        """
        return None

    def link_noise(self, variance: Any) -> Any:
        """Return the part of a noise variance that is additive on the scale of the link."""
        return variance

    def information(self, mean: Array) -> Array:
        """Return the Fisher information about the function at a mean target, up to a factor."""
        return np.ones(mean.shape)

    def label_noise(self, variance: Any, mean: Array) -> Any:
        """Return a label's effective noise variance on the link's scale, at this mean target."""
        return variance

    def typical_noise(self, variance: float, mean: float) -> float:
        """Return the noise variance to report, given the learned one and the mean past target."""
        return variance

    @property
    def mean_needs_std(self) -> bool:
        """Whether :meth:`mean` depends on more than the center."""
        return self.link_name is not None

    def mean(self, center: Array, std: Array) -> Array:
        """Return the expected target."""
        return center

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the range of :meth:`mean`."""
        return -np.inf, np.inf

    def approximating(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Return the center and ``std`` under which a target has about these moments.

        ``variance`` is that of its expected value, and ``noise`` is the rest of its own.
        """
        return mean, np.sqrt(variance + noise)

    def recentred(self, center: Array, std: Array, other: Array) -> Array:
        """Return the center that keeps about the same mean when ``std`` becomes ``other``."""
        return center

    def std(self, center: Array, std: Array, noise: bool) -> Array:
        """Return the standard deviation of the target."""
        return std

    def covariance(self, center: Array, std: Array, correlation: Array) -> Array:
        """Return the covariance between different rows; the diagonal is left to :meth:`std`."""
        correlation *= std
        correlation *= std[:, None]
        return correlation

    def observe(self, values: Array, noise: bool, random: np.random.Generator) -> Array:
        """Turn draws from the Gaussian into targets."""
        return values

    def surprise(self, y: Array, center: Array, std: Array) -> Array:
        """Return the least ``width`` whose :meth:`interval` holds the target."""
        return np.abs(self.link(y) - center) / std

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the quantiles at which a standard normal is ``-width`` and ``width``."""
        return center - width * std, center + width * std

    def enclosing(self, low: Array, high: Array, prediction: Array) -> tuple[Array, Array]:
        """Widen intervals to contain a prediction from elsewhere, such as an average of stages."""
        return np.minimum(low, prediction), np.maximum(high, prediction)


class Gaussian(Likelihood, tag="gaussian", eq=True):
    """The function plus Gaussian noise."""


GAUSSIAN = Gaussian()
