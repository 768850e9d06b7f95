"""
Few-shot digits
===============

Learn from the digits 0 to 5 how to tell 6, 7, 8 and 9 apart from a few examples of each. This also
shows when not to use a chorus: six past classes are too few, and the more weight they get the
worse. With hundreds of past classes it helps a lot, as the Omniglot benchmark shows.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits

from sklearn_meta import MetaRidge, certify
from sklearn_meta.datasets import make_episodes, make_one_vs_rest_tasks
from sklearn_meta.metrics import make_few_shot_scorer

X, y = load_digits(return_X_y=True)
past = make_one_vs_rest_tasks(X[y < 6], y[y < 6])
episodes = make_episodes(X[y >= 6], y[y >= 6], n_episodes=150, n_classes=4)
learners = {
    mu: MetaRidge(mu=mu, lam=0.01, preprocessor="passthrough").fit(past) for mu in [0, 0.1, 0.9]
}

shots, protocol = [1, 2, 3, 5], {"loss": "zero_one", "per_class": True, "n_draws": 1}
_, ax = plt.subplots()
for mu, meta in learners.items():
    errors = [-make_few_shot_scorer(count, **protocol)(meta, episodes) for count in shots]
    ax.plot(shots, errors, marker="o", label=f"mu = {mu}")
ax.set(xlabel="Examples of each digit", ylabel="Error rate", xticks=shots)
_ = ax.legend()

# %%
# Having looked at those episodes, we draw fresh ones for the certificate. It covers further
# episodes from these same images, and says nothing of other images of the same digits.

fresh = make_episodes(X[y >= 6], y[y >= 6], n_episodes=500, n_classes=4, random_state=1)
certify(learners[0], fresh, n_shots=5, **protocol)
