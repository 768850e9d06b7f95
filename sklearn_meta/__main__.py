"""The main job from end to end: ``python -m sklearn_meta [chem97|synthetic]``."""

import argparse
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid

from sklearn_meta import BayesianMetaRidge, MetaRidge, certify
from sklearn_meta.datasets import load_chem97, make_low_rank_environment
from sklearn_meta.metrics import make_bound_scorer
from sklearn_meta.model_selection import TaskKFold, compare

N_SHOTS, N_FOLDS = 5, 3
GRID = {"mu": [0.0, 0.5, 0.9], "lam": [0.01, 0.1, 1.0, 10.0]}


def run(tasks: list[Any], target_range: tuple[float, float], noun: str) -> None:
    """Learn from a random half of the tasks, then adapt to and certify on the other half."""
    past, new = np.array_split(np.random.default_rng(0).permutation(len(tasks)), 2)
    print(f"Learning from {len(past)} past {noun}; {len(new)} others are kept aside.")

    scorer = make_bound_scorer(n_shots=N_SHOTS, n_candidates=len(ParameterGrid(GRID)) * N_FOLDS)
    search = GridSearchCV(
        MetaRidge(target_range=target_range),
        GRID,
        scoring=scorer,
        cv=TaskKFold(N_FOLDS),
        error_score="raise",
    ).fit([tasks[i] for i in past])
    print(f"GridSearchCV with a bound scorer chose {search.best_params_} for MetaRidge.\n")

    bayesian = BayesianMetaRidge(target_range=target_range).fit([tasks[i] for i in past])
    learners = {"MetaRidge": search.best_estimator_, "BayesianMetaRidge": bayesian}
    frozen = {name: FrozenEstimator(learner) for name, learner in learners.items()}
    print(compare(frozen, tasks, n_shots=N_SHOTS, cv=[(past, new)]))

    # Each certificate is true on its own with probability 95%; neither was picked for being lower.
    for name, learner in learners.items():
        print(f"\nCertificate for {name}, from {noun} that it never saw:")
        print(certify(learner, [tasks[i] for i in new], n_shots=N_SHOTS))


def main(argv: list[str] | None = None) -> None:
    """Run on the data set named on the command line."""
    parser = argparse.ArgumentParser(
        prog="python -m sklearn_meta",
        description="Learn from past tasks, adapt to new ones from five rows, and certify that.",
    )
    parser.add_argument("data", nargs="?", choices=["chem97", "synthetic"], default="chem97")
    if parser.parse_args(argv).data == "synthetic":
        world = make_low_rank_environment()
        run(world.sample(2000, n_samples=(8, 25)), world.target_range, "tasks")
        return
    try:
        chem97 = load_chem97()
    except ImportError as error:
        parser.exit(1, f"{error}\nWith no extra, run: python -m sklearn_meta synthetic\n")
    run(chem97.tasks, chem97.target_range, "schools")


if __name__ == "__main__":
    main()
