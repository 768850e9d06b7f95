"""
Which setting to try next
=========================

Each task is to tell two handwritten digits apart with a support vector machine. A row is a setting
of ``C`` and ``gamma``, and its target is the accuracy. Past pairs of digits were tried at every
setting. On a new pair, ``suggest`` chooses each next one to try.
"""

from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.svm import SVC

from sklearn_meta import BayesianMetaRidge

images, digits = load_digits(return_X_y=True)
settings = np.array(list(product(np.linspace(-1, 2, 5), np.linspace(-6, -1, 9))))
random = np.random.default_rng(0)


def accuracies(pair):
    """Each pair's pixels come in other units, so the best gamma moves."""
    rows = random.permutation(np.flatnonzero(np.isin(digits, pair)))[:150]
    X, y = images[rows] * random.lognormal(0, 0.8), digits[rows]
    machines = (SVC(C=10**c, gamma=10**gamma).fit(X[:20], y[:20]) for c, gamma in settings)
    return np.array([machine.score(X[20:], y[20:]) for machine in machines])


tasks = [(settings, accuracies(pair)) for pair in combinations(range(10), 2)]
new, past = tasks[::4], [task for i, task in enumerate(tasks) if i % 4]
meta = BayesianMetaRidge().fit(past)

# %%
# The first suggestion needs no ``fit``: it comes from the prior.


def search(accuracy, n_trials=8):
    regressor, tried = meta.make_regressor(), []
    for _ in range(n_trials):
        tried.extend(regressor.suggest(settings, goal="maximize"))
        regressor.fit(settings[tried], accuracy[tried])
    return tried


def shortfall(accuracy, tried):
    return 100 * (accuracy.max() - np.maximum.accumulate(accuracy[tried]))


suggested = [shortfall(y, search(y)) for _, y in new]
by_chance = [shortfall(y, random.permutation(len(y))[:8]) for _, y in new * 100]

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
for name, runs in {"suggest": suggested, "random search": by_chance}.items():
    ax.plot(range(1, 9), np.mean(runs, axis=0), "o-", label=name)
ax.set(xlabel="Settings tried", ylabel="Points of accuracy below the best")
ax.legend()
