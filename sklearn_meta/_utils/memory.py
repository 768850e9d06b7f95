"""Batch sizes, and checks against scikit-learn's ``working_memory``."""

from collections.abc import Iterator

from sklearn import get_config

# Stacks of small problems run fastest in pieces that stay in cache.
BATCH_CELLS = 2**17
# Rows are gathered, preprocessed and sent to workers in pieces of this many numbers.
SHARD_CELLS = 2**18
# Wider rows are never made dense, and nothing of their width squared is formed.
MAX_NARROW = 1024


def working_cells() -> int:
    """Return how many float64 numbers fit in scikit-learn's ``working_memory``."""
    return int(get_config()["working_memory"] * 2**20 / 8)


def chunks(n_items: int, cells_each: int, cells: int = SHARD_CELLS) -> Iterator[slice]:
    """Cut items into slices of about ``cells`` numbers, or less if memory is set lower."""
    step = max(1, min(cells, working_cells()) // max(1, cells_each))
    return (slice(start, start + step) for start in range(0, n_items, step))


def require_cells(n_cells: int, what: str, remedy: str) -> None:
    """Refuse work that cannot be cut to fit in ``working_memory``."""
    if n_cells > working_cells():
        raise ValueError(
            f"{what} needs about {n_cells * 8 / 2**20:,.0f} MiB, but scikit-learn's "
            f"working_memory is {get_config()['working_memory']} MiB. {remedy}, or raise the "
            f"limit with sklearn.set_config(working_memory=...)."
        )


def gram_cells(n_rows: int) -> int:
    """Return the size of an exact kernel problem's matrix and factorization."""
    return 4 * n_rows**2


def require_gram(n_rows: int) -> None:
    """Refuse an exact kernel problem that would not fit."""
    require_cells(
        gram_cells(n_rows),
        f"The exact kernel on a task of {n_rows:,} rows",
        "Give the learner n_components, such as 200, to use a Nystroem approximation",
    )
