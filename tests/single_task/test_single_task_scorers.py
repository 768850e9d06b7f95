import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    PolynomialFeatures,
    StandardScaler,
    scale,
)
from sklearn.svm import SVC, SVR, LinearSVC, NuSVC
from sklearn.tree import DecisionTreeClassifier

from sklearn_meta import bounds
from sklearn_meta._single_task.classifier import SparseKernelClassifier
from sklearn_meta._single_task.scorers import (
    CompressionScorer,
    MarginScorer,
    RidgeStabilityScorer,
    SparseKernelScorer,
    SparsityScorer,
    VCScorer,
)
from sklearn_meta.luckiness import normalized_margins

CLASSIFIER_SCORERS = [CompressionScorer, SparsityScorer, SparseKernelScorer, VCScorer, MarginScorer]
QUADRATIC = SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=100)
PAIRS = [(scorer, QUADRATIC) for scorer in CLASSIFIER_SCORERS] + [
    (RidgeStabilityScorer, KernelRidge(kernel="rbf", alpha=50))
]


@pytest.fixture
def circles():
    return make_circles(200, noise=0.04, factor=0.4, random_state=0)


@pytest.fixture
def moons():
    return make_moons(200, noise=0.3, random_state=0)


@pytest.fixture
def regression():
    X = np.random.default_rng(0).uniform(0, 0.5, size=(200, 4))
    return X, (X @ [3, -1, 0, 0]).clip(0, 1)


def certify(scorer, model, X, y, delta=0.05, **fit_params):
    return scorer.certify(clone(model).fit(X, y, **fit_params), X, y, delta=delta)


def search(model, grid, scorer, X, y):
    rows = np.arange(len(y))
    cv = [(rows, rows)]
    return GridSearchCV(model, grid, scoring=scorer, cv=cv, error_score="raise").fit(X, y)


@pytest.mark.parametrize(("kind", "model"), PAIRS)
def test_protocol(circles, kind, model):
    X, y = circles
    X.setflags(write=False)
    y.setflags(write=False)
    model = clone(model).fit(X, y)
    scorer = pickle.loads(pickle.dumps(kind(delta=0.2, n_candidates=10)))
    certificate = scorer.certify(model, X, y, delta=0.02)
    assert kind.held_out is False
    assert repr(scorer).startswith(f"{kind.__name__}(delta=0.2, n_candidates=10")
    assert scorer(model, X, y) == -certificate.bound < kind(delta=0.2)(model, X, y)
    assert type(certificate.bound) is float
    assert (certificate.delta, certificate.n_tasks) == (0.02, 1)
    assert sum(certificate.terms.values()) == pytest.approx(certificate.bound)
    assert certificate.terms["training error"] == certificate.estimate
    assert "at least 98%" in certificate.claim


@pytest.mark.parametrize(("kind", "model"), PAIRS)
def test_input_forms_agree(circles, kind, model):
    X, y = circles
    expected = certify(kind(), model, X, y).bound
    for table in [pd.DataFrame(X, columns=["a", "b"]), sparse.csr_matrix(X), X.tolist()]:
        assert certify(kind(), model, table, pd.Series(y)).bound == pytest.approx(expected)


def test_each_scorer_applies_its_formula(circles):
    X, y = circles
    model = clone(QUADRATIC).fit(X, y)
    k, lucky = len(model.support_), {"n_samples": 200, "form": "realizable"}
    for scorer, expected in [
        (CompressionScorer(), bounds.compression_bound(0, n_support=k, n_samples=200)),
        (SparsityScorer(), bounds.sparsity_bound(0, n_support=k, delta=0.025, **lucky)),
        (SparsityScorer(form="realizable"), bounds.sparsity_bound(0, n_support=k, **lucky)),
        (SparseKernelScorer(form="realizable"), bounds.sparse_kernel_bound(0, n_terms=k, **lucky)),
        (VCScorer(form="agnostic"), bounds.vc_bound(0, vc_dimension=6, n_samples=200)),
        (MarginScorer(), bounds.margin_bound(normalized_margins(model, X, y))),
    ]:
        assert scorer(model, X, y) == -expected


def test_sparsity_counts_rows_within_half_a_margin_as_errors(circles):
    X, y = circles
    model = SVC(gamma=1, C=0.025).fit(X, y)
    near = np.mean((2 * y - 1) * model.decision_function(X) <= 0.5)
    assert model.score(X, y) == 1 > near > 0
    expected = bounds.sparsity_bound(near, n_support=len(model.support_), n_samples=200)
    assert SparsityScorer(form="agnostic")(model, X, y) == pytest.approx(-expected, abs=0.01)
    with pytest.raises(ValueError, match="half a margin"):
        SparsityScorer(form="realizable")(model, X, y)


def test_sparse_kernel_scorer_gives_the_classifiers_own_certificate(circles):
    model = SparseKernelClassifier(SVC(gamma=1)).fit(*circles)
    assert SparseKernelScorer().certify(model, *circles, delta=0.05) == model.certificate_


@pytest.mark.parametrize(
    ("model", "dimension"),
    [
        (LogisticRegression(solver="newton-cg"), 3),
        (LinearSVC(fit_intercept=False), 2),
        (SVC(kernel="linear"), 3),
        (SVC(kernel="poly", degree=3, gamma=1, coef0=1), 10),
        (SVC(kernel="poly", degree=3, gamma=1, coef0=0), 5),
        (
            make_pipeline(
                PolynomialFeatures(3, include_bias=False), LogisticRegression(solver="newton-cg")
            ),
            10,
        ),
    ],
)
def test_vc_dimensions(moons, model, dimension):
    X, y = moons
    model = clone(model).fit(X, y)
    expected = bounds.vc_bound(1 - model.score(X, y), vc_dimension=dimension, n_samples=200)
    assert VCScorer(form="agnostic")(model, X, y) == pytest.approx(-expected)


@pytest.mark.parametrize("routing", [False, True])
def test_search_over_nested_classes_finds_the_least_that_fits(circles, routing):
    with config_context(enable_metadata_routing=routing):
        found = search(QUADRATIC, {"degree": [1, 2, 3]}, VCScorer(n_candidates=3), *circles)
    assert found.best_params_ == {"degree": 2}


def test_digits_are_certified_with_no_validation_split():
    X, digit = load_digits(return_X_y=True)
    grid = {"C": [10, 1000], "gamma": [0.01, 0.1]}
    found = search(SVC(), grid, CompressionScorer(n_candidates=4), X / 16, digit % 2)
    assert -found.best_score_ < 0.36


@pytest.mark.parametrize(
    "model",
    [
        Ridge(alpha=20, fit_intercept=False),
        KernelRidge(alpha=20),
        KernelRidge(alpha=20, kernel="poly", degree=1, gamma=1, coef0=0),
    ],
)
@pytest.mark.parametrize("clipped", [False, True])
def test_ridge_bound_takes_lam_as_alpha_per_row(regression, model, clipped):
    X, y = regression
    predictions = X @ np.linalg.solve(X.T @ X + 20 * np.eye(4), X.T @ y)
    error = np.mean((predictions - y) ** 2)
    expected = bounds.ridge_risk_bound(error, lam=0.1, n_samples=200, clipped=clipped)
    certificate = certify(RidgeStabilityScorer(clipped=clipped), model, X, y)
    assert certificate.bound == pytest.approx(expected, rel=1e-9)
    assert ("clipped" in certificate.claim) == clipped


def test_ridge_kernels_in_any_form_agree(regression):
    X, y = (part[:25] for part in regression)
    first, *others = (
        certify(RidgeStabilityScorer(), KernelRidge(**params), X, y).bound
        for params in [
            {"kernel": "rbf", "gamma": 2},
            {"kernel": RBF(0.5)},
            {
                "kernel": lambda a, b, gamma: np.exp(-gamma * np.sum((a - b) ** 2)),
                "kernel_params": {"gamma": 2},
            },
        ]
    )
    assert others == pytest.approx([first] * 2)


def test_ridge_pays_for_an_inexact_solver(regression):
    X, y = regression
    exact = Ridge(alpha=20, fit_intercept=False).fit(X, y)
    rough = clone(exact).set_params(solver="sag", tol=1e-3, random_state=0).fit(X, y)
    terms = RidgeStabilityScorer().certify(rough, X, y, delta=0.05).terms
    assert terms["solver"] > 4 * np.linalg.norm(rough.coef_ - exact.coef_) > 1e-6


def test_stateless_and_frozen_steps_are_seen_through(moons):
    X, y = moons
    frozen = FrozenEstimator(StandardScaler().fit(make_moons(50, random_state=1)[0]))
    steps = make_pipeline(frozen, "passthrough", FunctionTransformer(np.tanh), Normalizer())
    expected = certify(CompressionScorer(), SVC(gamma=1), steps.fit_transform(X), y)
    assert certify(CompressionScorer(), make_pipeline(steps, SVC(gamma=1)), X, y) == expected


@pytest.mark.parametrize("kind", CLASSIFIER_SCORERS)
@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (SVC(kernel="poly"), ValueError, "gamma='scale'"),
        (SVC(kernel="sigmoid", gamma=1), ValueError, "positive semi-definite"),
        (SVC(kernel="poly", gamma=1, coef0=-1), ValueError, "positive semi-definite"),
        (SVC(kernel=lambda A, B: -A @ B.T), ValueError, "positive semi-definite"),
        (make_pipeline(StandardScaler(), SVC(gamma=1)), ValueError, "FrozenEstimator"),
        (make_pipeline(FunctionTransformer(scale), SVC(gamma=1)), ValueError, "that row alone"),
        (DecisionTreeClassifier(), TypeError, "kernel machine or a linear classifier"),
        (SVR(gamma=1), TypeError, "binary classifier"),
    ],
)
def test_models_that_void_every_bound(moons, kind, model, error, message):
    with pytest.raises(error, match=message):
        certify(kind(), model, *moons)


@pytest.mark.parametrize(
    ("scorer", "model", "error", "message"),
    [
        (CompressionScorer(), SVC(gamma=1, class_weight="balanced"), ValueError, "fixed dict"),
        (CompressionScorer(), NuSVC(gamma=1), TypeError, "Only an SVC"),
        (CompressionScorer(), SparseKernelClassifier(), TypeError, "Only an SVC"),
        (SparsityScorer(), SVC(gamma=1, C=100, tol=1.5), ValueError, "smaller tol"),
        (VCScorer(), SVC(gamma=1), ValueError, "no known finite VC dimension"),
        (VCScorer(form="realizable"), LinearSVC(), ValueError, "training error of 0"),
        (SparseKernelScorer(), LinearSVC(), TypeError, "dual weights"),
    ],
)
def test_models_that_void_one_bound(moons, scorer, model, error, message):
    with pytest.raises(error, match=message):
        certify(scorer, model, *moons)


def test_fixed_class_weights_are_fine_and_sample_weights_are_not(moons):
    X, y = moons
    assert certify(CompressionScorer(), SVC(gamma=1, class_weight={0: 2}), X, y).bound < 1
    with pytest.raises(ValueError, match="without sample_weight"):
        certify(CompressionScorer(), SVC(gamma=1), X, y, sample_weight=1 + 20 * y)


@pytest.mark.parametrize(("kind", "model"), PAIRS)
def test_other_rows_are_refused(circles, kind, model):
    X, y = circles
    model = clone(model).fit(X, y)
    for rows, labels in [(X[:100], y[:100]), (X[::-1], y[::-1]), (0.9 * X, y)]:
        with pytest.raises(ValueError, match=r"cv=\[\(rows, rows\)\]"):
            kind()(model, rows, labels)


def test_other_labels_are_refused(circles):
    X, y = circles
    with pytest.raises(ValueError, match="y disagrees"):
        CompressionScorer()(clone(QUADRATIC).fit(X, y), X, 1 - y)
    with pytest.raises(ValueError, match="Only binary"):
        certify(MarginScorer(), LogisticRegression(solver="newton-cg"), X, np.arange(200) % 3)


def test_ridge_refusals(regression):
    X, y = regression
    scorer, plain = RidgeStabilityScorer(), Ridge(fit_intercept=False)
    with pytest.raises(TypeError, match="Ridge or a KernelRidge"):
        certify(scorer, SVR(), X, y)
    for model, rows, targets, message in [
        (Ridge(), X, y, "fit_intercept=False"),
        (plain, X, y - 0.5, r"Targets must lie in \[0, 1\]"),
        (plain, 3 * X, y, r"k\(x, x\) <= 1"),
        (KernelRidge(kernel="poly"), X, y, r"k\(x, x\) <= 1"),
        (Ridge(0, fit_intercept=False), X, y, "alpha"),
        (Ridge(fit_intercept=False, positive=True), X, y, "unconstrained"),
    ]:
        with pytest.raises(ValueError, match=message):
            certify(scorer, model, rows, targets)
    for model in [plain, KernelRidge()]:
        with pytest.raises(ValueError, match="unweighted"):
            certify(scorer, model, X, y, sample_weight=1 + 10 * y)
        with pytest.raises(ValueError, match="training data"):
            scorer(clone(model).fit(X, y), X, 1 - y)


@pytest.mark.parametrize("params", [{"delta": 0}, {"n_candidates": 0}, {"form": "printed"}])
def test_bad_settings_are_refused_at_once(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        VCScorer(**params)
