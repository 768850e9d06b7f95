import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import draw

from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta._features.fences import Fences


def line(X, random):
    return random.normal() + 2 * X[:, 0]


def error_of_others(cells, is_true=False, **params):
    """Put the cells in the first tasks. Return the later tasks' error, and the fit."""
    X, y, ids = draw(line, 40, 30, 1, noise=0.4)
    X, is_past, rows = np.c_[X, ids], np.arange(1200) % 30 < 15, 30 * np.arange(len(cells))
    y[rows] += is_true * 2 * (cells - X[rows, 0])
    X[rows, 0] = cells
    fitted = TaskRegressor(BayesianMetaRidge(task=1, **params)).fit(X[is_past], y[is_past])
    asked = ~is_past & (ids > 4)
    return np.std(fitted.predict(X[asked]) - y[asked]), fitted


@pytest.mark.parametrize(
    "params", [{}, {"kernel": "rbf"}, {"mean": "linear"}, {"varying": [0]}], ids=str
)
@pytest.mark.parametrize("cells", [[99999], [30], [99999, 999, -9999, 99999]], ids=str)
def test_far_cells_do_not_harm_other_tasks(cells, params):
    assert error_of_others(cells, **params)[0] < 1.1 * error_of_others([], **params)[0]


def test_a_line_that_does_reach_far_is_fitted():
    error, fitted = error_of_others([1000, 1300, 1600, 2000], is_true=True)
    assert error < 0.45
    assert_allclose(fitted.predict([[500, 39], [1500, 39]]), [1000, 3000], rtol=0.01)


def test_long_tails_and_rare_flags_get_no_fence():
    random = np.random.default_rng(0)
    amounts, is_on = random.lognormal(size=(600, 10)), random.random((600, 10)) < 0.03
    rows = np.c_[amounts, is_on, is_on * amounts, random.poisson(0.2, (600, 10)), np.ones(600)]
    assert Fences.of(rows, np.ones(41, dtype=bool)) is None


def test_a_typo_in_a_flag_gets_a_fence():
    rows = np.r_[np.ones(570), np.zeros(29), 99999][:, None]
    assert_allclose(Fences.of(rows, np.ones(1, dtype=bool)).high, 2.25)
