import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, ExpSineSquared, Matern
from sklearn.model_selection import GridSearchCV
from support import SharedLetters, draw, linked_table, make_tasks, word_table

from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._learning.evidence.kernel import Evidence
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold


def along_first(X, random):
    return random.normal(size=2) @ [np.sin(2 * X[:, 0]), np.cos(2 * X[:, 0])]


X, y, IDS = draw(along_first, n_tasks=40, size=12, d=3)


def learned(kernel, X=X, **params):
    meta = BayesianMetaRidge(kernel=kernel, learn_kernel=True, n_components=32, **params)
    return meta.fit(X, y, groups=IDS).kernel_


class OwnRBF(RBF):
    def __call__(self, X, Y=None):
        return super().__call__(X, Y)


@pytest.mark.parametrize("kernel", [2 * Matern([1, 2]) + DotProduct(), OwnRBF([1, 2])], ids=str)
def test_the_evidence_is_a_sum_of_gaussian_densities(kernel):
    source = read_tasks(make_tasks(6, (2, 7)), None, None, None)
    evidence = Evidence.of(Kernel(kernel, {}), source.take())
    point, tasks = np.append(kernel.theta, np.log([0.7, 0.4, 0.2])), evidence.tasks
    densities = [
        multivariate_normal(cov=0.7 * kernel(A) + 0.4 + 0.2 * np.eye(len(A))).logpdf(b)
        for A, b in zip(
            *(np.split(v, tasks.offsets[1:-1]) for v in (tasks.X, tasks.y)), strict=True
        )
    ]
    value, gradient = evidence.loss(point)
    assert_allclose(value, -sum(densities) / len(tasks.y) - np.log(2 * np.pi) / 2)
    assert_allclose(gradient, approx_fprime(point, lambda p: evidence.loss(p)[0], 1e-6), atol=1e-4)


@pytest.mark.parametrize("start", [0.01, 1, 100])
def test_columns_along_which_no_task_varies_get_long_scales(start):
    own, *others = learned(RBF([start] * 3)).length_scale
    assert 0.4 < own < 2 and min(others) > 4 * own


def test_the_units_of_the_columns_do_not_matter():
    units = np.array([1000, 1, 0.001])
    own, *others = learned(RBF([1, 1, 1], (1e-8, 1e8)), X * units).length_scale / units
    assert 0.4 < own < 2 and min(others) > 4 * own


def test_bounds_hold_and_fixed_parameters_stay():
    kernel = ConstantKernel(3, "fixed") * RBF(5, (4, 9)) + ConstantKernel() * Matern(7, "fixed")
    before, found = kernel.theta, learned(kernel).get_params()
    assert found["k1__k1__constant_value"] == 3 and found["k2__k2__length_scale"] == 7
    assert 4 - 1e-9 <= found["k1__k2__length_scale"] < 5
    assert_allclose(kernel.theta, before)
    assert learned(RBF(7, "fixed")) == RBF(7, "fixed")


def test_a_bound_that_holds_a_parameter_back_is_named():
    with pytest.warns(ConvergenceWarning, match="bounds of length_scale"):
        assert_allclose(learned(RBF(0.05, (0.01, 0.1)), X[:, :1]).length_scale, 0.1)


def test_a_period_is_learned():
    found = learned(ExpSineSquared(1, 2.8), X[:, :1])
    assert_allclose(found.periodicity, np.pi, rtol=0.05)


@pytest.mark.parametrize("unit", [1e-12, 1e7, 1e12])
def test_a_bound_that_is_wrong_for_the_units_is_named(unit):
    with pytest.warns(UserWarning) as caught:
        learned(RBF([1, 1, 1]), X * [unit, 1, 1])
    assert any("bounds of length_scale" in str(each.message) for each in caught)


@pytest.mark.parametrize("start", [1, 6, 30])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.simulation
def test_a_period_is_found_from_any_start(start, seed):
    random = np.random.default_rng(seed)
    days, phases = random.uniform(0, 60, size=(20, 15, 1)), random.uniform(0, 7, size=(20, 1))
    sales = random.normal(np.sin(2 * np.pi * (days[..., 0] + phases) / 7), 0.1)
    meta = BayesianMetaRidge(kernel=ExpSineSquared(1, start), learn_kernel=True, mean="linear")
    assert_allclose(meta.fit(list(zip(days, sales, strict=True))).kernel_.periodicity, 7, rtol=0.02)


@pytest.mark.parametrize("learner", [MetaRidge, BayesianMetaRidge])
def test_too_few_lengths_are_told_the_encoded_columns(learner):
    table = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
    with pytest.raises(ValueError, match=r"3 columns: \['size', 'kind_a', 'kind_b'\]"):
        learner(kernel=RBF([1, 1])).fit(table, y, groups=IDS)


def test_a_kernel_on_strings_is_learned_without_a_gradient():
    kernel = SharedLetters(weight_of_a=1, bounds_of_a=(1e-3, 1e3))
    meta = BayesianMetaRidge(kernel=kernel, learn_kernel=True, task="store")
    assert meta.fit(*word_table(40, spreads=[3, 0.3, 0.3, 0.3])).kernel_.weight_of_a > 20


@pytest.mark.parametrize("likelihood", ["bernoulli", "negative_binomial"])
def test_a_kernel_is_learned_under_any_likelihood(likelihood):
    past, new = linked_table(likelihood, 40), linked_table(likelihood, 40, seed=1)
    meta = BayesianMetaRidge(kernel=RBF(100), mean="linear", likelihood=likelihood, task="store")
    before = meta.fit(*past).score(*new)
    assert meta.set_params(learn_kernel=True).fit(*past).score(*new) > before


def test_a_search_that_is_cut_short_says_so():
    with pytest.warns(ConvergenceWarning) as caught:
        learned(RBF([1, 1, 1]), max_iter=1)
    assert any("kernel's parameters" in str(each.message) for each in caught)


@pytest.mark.parametrize("kernel", ["rbf", "auto", np.inner])
def test_only_a_kernel_object_can_be_learned(kernel):
    with pytest.raises(ValueError, match="learn_kernel"):
        learned(kernel)


@pytest.mark.parametrize("learner", [MetaRidge, MetaRidgeCV, BayesianMetaRidge])
def test_every_learner_reports_its_kernel(learner, past):
    meta = learner(kernel=RBF(2), n_components=10)
    assert not hasattr(meta, "kernel_")
    assert meta.fit(past).kernel_ == RBF(2) and meta.n_components_ == 10
    assert meta.kernel_ is not meta.kernel
    meta = learner(kernel="linear").fit(past)
    assert meta.kernel_ == "linear" and meta.n_components_ is None


@pytest.mark.parametrize("given", [None, {"gamma": 7.0}])
def test_an_entry_of_kernel_params_is_searched(given):
    tasks = [(X[i == IDS, :1], y[i == IDS]) for i in range(40)]
    meta = MetaRidge(kernel="rbf", kernel_params=given, target_range=(-5, 5))
    grid = {"kernel_params__gamma": [1e-4, 1.0, 1e4]}
    sieve = SieveSearchCV(meta, grid, bound="kl")
    for search in [GridSearchCV(meta, grid, cv=TaskKFold(2)), sieve]:
        assert search.fit(tasks).best_estimator_.kernel_params == {"gamma": 1.0}
    assert meta.kernel_params is given and given in (None, {"gamma": 7.0})
    assert search.best_estimator_.get_params()["kernel_params__gamma"] == 1
