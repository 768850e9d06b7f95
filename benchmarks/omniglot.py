"""New characters from old alphabets: five-way classification of Omniglot.

Settings are chosen on a fifth of the background alphabets; the evaluation alphabets only score.
"""

from functools import cache
from itertools import product

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize

from benchmarks.report import markdown, table
from benchmarks.scoring import remembered
from sklearn_meta import BayesianMetaRidge, CPClassifier, MetaRidge, certify
from sklearn_meta.datasets import make_episodes, make_one_vs_rest_tasks

SHOTS, N_NEGATIVES = {1: "1 image", 5: "5 images"}, 60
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
    def __init__(self, options):
        data = np.load(options.path("omniglot.npz"))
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


@remembered
def peer(options):
    """Return the chosen settings of LDA, and its accuracies."""
    data = Omniglot(options)

    def measure(name, settings, episodes):
        mapped = [(data.lda(name, *settings).transform(X), y) for X, y in episodes]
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


def learners(data, lda_settings, pick):
    def pixels(name):
        return "passthrough"

    def discriminants(name):
        return data.lda(name, *lda_settings)

    def rbf(gamma):
        return {"kernel": "rbf", "kernel_params": {"gamma": gamma}}

    untuned = {
        "`MetaRidge()`": MetaRidge(),
        '`MetaRidge(kernel="rbf")`': MetaRidge(kernel="rbf"),
        "`BayesianMetaRidge()`": BayesianMetaRidge(),
        "`BayesianMetaRidge`, after LDA": BayesianMetaRidge(
            preprocessor=discriminants("background")
        ),
    }
    gamma = 0.5 / data.part("background")[0].var(axis=0).sum()
    tuned = {
        "`MetaRidge`, linear, tuned": (pixels, {}),
        "`MetaRidge`, RBF, tuned": (pixels, rbf(gamma)),
        "`MetaRidge`, RBF, tuned, after LDA": (discriminants, rbf(1)),
    }
    for name in pick(untuned | tuned):
        if name in tuned:
            yield from ((name, *each) for each in tuned_ridges(data, *tuned[name]))
        else:
            meta = untuned[name].fit(make_one_vs_rest_tasks(*data.part("background")))
            yield from ((name, n_shots, meta, None) for n_shots in SHOTS)


@table
def omniglot(options):
    """Five-way classification of new characters. --sets takes the labels of the table's lines."""
    data, (settings, theirs) = Omniglot(options), peer(options)
    found = {"the peer": {SHOTS[n_shots]: each.mean() for n_shots, each in theirs.items()}}
    for name, n_shots, meta, plain in learners(data, settings, options.pick):
        own, line = hits(meta.make_classifier(), data.episodes, n_shots), found.setdefault(name, {})
        claim = certify(
            meta, data.episodes, loss="zero_one", n_shots=n_shots, per_class=True, n_draws=1
        )
        line[SHOTS[n_shots]] = f"{own.mean():.1%} ({1 - claim.bound:.1%})"
        if plain is not None:
            line[f"{SHOTS[n_shots]}, `mu=0`"] = hits(plain, data.episodes, n_shots).mean()
    return markdown("learner", found, "{:.1%}")
