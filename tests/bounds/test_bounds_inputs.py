"""What every formula promises about its arguments and its result."""

import inspect
import math

import numpy as np
import pytest

from sklearn_meta import bounds


def cover(radius, n_points=None):
    return -2 * math.log(radius)


VALID = {
    **dict.fromkeys(["error", "training_error", "outside_error", "training_error_bound"], 0.1),
    **dict.fromkeys(["losses", "differences", "training_errors", "margins"], (0.1, 0.25, 0.2)),
    **dict.fromkeys(["log_covering", "meta_log_covering", "log_capacity"], cover),
    **dict.fromkeys(["n_support", "n_terms", "vc_dimension", "n_classes", "min_task_size"], 3),
    **dict.fromkeys(["slack", "lam", "mu", "margin", "observed_gap", "mean", "gain"], 0.5),
    **dict.fromkeys(["beta", "meta_beta", "std"], 0.01),
    **dict.fromkeys(["n_samples", "n_tasks", "sizes"], 500),
    "meta_log_capacity": cover,
    "deviation": lambda eta: 0.1,
    "bounds": [lambda delta: 1 - delta],
    "fold_losses": [[0.1, 0.2]],
    "radii": (0.5, 0.1, 0),
    "n_candidates": 4,
    "log2_omega": 10,
    "weight_sum": 2,
}


def parameters(name):
    return inspect.signature(getattr(bounds, name)).parameters


def call(name, **changes):
    required = {key: VALID[key] for key, p in parameters(name).items() if p.default is p.empty}
    return getattr(bounds, name)(**{**required, **changes})


@pytest.mark.parametrize("name", bounds.__all__)
def test_results_are_plain_numbers_and_parameters_are_documented(name):
    result = call(name)
    if name != "srm_weights":
        parts = result.values() if isinstance(result, dict) else np.array(result, object).flat
        assert all(type(part) in (int, float) and math.isfinite(part) for part in parts)
    listed = inspect.getdoc(getattr(bounds, name)).split("Parameters")[1].split("Returns")[0]
    entries = [line.split(" : ")[0] for line in listed.splitlines() if " : " in line]
    assert ", ".join(entries) == ", ".join(parameters(name))
    assert sum(p.kind is not p.KEYWORD_ONLY for p in parameters(name).values()) <= 2


@pytest.mark.parametrize("name", bounds.__all__)
@pytest.mark.parametrize("bad", [math.nan, math.inf, -2])
def test_every_bad_argument_is_refused_by_name(name, bad):
    for key, parameter in parameters(name).items():
        example = VALID.get(key, parameter.default)
        if isinstance(example, bool | list) or callable(example):
            continue
        with pytest.raises(ValueError, match=key):
            call(name, **{key: (0.1, bad, 0) if isinstance(example, tuple) else bad})


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mean_upper_bound", {"losses": []}, "non-empty vector"),
        ("mean_upper_bound", {"losses": [[0.1]]}, r"shape \(1, 1\)"),
        ("mean_upper_bound", {"losses": [1.001]}, "larger loss_range"),
        ("mean_upper_bound", {"losses": [0.1], "method": "bernstein"}, "at least 2"),
        ("mean_upper_bound", {"delta": 0}, r"delta must lie in \(0, 1\)"),
        ("mean_upper_bound", {"delta": 1}, r"delta must lie in \(0, 1\)"),
        ("fold_average_bound", {"fold_losses": []}, "at least one fold"),
        ("cp_transfer_bound", {"sizes": [5, 6]}, "one number or 3"),
        ("cp_transfer_bound", {"sizes": 5.5}, "whole numbers"),
        ("cp_transfer_bound", {"sizes": [2, 5, 5]}, "at least min_task_size=3"),
        ("cp_transfer_bound", {"sizes": [4, 5, 5], "form": "repaired"}, "equal size"),
        ("cp_transfer_bound", {"training_errors": [0.1]}, "n_tasks .* at least 2"),
        ("cp_offset_transfer_bound", {"training_errors": [0.1, 0.3]}, r"\[0, 0.25\]"),
        ("finite_class_bound", {"n_samples": 2.5}, "whole number"),
        ("srm_select", {"bounds": []}, "at least one candidate"),
        ("srm_select", {"weights": [1.5]}, "sum of at most 1"),
        ("srm_select", {"weights": [0]}, "positive"),
        ("srm_select", {"bounds": [lambda delta: math.nan]}, r"bounds\[0\]"),
        ("covering_bound", {"log_covering": lambda *_: math.nan}, "log covering number"),
        ("luckiness_bound", {"weight": 0}, "weight must lie"),
        ("sparsity_bound", {"n_support": 501}, "at most n_samples=500"),
        ("sparse_terms_needed", {"radii": [0.5, 0.1]}, "end at 0"),
        ("printed_margin_terms", {"radii": [0.1, 0.5, 0]}, "never rise"),
        (
            "algorithmic_luckiness_bound",
            {"training_error": 0, "tau": 0.1, "form": "realizable"},
            "tau of 0",
        ),
    ],
)
def test_refusals(name, changes, message):
    with pytest.raises(ValueError, match=message):
        call(name, **changes)


def test_text_is_not_a_number():
    with pytest.raises(TypeError, match="delta must be a number"):
        call("mean_upper_bound", delta="0.05")


def test_nor_is_a_truth_value():
    with pytest.raises(TypeError, match="n_samples must be a number; got True"):
        call("finite_class_bound", n_samples=True)


def test_rounding_is_forgiven_and_the_input_is_left_alone():
    losses = np.array([-1e-17, 0.1, np.float32(0.3), 0.1 + 0.2])
    before = losses.copy()
    bound = bounds.mean_upper_bound(losses, loss_range=0.3)
    assert bound == bounds.mean_upper_bound([0, 0.1, 0.3, 0.3], loss_range=0.3)
    np.testing.assert_array_equal(losses, before)


def test_extreme_but_valid_arguments():
    assert bounds.mean_upper_bound([0.5], delta=1e-300) == 1
    assert bounds.compression_bound(0, n_support=9, n_samples=9) == 1
    assert bounds.finite_class_radius(10**6, n_candidates=2**2000) < 0.03
    assert call("covering_failure_probability", log_covering=lambda *_: 1e4) == math.inf
    wide = [bounds.vc_bound(0, vc_dimension=v, n_samples=10) for v in (19, 20, 10**400)]
    assert 1 < wide[0] <= wide[1] == wide[2]
