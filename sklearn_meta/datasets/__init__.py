"""Task environments whose risk is known, real schools, and tasks cut from labelled data."""

from sklearn_meta._data.sources import Episode, SharedRowsTask
from sklearn_meta.datasets._chem97 import load_chem97
from sklearn_meta.datasets._classes import make_episodes, make_one_vs_rest_tasks
from sklearn_meta.datasets._environments import (
    Environment,
    make_linear_environment,
    make_low_rank_environment,
    make_nonlinear_environment,
)

__all__ = [
    "Environment",
    "Episode",
    "SharedRowsTask",
    "load_chem97",
    "make_episodes",
    "make_linear_environment",
    "make_low_rank_environment",
    "make_nonlinear_environment",
    "make_one_vs_rest_tasks",
]
