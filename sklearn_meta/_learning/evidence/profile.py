"""The profile likelihood of past tasks at one covariance, with mean and noise profiled out."""

from dataclasses import dataclass
from typing import Any, Protocol, Self, cast

import numpy as np

from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._utils.typing import Array

# The least noise variance, for a target of unit variance. It keeps the likelihood finite.
NOISE_FLOOR = 1e-8


class Stacks(Protocol):
    """Tasks to fit: :class:`TaskStacks`, or sums over shards that can give their own profile."""

    @property
    def width(self) -> int:
        """The number of features."""

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""

    @property
    def n_rows(self) -> float:
        """The number of rows, each counted by its weight."""

    def in_basis(self, basis: Array) -> Self:
        """Return the same tasks with the features ``F @ basis``."""

    def gram(self) -> Array:
        """Return the sum of ``[F, y]' [F, y]``."""


def log_densities(sizes: Any, log_dets: Array, squares: Array, noise: float) -> Array:
    """Return Gaussian log densities, given the whitened residuals' sums of ``squares``."""
    return -0.5 * (log_dets + sizes * np.log(2 * np.pi * noise) + squares / noise)


def log_likelihood(tasks: TaskStacks, mean: Array, relative_factor: Array, noise: float) -> float:
    """Return the log-likelihood of tasks under one Gaussian prior."""
    whitened, log_dets = tasks.whitened(relative_factor)
    return float(log_densities(tasks.sizes, log_dets, whitened.residuals(mean)[0], noise).sum())


@dataclass(frozen=True, eq=False)
class Profile:
    """The likelihood at one covariance, with the mean and the noise fitted to it.

    Attributes
    ----------
    relative_factor : ndarray of shape (width, rank)
        The ``L`` of :mod:`~sklearn_meta._linalg.stacks`: the relative covariance factor.
    mean : ndarray of shape (width,)
        The mean of a task's coefficients.
    noise : float
        The variance of the noise.
    information : ndarray of shape (width, width)
        The sum of ``F' V^-1 F`` over the tasks fitted.
    gradients : ndarray of shape (n_fitted, width)
        ``F' V^-1 (y - F @ mean)`` for each task fitted, over the noise's standard deviation.
        The likelihood's gradient in ``L L'`` is half of ``gradients' gradients - information``.
    log_likelihoods : ndarray of shape (n_tasks,)
        The log-likelihood of each task, fitted or not.
    whitened : TaskStacks
        The tasks, whitened under that covariance.

    For tasks on Dask, ``gradients`` has the same scatter in fewer rows, ``log_likelihoods`` only
    the sum, and ``whitened`` is ``None``.
    """

    relative_factor: Array
    mean: Array
    noise: float
    information: Array
    gradients: Array
    log_likelihoods: Array
    whitened: Any

    @classmethod
    def of(
        cls, tasks: Stacks, relative_factor: Array, penalty: Array, among: Any = None
    ) -> "Profile":
        """Fit all tasks, or those in a mask, with a ridge penalty on each entry of the mean."""
        if not isinstance(tasks, TaskStacks):
            return cast(Any, tasks).profile(relative_factor, penalty)
        return cls.of_whitened(*tasks.whitened(relative_factor), relative_factor, penalty, among)

    @classmethod
    def without_each(
        cls, tasks: TaskStacks, relative_factor: Array, penalty: Array, folds: Array
    ) -> list["Profile"]:
        """Fit without each of some masks that partition the tasks, from one whitening."""
        whitened, log_dets = tasks.whitened(relative_factor)
        grams = np.array([whitened.gram(held) for held in folds])
        rests = np.tensordot(1 - np.eye(len(folds)), grams, 1)
        return [
            cls.of_whitened(whitened, log_dets, relative_factor, penalty, ~held, gram)
            for gram, held in zip(rests, folds, strict=True)
        ]

    @classmethod
    def of_whitened(
        cls,
        whitened: TaskStacks,
        log_dets: Array,
        relative_factor: Array,
        penalty: Array,
        among: Any = None,
        gram: Array | None = None,
    ) -> "Profile":
        """Fit tasks that are already whitened; the ``gram`` of those fitted may be known too."""
        gram = whitened.gram(among) if gram is None else gram
        information, fitted = gram[:-1, :-1], slice(None) if among is None else among
        mean = np.linalg.solve(information + np.diag(penalty), gram[:-1, -1])
        squares, gradients = whitened.residuals(mean)
        # The penalty's term integrates the mean out, so that many features cannot hide the noise.
        total = squares[fitted].sum() + penalty @ mean**2
        noise = whitened.noise or float(max(total / whitened.sizes[fitted].sum(), NOISE_FLOOR))
        values = log_densities(whitened.sizes, log_dets, squares, noise)
        gradients = gradients[fitted] / np.sqrt(noise)
        return cls(relative_factor, mean, noise, information, gradients, values, whitened)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of all the tasks."""
        return float(self.log_likelihoods.sum())

    @property
    def factor(self) -> Array:
        """The covariance factor of a task's coefficients."""
        return self.relative_factor * np.sqrt(self.noise)
