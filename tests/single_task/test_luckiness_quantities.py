"""Margins, compression sets and covering radii, against direct computations."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR, LinearSVC, NuSVC

from sklearn_meta import bounds
from sklearn_meta._single_task.machines import compress
from sklearn_meta.luckiness import (
    DualWeights,
    compression_set,
    covering_radii,
    normalized_margins,
    printed_margin_luckiness,
)


@pytest.fixture
def moons():
    return make_moons(120, noise=0.15, random_state=0)


def cosines(w, features, y):
    return (2 * y - 1) * (features @ w) / np.linalg.norm(w) / np.linalg.norm(features, axis=1)


@pytest.mark.parametrize(
    "model",
    [
        SVC(kernel="linear"),
        NuSVC(kernel="linear"),
        LogisticRegression(solver="newton-cg"),
        LinearSVC(fit_intercept=False),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_linear_margins_are_cosines_with_the_intercept_absorbed(moons, model, container):
    X, y = moons
    model = clone(model).fit(container(X), y)
    w = sparse.csr_array(model.coef_).toarray()[0]
    if getattr(model, "fit_intercept", True):
        expected = cosines(np.r_[w, model.intercept_], np.c_[X, np.ones(len(X))], y)
    else:
        expected = cosines(w, X, y)
    np.testing.assert_allclose(normalized_margins(model, container(X), y), expected, atol=1e-10)
    assert expected.min() < 0 < 0.5 < expected.max()


def test_kernel_margins_equal_those_of_explicit_features(moons):
    X, y = moons
    model = SVC(kernel="poly", degree=2, gamma="auto", coef0=0).fit(X, y)
    features = np.einsum("ni,nj->nij", X, X).reshape(len(X), -1) / 2
    w = np.r_[model.dual_coef_[0] @ features[model.support_], model.intercept_]
    expected = cosines(w, np.c_[features, np.ones(len(X))], y)
    np.testing.assert_allclose(normalized_margins(model, X, y), expected, atol=1e-10)


def test_all_ways_to_give_a_machine_agree(moons):
    X, y = moons
    named = SVC(gamma=1, C=1e3).fit(X, np.array(["no", "yes"])[y])
    custom = SVC(kernel=lambda A, B: rbf_kernel(A, B, gamma=1), C=1e3).fit(X, y)
    weights = np.zeros(len(X))
    weights[named.support_] = named.dual_coef_[0]
    bare = DualWeights(
        weights, kernel="rbf", kernel_params={"gamma": 1}, intercept=named.intercept_[0]
    )
    machines = [(named, named.classes_[y]), (custom, y), (bare, 2 * y - 1)]
    for quantity in [normalized_margins, printed_margin_luckiness]:
        first, *others = (quantity(machine, X, labels) for machine, labels in machines)
        np.testing.assert_allclose(others, [first] * 2, atol=1e-4)
    np.testing.assert_allclose(covering_radii(custom, X), covering_radii(bare, X), atol=1e-7)


def test_margins_of_a_regressor_on_signs_and_of_no_weights(moons):
    X, y = moons
    model = SVR(gamma=1).fit(X, 2 * y - 1)
    margins = normalized_margins(model, X, 2 * y - 1)
    np.testing.assert_array_equal(margins > 0, (model.predict(X) > 0) == y)
    assert not normalized_margins(DualWeights(np.zeros(len(X))), X, 2 * y - 1).any()


def test_radii_are_within_twice_the_best_cover():
    X = np.random.default_rng(0).normal(size=(9, 2))
    X[8] = X[0]
    machine = DualWeights(np.ones(9), kernel="rbf", kernel_params={"gamma": 0.2})
    radii = covering_radii(machine, X)
    distances = np.sqrt(np.maximum(2 - 2 * rbf_kernel(X, gamma=0.2), 0))
    best = np.array(
        [
            min(distances[list(c)].min(axis=0).max() for c in itertools.combinations(range(9), i))
            for i in range(1, 10)
        ]
    )
    assert np.all((best - 1e-7 <= radii) & (radii <= 2 * best + 1e-7))
    assert radii[0] == pytest.approx(distances[0].max())
    assert radii[-1] == 0
    np.testing.assert_array_equal(covering_radii(machine, X, n_centers=3), radii[:3])


def test_printed_luckiness_follows_its_formula_and_rewards_clusters():
    found = []
    for spread in [0.02, 0.7]:
        X, y = make_blobs(80, centers=[[-2, 0], [2, 0]], cluster_std=spread, random_state=0)
        model = SVC(kernel="linear", C=100).fit(X, y)
        norm = np.linalg.norm(model.coef_)
        margins = (2 * y - 1) * model.decision_function(X) / norm / np.linalg.norm(X, axis=1)
        setting = {"weight_sum": np.abs(model.dual_coef_).sum() / norm, "margin": margins.min()}
        found.append(printed_margin_luckiness(model, X, y))
        assert found[-1] == -bounds.printed_margin_terms(covering_radii(model, X), **setting)
    assert found[1] < found[0] == -2


@pytest.mark.parametrize(
    "model", [SVC(gamma=1, C=10), SVR(gamma=1, epsilon=0.3), SVR(gamma=1, epsilon=5)]
)
def test_compression_set_rebuilds_the_machine(moons, model):
    X, y = moons
    model = clone(model).fit(X, y)
    kept = compression_set(model, X, y, tol=0.05)
    assert set(model.support_) <= set(kept)
    assert 0 < len(kept) < len(X) / 2
    output = "decision_function" if isinstance(model, SVC) else "predict"
    refit = clone(model).fit(X[kept], y[kept])
    np.testing.assert_allclose(getattr(refit, output)(X), getattr(model, output)(X), atol=0.05)


def test_compression_set_adds_the_rows_that_fix_a_free_intercept(moons):
    X, y = moons
    X, y = np.r_[X, X[y == 1][:1] + 0.01], np.r_[y, 1]
    model = SVC(gamma=1, C=1e-3).fit(X, y)
    assert np.allclose(np.abs(model.dual_coef_), 1e-3)
    alone = clone(model).fit(X[model.support_], y[model.support_])
    assert abs(alone.intercept_ - model.intercept_) > 0.5
    assert len(compression_set(model, X, y, tol=0.01)) == len(model.support_) + 1


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_rebuilt_model_stays_within_its_allowance_far_from_the_data(moons, kernel):
    X, y = moons
    model = SVC(kernel=kernel, gamma=0.5, coef0=1, tol=0.1).fit(X, y)
    compression = compress(model, X, y)
    far = np.random.default_rng(0).normal(size=(3000, 2)) * np.geomspace(0.1, 1e3, 3000)[:, None]
    difference = np.abs(model.decision_function(far) - compression.rebuilt(far))
    assert np.all(difference < compression.allowance(far))
    assert difference.max() > (1e-3 if kernel == "rbf" else 0.5)


def test_rebuilt_model_ignores_the_order_of_the_rows(moons):
    X, y = moons
    shuffle = np.random.default_rng(0).permutation(len(X))
    first, second = (
        compress(SVC(gamma=1, C=100).fit(X[order], y[order]), X[order], y[order]).rebuilt
        for order in (np.arange(len(X)), shuffle)
    )
    np.testing.assert_array_equal(first(X), second(X))


def test_refusals(moons):
    X, y = moons
    model = SVC(kernel="linear").fit(X, y)
    with pytest.raises(NotFittedError):
        covering_radii(SVC(), X)
    with pytest.raises(TypeError, match="fitted kernel machine"):
        covering_radii(LogisticRegression(solver="newton-cg").fit(X, y), X)
    with pytest.raises(ValueError, match="at most the 120 rows"):
        covering_radii(model, X, n_centers=121)
    with pytest.raises(ValueError, match="one weight for each of the 120"):
        covering_radii(DualWeights([1, 2]), X)
    with pytest.raises(ValueError, match="intercept"):
        covering_radii(DualWeights(y, intercept=np.nan), X)
    with pytest.raises(ValueError, match=r"labels among \[-1, 1\]; got 0"):
        normalized_margins(DualWeights(y), X, y)
    with pytest.raises(ValueError, match="positive margin on every"):
        printed_margin_luckiness(model, X, y)
    with pytest.raises(TypeError, match="Only an SVC or SVR"):
        compression_set(DualWeights(y), X, y)
    with pytest.raises(ValueError, match="do not rebuild"):
        compression_set(model, X, y, tol=1e-12)
