"""The default prior: its parts, its accuracy and its behaviour on awkward input."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.dummy import DummyRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import ExtraTreeRegressor
from support import adapt, draw, waves

from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.pooled import PooledRegressor
from sklearn_meta._learning.evidence.clusters import Clusters
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import Profile


def learn(X, y, ids, **options):
    return BayesianMetaRidge(**options).fit(X, y, ids)


def predict(meta, *new):
    return adapt(meta, new)


def few_shot_error(meta, function, d=2):
    return -meta.score(*draw(function, n_tasks=20, size=25, d=d, seed=1))


@pytest.mark.parametrize("piece_rows", [1, 25, 1000])
def test_a_pass_in_pieces_equals_one_over_all_tasks(monkeypatch, piece_rows):
    X, y, _ = draw(waves, n_tasks=12, size=10)
    offsets, weights = np.array([0, 1, 4, 60, 70, 72, 100, 120]), np.linspace(0.5, 2, 120)
    design = Design(Tasks(X, y, offsets, np.arange(7), weights=weights), (X**2,))
    factor, penalty = np.tril(np.ones((5, 5))), np.ones(5)
    monkeypatch.setattr("sklearn_meta._learning.evidence.design._PIECE_ROWS", piece_rows)
    found, expected = design.profile(factor, penalty), Profile.of(design.stacks, factor, penalty)
    for name in ["mean", "noise", "information", "gradients", "log_likelihoods"]:
        assert_allclose(getattr(found, name), getattr(expected, name))
    with config_context(working_memory=0.001):
        assert_allclose(design.gram, design.values().T * weights @ design.values())


def test_the_mixture_keeps_the_moments_of_the_tasks_posteriors(monkeypatch):
    X, y, ids = draw(waves, n_tasks=12, size=2)
    design = Design(Tasks(X, y, np.arange(13) * 2, np.unique(ids)))
    at = Profile.of(design.stacks, np.diag([1.0, 2.0, 0.5]), np.ones(3))
    C, effects, moment = at.factor @ at.factor.T, [], 0
    for F, target in zip(np.split(np.hstack(design.parts), 12), np.split(y, 12), strict=True):
        gain = C @ F.T @ np.linalg.inv(F @ C @ F.T + at.noise * np.eye(2))
        effects.append(gain @ (target - F @ at.mean))
        moment = moment + np.outer(effects[-1], effects[-1]) + C - gain @ F @ C

    monkeypatch.setattr("sklearn_meta._learning.evidence.clusters._PRIOR_TASKS", 0)
    clusters = Clusters.of(design, at, np.random.default_rng(0))
    kinds = clusters.split(at, np.zeros((3, 3)), np.ones(12, dtype=bool))
    terms = [(each.weights.sum(), each.factor, each.mean - at.mean) for each in kinds]
    assert_allclose(sum(weight * shift for weight, _, shift in terms), np.mean(effects, axis=0))
    moments = [weight * (L @ L.T + np.outer(shift, shift)) for weight, L, shift in terms]
    assert_allclose(sum(moments), moment / 12)


def test_non_linear_differences_between_tasks_are_learned():
    past = draw(waves, n_tasks=60, size=15)
    linear = few_shot_error(learn(*past, kernel="linear", mean="linear"), waves)
    assert few_shot_error(learn(*past), waves) < 0.2 * linear


def test_a_low_rank_covariance_is_found():
    def along_one_direction(X, rng):
        return rng.normal() * X.sum(axis=1) / 3

    learned = learn(*draw(along_one_direction, n_tasks=90, d=10))
    assert few_shot_error(learned, along_one_direction, d=10) < 0.02


def test_identical_past_tasks_do_not_silence_a_new_task():
    X, y, ids = draw(lambda X, rng: X[:, 0], noise=0)
    learned = learn(X, y, ids)
    assert_allclose(predict(learned, X[:5], y[:5], X), y, atol=1e-3)
    assert predict(learned, X[:5], y[:5] + 10, X).mean() > 8


def test_units_workers_and_pickling_change_nothing():
    X, y, ids = draw(waves)
    X, y = np.round(X), np.round(y)
    X.flags.writeable = y.flags.writeable = False
    expected = predict(learn(X, y, ids), X[:5], y[:5], X)
    Z = X * [0.01, 37.1] + 1000
    learned = pickle.loads(pickle.dumps(learn(Z, y + 1e-15, ids, n_jobs=2)))
    assert_allclose(predict(learned, Z[:5], y[:5], Z), expected, atol=1e-6)


@pytest.mark.parametrize("shrinkage", ["auto", 2.0])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize(("n_tasks", "size"), [(1, 1), (1, 10), (2, 5), (10, 1), (4, 5)])
@pytest.mark.filterwarnings("ignore:The noise is not identified", "ignore:shrinkage=.* overfits")
def test_tiny_and_degenerate_data_converge(n_tasks, size, constant, shrinkage):
    X, y, ids = draw(waves, n_tasks, size)
    X = np.column_stack([X, X[:, 0], np.ones(len(X))])
    learned = learn(X, y * (not constant), ids, shrinkage=shrinkage)
    assert learned.chorus_._model.prior.by_member("weights").sum() == pytest.approx(1)
    assert np.isfinite(predict(learned, X[:1], y[:1], X)).all()


@pytest.mark.parametrize("shrinkage", ["auto", 2.0])
@pytest.mark.filterwarnings("ignore:shrinkage=.* overfits")
def test_running_out_of_iterations_is_reported(shrinkage):
    with pytest.warns(ConvergenceWarning):
        learn(*draw(waves), shrinkage=shrinkage, max_iter=1)


def test_the_callers_regressor_is_seeded_and_cross_fitted():
    (X, y, ids), tree = draw(waves), ExtraTreeRegressor()
    first, second = (learn(X, y, ids, kernel="rbf", mean=tree) for _ in range(2))
    assert_array_equal(first.transform(X + 1), second.transform(X + 1))
    assert tree.random_state is None
    # The tree fits its own rows exactly, so only cross-fitting keeps the prior from trusting it.
    assert abs(first.chorus_._model.prior.average_mean()[3]) < 0.3


def test_bad_options_are_refused():
    X, y, ids = draw(waves, n_tasks=2)
    for options in ({"mean": "tree"}, {"mean": LogisticRegression()}, {"shrinkage": -1}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            learn(X, y, ids, **options)
    with pytest.raises(ValueError, match="one finite number"):
        PooledRegressor(DummyRegressor().fit(X, X))(X)


@pytest.mark.parametrize("settings", [{}, {"mean": KNeighborsRegressor(4)}], ids=repr)
def test_the_pooled_feature_does_not_leak_targets_where_tasks_share_their_rows(settings):
    noises, covered = [], []
    for random in map(np.random.default_rng, range(3)):
        X = np.c_[np.arange(6).repeat(30), np.tile(random.normal(size=(30, 3)), (6, 1))]
        y, later = np.sin(2 * X[:, 1]) + random.normal(size=(2, len(X)))
        model = TaskRegressor(BayesianMetaRidge(task=0, **settings)).fit(X, y)
        low, high = model.predict_interval(X).T
        noises.append(model.meta_.noise_variance_)
        covered.append((low < later) & (later < high))
    assert np.mean(noises) > 0.8 and np.mean(covered) > 0.85
