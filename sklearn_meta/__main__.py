"""The main job from end to end: ``python -m sklearn_meta [chem97|synthetic] [--plot FILE]``."""

import argparse
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from sklearn_meta import BayesianMetaRidge, CertifiedLearner, PooledLearner
from sklearn_meta._data.tables import take_rows
from sklearn_meta.datasets import load_chem97, make_low_rank_environment
from sklearn_meta.displays import TaskFitDisplay

N_SHOTS, N_SHOWN, N_TASKS = 5, 5, 200


def run(tasks: list[Any], task: str | None, plot: Any) -> None:
    """Learn and certify on all tasks but one, which plays the new one."""
    past = list(tasks)
    X, y = past.pop(next(i for i, (_, y) in enumerate(tasks) if len(y) >= N_SHOTS + N_SHOWN))
    rival = PooledLearner(HistGradientBoostingRegressor(max_iter=50, max_depth=3))
    meta = CertifiedLearner(BayesianMetaRidge(task=task), n_shots=N_SHOTS, baseline=rival)
    print(meta.fit(past).certificate_)

    y, order = np.asarray(y), np.random.default_rng(0).permutation(len(y))
    support, asked = (take_rows(X, order[:N_SHOTS]), y[order[:N_SHOTS]]), order[N_SHOTS:][:N_SHOWN]
    regressor, rows = meta.make_regressor().fit(*support), take_rows(X, asked)
    print(f"\nA new one, before and after {N_SHOTS} of its rows, with the model's 90% intervals:")
    print("   before    after     from       to   actual")
    found = regressor.predict_prior(rows), regressor.predict(rows), regressor.predict_interval(rows)
    for row in np.column_stack([*found, y[asked]]):
        print("".join(f"{value:9.2f}" for value in row))
    if plot is not None:
        TaskFitDisplay.from_estimator(regressor, X, support=support).figure_.savefig(plot)


def main(argv: list[str] | None = None) -> None:
    """Run on the data set named on the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m sklearn_meta",
        description="Learn from past tasks, adapt to new ones from five rows, and certify that.",
    )
    parser.add_argument("data", nargs="?", choices=["chem97", "synthetic"], default="chem97")
    parser.add_argument("--plot", metavar="FILE", help="save a picture; needs the plot extra")
    arguments = parser.parse_args(argv)
    if arguments.data == "synthetic":
        run(
            make_low_rank_environment().sample(N_TASKS + 1, n_samples=(10, 25)),
            None,
            arguments.plot,
        )
        return
    try:
        chem97 = load_chem97()
    except ImportError as error:
        parser.exit(1, f"{error}\nWith no extra, run: python -m sklearn_meta synthetic\n")
    X, y = chem97.data, chem97.target
    schools = [rows for rows in X.groupby("school").indices.values() if len(rows) > N_SHOTS]
    chosen = (schools[i] for i in np.random.default_rng(0).permutation(len(schools))[: N_TASKS + 1])
    run([(X.iloc[rows], y.iloc[rows]) for rows in chosen], "school", arguments.plot)


if __name__ == "__main__":
    main()
