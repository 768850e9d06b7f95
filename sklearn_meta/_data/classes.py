"""Class labels, and their encoding as indices into the sorted classes."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from sklearn_meta._data.tables import by_row_number, read_labels
from sklearn_meta._utils.typing import Array


def two_classes(y: Array, locate: Callable[[int], str]) -> Array:
    """Return the sorted labels of a binary target. A lone 0 or 1 implies the other."""
    labels = read_labels(y, "class label")
    classes, first, counts = np.unique(labels, return_index=True, return_counts=True)
    if len(classes) == 1 and classes.dtype.kind in "biuf" and classes[0] in (0, 1):
        return np.arange(2).astype(classes.dtype)
    if len(classes) == 1:
        raise ValueError(
            f"likelihood='bernoulli' needs two labels in y, got only one class, "
            f"{classes[0].item()!r}. Add rows of the other, or write the labels as 0 and 1."
        )
    is_continuous = classes.dtype.kind == "f" and not np.all(np.rint(classes) == classes)
    if len(classes) > 2 or (classes.dtype.kind == "f" and np.isinf(classes).any()):
        order = np.argsort(-counts, kind="stable")
        odd = order[2] if len(classes) > 2 else np.abs(classes).argmax()
        kind = "Unknown label type: continuous" if is_continuous else "Correct it, or merge classes"
        raise ValueError(
            "Only binary classification is supported. likelihood='bernoulli' needs two finite "
            f"labels in y, got {len(classes)}: the most common are {classes[order[:2]].tolist()}, "
            f"and {locate(int(first[odd]))} has {classes[odd].item()!r}. {kind}."
        )
    return classes


def are_two_labels(parts: Iterable[Iterable[Any]], limits: Any) -> bool:
    """Tell whether some parts' targets are 0 and 1, or two words, and no range allows others.

    Other pairs of numbers stay numbers, since a prediction of them is no probability.
    """
    labels = set().union(*parts)
    are_words = all(isinstance(each, str) for each in labels)
    return len(labels) == 2 and (are_words or labels == {0, 1}) and limits in (None, (0, 1))


def values_of(classes: Array) -> Array:
    """Return the numeric values of two classes: the labels if they are numbers, else 0 and 1."""
    return classes.astype(float) if classes.dtype.kind in "biuf" else np.arange(2.0)


def code_classes(y: Any, classes: Array, locate: Callable[[int], str] = by_row_number) -> Array:
    """Return each label's index in ``classes``, as a float."""
    labels, inverse = np.unique(read_labels(y, "class label"), return_inverse=True)
    places = {label: place for place, label in enumerate(classes.tolist())}
    codes = np.array([places.get(label, -1.0) for label in labels.tolist()], float)[inverse]
    if codes.min(initial=0) < 0:
        row = int(codes.argmin())
        raise ValueError(
            f"y must hold the classes {classes.tolist()}, got {labels[inverse[row]].item()!r} in "
            f"{locate(row)}. Write the labels in that way. If they are numbers that can take other "
            "values, fit the learner with likelihood='gaussian'."
        )
    return codes


def as_targets(y: Any, classes: Array | None) -> Any:
    """Return ``y`` as regression targets: class indices if ``classes`` is given, else unchanged."""
    return y if classes is None else code_classes(y, classes)
