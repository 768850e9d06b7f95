"""Features too large to compute with are refused by name, and all others give finite results."""

import numpy as np
import pytest
from scipy import sparse
from support import each_learner, learner, plain_table

from sklearn_meta import BayesianMetaRidge, MetaRidge, TaskRegressor


def with_cell(X, value):
    X = X.copy()
    X.loc[2, "x1"] = value
    return X


@each_learner
@pytest.mark.parametrize("value", [1e300, -1e100])
def test_a_huge_feature_is_named(name, value):
    (X, y, _), (X_new, y_new, _) = plain_table(20), plain_table(1, seed=1)
    X.loc[5, "x0"] = X_new.loc[2, "x0"] = np.nan  # Imputation would spread the huge value.
    model, bad = TaskRegressor(learner(name, task="store")).fit(X, y), with_cell(X_new, value)
    for call in [
        lambda: model.predict(bad),
        lambda: model.predict_interval(bad),
        lambda: model.meta_.make_regressor().fit(bad, y_new),
    ]:
        with pytest.raises(ValueError, match="column 'x1' of row 2"):
            call()
    with pytest.raises(ValueError, match="column 'x1' of task 1000"):
        model.partial_fit(bad, y_new)
    with pytest.raises(ValueError, match="column 'x1' of task 0"):
        model.fit(with_cell(X, 1e300), y)


def test_a_huge_feature_is_named_in_a_wide_sparse_table():
    X = sparse.random_array((40, 2000), density=0.01, format="lil", random_state=0)
    meta = MetaRidge().fit(X.tocsr(), np.arange(40.0), np.arange(40) // 10)
    X[3, 1500] = 1e300
    with pytest.raises(ValueError, match="column 1500 of row 3"):
        meta.make_regressor().fit(X.tocsr(), np.arange(40.0))


def test_what_is_not_refused_gives_finite_results():
    (X, y, _), (X_new, y_new, _) = plain_table(20), plain_table(1, seed=1)
    regressor = MetaRidge(task="store", kernel="poly").fit(X, y).make_regressor()
    far = with_cell(X_new, 1e19)
    assert np.isfinite(regressor.fit(X_new, y_new).predict_interval(far)).all()
    meta = BayesianMetaRidge(task="store", likelihood="bernoulli").fit(X, y > 2)
    assert np.isfinite(
        meta.make_regressor().fit(with_cell(X_new, 1e5), y_new > 2).predict(far)
    ).all()
    with pytest.raises(ValueError, match="column 'x1' of row 2"):
        meta.make_regressor().fit(far, y_new > 2)
