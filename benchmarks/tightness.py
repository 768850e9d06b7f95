"""How tight certificates and intervals are on new Chem97 schools, after five pupils.

    python benchmarks/tightness.py

A random half of the schools is learned from, and the other half is held out.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

from sklearn_meta import BayesianMetaRidge, certify
from sklearn_meta.datasets import load_chem97

SHOTS = 5


def coverage_and_width(regressor, tasks, n_shots=5, coverage=0.9):
    """Average over tasks, each learning from its first rows and predicting the rest."""
    results = []
    for X, y in tasks:
        low, high = (
            regressor.fit(X[:n_shots], y[:n_shots]).predict_interval(X[n_shots:], coverage).T
        )
        results.append([np.mean((low <= y[n_shots:]) & (y[n_shots:] <= high)), np.mean(high - low)])
    return np.mean(results, axis=0)


if __name__ == "__main__":
    chem97, random = load_chem97(), np.random.default_rng(0)
    schools = [chem97.tasks[i] for i in random.permutation(len(chem97.tasks))]
    past, new = schools[: len(schools) // 2], schools[len(schools) // 2 :]
    meta = BayesianMetaRidge(target_range=chem97.target_range).fit(past)
    for method in ["betting", "kl", "bernstein", "hoeffding"]:
        found = certify(meta, new, n_shots=SHOTS, method=method)
        ratio = found.bound / found.estimate
        print(f"{method}: {found.bound:.2f}, {ratio:.3f} times the observed {found.estimate:.2f}")
    print(certify(meta, new, n_shots=SHOTS, baseline=RidgeCV(np.logspace(-2, 4, 13))))
    regressor = meta.calibrate(new[::2], n_shots=SHOTS).make_regressor()
    shuffled = []
    for X, y in new[1::2]:
        if len(y) > SHOTS:
            order = random.permutation(len(y))
            shuffled.append((X[order], y[order]))
    coverage, width = coverage_and_width(regressor, shuffled, SHOTS)
    print(f"calibrated 90% intervals cover {coverage:.1%}, with mean width {width:.2f}")
