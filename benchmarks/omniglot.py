"""New characters from old alphabets: 5-way classification of Omniglot from raw pixels.

    python benchmarks/omniglot.py omniglot.npz

The file holds images (n, 28, 28), and for each its character, alphabet and evaluation flag.
Settings are chosen on a fifth of the background alphabets; the evaluation alphabets only score.
"""

import argparse
from itertools import product

import numpy as np

from sklearn_meta import CPClassifier, MetaRidge, certify
from sklearn_meta.datasets import make_episodes, make_one_vs_rest_tasks

MUS, LAMS = [0.5, 0.9, 0.99], [0.001, 0.01, 0.1, 1]
PROTOTYPE_LAMS = [0.1, 1]


def accuracy(chorus, episodes, n_shots, mu, lam):
    known, model = np.arange(50) % 10 < n_shots, CPClassifier(chorus, mu=mu, lam=lam)
    return np.mean(
        [
            np.mean(model.fit(X[known], y[known]).predict(X[~known]) == y[~known])
            for X, y in episodes
        ]
    )


def main(path):
    data = np.load(path)
    X, y, is_new = data["images"].reshape(-1, 784) / 255, data["character"], data["evaluation"]
    is_tuning = np.isin(data["alphabet"], np.unique(data["alphabet"][~is_new])[::5])
    is_building = ~is_new & ~is_tuning
    tuning = make_episodes(X[is_tuning], y[is_tuning], n_episodes=100)
    episodes = make_episodes(X[is_new], y[is_new], n_episodes=1000)

    def learn(settings, rows, **penalties):
        meta = MetaRidge(preprocessor="passthrough", **settings, **penalties)
        return meta.fit(make_one_vs_rest_tasks(X[rows], y[rows]))

    gamma = 1 / X[~is_new].var(axis=0).sum()
    kernels = {
        "linear": {},
        "rbf": {"kernel": "rbf", "kernel_params": {"gamma": gamma / 2}, "n_components": 1500},
    }
    for name, settings in kernels.items():
        trials = {p: learn(settings, is_building, prototype_lam=p).chorus_ for p in PROTOTYPE_LAMS}
        for n_shots in [1, 5]:
            scores = {
                (p, mu, lam): accuracy(trials[p], tuning, n_shots, mu, lam)
                for p, mu, lam in [*product(trials, MUS, LAMS), *product([1], [0], LAMS)]
            }
            p, mu, lam = max((key for key in scores if key[1]), key=scores.get)
            plain_lam = max((key for key in scores if not key[1]), key=scores.get)[2]
            meta = learn(settings, ~is_new, prototype_lam=p, mu=mu, lam=lam)
            certificate = certify(
                meta, episodes, loss="zero_one", n_shots=n_shots, per_class=True, n_draws=1
            )
            print(
                f"{name}, {n_shots} shot: {accuracy(meta.chorus_, episodes, n_shots, mu, lam):.1%} "
                f"(certified {1 - certificate.bound:.1%}; mu={mu}, lam={lam}, prototype_lam={p}); "
                f"mu=0: {accuracy(meta.chorus_, episodes, n_shots, 0, plain_lam):.1%}",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path")
    main(parser.parse_args().path)
