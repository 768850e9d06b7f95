"""New characters from old alphabets: 5-way classification of Omniglot from raw pixels.

    python benchmarks/omniglot.py omniglot.npz

The file holds images (n, 28, 28), and for each its character, alphabet and evaluation flag.
Settings are chosen on a fifth of the background alphabets; the evaluation alphabets only score.
"""

import argparse
import warnings
from functools import cache
from itertools import product

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize
from threadpoolctl import threadpool_limits

from sklearn_meta import BayesianMetaRidge, CPClassifier, MetaRidge, certify
from sklearn_meta.datasets import make_episodes, make_one_vs_rest_tasks

SHOTS, N_NEGATIVES = [1, 5], 60
MUS, LAMS, PROTOTYPE_LAMS = [0, 0.5, 0.9, 0.99], [0.001, 0.01, 0.1, 1], [0.0003, 0.003, 0.03]
SHRINKAGES, DIMENSIONS = [0.1, 0.3, 0.6], [8, 10, 12, 15, 20, 25, 50]


class CosineCentroid(NearestCentroid):
    def predict(self, X):
        return self.classes_[np.argmax(X @ normalize(self.centroids_).T, axis=1)]


def hits(model, episodes, n_shots):
    """Return each episode's accuracy."""
    known = np.arange(50) % 10 < n_shots
    return np.array(
        [
            np.mean(model.fit(X[known], y[known]).predict(X[~known]) == y[~known])
            for X, y in episodes
        ]
    )


class Omniglot:
    def __init__(self, path):
        data = np.load(path)
        self.X, self.y = data["images"].reshape(-1, 784) / 255, data["character"]
        is_new, alphabets = data["evaluation"], data["alphabet"]
        is_tuning = np.isin(alphabets, np.unique(alphabets[~is_new])[::5])
        self.rows = {"building": ~is_new & ~is_tuning, "background": ~is_new}
        self.tuning = make_episodes(self.X[is_tuning], self.y[is_tuning], n_episodes=200)
        self.episodes = make_episodes(self.X[is_new], self.y[is_new], n_episodes=1000)
        self.lda = cache(self._lda)

    def part(self, name):
        return self.X[self.rows[name]], self.y[self.rows[name]]

    def tasks(self, name):
        return make_one_vs_rest_tasks(*self.part(name), n_negatives=N_NEGATIVES)

    def _lda(self, name, shrinkage, width):
        """Map an image to its centred discriminant coordinates, at unit length."""
        lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage, n_components=width)
        steps = make_pipeline(lda, StandardScaler(with_std=False), Normalizer())
        return FrozenEstimator(steps.fit(*self.part(name)))


def peer(data):
    """Return the chosen settings of LDA, and its accuracies."""

    def measure(name, settings, episodes):
        mapped = [(data.lda(name, *settings).transform(X), y) for X, y in episodes]
        with warnings.catch_warnings(action="ignore"):  # One row of a class has no spread.
            return {n_shots: hits(CosineCentroid(), mapped, n_shots) for n_shots in SHOTS}

    best = max(
        product(SHRINKAGES, DIMENSIONS),
        key=lambda each: np.mean([*measure("building", each, data.tuning).values()]),
    )
    return best, measure("background", best, data.episodes)


def tuned_ridges(data, preprocessor, settings):
    """Yield a learner for each number of shots, and the best ridge with no chorus."""

    def learn(name, **penalties):
        meta = MetaRidge(preprocessor=preprocessor(name), **settings, **penalties)
        return meta.fit(data.tasks(name))

    trials = {p: learn("building", prototype_lam=p).chorus_ for p in PROTOTYPE_LAMS}
    for n_shots in SHOTS:
        scores = {
            (p, mu, lam): hits(CPClassifier(trials[p], mu=mu, lam=lam), data.tuning, n_shots).mean()
            for p, mu, lam in product(trials, MUS, LAMS)
            if mu or p == PROTOTYPE_LAMS[0]
        }
        p, mu, lam = max((key for key in scores if key[1]), key=scores.get)
        plain_lam = max((key for key in scores if not key[1]), key=scores.get)[2]
        meta = learn("background", prototype_lam=p, mu=mu, lam=lam)
        yield n_shots, meta, CPClassifier(meta.chorus_, mu=0, lam=plain_lam)


def learners(data, lda_settings):
    def pixels(name):
        return "passthrough"

    def discriminants(name):
        return data.lda(name, *lda_settings)

    untuned = {
        "MetaRidge()": MetaRidge(),
        "MetaRidge(kernel='rbf')": MetaRidge(kernel="rbf"),
        "the same, not standardised": MetaRidge(kernel="rbf", preprocessor="passthrough"),
        "BayesianMetaRidge()": BayesianMetaRidge(),
        "BayesianMetaRidge after LDA": BayesianMetaRidge(preprocessor=discriminants("background")),
    }
    for name, meta in untuned.items():
        meta.fit(make_one_vs_rest_tasks(*data.part("background")))
        yield from ((name, n_shots, meta, None) for n_shots in SHOTS)
    gamma = 0.5 / data.part("background")[0].var(axis=0).sum()
    for name, preprocessor, settings in [
        ("tuned linear", pixels, {}),
        ("tuned RBF", pixels, {"kernel": "rbf", "kernel_params": {"gamma": gamma}}),
        ("tuned RBF after LDA", discriminants, {"kernel": "rbf", "kernel_params": {"gamma": 1}}),
    ]:
        yield from ((name, *each) for each in tuned_ridges(data, preprocessor, settings))


def main(path):
    data = Omniglot(path)
    settings, theirs = peer(data)
    for n_shots, each in theirs.items():
        print(f"LDA {settings} and a cosine centroid, {n_shots} shot: {each.mean():.1%}")
    for name, n_shots, meta, plain in learners(data, settings):
        ours = hits(meta.make_classifier(), data.episodes, n_shots)
        gains = 100 * (ours - theirs[n_shots])
        certificate = certify(
            meta, data.episodes, loss="zero_one", n_shots=n_shots, per_class=True, n_draws=1
        )
        line = (
            f"{name}, {n_shots} shot: {ours.mean():.1%}, certified {1 - certificate.bound:.1%}, "
            f"{gains.mean():+.1f} +- {gains.std() / len(gains) ** 0.5:.1f} points on LDA"
        )
        if plain is not None:
            line += f"; mu={meta.mu}, lam={meta.lam}, prototype_lam={meta.prototype_lam}"
            line += f"; mu=0: {hits(plain, data.episodes, n_shots).mean():.1%}"
        print(line, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    with threadpool_limits(1):
        main(parser.parse_args().path)
