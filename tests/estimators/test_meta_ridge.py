import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import linear_kernel, rbf_kernel
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from support import (
    adapt,
    automatic_predictions,
    each_learner,
    frame,
    in_unit_ball,
    learner,
    long_table,
    make_tasks,
    maurer_kernel,
    ridge_dual,
    stack,
)

from sklearn_meta import CPRegressor, MetaRidge
from sklearn_meta.datasets import make_nonlinear_environment

KERNELS = {"linear": linear_kernel, "rbf": rbf_kernel}


@pytest.fixture
def ball():
    *past, (X, y) = in_unit_ball(make_tasks(15, (1, 12), 4) + make_tasks(1, 14, 4, seed=3))
    return past, (X[:6], y[:6], X[6:])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("mu", [0.3, 1])
@pytest.mark.parametrize("kappa", [None, 0.4])
def test_fixed_scaling_is_maurers_algorithm(ball, kernel, mu, kappa):
    past, (X, y, X_query) = ball
    settings = {"mu": mu, "prototype_lam": 0.05, "kappa": kappa}
    meta = MetaRidge(kernel=kernel, scaling="fixed", lam=0.02, **settings).fit(past)
    k = maurer_kernel(past, KERNELS[kernel], **settings)
    expected = k(X_query, X) @ ridge_dual(k(X, X), y, 0.02)
    assert expected.std() > 0.01
    assert_allclose(adapt(meta, ball[1]), expected, rtol=0, atol=1e-9)
    assert_allclose(meta.chorus_.kernel(X_query, X), k(X_query, X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kernel", KERNELS)
def test_mu_zero_is_kernel_ridge(ball, kernel):
    past, (X, y, X_query) = ball
    meta = MetaRidge(kernel=kernel, scaling="fixed", mu=0, lam=0.03).fit(past)
    expected = KernelRidge(alpha=0.03 * len(y), kernel=kernel).fit(X, y).predict(X_query)
    assert_allclose(adapt(meta, ball[1]), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("mu", "kappa", "lam", "coef", "loo_error"),
    [
        (0, 1, 0.1, [0.567519139006, 0.0774364314114, 0.435955934432], 0.0679655260235),
        (0.5, 1, 0.1, [0.552098492602, 0.0869893682548, 0.409091439753], 0.068867454267),
        (1, 2, 0.01, [0.624871557141, 0.136637471401, 0.45527003793], 0.0303464239475),
    ],
)
def test_independently_computed_values(mu, kappa, lam, coef, loo_error):
    # On the unit vectors, ridge returns y / (1 + 3 * prototype_lam).
    prototypes = np.array([[1, 0, 0], [0.6, 0, 0.8], [0.5, 0.5, 0.5]])
    meta = MetaRidge(scaling="fixed", mu=mu, lam=lam, kappa=kappa, prototype_lam=1 / 3)
    meta.fit([(np.eye(3), 2 * h) for h in prototypes])
    X, y = [[0.6, 0, 0.8], [0.5, 0.5, 0], [0, -0.3, 0.4], [0.9, 0.1, -0.2]], [0.9, 0.4, 0.2, 0.5]
    regressor = meta.make_regressor().fit(X, y)
    assert_allclose(regressor.coef_, coef, rtol=1e-9)
    assert_allclose(np.mean((regressor.loo_predictions_ - y) ** 2), loo_error, rtol=1e-9)


def test_fixed_scaling_maps_the_range_onto_the_unit_interval(ball):
    past, (X, y, X_query) = ball
    unit = adapt(MetaRidge(scaling="fixed").fit(past), (X, y, X_query))
    meta = MetaRidge(scaling="fixed", target_range=(5, 15)).fit([(A, 5 + 10 * t) for A, t in past])
    assert unit.min() < 0
    assert_allclose(adapt(meta, (X, 5 + 10 * y, X_query)), 5 + 10 * np.clip(unit, 0, 1))


def test_fixed_scaling_refuses_a_kernel_above_one(past):
    with pytest.raises(ValueError, match=r"k\(x, x\) <= 1.*in task \d+"):
        MetaRidge(scaling="fixed").fit(past)


def quadratic(X):
    return np.einsum("ni,nj->nij", X, X).reshape(len(X), -1)


@pytest.mark.parametrize(
    ("features", "settings"),
    [
        (lambda X: X, {}),
        (quadratic, {"kernel": "poly", "kernel_params": {"degree": 2, "coef0": 0}}),
        (
            quadratic,
            {"kernel": "poly", "kernel_params": {"degree": 2, "coef0": 0}, "n_components": 9},
        ),
    ],
    ids=["primal", "dual", "nystroem of full rank"],
)
def test_automatic_scaling_equals_its_transcription(new, features, settings):
    past, penalties = make_tasks(25, (1, 12)), {"mu": 0.7, "lam": 0.05, "prototype_lam": 0.2}
    expected = automatic_predictions(past, new, features, **penalties)
    assert_allclose(adapt(MetaRidge(**settings, **penalties).fit(past), new), expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["linear", "nystroem", "mixed"])
def test_ridge_on_transformed_rows_is_the_regressor(past, new, name):
    meta, (X, y, X_query) = learner(name).fit(past), new
    alpha = meta.noise_variance_ / stack(past)[1].var() if name == "mixed" else meta.lam * len(y)
    pipeline = make_pipeline(FrozenEstimator(meta), Ridge(alpha, fit_intercept=False))
    prior = meta.chorus_.prior_mean
    assert_allclose(
        pipeline.fit(X, y - prior(X)).predict(X_query) + prior(X_query), adapt(meta, new)
    )


@each_learner
def test_transform_gives_the_kernel_and_names_its_columns(past, name):
    table, y = long_table(past)
    meta = learner(name, task="store").set_output(transform="pandas")
    Z = meta.fit_transform(table, y)
    assert list(Z.columns) == list(meta.get_feature_names_out())
    assert_allclose(Z @ Z.T, meta.chorus_.kernel(table), atol=1e-7)
    pd.testing.assert_frame_equal(meta.transform(table.drop(columns="store")), Z)


def test_a_list_of_tasks_is_transformed_stacked(past):
    meta = MetaRidge()
    assert_array_equal(meta.fit_transform(past), meta.transform(stack(past)[0]))


@pytest.mark.parametrize("name", ["linear", "rbf", "nystroem"])
def test_chorus_features_are_the_normalised_prototypes(past, name):
    meta = learner(name).fit(past)
    features, outputs = meta.chorus_features(past), meta.prototype_outputs(past)
    assert outputs.shape == (160, 20)
    assert_allclose(
        features @ features.T, outputs @ outputs.T / (outputs**2).sum(1).mean(), atol=1e-9
    )
    assert np.abs(outputs.mean(axis=1)).max() < 0.01 * outputs.std()


@pytest.mark.parametrize("kernel", KERNELS)
def test_prototypes_come_in_the_order_of_the_tasks(ball, kernel):
    past, (X, _, _) = ball
    expected = [KernelRidge(0.1 * len(y), kernel=kernel).fit(A, y).predict(X) for A, y in past]
    outputs = MetaRidge(kernel=kernel, scaling="fixed").fit(past).prototype_outputs(X)
    assert_allclose(outputs.T, expected, atol=1e-10)


def test_prototype_signs_leave_the_kernel_unchanged(ball):
    past, (X, _, _) = ball
    flipped = [(A, y * (-1) ** i) for i, (A, y) in enumerate(past)]
    kernels = [MetaRidge(scaling="fixed").fit(tasks).chorus_.kernel(X) for tasks in (past, flipped)]
    assert_allclose(*kernels)


@pytest.mark.parametrize("kernel", KERNELS)
def test_partial_fit_under_fixed_scaling_is_one_fit(ball, kernel):
    past, new = ball
    meta = MetaRidge(kernel=kernel, scaling="fixed", mu=0.9)
    whole, parts = clone(meta).fit(past), meta.partial_fit(past[:4]).partial_fit(past[4:])
    assert_allclose(adapt(parts, new), adapt(whole, new))
    assert_allclose(parts.prototype_outputs(new[0]), whole.prototype_outputs(new[0]), atol=1e-12)


@pytest.mark.parametrize("settings", [{}, {"kernel": "rbf"}, {"primer": Ridge()}])
def test_partial_fit_learns_from_the_added_tasks(past, new, settings):
    shifted = [(X, y + 5) for X, y in make_tasks(20, 8, seed=5)]
    meta = MetaRidge(**settings).fit(past)
    earlier = meta.make_regressor()
    before = earlier.predict_prior(new[0])
    meta.partial_fit(shifted)
    assert meta.prototype_outputs(new[0]).shape == (5, 40)
    assert np.mean(meta.chorus_.prior_mean(new[0]) - before) == pytest.approx(2.5, abs=0.6)
    assert_array_equal(earlier.predict_prior(new[0]), before)
    with pytest.raises(ValueError, match="already seen"):
        meta.score(shifted)


def test_partial_fit_checks_columns_and_refuses_tasks_that_it_has_fitted(past):
    table, y = long_table(past)
    meta = MetaRidge(task="store").fit(table, y)
    with pytest.raises(ValueError, match="same order"):
        meta.partial_fit(table[["x1", "x0", "store"]], y)
    for targets in [y, y + 1]:
        with pytest.raises(ValueError, match=r"already seen 1 of these 1, such as \['s00000'\]"):
            meta.partial_fit(table[:8], targets[:8])
    assert meta.chorus_.n_tasks == 20
    with pytest.raises(ValueError, match="already seen 2 of these 3"):
        MetaRidge().fit(past[:-1]).partial_fit(past[-3:])


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_primer_fits_the_residuals_from_the_prior_mean(past, kernel):
    meta = MetaRidge(kernel=kernel, primer=DummyRegressor()).fit(past)
    expected = [np.mean(y - meta.chorus_.prior_mean(X)) for X, y in past]
    assert_allclose(meta.prototype_outputs(past[0][0])[0], expected, atol=1e-8)
    assert_allclose((meta.chorus_features(past) ** 2).sum(axis=1), 1)
    Z = meta.transform(past)
    assert_allclose(Z @ Z.T, meta.chorus_.kernel(stack(past)[0]), atol=1e-7)


def test_a_tree_primer_finds_what_a_linear_one_cannot():
    world = make_nonlinear_environment(1, noise=0.1)
    past, make = world.sample(30, 60), partial(MetaRidge, mu=0.9, lam=0.01)
    trees, lines = make(primer=DecisionTreeRegressor(max_depth=4)).fit(past), make().fit(past)
    assert world.risk(trees, n_tasks=300) < 0.6 * world.risk(lines, n_tasks=300)


def test_a_failing_primer_names_the_task(past):
    past[3] = (past[3][0][:2], past[3][1][:2])
    with pytest.raises(ValueError, match="primer failed on task 3"):
        MetaRidge(primer=KNeighborsRegressor(5)).fit(past)


def test_the_preprocessor_is_fitted_once_and_travels(past, new):
    scaler = StandardScaler()
    meta = MetaRidge(preprocessor=scaler).fit(past)
    assert not hasattr(scaler, "mean_")
    assert_allclose(adapt(meta, new), adapt(MetaRidge().fit(past), new))


def test_a_column_transformer_gets_the_frame_without_its_task_column(past, new):
    table, y = long_table(past)
    first = make_column_transformer((StandardScaler(), ["x0"]))
    meta = MetaRidge(task="store", preprocessor=first).fit(table, y)
    alone = MetaRidge().fit([(X[:, :1], t) for X, t in past])
    expected = adapt(alone, (new[0][:, :1], new[1], new[2][:, :1]))
    assert_allclose(adapt(meta, (frame(new[0]), new[1], frame(new[2]))), expected)
    assert meta.chorus_.coef_names == ("standardscaler__x0",)


def test_passthrough_leaves_the_columns_units_alone(past, new):
    def stretched(meta):
        meta.fit([(X * [1, 1e-6], y) for X, y in past])
        return meta.make_regressor().fit(new[0] * [1, 1e-6], new[1]).coef_[1] * 1e-6

    assert (
        abs(stretched(MetaRidge(preprocessor="passthrough"))) < 1e-6 < abs(stretched(MetaRidge()))
    )


def test_a_linear_regressor_does_not_grow_with_the_past():
    small, large = (MetaRidge().fit(make_tasks(n, 8)).make_regressor() for n in (20, 2000))
    assert abs(len(pickle.dumps(small)) - len(pickle.dumps(large))) < 8


def test_a_chorus_is_immutable_even_after_pickling(cp):
    chorus = pickle.loads(pickle.dumps(cp.chorus, protocol=4))
    with pytest.raises(AttributeError):
        chorus.mu = 0
    with pytest.raises(ValueError, match="read-only"):
        chorus._model.prior.components[0].mean[0] = 0


def test_a_learner_is_no_chorus(past, new):
    with pytest.raises(TypeError, match="chorus_"):
        CPRegressor(MetaRidge().fit(past)).fit(*new[:2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mu": 1.5}, "mu"),
        ({"mu": np.nan}, "mu"),
        ({"lam": 0}, "lam"),
        ({"prototype_lam": -1}, "prototype_lam"),
        ({"scaling": "none"}, "scaling"),
        ({"n_components": "many"}, "n_components"),
        ({"n_components": 0}, "n_components"),
        ({"target_range": (1, 0)}, "target_range"),
        ({"target_range": 5}, "target_range"),
        ({"target_range": (0, 1)}, r"target_range.*in task \d"),
        ({"preprocessor": "scale"}, "preprocessor"),
        ({"primer": "tree"}, "primer"),
        ({"task": 0}, "task=0"),
        ({"kappa": 1}, "kappa.*scaling"),
        ({"scaling": "fixed", "primer": Ridge()}, "scaling.*primer"),
        ({"scaling": "fixed", "n_components": 5}, "scaling.*n_components"),
    ],
)
def test_bad_settings_are_refused_by_name(past, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MetaRidge(**settings).fit(past)
