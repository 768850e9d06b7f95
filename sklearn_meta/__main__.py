"""The main job from end to end: ``python -m sklearn_meta [chem97|synthetic] [--plot FILE]``."""

import argparse
from typing import Any

import numpy as np

from sklearn_meta import BayesianMetaRidge, CertifiedLearner
from sklearn_meta.datasets import load_chem97, make_low_rank_environment
from sklearn_meta.displays import TaskFitDisplay
from sklearn_meta.metrics import make_bound_scorer
from sklearn_meta.model_selection import SieveSearchCV

N_SHOTS, N_SHOWN = 5, 5


def run(tasks: list[Any], target_range: Any, tolerance: float, noun: str, plot: Any) -> None:
    """Learn, certify and calibrate on all tasks but one, which plays the new one."""
    past = list(tasks)
    X, y = past.pop(next(i for i, (_, y) in enumerate(tasks) if len(y) >= N_SHOTS + N_SHOWN))
    learner = BayesianMetaRidge(target_range=target_range)
    meta = CertifiedLearner(learner, n_shots=N_SHOTS).fit(past)
    print(f"Learned from {len(past)} {noun}, and certified on the same.\n{meta.certificate_}\n")

    regressor = meta.calibrate(past, cv=5, n_shots=N_SHOTS).make_regressor()
    labelled, asked = np.split(np.random.default_rng(0).permutation(len(y)), [N_SHOTS])
    regressor.fit(X[labelled], y[labelled])
    rows, actual = X[asked[:N_SHOWN]], y[asked[:N_SHOWN]]
    print(f"A new one, after {N_SHOTS} of its rows. The 90% intervals are an estimate.")
    print("predicted     from       to   actual")
    for row in np.column_stack([regressor.predict(rows), regressor.predict_interval(rows), actual]):
        print("".join(f"{value:9.2f}" for value in row))
    if plot is not None:
        support = X[labelled], y[labelled]
        TaskFitDisplay.from_estimator(regressor, X, support=support).figure_.savefig(plot)

    misses = make_bound_scorer(n_shots=N_SHOTS, loss="miss", tolerance=tolerance)
    sieve = SieveSearchCV(BayesianMetaRidge(), {}, bound=misses).fit(past)
    print(f"\nWith no range of the target, for a learner of half of the {noun}:")
    print(sieve.certificate_)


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
        world = make_low_rank_environment()
        run(world.sample(201, n_samples=(10, 25)), world.target_range, 1, "tasks", arguments.plot)
        return
    try:
        chem97 = load_chem97()
    except ImportError as error:
        parser.exit(1, f"{error}\nWith no extra, run: python -m sklearn_meta synthetic\n")
    schools = [task for task in chem97.tasks if len(task[1]) > N_SHOTS]
    chosen = np.random.default_rng(0).permutation(len(schools))[:201]
    run([schools[i] for i in chosen], chem97.target_range, 4, "schools", arguments.plot)


if __name__ == "__main__":
    main()
