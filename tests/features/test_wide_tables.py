import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeCV

from sklearn_meta import BayesianMetaRidge, TaskRegressor
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.centring import Centred
from sklearn_meta._features.selection import select_columns
from sklearn_meta._features.trend import wide_slopes_by_fold
from sklearn_meta._preprocessing.summaries import Moments

LINEAR = {"kernel": "linear", "mean": "linear"}
FORMS = {"default": {}, "linear": LINEAR, "mixed": LINEAR | {"shrinkage": 10}}
IDS, IS_PAST = np.arange(3000) // 30, np.arange(3000) % 30 < 20


def one_column(random):
    X = random.normal(size=(3000, 513))
    return X, 3 * X[:, 0]


def one_varying_column(random):
    X = random.normal(size=(3000, 600))
    return X, X[:, 7] * random.normal(size=100)[IDS] / 2


def categories(random):
    X = np.eye(20)[random.integers(20, size=(3000, 26))].reshape(3000, -1)
    return X, X @ random.normal(size=520) / 3


def embedding(random):
    X = random.normal(size=(3000, 384)) / np.sqrt(np.arange(1, 385))
    X = X @ np.linalg.qr(random.normal(size=(384, 384)))[0]
    return X, X @ random.normal(size=384) / 10


def words(random):
    odds = 1 / np.arange(5, 2005)
    cells = np.arange(3000).repeat(30), random.choice(2000, 90_000, p=odds / odds.sum())
    X = sparse.csr_array((np.ones(90_000), cells), (3000, 2000))
    return X, X @ random.normal(size=2000) / 3


def table(make):
    X, signal = make(random := np.random.default_rng(0))
    return X, signal + random.normal(size=100)[IDS] / 2 + random.normal(size=3000) / 2


def with_ids(X):
    return sparse.hstack([X, IDS[:, None]], "csr") if sparse.issparse(X) else np.c_[X, IDS]


@pytest.mark.filterwarnings("ignore:shrinkage=10 overfits the covariance")
@pytest.mark.parametrize(
    ("make", "form"),
    [
        *((one_column, form) for form in FORMS),
        *((make, "default") for make in [categories, embedding, words]),
        (words, "linear"),
    ],
)
def test_a_wide_table_does_as_well_as_ridge_and_an_offset(make, form):
    X, y = table(make)
    ridge = RidgeCV(np.logspace(-1, 4, 11)).fit(X[IS_PAST], y[IS_PAST])
    left = y - ridge.predict(X)
    left -= np.bincount(IDS[IS_PAST], left[IS_PAST])[IDS] / 21
    X, meta = with_ids(X), BayesianMetaRidge(task=-1, **FORMS[form])
    errors = TaskRegressor(meta).fit(X[IS_PAST], y[IS_PAST]).predict(X[~IS_PAST]) - y[~IS_PAST]
    assert np.std(errors) < 1.05 * np.std(left[~IS_PAST])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_score_tests_find_shared_and_varying_slopes(form):
    X, y = table(one_varying_column)
    tasks = Tasks(form(X + 5), y + 3 * X[:, 0] - X[:, 3] / 5, 30 * np.arange(101), np.arange(100))
    shared, varying = select_columns(tasks)
    assert_array_equal(np.setdiff1d(np.flatnonzero(shared), 7), [0, 3])
    assert varying[7] and varying.sum() <= 2  # Each test has a 5% chance of one more.


def test_enough_conjugate_gradients_give_ridge_on_partly_centred_rows(monkeypatch):
    monkeypatch.setattr("sklearn_meta._features.trend._PENALTIES", np.array([0.1]))
    random = np.random.default_rng(0)
    X, y, weights = random.normal(size=(60, 6)), random.normal(size=60), 1 + random.random(60)
    tasks = Tasks(X, y, 3 * np.arange(21), np.arange(20), weights=weights)
    masks = tasks.task_of_row % 2 == np.c_[0:2]
    centred = Centred(tasks, Moments.of(X, weights), np.full(20, 0.75))
    rows = np.c_[X, y] - np.average(np.c_[X, y], 0, weights)
    rows -= tasks.per_row(tasks.means(rows)) / 2
    for slopes, held in zip(
        wide_slopes_by_fold(centred, np.ones(6), masks, 9)[0], masks, strict=True
    ):
        ridge = Ridge(0.1 * weights.sum(), fit_intercept=False)
        assert_allclose(slopes, ridge.fit(rows[~held, :-1], rows[~held, -1], weights[~held]).coef_)


def test_a_wide_linear_form_reports_every_columns_slope():
    X, y = table(one_column)
    slopes = np.cos(np.arange(513)) / 10
    meta = BayesianMetaRidge(**LINEAR).fit(X, y + X @ slopes, groups=IDS)
    assert_allclose(np.diff(X @ meta.coef_), np.diff(meta.chorus_.prior_mean(X)), atol=1e-8)
    assert np.corrcoef(meta.coef_[1:], slopes[1:])[0, 1] > 0.9
    assert np.corrcoef(meta.feature_importances_[1:], slopes[1:] ** 2)[0, 1] > 0.8


def test_a_wide_fit_depends_on_no_order_or_unit():
    X, y = (each[:600] for each in table(embedding))
    random = np.random.default_rng(1)
    order, other = random.permutation(600), X * random.lognormal(size=384) + 3
    first = BayesianMetaRidge().fit(X, y, groups=IDS[:600]).chorus_.prior_mean(X)
    meta = BayesianMetaRidge().fit(other[order], y[order], groups=IDS[order])
    assert_allclose(meta.chorus_.prior_mean(other), first, atol=1e-4)


def test_a_mixed_model_on_more_rows_than_its_sample_does_not_fit_noise():
    X, y = table(words)
    y = np.random.default_rng(1).normal(size=3000) + y / 4
    meta = BayesianMetaRidge(varying=[], max_samples=2500, **FORMS["mixed"])
    assert meta.fit(X, y, groups=IDS).noise_variance_ > 0.95


@pytest.mark.parametrize("form", ["default", "linear"])
def test_a_wide_table_of_yes_or_no_keeps_its_signal(form):
    X, y = table(one_column)
    X, y = pd.DataFrame(X).add_prefix("x").assign(id=IDS), y > 0
    meta = BayesianMetaRidge(task="id", likelihood="bernoulli", **FORMS[form])
    predicted = TaskRegressor(meta).fit(X[IS_PAST], y[IS_PAST]).predict(X[~IS_PAST])
    assert np.mean((predicted > 0.5) == y[~IS_PAST]) > 0.9
