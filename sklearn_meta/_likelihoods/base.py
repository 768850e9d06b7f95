"""The interface of a likelihood, and its implementation for Gaussian noise."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from sklearn_meta._persistence.parts import NOT_SAVED, Part
from sklearn_meta._utils.typing import Array, Locate


def values_of(classes: Array) -> Array:
    """Return a number for each class: its label if those are ascending numbers, or its position."""
    if classes.dtype.kind in "biuf" and (np.diff(classes.astype(float)) > 0).all():
        return classes.astype(float)
    return np.arange(float(len(classes)))


def oddities(y: Array) -> Array:
    """Count the targets that are negative, that are not whole, and that are zero."""
    return np.count_nonzero([y < 0, y % 1 != 0, y == 0], axis=1)


def suited_to(counts: Array) -> str:
    """Name a likelihood that allows targets with these :func:`oddities`."""
    n_negative, n_fractions, n_zeros = counts
    of_amounts = "tweedie" if n_zeros else "gamma"
    return "gaussian" if n_negative else of_amounts if n_fractions else "negative_binomial"


@dataclass(frozen=True, eq=False)
class Sites:
    """Gaussian approximations of rows' likelihoods: pseudo-targets, and their precisions."""

    targets: Array
    precisions: Array

    def toward(self, other: "Sites", share: Array | float) -> "Sites":
        """Move part of the way to other sites, in natural parameters."""
        kept, added = (1 - share) * self.precisions, share * other.precisions
        return Sites((kept * self.targets + added * other.targets) / (kept + added), kept + added)

    def blurred(self, variance: float) -> "Sites":
        """Return the sites with more noise."""
        return Sites(self.targets, self.precisions / (1 + variance * self.precisions))


class Likelihood(Part):
    """The distribution of a target, given a task's latent function. Its tag is its public name.

    This base class implements Gaussian noise on the scale of the link. Predictive methods take a
    Gaussian on that scale, whose ``center`` and ``std`` include any such noise. With
    ``noise=False`` they describe a row's expected target instead of an observed one.

    ``columns`` names any columns of X that are inputs of the likelihood rather than features. After
    :meth:`given`, ``inputs`` has an array for each, shaped like the rows' targets. The first is a
    row's size: its exposure or its trials. Without inputs, a row has the past rows' mean size,
    ``usual_size``. Their mean target is ``usual_target``.
    """

    columns: tuple[str | int, ...] = field(default=(), kw_only=True)
    inputs: tuple[Array, ...] = field(default=(), kw_only=True, compare=False, metadata=NOT_SAVED)
    usual_size: float = field(default=1.0, kw_only=True)
    usual_target: float = field(default=1.0, kw_only=True)

    # The fields that are learned, each with its range. They are positive; one at zero stays there.
    parameter_ranges: ClassVar[dict[str, tuple[float, float]]] = {}
    # Whether Gaussian formulas are exact on the scale of the link.
    has_gaussian_noise: ClassVar[bool] = True
    # The scale on which a task's function is linear in its features, if not the target's.
    link_name: ClassVar[str | None] = None
    # Whether targets have a least and a largest value, so that none can be far off.
    is_bounded: ClassVar[bool] = False
    # Whether targets have an order, and so a mean and intervals.
    has_numbers: ClassVar[bool] = True
    # The learner's parameter that names the column of sizes, if rows can have one.
    size_name: ClassVar[str | None] = None
    # For error messages: what targets and sizes must be, and how the advice on targets begins.
    support: ClassVar[str] = ""
    size_support: ClassVar[str] = "positive numbers"
    remedy: ClassVar[str] = "Correct it if it is a typo, or use"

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
    def sizes(self) -> Any:
        """Each row's exposure or trials."""
        return self.inputs[0] if self.inputs else self.usual_size

    def totals(self, y: Array, weights: Array) -> Array:
        """Return the sums over some past rows that :meth:`started` needs."""
        sizes = self.sizes + 0 * y
        return np.array([np.ones(len(y)), y, sizes, sizes**2]) @ weights

    def started(self, totals: Array) -> Self:
        """Return the likelihood from which learning starts, given all past rows' :meth:`totals`."""
        # The order of a sum moves its last digits, and trees and folds can turn on those.
        target, size = (float(f"{each:.7g}") for each in totals[1:3] / totals[0])
        return replace(self, usual_target=target or 1.0, usual_size=size or 1.0)

    def at_usual_size(self, y: Array) -> Array:
        """Return what standardised targets would be in rows of the usual size."""
        return y

    def reliabilities(self) -> Any:
        """Return how much each row's size lets it say of the function, over the usual size."""
        if not self.inputs:
            return 1.0
        usual = self.given(None).information(np.array(self.usual_target))
        own = self.information(self.usual_target * self.sizes / self.usual_size)
        return np.maximum((own + 1e-12) / (usual + 1e-12), 1e-6)

    @property
    def _learned(self) -> dict[str, tuple[float, float]]:
        return {name: ends for name, ends in self.parameter_ranges.items() if getattr(self, name)}

    @property
    def theta(self) -> Array:
        """The logarithms of the learned parameters."""
        return np.log([getattr(self, name) for name in self._learned])

    @property
    def bounds(self) -> Array:
        """The range of each entry of :attr:`theta`."""
        return np.log(list(self._learned.values())).reshape(-1, 2)

    def with_theta(self, theta: Array) -> Self:
        """Return the likelihood with other learned parameters."""
        return replace(self, **dict(zip(self._learned, np.exp(theta).tolist(), strict=True)))

    @property
    def labels(self) -> Array | None:
        """The classes that the targets 0, 1, ... stand for, if they do."""
        return None

    def with_labels(self, classes: Array) -> Self:
        """Return the likelihood for other :attr:`labels`, if it has any."""
        return self

    @property
    def stages(self) -> tuple[Self, ...]:
        """The likelihoods of further models that predict the target together with this one."""
        return ()

    @property
    def facts(self) -> list[tuple[str, str]]:
        """What a summary says of the likelihood, as pairs of a heading and a text."""
        sized = [(str(self.size_name).capitalize(), str(each)) for each in self.columns]
        learned = ((name.capitalize(), getattr(self, name, 0)) for name in ("dispersion", "power"))
        return sized + [(name, f"{value:.4g}") for name, value in learned if value]

    def allows_sizes(self) -> Array:
        """Mark the sizes that are possible."""
        return self.sizes > 0

    def check_sizes(self, locate: Locate) -> None:
        """Refuse an exposure, or a number of trials, that is impossible."""
        if self.inputs and not (allowed := self.allows_sizes()).all():
            row = int(allowed.argmin())
            raise ValueError(
                f"{self.size_name}={self.columns[0]!r} must hold {self.size_support}, got "
                f"{self.sizes[row]:.12g} in {locate(row)}. Correct it, or remove the row. In a "
                "pipeline, earlier steps must leave this column as it is."
            )

    def allows(self, y: Array) -> Array:
        """Mark the targets that are possible."""
        return np.ones(len(y), dtype=bool)

    def check(self, y: Array, locate: Locate) -> None:
        """Refuse a target or a size that is impossible."""
        self.check_sizes(locate)
        if self.support and not (allowed := self.allows(y)).all():
            row = int(allowed.argmin())
            raise ValueError(
                f"likelihood={self.tag!r} needs {self.support} in y, got {y[row]:.12g} in "
                f"{locate(row)}. {self.remedy} likelihood={suited_to(oddities(y))!r}."
            )

    def link(self, y: Array) -> Array:
        """Put targets on the scale of the link; only roughly if their noise is not Gaussian."""
        return y

    def stabilised(self, y: Array) -> Array:
        """Apply a variance-stabilising transform to the targets."""
        return self.link(y)

    def log_jacobian(self, y: Array) -> Array:
        """Return what standardising adds to each target's log density, apart from its unit."""
        return np.zeros(y.shape)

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

    def latent_step(self, y: Array) -> Array | float:
        """Return the factor that turns a density of :meth:`latent` into a target's likelihood."""
        return 1.0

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

    def expectations(self, center: Array, std: Array) -> Array:
        """Return the :meth:`mean`, or the probability of each label along a new first axis."""
        return self.mean(center, std)

    def mean_of(self, expectations: Array) -> Array:
        """Return the expected target, given the :meth:`expectations`."""
        self.require_numbers()
        if self.labels is None:
            return expectations
        return np.tensordot(self.restored(np.arange(len(self.labels)), 0, 1), expectations, 1)

    def require_numbers(self) -> None:
        """Refuse whatever takes the targets for numbers, if they are not."""
        if not self.has_numbers:
            raise ValueError(
                f"Means, intervals, samples and features need targets with an order, but the "
                f"learner has likelihood={self.tag!r}. Use make_classifier() or TaskClassifier "
                "for probabilities; for ordered classes, fit with likelihood='ordinal'."
            )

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

    def expected(self, f: Array) -> Array:
        """Return the expected target at known values of the function."""
        return f

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Turn draws from the Gaussian into targets."""
        return self.expected(f)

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
