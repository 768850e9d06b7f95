"""Inputs that break other tools for grouped regression, and numerical traps."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from support import adapt, each_learner, frame, in_unit_ball, learner, make_tasks, stack

from sklearn_meta import CPRegressor, MetaRidge, MetaRidgeCV


@each_learner
def test_predictions_move_toward_the_new_labels(past, new, name):
    meta, (X, y, X_query) = learner(name).fit(past), new
    assert np.mean(adapt(meta, (X, y + 10, X_query)) - adapt(meta, new)) > 3


@each_learner
def test_a_fit_forgets_the_last_one_and_leaves_the_chorus(past, new, name):
    regressor, (X, y, X_query) = learner(name).fit(past).make_regressor(), new
    saved = pickle.dumps(regressor.chorus)
    fresh = clone(regressor).fit(X[:1], y[:1])
    assert_array_equal(
        regressor.fit(*past[0]).fit(X[:1], y[:1]).predict(X_query), fresh.predict(X_query)
    )
    assert_allclose(fresh.loo_predictions_, fresh.predict_prior(X[:1]))
    assert pickle.dumps(regressor.chorus) == saved


def line(X):
    return 3 + X @ [2, -1]


@pytest.mark.parametrize("mu", [0, 1])
def test_identical_noiseless_tasks_give_the_pooled_answer(past, new, mu):
    tasks, new = [(past[0][0], line(past[0][0]))] * 20, (new[0], line(new[0]), new[2])
    at_end, nearby = (adapt(MetaRidge(mu=m).fit(tasks), new) for m in (mu, abs(mu - 1e-9)))
    assert_allclose(at_end, line(new[2]), atol=0.01)
    assert_allclose(at_end, nearby, atol=1e-7)


@pytest.mark.parametrize("name", ["mixed", "bayesian"])
def test_noiseless_targets_have_a_finite_likelihood(past, new, name):
    meta = learner(name).fit([(X, line(X)) for X, _ in past])
    assert np.isfinite(meta.log_marginal_likelihood_)
    assert_allclose(adapt(meta, (new[0], line(new[0]), new[2])), line(new[2]), atol=0.01)


@each_learner
def test_a_constant_target_is_predicted(past, new, name):
    meta = learner(name).fit([(X, np.full(8, 1e6 + 0.1)) for X, _ in past])
    assert_allclose(adapt(meta, (new[0], np.full(5, 1e6 + 0.1), new[2])), 1e6 + 0.1, rtol=1e-12)


DEGENERATE = {
    "duplicate": lambda X: X[:, [0, 1, 1]],
    "constant": lambda X: np.c_[X, np.full(len(X), 0.1)],
    "all constant": np.ones_like,
    "wider than tall": lambda X: np.cos(X @ np.arange(60).reshape(2, 30)),
}


@each_learner
@pytest.mark.parametrize("spoil", DEGENERATE.values(), ids=DEGENERATE)
@pytest.mark.filterwarnings("ignore:shrinkage=0 overfits")
def test_degenerate_columns_give_finite_predictions(past, new, name, spoil):
    regressor = learner(name).fit([(spoil(X), y) for X, y in past]).make_regressor()
    regressor.fit(spoil(new[0]), new[1])
    assert np.isfinite(regressor.predict_interval(spoil(new[2]))).all()
    assert np.isfinite(regressor.loo_predictions_).all()


@pytest.mark.parametrize("size", [2, 8])
@pytest.mark.parametrize("spoil", ["duplicate", "constant"])
def test_degenerate_columns_at_a_vanishing_penalty_give_least_squares(new, size, spoil):
    spoil = DEGENERATE[spoil]
    tasks = [(spoil(X), y) for X, y in make_tasks(20, size)]
    meta = MetaRidge(lam=1e-10, prototype_lam=1e-10).fit(tasks)
    solution = np.linalg.lstsq(np.c_[np.ones(5), new[0]], new[1])[0]
    found = adapt(meta, (spoil(new[0]), new[1], spoil(new[2])))
    assert_allclose(found, solution[0] + new[2] @ solution[1:], atol=1e-6)


@each_learner
def test_a_large_offset_costs_no_digits(past, new, name):
    shifted = learner(name).fit([(X + 1e6, y + 1e6) for X, y in past])
    found = adapt(shifted, [part + 1e6 for part in new]) - 1e6
    assert_allclose(found, adapt(learner(name).fit(past), new), atol=1e-5)


def test_float32_is_computed_in_float64(past, new):
    def predict(dtype):
        def convert(values):
            return (values + 1e3).astype(np.float32).astype(dtype)

        meta = MetaRidge().fit([(convert(X), convert(y)) for X, y in past])
        return adapt(meta, [convert(part) for part in new])

    assert_allclose(predict(np.float32), predict(np.float64), rtol=1e-13)


@pytest.mark.parametrize("size", [5, 30])
@pytest.mark.parametrize("lam", [1e-2, 1e-12])
def test_a_low_rank_chorus_alone_fits_within_its_span(size, lam):
    *past, (X, y) = in_unit_ball(make_tasks(3, size, 6))
    meta = MetaRidge(scaling="fixed", mu=1, lam=lam).fit(past)
    regressor, H = meta.make_regressor().fit(X, y), meta.prototype_outputs(X) * np.sqrt(0.1 / 2)
    expected = H @ np.linalg.solve(H.T @ H + lam * size * np.eye(2), H.T @ y)
    assert_allclose(regressor.predict(X), expected, atol=1e-8)
    refits = cross_val_predict(regressor, X, y, cv=LeaveOneOut())
    assert_allclose(regressor.loo_predictions_, refits, atol=1e-7)


@pytest.mark.parametrize("width", [30, 2000])
def test_leave_one_out_keeps_its_digits_at_a_tiny_penalty(width):
    *past, (X, y) = make_tasks(8, 5, width)
    regressor = CPRegressor(MetaRidge().fit(past).chorus_, lam=1e-14).fit(X, y)
    refits = cross_val_predict(regressor, X, y, cv=LeaveOneOut())
    assert_allclose(regressor.loo_predictions_, refits, atol=1e-9)


@each_learner
def test_a_missing_value_names_its_task_and_field(past, name):
    X, y, ids = stack(past)
    with pytest.raises(ValueError, match="task id is missing in 1 rows, first in row 159"):
        learner(name).fit(X, y, groups=[*ids[:-1], None])
    past[3][1][2] = np.nan
    with pytest.raises(ValueError, match=r"y contains NaN.*task 3"):
        learner(name).fit(past)
    X[40, 1] = np.inf
    with pytest.raises(ValueError, match=r"X contains infinity.*column 1 of task 5"):
        learner(name).fit(X, y, groups=ids)


@each_learner
def test_a_long_table_without_ids_is_never_one_task(past, name):
    with pytest.raises(ValueError, match=r"task=.*groups="):
        learner(name).fit(*stack(past)[:2])


def test_reordered_or_renamed_columns_are_named(past, new):
    regressor, X = MetaRidge().fit([(frame(X), y) for X, y in past]).make_regressor(), frame(new[0])
    with pytest.raises(ValueError, match="expected 'x0', got 'x1'"):
        regressor.fit(X[["x1", "x0"]], new[1])
    with pytest.raises(ValueError, match=r"(?s)unseen.*- price.*missing.*- x1"):
        regressor.fit(X, new[1]).predict(X.rename(columns={"x1": "price"}))


def test_shifting_y_under_an_rbf_kernel_shifts_predictions_and_keeps_widths(past, new):
    def intervals(shift):
        meta = MetaRidge(kernel="rbf").fit([(X, y + shift) for X, y in past])
        return meta.make_regressor().fit(new[0], new[1] + shift).predict_interval(new[2])

    assert_allclose(intervals(1000) - 1000, intervals(0), atol=1e-8)


def test_a_search_in_which_every_score_is_nan_is_an_error(past):
    with pytest.raises(ValueError, match="NaN"):
        MetaRidgeCV(mus=[0, 1], lams=[1], scoring=lambda meta, tasks: np.nan).fit(past)


def test_labels_that_a_narrow_prior_ignores_are_not_ignored_silently(past, new):
    regressor = learner("mixed").fit([past[0]] * 20).make_regressor()
    with pytest.warns(UserWarning, match="stay near the prior"):
        regressor.fit(new[0], new[1] + 10)


def test_one_row_and_no_chorus_give_no_interval(new):
    assert np.isinf(CPRegressor().fit(new[0][:1], new[1][:1]).predict_interval(new[2])).all()
