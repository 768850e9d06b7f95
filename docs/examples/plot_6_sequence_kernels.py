"""
Kernels on sequences
====================

Each task is a receptor, and a row is a peptide of nine letters with its binding strength. The data
are simulated: only the second and last letters matter, and each receptor has its own tastes.
We compare three kernels on the strings, and let the past receptors say which positions count.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.gaussian_process.kernels import GenericKernelMixin, Hyperparameter, Kernel

from sklearn_meta import BayesianMetaRidge
from sklearn_meta.displays import FewShotCurveDisplay

ALPHABET, N_RECEPTORS, N_ROWS = np.array([*"ACDEFGHIKL"]), 40, 30
random = np.random.default_rng(0)
receptor = np.arange(N_RECEPTORS).repeat(N_ROWS)
codes = random.integers(len(ALPHABET), size=(len(receptor), 9))
tastes = random.normal(size=(N_RECEPTORS, 2, len(ALPHABET)))
y = random.normal(tastes[receptor, 0, codes[:, 1]] + tastes[receptor, 1, codes[:, 8]], 0.3)
X = pd.DataFrame({"receptor": receptor, "peptide": ["".join(row) for row in ALPHABET[codes]]})
X.head()

# %%
# A kernel on objects is a scikit-learn Gaussian-process kernel with ``GenericKernelMixin``. It gets
# the strings themselves, and needs no gradient.


def letters(peptides):
    return np.array(peptides, dtype="U9").view(np.uint32).reshape(-1, 9)


class OnPeptides(GenericKernelMixin, Kernel):
    def diag(self, X):
        return np.diag(self(X))

    def is_stationary(self):
        return False


class Composition(OnPeptides):
    """Counts the letters in common, wherever they stand."""

    def __init__(self):
        pass

    def __call__(self, X, Y=None):
        known = ALPHABET.view(np.uint32)
        A, B = ((letters(Z)[..., None] == known).sum(axis=1) for Z in (X, X if Y is None else Y))
        return A @ B.T


class Matches(OnPeptides):
    """Adds up a weight for each position at which the letters agree."""

    def __init__(self, weights=(1.0,) * 9):
        self.weights = weights

    @property
    def hyperparameter_weights(self):
        return Hyperparameter("weights", "numeric", (1e-3, 10), 9)

    def __call__(self, X, Y=None):
        return (letters(X)[:, None] == letters(X if Y is None else Y)) @ np.array(self.weights)


learners = {
    "matches": BayesianMetaRidge(kernel=Matches(), task="receptor"),
    "matches, learned": BayesianMetaRidge(kernel=Matches(), learn_kernel=True, task="receptor"),
    "composition": BayesianMetaRidge(kernel=Composition(), task="receptor"),
}
_, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
display = FewShotCurveDisplay.from_estimator(learners, X, y, n_shots=[2, 5, 10, 20], cv=2, ax=left)

weights = learners["matches, learned"].fit(X, y).kernel_.weights
right.bar(np.arange(1, 10), weights / weights.sum())
right.set(xlabel="Position", ylabel="Share of the learned weight", xticks=np.arange(1, 10))
display.curve
