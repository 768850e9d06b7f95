"""Choose the scale on which series are forecast."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.typing import Array

# Numbers are forecast relative to their series' sizes if their changes may well grow with this
# power of those, and few are negative. Unless there are seasons, which would have to scale with a
# new task's size, the logarithms of the sizes must also have this standard deviation.
_POWER, _NEGATIVE, _LOG_SIZES = 0.4, 0.02, 0.25
# Positive amounts keep the log scale if their logarithms have this standard deviation in a typical
# task. Their noise is then too skewed, or their growth too steep, for sums and lines.
_WIDE = 0.45


def _grows_with_size(tasks: Tasks, y: Array, sizes: Array, has_seasons: bool) -> bool:
    """Regress the logarithm of tasks' typical changes on that of their sizes."""
    is_later = np.diff(tasks.task_of_row, prepend=-1) == 0
    changes = tasks.means(np.abs(np.diff(y, prepend=0)) * is_later)
    if np.mean(y < 0) > _NEGATIVE or (kept := (changes > 0) & (sizes > 0)).sum() < 3:
        return False
    sizes, changes = (np.log(each[kept]) - np.log(each[kept]).mean() for each in (sizes, changes))
    power = sizes @ changes / (squares := sizes @ sizes + 1e-12)
    error = np.sqrt(np.sum((changes - power * sizes) ** 2) / (len(sizes) - 2) / squares)
    return bool((has_seasons or sizes.std() > _LOG_SIZES) and power + 2 * error > _POWER)


def choose_scale(tasks: Tasks, scaling: Scaling, has_seasons: bool) -> TargetScale:
    """Return the scale for tasks in the model's units, whose rows are in time order."""
    likelihood = scaling.likelihood
    scale, link = TargetScale(likelihood, scaling.y_center, scaling.y_scale), likelihood.link_name
    sizes = tasks.means(np.abs(y := scale.targets(tasks.y)))
    is_relative = link == "log" if link else _grows_with_size(tasks, y, sizes, has_seasons)
    if link and likelihood.has_gaussian_noise:
        is_relative &= (
            scaling.y_scale * np.median(tasks.means(tasks.within(tasks.y) ** 2)) ** 0.5 < _WIDE
        )
    if is_relative and sizes.any():
        return replace(scale, typical=float(np.median(sizes[sizes > 0])))
    return TargetScale() if likelihood.has_gaussian_noise else scale
