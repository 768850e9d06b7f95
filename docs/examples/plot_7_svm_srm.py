"""
Structural risk minimisation for an SVM
=======================================

Odd digits against even ones. The sieve picks ``C`` and ``gamma`` from the training rows alone,
by how far each model compresses them, and certifies its pick.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from sklearn_meta.displays import SieveDisplay
from sklearn_meta.metrics import CompressionScorer
from sklearn_meta.model_selection import SieveSearchCV

X, digit = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, digit % 2, test_size=0.1, random_state=0)
grid = {"C": [1, 10, 100, 1000], "gamma": [0.01, 0.03, 0.1, 0.3]}
sieve = SieveSearchCV(SVC(), grid, bound=CompressionScorer()).fit(X, y)
sieve.certificate_

# %%

display = SieveDisplay.from_estimator(sieve, x="gamma", y="C")

# %%
# The bound is true, and far from tight.

print(f"Error on rows that were kept aside: {1 - sieve.score(X_test, y_test):.3f}")
