"""The default prior: its parts, its accuracy and its behaviour on awkward input."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal
from sklearn.dummy import DummyRegressor
from sklearn.gaussian_process import kernels
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeRegressor

from sklearn_meta._core.evidence import Evidence
from sklearn_meta._core.prior_clusters import snap
from sklearn_meta._core.prior_design import Design, Layout
from sklearn_meta._core.prior_features import Matern
from sklearn_meta._core.prior_learning import learn_prior
from sklearn_meta._core.prior_mixture import split_prior
from sklearn_meta._core.prior_pooled import Forest, PooledRegressor
from sklearn_meta._core.prior_reserves import _one_row_errors


def draw(function, n_tasks=30, size=8, d=2, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_tasks, size, d))
    y = np.concatenate([function(rows, rng) + noise * rng.normal(size=size) for rows in X])
    return X.reshape(-1, d), y, np.arange(n_tasks + 1) * size


def waves(X, rng):
    return rng.normal() * np.sin(2 * X[:, 0]) + 0.5 * rng.normal()


def learn(X, y, offsets, **options):
    defaults = {"nonlinear": "auto", "mean": "auto", "shrinkage": "auto", "seed": 0}
    defaults |= dict.fromkeys(["max_iter", "tol", "n_jobs"])
    return learn_prior(X, y, offsets, **(defaults | options))


def predict(learned, X, y, X_query):
    F, Q, total = learned.features(X), learned.features(X_query), 0
    for group in {prior.group for prior in learned.priors}:
        priors = [prior for prior in learned.priors if prior.group == group]
        logits, means = [], []
        for p in priors:
            K = F @ p.factor @ p.factor.T @ F.T + p.noise * np.eye(len(y))
            logits.append(np.log(p.weight) + multivariate_normal.logpdf(y, F @ p.mean, K))
            dual = np.linalg.solve(K, y - F @ p.mean)
            means.append(Q @ (p.mean + p.factor @ p.factor.T @ F.T @ dual))
        total = total + sum(p.weight for p in priors) * softmax(logits) @ np.array(means)
    return total


def few_shot_error(learned, function, d=2):
    X, y, _ = draw(function, n_tasks=20, size=25, d=d, seed=1)
    tasks = zip(np.split(X, 20), np.split(y, 20), strict=True)
    return np.mean([(predict(learned, X[:5], y[:5], X[5:]) - y[5:]) ** 2 for X, y in tasks])


def test_the_flat_forest_equals_its_trees():
    X, y, _ = draw(waves, n_tasks=300)
    trees = [ExtraTreeRegressor(random_state=i).fit(snap(X[:500]), y[:500]) for i in range(3)]
    trees.append(ExtraTreeRegressor().fit(X, np.ones(len(X))))
    expected = X @ [1, 2] + np.mean([tree.predict(snap(X)) for tree in trees], axis=0)
    assert_allclose(Forest.of(np.array([1.0, 2.0]), trees)(X), expected, atol=1e-6)


def test_matern_features_give_the_kernel_at_their_landmarks():
    X = snap(draw(waves, n_tasks=1)[0])
    block = Matern.of(X, np.array([0.64, 0.36]), 20, np.random.default_rng(0))
    expected = kernels.Matern([1.5 / 0.8, 1.5 / 0.6], nu=1.5)(X)
    assert_allclose(block(X) @ block(X).T, expected, atol=1e-3)


def test_samples_are_even_and_bounded():
    rows, sample = Layout(np.array([0, 5, 1005, 1105])).sample(85)
    assert_array_equal(sample.sizes, [5, 40, 40])
    assert_array_equal(rows, np.r_[0:45, 1005:1045])
    assert_array_equal(Layout(np.arange(101) * 30).sample(100)[1].sizes, [24] * 4)


def test_mixture_and_one_row_errors_equal_the_dense_formulas(monkeypatch):
    X, y, offsets = draw(waves, n_tasks=12, size=2)
    design = Design((np.ones((24, 1)), X), y, Layout(offsets))
    at = Evidence.of(design.tasks, np.diag([1.0, 2.0, 0.5]), np.ones(3))
    C, effects, moment, errors = at.factor @ at.factor.T, [], 0, []
    for F, target in zip(np.split(np.hstack(design.parts), 12), np.split(y, 12), strict=True):
        K, residual = F @ C @ F.T + at.noise * np.eye(2), target - F @ at.mean
        gain = C @ F.T @ np.linalg.inv(K)
        effects.append(gain @ residual)
        moment = moment + np.outer(effects[-1], effects[-1]) + C - gain @ F @ C
        errors += list(residual[::-1] - K[0, 1] * residual / np.diag(K))
    assert_allclose(_one_row_errors(design, [at])[:, 0], errors / np.sqrt(2))

    monkeypatch.setattr("sklearn_meta._core.prior_mixture._PRIOR_TASKS", 0)
    priors = split_prior(design, at, np.zeros((3, 3)), np.random.default_rng(0))
    shifts = [(p, p.mean - at.mean) for p in priors]
    assert_allclose(sum(p.weight * shift for p, shift in shifts), np.mean(effects, axis=0))
    moments = [p.weight * (p.factor @ p.factor.T + np.outer(s, s)) for p, s in shifts]
    assert_allclose(sum(moments), moment / 12)


def test_non_linear_differences_between_tasks_are_learned():
    past = draw(waves, n_tasks=60, size=15)
    linear = few_shot_error(learn(*past, nonlinear=None, mean="linear"), waves)
    assert few_shot_error(learn(*past), waves) < 0.2 * linear


def test_a_low_rank_covariance_is_found():
    def along_one_direction(X, rng):
        return rng.normal() * X.sum(axis=1) / 3

    learned = learn(*draw(along_one_direction, n_tasks=90, d=10))
    assert few_shot_error(learned, along_one_direction, d=10) < 0.02


def test_identical_past_tasks_do_not_silence_a_new_task():
    X, y, offsets = draw(lambda X, rng: X[:, 0], noise=0)
    learned = learn(X, y, offsets)
    assert_allclose(predict(learned, X[:5], y[:5], X), y, atol=1e-3)
    assert predict(learned, X[:5], y[:5] + 10, X).mean() > 8


def test_units_workers_and_pickling_change_nothing():
    X, y, offsets = draw(waves)
    X, y = np.round(X), np.round(y)
    X.flags.writeable = y.flags.writeable = False
    expected = predict(learn(X, y, offsets), X[:5], y[:5], X)
    Z = X * [0.01, 37.1] + 1000
    learned = pickle.loads(pickle.dumps(learn(Z, y + 1e-15, offsets, n_jobs=2)))
    assert_allclose(predict(learned, Z[:5], y[:5], Z), expected, atol=1e-6)


@pytest.mark.parametrize("shrinkage", ["auto", 2.0])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("n_tasks", "size"), [(1, 1), (1, 10), (2, 5), (10, 1), (4, 5)])
def test_tiny_and_degenerate_data_converge(n_tasks, size, constant, shrinkage):
    X, y, offsets = draw(waves, n_tasks, size)
    X = np.column_stack([X, X[:, 0], np.ones(len(X))])
    learned = learn(X, y * (not constant), offsets, shrinkage=shrinkage)
    assert learned.converged
    assert sum(prior.weight for prior in learned.priors) == pytest.approx(1)
    assert sum(prior.one_row_weight for prior in learned.priors) == pytest.approx(1)
    assert np.isfinite(predict(learned, X[:1], y[:1], X)).all()


@pytest.mark.parametrize("shrinkage", ["auto", 2.0])
@pytest.mark.filterwarnings("ignore:shrinkage=.* overfits")
def test_running_out_of_iterations_is_reported(shrinkage):
    assert not learn(*draw(waves), shrinkage=shrinkage, max_iter=1).converged


def test_the_callers_regressor_and_features_are_used():
    X, y, offsets = draw(waves)
    extra, tree = np.sin(2 * X), ExtraTreeRegressor()
    first, second = (learn(X, y, offsets, nonlinear=extra, mean=tree) for _ in range(2))
    assert_array_equal(first.features(X + 1, extra), second.features(X + 1, extra))
    assert_array_equal(first.features(X, extra)[:, 4:], extra)
    assert tree.random_state is None
    # The tree fits its own rows exactly, so only cross-fitting keeps the prior from trusting it.
    assert abs(first.priors[0].mean[3]) < 0.3
    with pytest.raises(ValueError, match="Expected 6 features"):
        first.features(X)


def test_bad_options_are_refused():
    X, y, offsets = draw(waves, n_tasks=2)
    for options in ({"mean": "tree"}, {"mean": LogisticRegression()}, {"shrinkage": -1}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            learn(X, y, offsets, **options)
    with pytest.raises(ValueError, match="one finite number"):
        PooledRegressor(DummyRegressor().fit(X, X))(X)
