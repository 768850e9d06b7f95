"""A base for dataclasses whose arrays must not change."""

from typing import Any

import numpy as np


class Frozen:
    """Make the array fields read-only, also after a copy or a load, which reset that flag."""

    def __post_init__(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                value.setflags(write=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()
