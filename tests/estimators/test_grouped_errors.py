"""Standard errors when tasks are nested in a grouping, or crossed with one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import learner


def schools(seed, kind="nested", n_schools=40, n_pupils=400, std=1.0):
    """Return pupils' four tests each. ``z`` describes the school, and has no effect."""
    random, pupil = np.random.default_rng(seed), np.arange(n_pupils).repeat(4)
    school = random.integers(n_schools, size=len(pupil)) if kind == "crossed" else pupil % n_schools
    z, effects = random.normal(size=(2, n_schools))[:, school]
    x, noise = random.normal(size=(2, len(pupil)))
    y = std * effects + random.normal(size=n_pupils)[pupil] + x + noise
    X = pd.DataFrame({"pupil": pupil, "z": z, "x": x, "school": pd.Categorical(school)})
    if kind == "ids":
        return X.assign(pupil=pupil // n_schools), y, ["school", "pupil"]
    return X, y, "pupil"


def errors_of(meta):
    return np.array([meta.intercept_std_error_, *meta.coef_std_error_[:2]])


@pytest.mark.parametrize("max_samples", ["auto", 800])
@pytest.mark.parametrize("kind", ["nested", "crossed", "ids"])
def test_standard_errors_are_those_of_the_model_with_both_random_intercepts(kind, max_samples):
    X, y, task = schools(0, kind, n_schools=80)
    meta = learner("mixed", task=task, varying=[], max_samples=max_samples).fit(X, y)
    groups = np.arange(len(y)) // 4, X["school"].to_numpy()
    covariance = np.eye(len(y)) + sum(each == each[:, None] for each in groups)
    design = np.column_stack([np.ones(len(y)), X["z"], X["x"]])
    expected = np.diag(np.linalg.inv(design.T @ np.linalg.solve(covariance, design))) ** 0.5
    assert_allclose(errors_of(meta), expected, rtol=0.25)
    assert_allclose(meta.summary().to_frame()["std_error"][:3], errors_of(meta))


@pytest.mark.simulation
@pytest.mark.parametrize(
    "settings",
    [{}, {"kind": "crossed"}, {"kind": "ids"}, {"n_schools": 16}, {"std": 0.35}],
    ids=str,
)
def test_a_column_without_effect_is_seldom_significant(settings):
    scores = []
    for seed in range(60):
        X, y, task = schools(seed, **settings)
        meta = learner("mixed", task=task, varying=[]).fit(X, y)
        scores.append([meta.intercept_, meta.coef_[0], meta.coef_[1] - 1] / errors_of(meta))
    assert (np.abs(scores) > 1.96).sum(axis=0).max() <= 8
    assert np.std(scores, axis=0).min() > 0.75


def test_a_fixed_factor_adds_nothing():
    X, y, task = schools(0, "crossed", n_schools=5)
    X, meta = X.drop(columns="z"), learner("mixed", task=task, varying=[])
    assert_allclose(errors_of(meta.fit(X, y)), errors_of(meta.fit(pd.get_dummies(X), y)), rtol=1e-5)
