"""Names for the kinds of data that pass between modules."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# Numeric rows: a float64 array, or a CSR array when the rows are wide and sparse.
Matrix: TypeAlias = Any
# Rows as the user holds them: an array, a sparse matrix, or a data frame.
Table: TypeAlias = Any
# The name or position of a column, or a list of them.
ColumnKeys: TypeAlias = str | int | Sequence[str | int]
# Names the row at a position, for an error message.
Locate: TypeAlias = Callable[[int], str]
