import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from support import each_learner, learner, make_tasks

from sklearn_meta import CPClassifier, MetaRidge, certify, certify_by_stability
from sklearn_meta.datasets import make_episodes, make_one_vs_rest_tasks
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer

LABELS = [[0, 1], [False, True], ["b", "a", "c"], [-1.0, 7.0, 3.0, 4.0]]


@pytest.mark.parametrize("labels", LABELS)
def test_without_a_chorus_it_is_the_ridge_classifier(labels):
    X, y, weights = make_tasks(1, 14)[0][0], np.resize(labels, 14), np.linspace(1, 2, 14)
    ours, ridge = CPClassifier(lam=0.1).fit(X, y, weights), RidgeClassifier(2.1).fit(X, y, weights)
    assert_allclose(ours.decision_function(X), ridge.decision_function(X), atol=1e-12)
    assert_array_equal(ours.predict(X), ridge.predict(X))


@pytest.mark.parametrize("name", ["linear", "rbf", "nystroem"])
@pytest.mark.parametrize("size", [6, 50])
def test_each_class_is_kernel_ridge_against_the_rest(past, new, name, size):
    meta, X, y = learner(name).fit(past), make_tasks(1, size)[0][0], np.arange(size) % 3
    k, targets = meta.chorus_.kernel, 2 * np.eye(3)[y] - 1
    expected = k(new[2], X) @ np.linalg.solve(k(X) + 0.1 * size * np.eye(size), targets)
    assert_allclose(meta.make_classifier().fit(X, y).decision_function(new[2]), expected)


@each_learner
def test_it_learns_under_any_chorus(past, name):
    X = make_tasks(1, 200, seed=5)[0][0]
    y = np.where(X[:, 0] > 0, "east", "west")
    assert (
        learner(name).fit(past).make_classifier().fit(X[:30], y[:30]).score(X[30:], y[30:]) > 0.85
    )


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return (X[y < 6] / 128, y[y < 6]), (X[y >= 6] / 128, y[y >= 6].astype(str))


def test_one_against_rest_tasks_hold_a_class_and_a_sample_of_the_others():
    X, y = np.arange(12)[:, None], np.array(list("cab") * 4)
    for label, (rows, targets) in zip(
        "abc", make_one_vs_rest_tasks(X, y, n_negatives=6), strict=True
    ):
        assert_array_equal(targets, y[rows[:, 0]] == label)
        assert (targets.sum(), len(np.unique(rows))) == (4, 10)
    with pytest.raises(ValueError, match="at least 2 classes"):
        make_one_vs_rest_tasks(X, np.zeros(12))
    with pytest.raises(ValueError, match="class 'a' has 4"):
        make_episodes(X, y, n_classes=2)


def test_the_error_on_further_episodes_is_certified(digits):
    meta = MetaRidge(preprocessor="passthrough", lam=0.01).fit(make_one_vs_rest_tasks(*digits[0]))
    episodes, others = (
        make_episodes(*digits[1], n_episodes=60, n_classes=3, random_state=s) for s in (0, 1)
    )
    settings = {"loss": "zero_one", "n_shots": 3, "per_class": True, "n_draws": 1}
    certificate = certify(meta, episodes, **settings)
    support = np.arange(30) % 10 < 3
    risk = 1 - np.mean(
        [
            meta.make_classifier().fit(X[support], y[support]).score(X[~support], y[~support])
            for X, y in others
        ]
    )
    assert certificate.estimate == pytest.approx(risk, abs=0.04)
    assert risk < certificate.bound < 0.25
    assert "error rate on further episodes from the same rows" in certificate.claim
    assert "new tasks" not in certificate.claim and "unused" not in str(certificate)
    by_hand = certify(meta, [(X, y) for X, y in episodes], **settings)
    assert "If they are episodes from a pool" in by_hand.claim
    assert make_bound_scorer(**settings)(meta, episodes) == -certificate.bound
    assert make_few_shot_scorer(**settings)(meta, episodes) == pytest.approx(-certificate.estimate)
    assert abs(certify(meta, episodes, baseline=KNeighborsClassifier(1), **settings).estimate) < 0.1
    assert certify(meta, episodes, loss="zero_one", n_shots=3, n_draws=1).estimate > 2 * risk
    with pytest.raises(ValueError, match="classes unused in learning"):
        certify(meta, make_episodes(*digits[0], n_episodes=5), loss="zero_one")


def test_a_pool_limits_the_claim_under_any_loss_and_method():
    X, y = load_digits(return_X_y=True)
    episodes, meta = make_episodes(X, y, n_episodes=30), MetaRidge(target_range=(0, 9))
    meta.fit(make_episodes(X, y, n_episodes=10, random_state=1))
    for method in ["betting", "conformal"]:
        assert "from the same rows" in certify(meta, episodes, method=method).claim


@pytest.mark.parametrize(("y", "weights"), [([0] * 5, None), ([0, 0, 0, 0, 1], [1, 1, 1, 1, 0])])
def test_one_class_gets_a_warning_with_the_fix(past, new, y, weights):
    with pytest.warns(UserWarning, match="only one class, 0.*Add a labelled row"):
        MetaRidge().fit(past).make_classifier().fit(new[0], y, weights)


def test_tasks_that_share_rows_are_never_certified(digits):
    past = make_one_vs_rest_tasks(*digits[0])
    new = pickle.loads(pickle.dumps(make_one_vs_rest_tasks(*digits[1])))[1:]
    meta = MetaRidge(scaling="fixed", target_range=(0, 1)).fit(past)
    assert meta.score(new) < 0
    for attempt in [
        lambda: certify(meta, new),
        lambda: certify(meta, new, loss="zero_one"),
        lambda: meta.calibrate(new),
        lambda: certify_by_stability(meta, past, min_task_size=1),
        lambda: certify_by_stability(meta, [(X, y) for X, y in past], min_task_size=1),
    ]:
        with pytest.raises(ValueError, match="share rows"):
            attempt()
