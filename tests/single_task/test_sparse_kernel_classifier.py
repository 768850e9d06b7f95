import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, NuSVC
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
)
from sklearn.utils.validation import check_is_fitted

from sklearn_meta import bounds
from sklearn_meta._features.kernels import make_kernel
from sklearn_meta._single_task.classifier import SparseKernelClassifier
from sklearn_meta._single_task.sparsify import Expansion, _orders, _shortest_projection
from sklearn_meta.luckiness import covering_radii


@pytest.fixture
def moons():
    return make_moons(300, noise=0.25, random_state=0)


# scikit-learn 1.6's parametrize_with_checks hands pytest a generator, which pytest deprecates.
@pytest.mark.parametrize(
    ("estimator", "check"),
    list(estimator_checks_generator(SparseKernelClassifier())),
    ids=lambda value: getattr(value, "func", type(value)).__name__,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_column_names():
    check_dataframe_column_names_consistency("SparseKernelClassifier", SparseKernelClassifier())


@pytest.mark.parametrize("dense", [SVC(gamma=1), NuSVC(nu=0.3, gamma=1)])
def test_it_is_the_projection_of_the_dense_classifier_on_few_terms(moons, dense):
    X, y = moons
    model = SparseKernelClassifier(dense).fit(X, y)
    assert not hasattr(dense, "support_")
    dense = clone(dense).fit(X, y)
    assert len(model.support_) < len(dense.support_) / 3 == model.n_dense_terms_ / 3
    assert model.score(X, y) >= dense.score(X, y)

    kept = X[model.support_]
    overlap = rbf_kernel(kept, dense.support_vectors_, gamma=1) @ dense.dual_coef_[0]
    weights = np.linalg.solve(rbf_kernel(kept, gamma=1), overlap)
    np.testing.assert_allclose(model.dual_coef_[0], weights, rtol=1e-6)
    expected = rbf_kernel(-X, kept, gamma=1) @ weights + dense.intercept_
    np.testing.assert_allclose(model.decision_function(-X), expected, atol=1e-6)


def test_centres_and_draws_alone_need_no_more_terms_than_promised():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1.0, 1.0], size=150)
    X = np.outer(signs, np.eye(200)[0]) + 0.02 * rng.normal(size=(150, 200))
    full = Expansion(make_kernel("linear", None), X, signs * rng.random(150) + rng.normal(size=150))
    promised = bounds.sparse_terms_needed(
        covering_radii(SVC(kernel="linear").fit(X, signs), X),
        weight_sum=np.abs(full.weights).sum() / full.norm(),
        margin=full.margins(X, signs, absorb_intercept=False).min(),
    )
    assert promised < 10
    found = [
        _shortest_projection(X @ X.T, np.arange(150), full, signs, order, 0, promised)
        for order in _orders(full, 2, rng)
    ]
    terms, weights = next(filter(None, found))
    assert np.all(signs * (X @ (weights @ X[terms])) > 0)


def test_a_linear_kernel_needs_no_more_terms_than_features():
    X, y = make_blobs(200, n_features=3, centers=2, cluster_std=8, random_state=0)
    model = SparseKernelClassifier(SVC(kernel="linear")).fit(X, y)
    assert len(model.support_) <= 3 < model.n_dense_terms_ / 10


def test_a_kernel_that_is_zero_leaves_the_intercept():
    model = SparseKernelClassifier(SVC(kernel="linear")).fit(np.zeros((6, 2)), [0, 0, 1, 1, 1, 1])
    assert model.predict([[1, 2]]) == [1]


def test_extra_error_buys_fewer_terms(moons):
    X, y = moons
    strict, loose = (
        SparseKernelClassifier(SVC(gamma=5, C=10), extra_error=extra).fit(X, y)
        for extra in (0, 0.05)
    )
    assert len(loose.support_) < len(strict.support_)
    assert 0 < strict.score(X, y) - loose.score(X, y) <= 0.05 + 1e-12


@pytest.mark.parametrize(
    ("noise", "form", "used", "delta"),
    [
        (0.03, "auto", "realizable", 0.05),
        (0.3, "auto", "agnostic", 0.05),
        (0.03, "realizable", "realizable", 0.1),
        (0.03, "agnostic", "agnostic", 0.1),
    ],
)
def test_certificate_is_for_the_deployed_classifier(noise, form, used, delta):
    X, y = make_circles(400, noise=noise, factor=0.4, random_state=0)
    model = SparseKernelClassifier(SVC(gamma=1), delta=0.1, form=form).fit(X, y)
    certificate, error = model.certificate_, np.mean(model.predict(X) != y)
    n_terms = np.count_nonzero(model.dual_coef_)
    assert certificate.bound == bounds.sparse_kernel_bound(
        error, n_terms=n_terms, n_samples=400, delta=delta, form=used
    )
    assert (certificate.estimate, certificate.delta, certificate.n_tasks) == (error, 0.1, 1)
    assert "at least 90%" in str(certificate)


def test_dense_and_sparse_rows_mix(moons):
    X, y = moons
    expected = SparseKernelClassifier(SVC(gamma=1)).fit(X, y).decision_function(X)
    for fitted, asked in [(sparse.csr_matrix(X), X), (X, sparse.csc_array(X))]:
        model = SparseKernelClassifier(SVC(gamma=1)).fit(fitted, y)
        np.testing.assert_allclose(model.decision_function(asked), expected, atol=1e-6)


def through_skops(model):
    saved = skops.io.dumps(model)
    unknown = skops.io.get_untrusted_types(data=saved)
    assert all(name.startswith("sklearn_meta.") for name in unknown)
    return skops.io.loads(saved, trusted=unknown)


@pytest.mark.parametrize("copy", [lambda model: pickle.loads(pickle.dumps(model)), through_skops])
def test_saving(moons, copy):
    X, y = moons
    model = SparseKernelClassifier(SVC(gamma=1)).fit(X, y)
    loaded = copy(model)
    np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.certificate_ == model.certificate_
    assert "format_version" in model.__getstate__()


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"estimator": SVC()}, ValueError, "gamma='scale'"),
        ({"estimator": SVC(kernel="sigmoid")}, ValueError, "positive semi-definite"),
        ({"estimator": LogisticRegression()}, TypeError, "must be an SVC"),
        ({"form": "realizable"}, ValueError, "training error of 0"),
        ({"form": "printed"}, ValueError, "form"),
        ({"delta": 1}, ValueError, "delta"),
        ({"extra_error": -0.1}, ValueError, "extra_error"),
        ({"n_draws": -1}, ValueError, "n_draws"),
    ],
)
def test_a_failed_fit_changes_nothing(moons, params, error, message):
    X, y = moons
    wider = pd.DataFrame(np.c_[X, X], columns=list("abcd"))
    fresh, fitted = SparseKernelClassifier(), SparseKernelClassifier().fit(X, y)
    before = fitted.decision_function(X)
    for model in (fresh, fitted):
        with pytest.raises(error, match=message):
            model.set_params(**params).fit(wider, y)
    with pytest.raises(NotFittedError):
        check_is_fitted(fresh)
    np.testing.assert_array_equal(fitted.decision_function(X), before)


def test_a_problem_too_large_for_working_memory_is_refused(moons):
    with config_context(working_memory=0.1), pytest.raises(ValueError, match="working_memory"):
        SparseKernelClassifier().fit(*moons)
