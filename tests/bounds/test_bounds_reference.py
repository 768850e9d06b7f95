"""Every formula against values computed independently, to 12 digits."""

import json
import math
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from sklearn_meta import bounds

REFERENCE = json.loads(Path(__file__).with_name("reference.json").read_text())
METHODS = ["betting", "hoeffding", "kl", "bernstein"]


def cases(*names):
    rows = [(SimpleNamespace(**given), value) for name in names for given, value in REFERENCE[name]]
    return pytest.mark.parametrize(("c", "expected"), rows)


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=0)


def power_cover(power):
    return lambda radius, n_points: -power * math.log(radius)


def fixed_cover(size):
    return lambda *_: math.log(size)


@cases("finite_one_sided_eq12_eq20_eq22")
def test_finite_class_bound(c, expected):
    assert bounds.finite_class_bound(
        c.mean, n_samples=c.n, n_candidates=c.K, delta=c.delta, loss_range=c.M
    ) == close(expected)


@cases("finite_two_sided_radius_eq11")
def test_finite_class_radius(c, expected):
    radius = bounds.finite_class_radius(c.n, n_candidates=c.K, delta=c.delta, loss_range=c.M)
    assert radius == close(expected)


@cases("covering_failure_probability_eq13")
def test_covering_failure_probability(c, expected):
    assert bounds.covering_failure_probability(
        c.eps, log_covering=fixed_cover(c.N), n_samples=c.n
    ) == close(expected)


@cases("covering_slack_eq14_eq15")
def test_covering_bound(c, expected):
    setting = {"log_covering": power_cover(c.cover_power), "n_samples": c.n}
    slack = bounds.covering_bound(0, delta=c.delta, **setting)
    assert slack == close(expected)
    assert bounds.covering_failure_probability(slack, **setting) <= c.delta * (1 + 1e-14)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("stability_loo_thm2_eq16", "leave_one_out"),
        ("stability_emp_thm2_eq17", "training"),
        ("stability_replace_one", "replace_one"),
    ],
)
def test_stability_bound(name, form):
    for c, expected in REFERENCE[name]:
        beta = c["gamma" if form == "replace_one" else "beta"]
        assert bounds.stability_bound(
            c["mean"], beta=beta, n_samples=c["n"], delta=c["delta"], loss_range=c["M"], form=form
        ) == close(expected)


@cases("thm5_epsilon_finite_class")
def test_transfer_bound_by_deviation(c, expected):
    assert bounds.transfer_bound_by_deviation(
        0, deviation=lambda eta: bounds.finite_class_radius(c.m, n_candidates=c.K, delta=eta)
    ) == close(expected)


@cases("thm6")
def test_transfer_bound_by_stability(c, expected):
    assert bounds.transfer_bound_by_stability(c.Pi, beta=c.beta) == close(expected)


@cases("thm1_eq8")
def test_meta_stability_bound(c, expected):
    assert bounds.meta_stability_bound(
        c.mean, meta_beta=c.beta_meta, beta=c.beta, n_tasks=c.n, delta=c.delta, loss_range=c.M
    ) == close(expected)


@cases("eq23_advantage")
def test_selection_advantage(c, expected):
    gain = bounds.selection_advantage(c.Delta, n_tasks=c.n, n_candidates=c.K, delta=2 * c.delta_M)
    assert gain == close(expected)


@cases("cor7")
def test_covering_transfer_bound(c, expected):
    meta = power_cover(c.cover_power_meta)
    bound = bounds.covering_transfer_bound(
        c.mean,
        log_covering=power_cover(c.cover_power_base),
        meta_log_covering=meta,
        n_tasks=c.n,
        n_samples=c.m,
        delta=c.delta,
    )
    over_tasks = bounds.covering_bound(0, log_covering=meta, n_samples=c.n, delta=c.delta)
    parts = {"bound": bound, "eps1": over_tasks, "eps0": bound - over_tasks - c.mean}
    assert parts == close(expected)


@cases("cor8_sizes_eq25_eq26")
def test_covering_sizes_needed(c, expected):
    covers = {"log_covering": fixed_cover(c.N_base), "meta_log_covering": fixed_cover(c.N_meta)}
    n, m = bounds.covering_sizes_needed(c.eps, delta=c.delta, **covers)
    assert {"n": n, "m": m} == expected
    assert (
        bounds.covering_transfer_bound(0, n_tasks=n, n_samples=m, delta=c.delta, **covers) < c.eps
    )


@cases("baxter_n_eq29")
def test_baxter_sizes_needed(c, expected):
    plan = partial(
        bounds.baxter_sizes_needed, c.eps, meta_log_capacity=fixed_cover(c.C), delta=c.delta
    )
    assert plan(log_capacity=fixed_cover(1)) == (expected, math.ceil(64 / c.eps**2))
    _, n_samples = plan(log_capacity=lambda radius, n_tasks: 3 * n_tasks)
    assert n_samples == pytest.approx(3 * 256 / c.eps**2, rel=1e-3)


@cases("ridge_constants")
def test_ridge_constants(c, expected):
    beta = partial(bounds.ridge_stability, c.lam, n_samples=c.m)
    assert {
        "rho": bounds.ridge_norm_bound(c.lam),
        "loss_bound": bounds.ridge_loss_bound(c.lam),
        "beta_printed": beta(form="printed"),
        "beta_raw": beta(clipped=False),
        "beta_clip": beta(),
        "c": bounds.ridge_risk_factor(c.lam, n_samples=c.m),
    } == close(expected)


@cases("ridge_constants")
def test_ridge_risk_bound_pairs_each_stability_with_its_range(c, expected):
    radius = math.sqrt(math.log(20) / (2 * c.m))
    for clipped, beta, span in [
        (True, expected["beta_clip"], 1),
        (False, expected["beta_raw"], expected["loss_bound"]),
    ]:
        bound = bounds.ridge_risk_bound(0.1, lam=c.lam, n_samples=c.m, clipped=clipped)
        assert bound == close(0.1 + 2 * beta + (4 * c.m * beta + span) * radius)


@cases("meta_stability")
def test_cp_meta_stability(c, expected):
    beta = partial(bounds.cp_meta_stability, c.lam, mu=c.mu, n_tasks=c.n)
    assert {"printed": beta(form="printed"), "gamma": beta()} == close(expected)


@cases("eq36")
def test_cp_transfer_bound(c, expected):
    setting = {"lam": c.lam, "mu": c.mu, "min_task_size": c.m, "delta": c.delta}
    bound = partial(bounds.cp_transfer_bound, [c.mean] * c.n, [c.m] * c.n, **setting)
    assert {
        "printed": bound(form="printed"),
        "repaired_raw": bound(form="repaired", clipped=False),
        "repaired_clip": bound(form="repaired"),
        "sharp": bound(),
    } == close(expected)


@cases("offset_and_prior_mean")
def test_cp_offset_transfer_bound(c, expected):
    setting = {"lam": c.lam, "mu": c.mu, "min_task_size": c.m, "delta": c.delta}
    assert bounds.cp_offset_transfer_bound(
        [c.mean] * c.n, c.m, offset=c.b, mean_weight=c.nu, kappa=c.kappa, **setting
    ) == close(expected)


@cases("unequal_sizes")
def test_cp_transfer_bound_with_unequal_sizes(c, expected):
    tasks = np.repeat(c.l_emp, c.counts), np.repeat(c.sizes, c.counts)
    setting = {"lam": c.lam, "mu": c.mu, "min_task_size": c.m_min, "delta": c.delta}
    assert bounds.cp_transfer_bound(*tasks, **setting) == close(expected)
    assert bounds.cp_offset_transfer_bound(*tasks, offset=0, **setting) == close(expected)
    terms = bounds.cp_transfer_terms(*tasks, **setting)
    assert next(iter(terms.items())) == ("training error", close(tasks[0].mean()))
    assert all(type(term) is float and term > 0 for term in terms.values())


@cases("sieve")
def test_sieve(c, expected):
    candidates = [
        partial(bounds.cp_transfer_bound, [mean] * c.n, c.m, lam=lam, mu=mu, min_task_size=c.m)
        for mean, lam, mu in zip(c.means, c.lams, c.mus, strict=True)
    ]
    each = [bound(delta=w * c.delta) for bound, w in zip(candidates, c.weights, strict=True)]
    assert each == close(expected["each"])
    winner = bounds.srm_select(candidates, delta=c.delta, weights=c.weights)
    assert winner == (expected["argmin"], close(expected["bound"]))


@cases("srm_finite_classes")
def test_srm(c, expected):
    candidates = [
        partial(bounds.finite_class_bound, error, n_samples=c.m, n_candidates=size)
        for error, size in zip(c.errors, c.class_sizes, strict=True)
    ]
    weights = bounds.srm_weights(len(candidates))
    each = [bound(delta=w * c.delta) for bound, w in zip(candidates, weights, strict=True)]
    assert each == close(expected["each"])
    winner = bounds.srm_select(candidates, delta=c.delta)
    assert winner == (expected["argmin"], close(expected["bound"]))


@pytest.mark.parametrize(
    ("name", "bound"),
    [("mean_bounds", bounds.mean_upper_bound), ("paired", bounds.paired_upper_bound)],
)
def test_held_out_bounds(name, bound):
    for c, expected in REFERENCE[name]:
        values = np.repeat(c["values"], c["counts"])
        assert {
            method: bound(values, delta=c["delta"], method=method, loss_range=c["M"])
            for method in METHODS
        } == close(expected)


@pytest.mark.parametrize("method", ["hoeffding", "kl"])
def test_fold_average_bound(method):
    for c, expected in REFERENCE[f"fold_average_{method}"]:
        folds = list(map(np.full, c["fold_sizes"], c["fold_means"]))
        assert bounds.fold_average_bound(
            folds, n_candidates=c["K"], delta=c["delta"], method=method, loss_range=c["M"]
        ) == close(expected)


@cases("margin_srm")
def test_margin_bound(c, expected):
    margins = np.full(c.m, 2.0**-c.j)
    margins[: round(c.fraction_below * c.m)] = -0.5
    assert bounds.margin_bound(margins, delta=c.delta) == close(expected)


@cases("luckiness")
def test_luckiness_bound(c, expected):
    assert bounds.luckiness_bound(c.d, n_samples=c.m, delta=c.delta_d * c.m) == close(expected)
    weighted = bounds.luckiness_bound(c.d - 0.5, n_samples=c.m, delta=4 * c.delta_d, weight=0.25)
    assert weighted == close(expected)


def assert_forms(bound, c, expected, **options):
    bound = partial(bound, c.error, n_samples=c.m, delta=c.delta, **options)
    assert bound() == close(expected["agnostic_nats"])
    assert bound(form="printed") == close(expected["agnostic"])
    slack = bound(form="printed") - c.error - 4 * options.get("tau", 0)
    assert slack**2 * c.m / 8 - math.log2(4 * c.m / c.delta) == pytest.approx(
        expected["d"], abs=1e-9
    )
    if "realizable" in expected:
        assert bound(form="realizable") == close(expected["realizable"])
    else:
        with pytest.raises(ValueError, match="needs a training error of 0"):
            bound(form="realizable")


@cases("algorithmic_luckiness")
def test_algorithmic_luckiness_bound(c, expected):
    options = {"log2_omega": c.log2_omega, "tau": c.tau}
    assert_forms(bounds.algorithmic_luckiness_bound, c, expected, **options)


@cases("vc")
def test_vc_bound(c, expected):
    assert_forms(bounds.vc_bound, c, expected, vc_dimension=c.v)


@cases("sparsity")
def test_sparsity_bound(c, expected):
    assert_forms(bounds.sparsity_bound, c, expected, n_support=c.k)


@cases("sparse_kernel_classifier")
def test_sparse_kernel_bound(c, expected):
    assert_forms(bounds.sparse_kernel_bound, c, expected, n_terms=c.k, intercept=bool(c.intercept))


@cases("compression_direct")
def test_compression_bound(c, expected):
    bound = bounds.compression_bound(c.error_outside, n_support=c.k, n_samples=c.m, delta=c.delta)
    assert bound == close(expected)


@cases("printed_k")
def test_printed_margin_terms(c, expected):
    assert bounds.printed_margin_terms(c.radii, weight_sum=c.A, margin=c.Gamma) == expected


@cases("sound_k")
def test_sparse_terms_needed(c, expected):
    assert bounds.sparse_terms_needed(c.radii, weight_sum=c.A, margin=c.Gamma) == expected
