"""Class labels, and their encoding as indices into the classes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_meta._data.reading.numbers import look_like_numbers
from sklearn_meta._data.reading.text import KEEP_APART, first_alike, plain_text
from sklearn_meta._data.tables import by_row_number, is_declared_category, read_labels, wrap
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._utils.typing import Array

# Each class costs a model, or a cut point.
MOST_CLASSES = 100


@dataclass(frozen=True)
class LabelType:
    """Whether targets have a categorical type, and the ``order`` of their classes if known."""

    is_declared: bool = False
    order: tuple[Any, ...] | None = None

    @classmethod
    def of(cls, y: Any) -> "LabelType":
        """Read the type of the targets as the user gave them."""
        if not is_declared_category(y):
            return cls()
        if not isinstance(series := wrap(y), nw.Series):  # A bare array of pandas.
            return cls(True, tuple(y.categories) if y.ordered else None)
        return cls(
            True, tuple(kind.categories) if isinstance(kind := series.dtype, nw.Enum) else None
        )


@dataclass(frozen=True)
class Glance:
    """Enough of some targets to tell what kind they are. Those of shards can be added."""

    distinct: frozenset[Any]
    type: LabelType
    are_coded: bool = False

    def __add__(self, other: "Glance") -> "Glance":
        return Glance(self.distinct | other.distinct, self.type, self.are_coded)

    @property
    def as_classes(self) -> str:
        """The name of the likelihood for these targets, if they are classes."""
        if len(self.type.order or self.distinct) <= 2:
            return "bernoulli"
        return "ordinal" if self.type.order else "categorical"

    def likelihood(self, limits: Any) -> str | None:
        """Name the likelihood that ``"auto"`` takes for labels, or return ``None`` for numbers.

        Plain numbers are labels only if they are 0 and 1, as a prediction of others is no
        probability. A range of targets, ``limits``, marks unordered ones as numbers.
        """
        texts = [each for each in self.distinct if isinstance(each, str)]
        are_two = len(self.distinct) == 2 and (len(texts) == 2 or self.distinct == {0, 1})
        are_words = len(texts) > 1 and not look_like_numbers(texts)
        are_labels = are_two or are_words or self.type.is_declared
        is_ordered = self.type.is_declared and self.type.order
        is_free = limits is None or (are_two and limits == (0, 1))
        return self.as_classes if self.are_coded or is_ordered or (are_labels and is_free) else None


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
        kind = "Correct it, or use likelihood='categorical' or 'ordinal'"
        kind = "Unknown label type: continuous" if is_continuous else kind
        raise ValueError(
            "Only binary classification is supported. likelihood='bernoulli' needs two finite "
            f"labels in y, got {len(classes)}: the most common are {classes[order[:2]].tolist()}, "
            f"and {locate(int(first[odd]))} has {classes[odd].item()!r}. {kind}."
        )
    return classes


def find_classes(y: Array, likelihood: str, type: LabelType, locate: Callable[[int], str]) -> Array:
    """Return the classes of some labels: sorted, or for ``"ordinal"`` in ascending order."""
    if likelihood == "bernoulli":
        return two_classes(y, locate)
    is_ordinal, needs = likelihood == "ordinal", f"likelihood={likelihood!r} needs"
    classes = np.unique(read_labels(y, "class label"))
    if is_ordinal and type.order:
        classes = read_labels(list(type.order), "class label")
    elif is_ordinal and classes.dtype.kind not in "biuf":
        raise ValueError(
            f"{needs} the order of the classes, but y holds {classes[:5].tolist()} without one. "
            "Give y an ordered type, as with pandas.Categorical(y, levels, ordered=True), or use "
            f"likelihood={'bernoulli' if len(classes) <= 2 else 'categorical'!r}."
        )
    is_continuous = classes.dtype.kind == "f" and not (
        np.isfinite(classes).all() and (is_ordinal or type.is_declared or not (classes % 1).any())
    )
    if is_continuous or not 2 <= len(classes) <= MOST_CLASSES:
        raise ValueError(
            f"{'Unknown label type: continuous. ' * is_continuous}{needs} from 2 to {MOST_CLASSES} "
            f"classes in y, got {'one class' if len(classes) == 1 else len(classes)}, such as "
            f"{classes[:3].tolist()}. Merge rare ones, or for numbers use likelihood='gaussian'."
        )
    if classes.dtype.kind == "U" and not type.is_declared:
        names = classes.tolist()
        keys = list(map(plain_text, names))
        if odd := (names[keys.index("")],) if "" in keys else first_alike(names, keys):
            raise ValueError(
                f"Expected each class written in one way, and no blank label, got {list(odd)} in "
                f"y. Correct them. {KEEP_APART}"
            )
    return classes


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


def as_numbers(y: Any, likelihood: Likelihood) -> Any:
    """Return ``y`` in the units of a regressor's predictions. Only labels need converting."""
    if likelihood.labels is None:
        return y
    return likelihood.restored(code_classes(y, likelihood.labels), 0, 1)
