"""Many tasks whitened under one Gaussian prior, as each step of learning that prior needs.

Task t has features F and targets y, with ``y ~ N(F w, noise * V)`` and ``V = I + F L L' F'``.
``L`` is the relative covariance factor, as in lme4: ``L L'`` is the covariance of a task's
coefficients over the noise variance. It is never inverted, so it may be singular.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import blas, lapack

from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array

# From this many rows, per-task LAPACK calls are worth their Python overhead.
_LARGE = 32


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
        Each task's original number of rows, each counted by its weight.
    noise : float or None
        The variance of the noise, if it is known.
    """

    stacks: tuple[Array, ...]
    members: tuple[Array, ...]
    sizes: Array
    noise: float | None = None

    @classmethod
    def of(
        cls,
        blocks: Sequence[Array],
        offsets: Array,
        weights: Array | None = None,
        totals: Array | None = None,
    ) -> "TaskStacks":
        """Stack the rows ``offsets[t]:offsets[t + 1]`` of blocks of columns, the target last.

        Rows are multiplied by ``sqrt(weights)``; ``totals`` is what each task counts as in rows.
        """
        sizes, n_columns = np.diff(offsets), sum(block.shape[1] for block in blocks)
        # Sizes in one class differ by a factor of at most sqrt(2), which bounds the padding.
        classes = np.ceil(2 * np.log2(sizes))
        by_height: dict[int, list[tuple[Array, Array]]] = {}
        for size_class in np.unique(classes):
            similar = np.flatnonzero(classes == size_class)
            steps = np.arange(sizes[similar].max())
            for tasks in _chunks(similar, len(steps) * n_columns):
                rows = np.minimum(offsets[tasks, None] + steps, offsets[-1] - 1)
                stack = np.concatenate([block[rows] for block in blocks], axis=2, dtype=float)
                if weights is not None:
                    stack *= np.sqrt(weights[rows, None])
                stack[steps >= sizes[tasks, None]] = 0
                if len(steps) > n_columns:
                    stack = np.asarray(np.linalg.qr(stack, mode="r"))
                by_height.setdefault(stack.shape[1], []).append((stack, tasks))

        stacks, members = [], []
        # Short stacks of one height are joined, a few at a time so that few rows are held twice.
        for parts in by_height.values():
            for group in _chunks(np.arange(len(parts)), max(stack.size for stack, _ in parts)):
                stacks.append(np.concatenate([parts[i][0] for i in group]))
                members.append(np.concatenate([parts[i][1] for i in group]))
            parts.clear()
        laid_out = (_task_last(stack) if _is_tiny(stack) else stack for stack in stacks)
        return cls(tuple(laid_out), tuple(members), sizes if totals is None else totals)

    @classmethod
    def joined(cls, parts: Sequence["TaskStacks"]) -> "TaskStacks":
        """Concatenate the tasks of all parts."""
        starts = np.cumsum([0, *(part.n_tasks for part in parts)])
        pairs = zip(parts, starts, strict=False)
        members = tuple(start + each for part, start in pairs for each in part.members)
        stacks = tuple(stack for part in parts for stack in part.stacks)
        return cls(stacks, members, np.concatenate([part.sizes for part in parts]), parts[0].noise)

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return len(self.sizes)

    @property
    def n_rows(self) -> float:
        """The number of rows, each counted by its weight."""
        return float(self.sizes.sum())

    @property
    def width(self) -> int:
        """The number of features."""
        return self.stacks[0].shape[2] - 1

    def select(self, among: Array) -> "TaskStacks":
        """Return the tasks in a boolean mask."""
        places, pairs = np.cumsum(among) - 1, zip(self.stacks, self.members, strict=True)
        kept = [(s[among[t]], places[t[among[t]]]) for s, t in pairs if among[t].any()]
        stacks, members = zip(*kept, strict=True)
        return TaskStacks(stacks, members, self.sizes[among], self.noise)

    def in_basis(self, basis: Array) -> "TaskStacks":
        """Return the same tasks with the features ``F @ basis``."""
        change = np.zeros((self.width + 1, basis.shape[1] + 1))
        change[:-1, :-1], change[-1, -1] = basis, 1
        return replace(self, stacks=tuple(_times(stack, change) for stack in self.stacks))

    def gram(self, among: Array | None = None) -> Array:
        """Return the sum of ``[F, y]' [F, y]`` over all tasks, or those in a boolean mask."""
        total = np.zeros((self.width + 1, self.width + 1))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            stack = stack if among is None else stack[among[tasks]]
            rows = stack.transpose(1, 0, 2) if _is_tiny(stack) else stack.reshape(1, -1, len(total))
            for product in rows.mT @ rows:
                total += product
        return total

    def residuals(self, mean: Array) -> tuple[Array, Array]:
        """Return each task's ``r' r`` and its gradient ``F' r``, where ``r = y - F @ mean``."""
        contrast = np.append(-mean, 1.0)[:, None]
        squares, gradients = np.empty(len(self.sizes)), np.empty((len(self.sizes), self.width))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            residual = _times(stack, contrast)[..., 0]
            squares[tasks] = np.einsum("ti,ti->t", residual, residual)
            gradients[tasks] = np.einsum("ti,tij->tj", residual, stack)[:, :-1]
        return squares, gradients

    def energies(self, basis: Array) -> Array:
        """Return each task's sum of the squares of ``F @ basis``."""
        total, padded = np.empty(len(self.sizes)), np.pad(basis, ((0, 1), (0, 0)))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            total[tasks] = np.einsum("tij,tij->t", *2 * [_times(stack, padded)])
        return total

    def whitened(self, relative_factor: Array) -> tuple["TaskStacks", Array]:
        """Return the tasks ``V^(-1/2) [F, y]``, whose errors are independent, and ``log det V``."""
        padded = np.vstack([relative_factor, np.zeros(relative_factor.shape[1])])
        is_diagonal = np.count_nonzero(relative_factor) == np.count_nonzero(
            np.diagonal(relative_factor)
        )
        scales = padded.sum(axis=1) if is_diagonal else None
        stacks, log_dets = [], np.empty(len(self.sizes))
        for stack, tasks in zip(self.stacks, self.members, strict=True):
            if _is_tiny(stack):
                whitened, pivots = _whiten_by_row(stack, padded)
            else:
                scores = _times(stack, padded) if scales is None else stack * scales
                whiten = _whiten_large if stack.shape[1] >= _LARGE else _whiten_by_task
                whitened, pivots = whiten(stack, scores)
            stacks.append(whitened)
            log_dets[tasks] = 2 * np.log(pivots).sum(axis=1)
        return replace(self, stacks=tuple(stacks)), log_dets


def _is_tiny(stack: Array) -> bool:
    """Tell whether tasks are so small and many that vectorising across them is quicker."""
    return stack.shape[1] * stack.shape[2] <= 100 <= len(stack)


def _task_last(stack: Array) -> Array:
    """Return the same stack, with the task axis last in memory."""
    return np.ascontiguousarray(stack.transpose(1, 2, 0)).transpose(2, 0, 1)


def _whiten_by_task(stack: Array, scores: Array) -> tuple[Array, Array]:
    """Whiten each task by the Cholesky factor of its V; also return the factors' diagonals."""
    covariances, height = scores @ scores.mT, stack.shape[1]
    covariances.reshape(len(stack), -1)[:, :: height + 1] += 1
    factors = np.linalg.cholesky(covariances)
    pivots = np.diagonal(factors, axis1=1, axis2=2).copy()
    for lower in factors:
        lapack.dtrtri(lower.T, lower=0, overwrite_c=1)
    return factors @ stack, pivots


def _whiten_large(stack: Array, scores: Array) -> tuple[Array, Array]:
    """Whiten as :func:`_whiten_by_task` does, by triangular routines that halve the work."""
    whitened, pivots, identity = stack.copy(), np.empty(stack.shape[:2]), np.eye(stack.shape[1])
    for task, (own, rows) in enumerate(zip(scores, whitened, strict=True)):
        covariance = blas.dsyrk(1.0, own.T, 1.0, identity.T, trans=1)
        upper, failure = lapack.dpotrf(covariance, overwrite_a=1, clean=0)
        if failure:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        blas.dtrsm(1.0, upper, rows.T, side=1, overwrite_b=1)
        pivots[task] = np.diagonal(upper)
    return whitened, pivots


def _whiten_by_row(stack: Array, relative_factor: Array) -> tuple[Array, Array]:
    """Whiten as :func:`_whiten_by_task` does, vectorised across tasks, for tiny ones."""
    rows = stack.transpose(1, 2, 0).copy()
    scores = relative_factor.T @ rows
    lower, pivots = np.empty((len(rows), len(rows), len(stack))), np.empty((len(rows), len(stack)))
    for i in range(len(rows)):
        column = np.einsum("jkt,kt->jt", scores[i:], scores[i])
        column -= np.einsum("jkt,kt->jt", lower[i:, :i], lower[i, :i])
        pivots[i] = np.sqrt(1 + np.maximum(column[0], 0))
        lower[i:, i] = column / pivots[i]
        rows[i] -= np.einsum("jkt,jt->kt", rows[:i], lower[i, :i])
        rows[i] /= pivots[i]
    return rows.transpose(2, 0, 1), pivots.T


def _times(stack: Array, matrix: Array) -> Array:
    """Return ``stack @ matrix`` from few BLAS calls, where NumPy would make one for each task."""
    if _is_tiny(stack):
        return (matrix.T @ stack.transpose(1, 2, 0)).transpose(2, 0, 1)
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


def _chunks(items: Array, item_size: int) -> list[Array]:
    """Split items into pieces that stay in cache."""
    return [items[part] for part in chunks(len(items), item_size, BATCH_CELLS)]
