"""The marginal likelihood of many tasks under one Gaussian prior, in batches.

Task t has features F and targets y, with ``y ~ N(F w, noise * V)`` and ``V = I + F L L' F'``.
``L`` is called the root: ``L L'`` is the covariance of a task's coefficients divided by the noise.
It is never inverted, so it may be singular.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from sklearn_meta._core.memory import BATCH_CELLS, chunks

# For a target of unit variance. Without it, noiseless tasks have no finite likelihood.
NOISE_FLOOR = 1e-8


@dataclass(frozen=True, eq=False)
class TaskStacks:
    """Tasks of similar height in stacks, each task reduced to at most ``width + 1`` rows.

    Attributes
    ----------
    stacks : tuple of ndarray of shape (n_stacked, height, width + 1)
        Rows with the same Gram matrix as the task's ``[F, y]``. Zeros fill short tasks.
    members : tuple of ndarray of shape (n_stacked,)
        The tasks in each stack.
    sizes : ndarray of shape (n_tasks,)
        Each task's original number of rows.
    """

    stacks: tuple[np.ndarray, ...]
    members: tuple[np.ndarray, ...]
    sizes: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, offsets: np.ndarray) -> "TaskStacks":
        """Stack the tasks ``rows[offsets[t]:offsets[t + 1]]``, whose last column is the target."""
        sizes, n_columns = np.diff(offsets), rows.shape[1]
        # Sizes in one class differ by a factor of at most sqrt(2), which bounds the padding.
        classes = np.ceil(2 * np.log2(sizes))
        by_height: dict[int, list[tuple[np.ndarray, np.ndarray]]] = {}
        for size_class in np.unique(classes):
            similar = np.flatnonzero(classes == size_class)
            steps = np.arange(sizes[similar].max())
            for tasks in _chunks(similar, len(steps) * n_columns):
                stack = rows.take(offsets[tasks, None] + steps, axis=0, mode="clip")
                stack[steps >= sizes[tasks, None]] = 0
                if len(steps) > n_columns:
                    stack = np.linalg.qr(stack, mode="r")
                by_height.setdefault(stack.shape[1], []).append((stack, tasks))

        stacks, members = [], []
        for height, parts in by_height.items():
            stacks += _chunks(np.concatenate([stack for stack, _ in parts]), height * n_columns)
            members += _chunks(np.concatenate([tasks for _, tasks in parts]), height * n_columns)
        return cls(tuple(stacks), tuple(members), sizes)

    @property
    def width(self) -> int:
        """The number of features."""
        return self.stacks[0].shape[2] - 1

    def in_basis(self, basis: np.ndarray) -> "TaskStacks":
        """Return the same tasks with the features ``F @ basis``."""
        change = np.zeros((self.width + 1, basis.shape[1] + 1))
        change[:-1, :-1], change[-1, -1] = basis, 1
        return replace(self, stacks=tuple(_times(stack, change) for stack in self.stacks))

    def gram(self, among: np.ndarray | None = None) -> np.ndarray:
        """Return the sum of ``[F, y]' [F, y]`` over all tasks, or those in a boolean mask."""
        total = np.zeros((self.width + 1, self.width + 1))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            rows = (stack if among is None else stack[among[tasks]]).reshape(-1, len(total))
            total += rows.T @ rows
        return total

    def residuals(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each task's ``r' r`` and its pull ``F' r``, where ``r = y - F @ mean``."""
        contrast = np.append(-mean, 1.0)[:, None]
        squares, pulls = np.empty(len(self.sizes)), np.empty((len(self.sizes), self.width))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            residual = _times(stack, contrast)[..., 0]
            squares[tasks] = np.einsum("ti,ti->t", residual, residual)
            pulls[tasks] = np.einsum("ti,tij->tj", residual, stack)[:, :-1]
        return squares, pulls

    def energies(self) -> np.ndarray:
        """Return each task's sum of squared features."""
        total = np.empty(len(self.sizes))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            total[tasks] = np.einsum("tij,tij->t", stack[..., :-1], stack[..., :-1])
        return total

    def whitened(self, root: np.ndarray) -> tuple["TaskStacks", np.ndarray]:
        """Return the tasks ``V^(-1/2) [F, y]``, whose errors are independent, and ``log det V``."""
        padded = np.vstack([root, np.zeros(root.shape[1])])
        stacks, log_dets = [], np.empty(len(self.sizes))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            is_tiny = stack[0].size <= 100 <= len(stack)
            whitened, pivots = (_whiten_by_row if is_tiny else _whiten_by_task)(stack, padded)
            stacks.append(whitened)
            log_dets[tasks] = 2 * np.log(pivots).sum(axis=1)
        return replace(self, stacks=tuple(stacks)), log_dets


@dataclass(frozen=True, eq=False)
class Evidence:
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
    pulls : ndarray of shape (n_fitted, width)
        ``F' V^-1 (y - F @ mean)`` for each task fitted, over the noise's standard deviation.
        The likelihood's gradient in ``L L'`` is half of ``pulls' pulls - information``.
    log_likelihoods : ndarray of shape (n_tasks,)
        The log-likelihood of each task, fitted or not.
    """

    root: np.ndarray
    mean: np.ndarray
    noise: float
    information: np.ndarray
    pulls: np.ndarray
    log_likelihoods: np.ndarray

    @classmethod
    def of(
        cls,
        tasks: TaskStacks,
        root: np.ndarray,
        penalty: np.ndarray,
        among: np.ndarray | None = None,
    ) -> "Evidence":
        """Fit all tasks, or those in a mask, with a ridge penalty on each entry of the mean."""
        whitened, log_dets = tasks.whitened(root)
        gram = whitened.gram(among)
        information = gram[:-1, :-1]
        mean = np.linalg.solve(information + np.diag(penalty), gram[:-1, -1])
        squares, pulls = whitened.residuals(mean)
        fitted = slice(None) if among is None else among
        noise = float(max(squares[fitted].sum() / tasks.sizes[fitted].sum(), NOISE_FLOOR))
        values = -0.5 * (log_dets + tasks.sizes * np.log(2 * np.pi * noise) + squares / noise)
        return cls(root, mean, noise, information, pulls[fitted] / np.sqrt(noise), values)

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood of all the tasks."""
        return float(self.log_likelihoods.sum())

    @property
    def factor(self) -> np.ndarray:
        """A square root of the covariance of a task's coefficients."""
        return self.root * np.sqrt(self.noise)


def square_root(covariance: np.ndarray) -> np.ndarray:
    """Return a factor of a covariance, with one column at least and none for its null space."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > np.finfo(float).eps * values[-1]
    keep[-1] = True
    return vectors[:, keep] * np.sqrt(np.maximum(values[keep], 0))


def _whiten_by_task(stack: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divide each task by the Cholesky factor of its V; return that and the factor's diagonal."""
    scores, height = _times(stack, root), stack.shape[1]
    covariances = scores @ np.ascontiguousarray(scores.mT)
    covariances.reshape(len(stack), -1)[:, :: height + 1] += 1
    factors = np.linalg.cholesky(covariances)
    pivots = np.diagonal(factors, axis1=1, axis2=2).copy()
    for lower in factors:
        lapack.dtrtri(lower.T, lower=0, overwrite_c=1)
    return factors @ stack, pivots


def _whiten_by_row(stack: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do the same with the task axis last, which for tiny tasks beats a LAPACK call for each."""
    rows = stack.transpose(1, 2, 0).copy()
    scores = root.T @ rows
    lower, pivots = np.empty((len(rows), len(rows), len(stack))), np.empty((len(rows), len(stack)))
    for i in range(len(rows)):
        column = np.einsum("jkt,kt->jt", scores[i:], scores[i])
        column -= np.einsum("jkt,kt->jt", lower[i:, :i], lower[i, :i])
        pivots[i] = np.sqrt(1 + np.maximum(column[0], 0))
        lower[i:, i] = column / pivots[i]
        rows[i] -= np.einsum("jkt,jt->kt", rows[:i], lower[i, :i])
        rows[i] /= pivots[i]
    return np.ascontiguousarray(rows.transpose(2, 0, 1)), pivots.T


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return ``stack @ matrix`` from one BLAS call, where NumPy would make one for each task."""
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


def _chunks(items: np.ndarray, item_size: int) -> list[np.ndarray]:
    """Split items into pieces that stay in cache."""
    return [items[part] for part in chunks(len(items), item_size, BATCH_CELLS)]
