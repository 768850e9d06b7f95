"""Plans against independently computed tables, and against the bounds they plan for."""

import math

import numpy as np
import pytest

from sklearn_meta import bounds

METHODS = ["betting", "hoeffding", "kl", "bernstein"]

# lam, mu, and for the printed and the tight bound: the tasks needed for a slack of 0.25 with
# unlimited rows, the rows needed with unlimited tasks, and the tasks needed at twice those rows.
PLANS = [
    (0.01, 0, (239659, 1601, 957438), (24, 94, 404)),
    (0.01, 0.5, (19415547, 1601, 77558868), (68, 94, 1110)),
    (0.01, 0.9, (56843192, 1601, 227077488), (1147, 94, 19018)),
    (0.01, 1, (69267732, 1601, 276712349), (3855334, 94, 64931761)),
    (0.1, 0, (2397, 161, 9469), (24, 10, 333)),
    (0.1, 0.5, (194446, 161, 767575), (68, 10, 916)),
    (0.1, 0.9, (568953, 161, 2246663), (1147, 10, 15691)),
    (0.1, 1, (693256, 161, 2737630), (40447, 10, 560281)),
    (1, 0, (24, 17, 86), (24, 2, 84)),
    (1, 0.5, (1975, 17, 6989), (68, 2, 233)),
    (1, 0.9, (5744, 17, 20390), (522, 2, 1800)),
    (1, 1, (6992, 17, 24835), (616, 2, 2124)),
]


@pytest.mark.parametrize(("lam", "mu", "printed", "tight"), PLANS)
def test_stability_plans(lam, mu, printed, tight):
    for form, expected in [("printed", printed), ("tight", tight)]:
        setting = {"lam": lam, "mu": mu, "training_error": 0.05, "form": form}
        n_samples = max(2, bounds.cp_samples_needed(0.25, **setting))  # the table starts at 2
        assert (
            bounds.cp_tasks_needed(0.25, **setting),
            n_samples,
            bounds.cp_tasks_needed(0.25, n_samples=2 * n_samples, **setting),
        ) == expected


def test_tight_bound_can_do_with_one_row_per_task():
    assert bounds.cp_samples_needed(0.25, lam=1, mu=0, training_error=0.05) == 1
    assert bounds.cp_transfer_bound(np.full(10**5, 0.05), 1, lam=1, mu=0, min_task_size=1) < 0.3


@pytest.mark.parametrize("form", ["tight", "repaired", "printed"])
def test_stability_plans_are_the_least_that_suffice(form):
    setting = {"lam": 0.8, "mu": 0.3, "form": form, "delta": 0.1, "clipped": False}

    def slack(n, m):
        return bounds.cp_transfer_bound([0.1] * n, m, min_task_size=m, **setting) - 0.1

    n = bounds.cp_tasks_needed(0.3, training_error=0.1, n_samples=200, **setting)
    assert slack(n, 200) < 0.3 <= slack(n - 1, 200)
    m = bounds.cp_samples_needed(0.3, training_error=0.1, n_tasks=2 * n, **setting)
    assert slack(2 * n, m) < 0.3 <= slack(2 * n, m - 1)


@pytest.mark.parametrize(
    ("gain", "expected"),
    [(0.03, [122, 620, 6658]), (0.01, [366, 1964, 59916]), (0.003, [1270, 7286, 665720])],
)
def test_paired_plans(gain, expected):
    # The table was made from real samples with two equal halves, so its counts are even.
    counts = [
        bounds.paired_tasks_needed(gain, std=0.02, method=method)
        for method in ["betting", "bernstein", "hoeffding"]
    ]
    assert [2 * math.ceil(count / 2) for count in counts] == expected


@pytest.mark.parametrize("method", METHODS)
def test_held_out_plans_are_the_least_that_suffice(method):
    setting = {"method": method, "loss_range": 4, "delta": 0.01}
    pairs = math.ceil(bounds.held_out_tasks_needed(0.1, mean=0.3, std=0.2, **setting) / 2)
    enough, fewer = (bounds.mean_upper_bound([0.1, 0.5] * k, **setting) for k in (pairs, pairs - 1))
    assert enough < 0.4 <= fewer


@pytest.mark.parametrize("chance", [0.1, 0.9])
def test_plan_for_the_widest_spread_is_the_plan_for_a_coin(chance):
    n = bounds.held_out_tasks_needed(0.02, mean=chance, std=0.3)
    coins = [np.arange(k) < round(chance * k) for k in (n + -n % 10, (n - 1) // 10 * 10)]
    assert bounds.mean_upper_bound(coins[0]) < chance + 0.02 <= bounds.mean_upper_bound(coins[1])


def test_plan_for_no_loss_at_all():
    n = bounds.held_out_tasks_needed(0.01, mean=0, std=0, method="kl")
    assert n == math.ceil(math.log(0.05) / math.log(0.99))


def test_covering_plan_solves_for_covers_that_grow_with_the_sample():
    def cover(radius, n_points):
        return 3 * math.log(n_points / radius)

    n, m = bounds.covering_sizes_needed(0.5, log_covering=cover, meta_log_covering=cover)
    assert n == math.ceil(512 * (math.log(80) + cover(0.5 / 16, 2 * n)))
    assert m == math.ceil(2048 * (math.log(8) + cover(0.5 / 32, 2 * m)))


def test_goals_out_of_reach_are_refused():
    setting = {"lam": 0.01, "mu": 0.5, "training_error": 0.05}
    with pytest.raises(ValueError, match="cp_samples_needed gives"):
        bounds.cp_tasks_needed(0.25, n_samples=5, **setting)
    with pytest.raises(ValueError, match="cp_tasks_needed gives"):
        bounds.cp_samples_needed(0.25, n_tasks=10, **setting)
    with pytest.raises(ValueError, match="method='bernstein'"):
        bounds.held_out_tasks_needed(1e-3, mean=0.5, std=0.5)
    with pytest.raises(ValueError, match=r"std can be at most 0\.3 "):
        bounds.held_out_tasks_needed(0.1, mean=0.1, std=0.4)
    with pytest.raises(ValueError, match="grow too fast"):
        bounds.covering_sizes_needed(0.5, log_covering=max, meta_log_covering=max)
