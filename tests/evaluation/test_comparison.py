import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV, ShuffleSplit, cross_val_score
from support import long_table, make_tasks, stack

from sklearn_meta import MetaRidge
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import TaskKFold, compare, few_shot_curve


@pytest.mark.parametrize("n_shots", [2, 5, 12])
@pytest.mark.parametrize("width", [2, 9])
def test_the_per_task_baseline_is_ridge_cv(n_shots, width):
    tasks = make_tasks(24, 15, width)
    X = stack(tasks[:12])[0]
    tasks = [((rows - X.mean(axis=0)) / X.std(axis=0), y) for rows, y in tasks]
    # With two rows every penalty has the same leave-one-out error, and the first is taken.
    alphas = np.logspace(-2, 4, 13)[: 1 if n_shots == 2 else None]
    result = compare(
        RidgeCV(alphas), tasks, n_shots=n_shots, cv=[(range(12), range(12, 24))], n_draws=2
    )
    assert_allclose(result.task_errors["per-task ridge"], result.task_errors["RidgeCV"], rtol=1e-7)


def test_the_errors_are_those_of_cross_validation():
    tasks = make_tasks(30, (6, 12))
    result = compare({"ours": MetaRidge()}, tasks)
    folds = cross_val_score(MetaRidge(), tasks, cv=TaskKFold(3), scoring=make_few_shot_scorer())
    errors = result.task_errors
    assert result.mse["ours"] == pytest.approx(-folds.mean())
    assert result.standard_error["ours"] == pytest.approx(stats.sem(errors["ours"]))
    assert result.share_improved["ours"] == np.mean(errors["ours"] < errors["per-task ridge"])
    assert result.mse["ours"] < result.mse["pooled + offset"] < result.mse["pooled ridge"]
    assert_allclose(
        compare(MetaRidge(), *long_table(tasks), task="store", n_jobs=2).mse["MetaRidge"],
        result.mse["ours"],
    )


def test_any_learners_are_compared_and_named(past):
    learners = [
        MetaRidge(),
        MetaRidge(lam=9),
        GridSearchCV(MetaRidge(), {"lam": [9, 0.1]}, cv=2),
        Ridge(),
    ]
    result = compare(learners, past, cv=ShuffleSplit(3, test_size=0.5, random_state=0))
    assert list(result.mse)[:4] == ["MetaRidge 0", "MetaRidge 1", "GridSearchCV", "Ridge"]
    assert result.mse["GridSearchCV"] == pytest.approx(result.mse["MetaRidge 0"])
    assert len(set(result.tasks)) == len(result.tasks) > 10


def test_a_plain_regressor_that_fails_on_text_is_named_with_the_remedy(past):
    X, y = long_table(past)
    X["kind"] = np.resize(["shop", "stall"], len(y))
    with pytest.raises(ValueError, match=r"Ridge was fitted to 5 rows .* pipeline that encodes"):
        compare([MetaRidge(task="store"), Ridge()], X, y)


def test_the_curve_starts_at_the_prior_and_keeps_its_tasks():
    tasks = make_tasks(40, (3, 14))
    curve = few_shot_curve([MetaRidge(), Ridge()], tasks, n_shots=[6, 0, 1])
    assert_array_equal(curve.n_shots, [0, 1, 6])
    small = sum(len(y) <= 6 for _, y in tasks)
    assert {(len(point.tasks), point.n_left_out) for point in curve.comparisons} == {
        (40 - small, small)
    }
    assert np.all(np.diff(curve.mse["MetaRidge"]) < 0) and np.all(
        curve.standard_error["MetaRidge"] > 0
    )
    assert curve.mse["pooled + offset"][0] == curve.mse["pooled ridge"][0]
    assert curve.mse["Ridge"][0] == curve.mse["per-task ridge"][0]
    assert f"{small} too small" in repr(curve)


def test_bad_requests_are_refused(past):
    with pytest.raises(ValueError, match="largest task has 8"):
        compare(MetaRidge(), past, n_shots=8)
    with pytest.raises(ValueError, match="baselines"):
        compare({"pooled ridge": MetaRidge()}, past)
