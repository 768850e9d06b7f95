"""The marginal likelihood of past tasks at one covariance, with all else fitted to it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._utils.typing import Array

if TYPE_CHECKING:
    from sklearn_meta._learning.evidence.every_row import RemoteStacks

Stacks: TypeAlias = "TaskStacks | RemoteStacks"
# For a target of unit variance. Without it, noiseless tasks have no finite likelihood.
NOISE_FLOOR = 1e-8


@dataclass(frozen=True, eq=False)
class Profile:
    """The likelihood at one root, with the mean and the noise fitted to it.

    Attributes
    ----------
    root : ndarray of shape (width, rank)
        The root.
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
        The tasks, whitened under the root.

    Of tasks on a cluster, ``gradients`` has the same scatter in fewer rows, ``log_likelihoods`` the
    same sum, and ``whitened`` is ``None``.
    """

    root: Array
    mean: Array
    noise: float
    information: Array
    gradients: Array
    log_likelihoods: Array
    whitened: Any

    @classmethod
    def of(cls, tasks: Stacks, root: Array, penalty: Array, among: Any = None) -> "Profile":
        """Fit all tasks, or those in a mask, with a ridge penalty on each entry of the mean."""
        if not isinstance(tasks, TaskStacks):
            return tasks.profile(root, penalty)
        whitened, log_dets = tasks.whitened(root)
        gram = whitened.gram(among)
        information = gram[:-1, :-1]
        mean = np.linalg.solve(information + np.diag(penalty), gram[:-1, -1])
        squares, gradients = whitened.residuals(mean)
        fitted = slice(None) if among is None else among
        estimate = float(max(squares[fitted].sum() / tasks.sizes[fitted].sum(), NOISE_FLOOR))
        noise = tasks.noise or estimate
        values = -0.5 * (log_dets + tasks.sizes * np.log(2 * np.pi * noise) + squares / noise)
        gradients = gradients[fitted] / np.sqrt(noise)
        return cls(root, mean, noise, information, gradients, values, whitened)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of all the tasks."""
        return float(self.log_likelihoods.sum())

    @property
    def factor(self) -> Array:
        """A square root of the covariance of a task's coefficients."""
        return self.root * np.sqrt(self.noise)
