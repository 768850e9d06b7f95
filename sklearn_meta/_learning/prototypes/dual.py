"""Prototypes as weights on the past rows: for exact kernels, and for very many columns."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._features.dual import ExpansionBasis, WideBasis, wide_mixing, wide_terms
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._learning.prototypes import prototypes
from sklearn_meta._learning.prototypes.setup import MAX_EXACT_ROWS, PrototypeSetup
from sklearn_meta._linalg import ridge
from sklearn_meta._utils import memory
from sklearn_meta._utils.threads import threads_for
from sklearn_meta._utils.typing import Array

_TOLERANCE = 1e-11
_MAX_ITERATIONS = 20_000
_PRECONDITIONER_RANK = 1000
_SMALL_TASK = 64


def _grams(setup: PrototypeSetup, tasks: Tasks) -> Iterator[tuple[Array, Array]]:
    width = int(tasks.sizes.mean()) if sparse.issparse(tasks.X) else tasks.X.shape[1]
    for _, rows in tasks.batches(width):
        gram = setup.kernel.blocks(tasks.X, rows, tasks.X, rows)
        if setup.kernel.is_custom:
            ridge.psd_eigh(gram)
        yield rows, gram


def _penalties(tasks: Tasks, lam: float) -> Array:
    """Return what each row adds to the diagonal of its task's Gram matrix."""
    return lam * tasks.per_row(tasks.totals) / tasks.counts


def _whitened(gram: Array, penalties: Array) -> Array:
    """Rescale Gram matrices so that every row's penalty is one."""
    return gram / np.sqrt(penalties[..., None] * penalties[..., None, :])


def _block_diagonal(blocks: list[tuple[Array, Array]], size: int) -> sparse.csr_array:
    rows = np.concatenate([np.repeat(index, index.shape[1]) for index, _ in blocks])
    columns = np.concatenate([np.tile(index, index.shape[1]).ravel() for index, _ in blocks])
    values = np.concatenate([block.ravel() for _, block in blocks])
    return sparse.csr_array((values, (rows, columns)), (size, size))


def _kernel_product(setup: PrototypeSetup, tasks: Tasks) -> Callable[[Array], Array]:
    X, kernel = tasks.X, setup.kernel
    if kernel.is_linear:
        terms, mixing = wide_terms(kernel, X), wide_mixing(kernel, X.shape[1])
        return lambda v: terms @ (mixing @ (terms.T @ v))
    parts = list(memory.chunks(X.shape[0], 4 * X.shape[0], 2**23))
    return lambda v: np.concatenate([kernel(X[part], X) @ v for part in parts])


def _preconditioner(
    setup: PrototypeSetup, tasks: Tasks, blocks: list[tuple[Array, Array]]
) -> Callable[[Array], Array]:
    """Return the inverse of an approximate system: exact within tasks, low rank across them."""
    size = len(tasks.y)
    if setup.kernel.is_linear:
        low_rank = np.full((size, 1), np.sqrt(setup.kernel.offset))
    else:
        rank = max(1, min(_PRECONDITIONER_RANK, memory.working_cells() // (4 * size)))
        low_rank = NystroemBasis.of(setup.kernel, setup.sample[:rank])(tasks.X)
    inverses = [
        (rows, np.linalg.inv(block - low_rank[rows] @ low_rank[rows].mT)) for rows, block in blocks
    ]
    within = _block_diagonal(inverses, size)
    solved = within @ low_rank
    core = np.linalg.inv(np.eye(low_rank.shape[1]) + low_rank.T @ solved)
    return lambda v: within @ v - solved @ (core @ (solved.T @ v))


def _solve_for_mean(setup: PrototypeSetup, tasks: Tasks, lam: float) -> tuple[Array, float]:
    """Return the dual weights of the prior mean, and the prototypes' degrees of freedom.

    The prototypes add up to ``MEAN_PENALTY`` times the mean when its weights ``a`` solve
    ``(K + prototypes.MEAN_PENALTY * D) a = y``, with ``D`` the tasks' own penalised Gram matrices.
    """
    size, remedy = len(tasks.y), "Give the learner n_components, such as 200"
    # The blocks of small tasks take memory in proportion to the input, like the input itself.
    large = tasks.sizes[tasks.sizes > _SMALL_TASK]
    memory.require_cells(8 * int(large @ large), "The exact kernel within tasks", remedy)
    grams, penalties = list(_grams(setup, tasks)), _penalties(tasks, lam)
    penalised = [
        (rows, prototypes.MEAN_PENALTY * (gram + penalties[rows, None] * np.eye(rows.shape[1])))
        for rows, gram in grams
    ]
    within = _block_diagonal(penalised, size)
    spectra = (np.linalg.eigvalsh(_whitened(gram, penalties[rows])).clip(0) for rows, gram in grams)
    n_fitted = sum(float(np.sum(values / (values + 1))) for values in spectra)
    if size <= 2 * MAX_EXACT_ROWS and memory.gram_cells(size) <= memory.working_cells():
        system = setup.kernel(tasks.X, tasks.X) + within
        # LU, unlike Cholesky, survives a kernel that rounding has made indefinite.
        with threads_for(size):
            return linalg.lu_solve(linalg.lu_factor(system, overwrite_a=True), tasks.y), n_fitted

    product = _kernel_product(setup, tasks)
    blocks = [(rows, gram + more) for (rows, gram), (_, more) in zip(grams, penalised, strict=True)]
    weights, status = cg(
        LinearOperator((size, size), lambda v: product(v) + within @ v, dtype=float),
        tasks.y,
        rtol=_TOLERANCE,
        maxiter=_MAX_ITERATIONS,
        M=LinearOperator((size, size), _preconditioner(setup, tasks, blocks), dtype=float),
    )
    if status:
        raise ValueError(
            f"The prior mean did not converge in {_MAX_ITERATIONS} iterations at "
            f"prototype_lam={lam}. {remedy}, or raise prototype_lam."
        )
    return weights, n_fitted


def _dual_basis(setup: PrototypeSetup, tasks: Tasks, weights: sparse.csc_array) -> Basis:
    """Return the functions that have these weights on the tasks' rows."""
    settings = setup.settings
    if not setup.kernel.is_linear:
        may_approximate = settings.n_components == "auto" and not settings.fixed
        return ExpansionBasis(setup.kernel, weights, tasks.X, setup.sample, may_approximate)
    mixing = wide_mixing(setup.kernel, tasks.X.shape[1])
    summed = mixing @ (weights.T @ wide_terms(setup.kernel, tasks.X)).T
    return WideBasis(setup.kernel, summed)


def fit_dual(tasks: Tasks, setup: PrototypeSetup, lam: float) -> prototypes.Prototypes:
    """Fit the prior mean and the prototypes to tasks in the model's units."""
    memory.require_gram(int(tasks.sizes.max()))
    size, settings, penalties = len(tasks.y), setup.settings, _penalties(tasks, lam)
    if settings.fixed:
        mean, n_fitted = np.zeros(size), 0.0
        alphas, factors = np.empty(size), np.ones(size)
        for rows, gram in _grams(setup, tasks):
            roots = np.sqrt(penalties[rows])
            alpha = ridge.solve(_whitened(gram, penalties[rows]), tasks.y[rows] / roots, 1) / roots
            alphas[rows] = alpha
            if settings.kappa is not None:
                squared_norms = (alpha * ridge.matvec(gram, alpha)).sum(axis=1)
                factors[rows] = prototypes.clipping(squared_norms, settings.kappa)[:, None]
    else:
        mean, n_fitted = _solve_for_mean(setup, tasks, lam)
        alphas, factors = prototypes.MEAN_PENALTY * mean, np.ones(size)
    counts = tasks.counts
    noise = prototypes.noise_level(
        np.sum(counts * (penalties * alphas) ** 2), counts.sum(), n_fitted
    )

    each = sparse.csc_array((alphas * factors, np.arange(size), tasks.offsets), (size, len(tasks)))
    columns = [sparse.csc_array(mean[:, None])] + ([each] if settings.primer is None else [])
    basis = _dual_basis(setup, tasks, sparse.hstack(columns, format="csc"))
    n_tasks = basis.width - 1
    if settings.fixed:
        gain = prototypes.worst_case_gain(settings, lam, n_tasks)
    else:
        parts = memory.chunks(size, basis.width)
        squares = sum((counts[part] @ basis(tasks.X[part])[:, 1:] ** 2).sum() for part in parts)
        gain = prototypes.unit_gain(squares / counts.sum())
    return prototypes.trailing_prototypes(basis, np.ones(1), n_tasks, gain, noise, tasks)
