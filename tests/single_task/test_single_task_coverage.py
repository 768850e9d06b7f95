"""Certificates against risks that are known exactly, since the population is finite."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.svm import SVC

from sklearn_meta._single_task.classifier import SparseKernelClassifier
from sklearn_meta._single_task.scorers import (
    CompressionScorer,
    MarginScorer,
    RidgeStabilityScorer,
    SparseKernelScorer,
    SparsityScorer,
    VCScorer,
)

DELTA, N_TRIALS = 0.2, 20
HARD_MARGINS = [SVC(kernel="linear", C=1e3), SVC(gamma=0.5, C=1e3)]


def simulate(scorer, candidates, X, y, n_samples):
    """Return the bound, training error and risk of each trial's winner."""
    rng = np.random.default_rng(1)
    results = []
    for _ in range(N_TRIALS):
        drawn = rng.integers(len(y), size=n_samples)
        models = [clone(model).fit(X[drawn], y[drawn]) for model in candidates]
        certificates = [
            scorer.certify(model, X[drawn], y[drawn], delta=DELTA / len(models)) for model in models
        ]
        best = np.argmin([certificate.bound for certificate in certificates])
        risk = np.mean((models[best].predict(X) - y) ** 2)
        results.append([certificates[best].bound, certificates[best].estimate, risk])
    return np.transpose(results)


@pytest.mark.parametrize(
    ("scorer", "candidates", "n_samples"),
    [
        (CompressionScorer(), HARD_MARGINS, 60),
        (SparsityScorer(), HARD_MARGINS, 300),
        (SparseKernelScorer(), [SparseKernelClassifier(HARD_MARGINS[0])], 300),
        (VCScorer(), HARD_MARGINS[:1], 200),
        (MarginScorer(), [RidgeClassifier(fit_intercept=False)], 3000),
        (RidgeStabilityScorer(), [Ridge(a, fit_intercept=False) for a in (2e3, 1e4)], 10_000),
    ],
)
def test_informative_certificates_hold(scorer, candidates, n_samples):
    rng = np.random.default_rng(0)
    X = rng.uniform(-0.7, 0.7, size=(4000, 2))
    X = X[np.abs(X @ [1, 1]) > 0.02]
    bound, _, risk = simulate(scorer, candidates, X, (X @ [1, 1] > 0).astype(int), n_samples)
    assert np.mean(bound < risk) <= DELTA
    assert np.median(bound) < 0.9
    assert risk.max() > 0


@pytest.mark.parametrize(
    ("scorer", "model"),
    [
        (CompressionScorer(), HARD_MARGINS[0]),
        (SparsityScorer(), HARD_MARGINS[0]),
        (SparseKernelScorer(), SparseKernelClassifier(HARD_MARGINS[0])),
        (VCScorer(), HARD_MARGINS[0]),
        (MarginScorer(), HARD_MARGINS[0]),
        (RidgeStabilityScorer(), Ridge(1e-3, fit_intercept=False)),
        (RidgeStabilityScorer(), KernelRidge(1e-3, kernel="rbf", gamma=50)),
    ],
)
def test_fitting_noise_fools_the_training_error_and_no_certificate(scorer, model):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(-0.15, 0.15, size=(2000, 40)), rng.integers(2, size=2000)
    bound, training_error, risk = simulate(scorer, [model], X, y, 30)
    assert np.mean(bound < risk) <= DELTA
    assert np.all(training_error + 0.3 < risk)
