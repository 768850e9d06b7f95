"""Split a prediction into what past tasks gave and what a task's own labelled rows changed."""

from collections.abc import Callable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._estimators.future import library_of
from sklearn_meta._model.adapted import MOST_KEPT_ROWS, Adapted
from sklearn_meta._model.predictor import Predictor
from sklearn_meta._utils.memory import require_cells
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly

BY = ["part", "row"]
NO_INFLUENCES = {
    "row": np.empty(0, int),
    "labelled_row": np.empty(0, int),
    "influence": np.empty(0),
}
# Turns a model's expectations at the explained rows into one number for each.
Reading = Callable[[Array], Array]


def frame_like(X: Table, columns: dict[str, Array], keeps_index: bool = False) -> Any:
    """Return a data frame of the same library as ``X``, or else of pandas."""
    cells: Any = {k: v.tolist() if v.dtype.kind in "UO" else v for k, v in columns.items()}
    frame: Any = nw.from_dict(cells, backend=library_of(X)).to_native()  # type: ignore[arg-type]
    return frame.set_axis(X.index) if keeps_index and tables.is_pandas(X) else frame


def _reading(
    predictor: Predictor, found: Array, of_classes: bool
) -> tuple[Reading, dict[str, Array]]:
    """Choose what to explain: the mean, or the probability of the second or likeliest class.

    With it comes any column that names those classes.
    """
    likelihood = predictor.model.scaling.likelihood
    if not of_classes:
        return likelihood.mean_of, {}
    chosen = found.argmax(axis=0) if len(found) > 2 else np.ones(found.shape[1], dtype=int)
    named = {"class": np.asarray(likelihood.labels)[chosen]} if len(found) > 2 else {}
    return lambda values: values[chosen, np.arange(len(chosen))], named


def parts(predictor: Predictor, X: Table, task: Array | None, of_classes: bool) -> dict[str, Array]:
    """Return the prediction without labelled rows, what they add, and the sum."""
    read, named = _reading(predictor, found := predictor.expectations(X, task), of_classes)
    with quietly():
        prior = read(Predictor(predictor.model).expectations(X))
    prediction = read(found)
    return named | {"prior": prior, "task": prediction - prior, "prediction": prediction}


def influences(adapted: Adapted, X: Table, rows: Array, of_classes: bool) -> dict[str, Array]:
    """Return how far each labelled row moves the predictions, by fitting again without it.

    ``X`` holds checked features, and ``rows`` their positions in the user's table.
    """
    if (labelled := adapted.rows) is None:
        raise ValueError(
            "by='row' fits the task again without each labelled row, so it needs those rows. They "
            f"are kept only up to {MOST_KEPT_ROWS:,}, and a saved regressor holds none. Fit it "
            "again, or use by='part'."
        )
    count, predictor = len(labelled.y), adapted.predictor
    require_cells(8 * count * len(rows), f"The influences on {len(rows):,} rows", "Ask for fewer")
    read, _ = _reading(predictor, found := predictor.expectations(X), of_classes)
    with quietly():
        without = [adapted.without_row(i).predictor.expectations(X) for i in range(count)]
    changes = read(found) - np.array(list(map(read, without)))
    return {
        "row": rows.repeat(count),
        "labelled_row": np.tile(np.arange(count), len(rows)),
        "influence": changes.T.ravel(),
    }
