"""How tight the bound on a share of tasks is, and how soon the monitor notices doubled errors.

    python benchmarks/shares.py FOLDER ... [--repeats 9] [--jobs 2]

A FOLDER holds SET.csv.gz, with the columns task, y, then features. Each repeat certifies the
default learner on some random tasks, and measures it on up to 300 others, of at most 100 rows each.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from sklearn_meta import BayesianMetaRidge, CertificateMonitor, CertifiedLearner, certify

SIZES, LEAST_OTHERS, MOST_OTHERS, MOST_ROWS, WATCHED = (30, 60, 200), 18, 300, 100, 60


def delay(meta, tasks):
    """Count the tasks until the alarm, if their distances from the prior mean are doubled."""
    monitor = CertificateMonitor(meta, assume_unseen=True)
    for count, (X, y) in enumerate(tasks, 1):
        if monitor.update([(X, 2 * y - meta.chorus_.prior_mean(X))]).alarm_:
            return count
    return np.inf


def measure(path, size, seed):
    warnings.simplefilter("ignore")
    table = pd.read_csv(path).sample(frac=1, random_state=seed).groupby("task").head(MOST_ROWS)
    groups = [rows for _, rows in table.groupby("task") if len(rows) > 5]
    groups = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    tasks = [(rows.drop(columns=["task", "y"]), rows["y"]) for rows in groups[: size + MOST_OTHERS]]
    if len(tasks) < size + LEAST_OTHERS:
        return {}
    past, new = tasks[:size], tasks[size:]
    meta, whole = CertifiedLearner(BayesianMetaRidge()).fit(past), BayesianMetaRidge().fit(past)
    claim = meta.certificate_
    own, best = (
        certify(each, new, share=claim.share, delta=0.5, assume_unseen=True).estimate
        for each in (meta, whole)
    )
    found = {"bound over quantile": claim.bound / best, "cost of half": own / best}
    if size == WATCHED:
        found["tasks until the alarm"] = delay(meta, (new * MOST_OTHERS)[:MOST_OTHERS])
    return found | {"set": path.name.split(".")[0], "tasks": size}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    results = Parallel(arguments.jobs)(
        delayed(measure)(path, size, seed)
        for folder in arguments.folders
        for path in sorted(folder.glob("*.csv.gz"))
        for size in SIZES
        for seed in range(arguments.repeats)
    )
    medians = pd.DataFrame(filter(None, results)).groupby(["tasks", "set"]).median()
    print(medians.round(2).to_string(na_rep=""))
    print(medians.groupby("tasks").agg(["count", "median", "max"]).round(2).to_string(na_rep=""))
