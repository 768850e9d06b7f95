"""Claims on a share of tasks, and the split in halves."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from support import (
    LINEAR,
    RANGE,
    adapt,
    linked_table,
    long_table,
    make_tasks,
    messy_table,
    series_table,
    timed,
)

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    PerTaskLearner,
    PooledLearner,
    TaskClassifier,
    TaskRegressor,
    certify,
)
from sklearn_meta.bounds._shares import quantile_rank, scored_tasks_needed, share_lower_bound
from sklearn_meta.displays import CertificateDisplay
from sklearn_meta.metrics import make_bound_scorer
from sklearn_meta.model_selection import SieveSearchCV

ZERO = PerTaskLearner(DummyRegressor(strategy="constant", constant=0))
ERRORS = {
    "squared": lambda errors, y: np.mean(errors**2) ** 0.5,
    "absolute": lambda errors, y: np.mean(abs(errors)),
    "relative": lambda errors, y: abs(errors).sum() / abs(y).sum(),
}


@pytest.mark.parametrize(
    ("n_tasks", "share", "rank"), [(15, 0.8, 15), (30, 0.8, 28), (100, 0.9, 96), (28, 0.9, 29)]
)
def test_the_rank_is_the_reference_value(n_tasks, share, rank):
    assert quantile_rank(n_tasks, share, 0.05) == rank


@pytest.mark.parametrize("share", [0.5, 0.8, 0.9, 0.99])
@pytest.mark.parametrize("delta", [0.25, 0.05, 0.001])
def test_the_rank_is_the_least_that_is_safe_and_exists_from_the_stated_size(share, delta):
    needed = scored_tasks_needed(share, delta)
    assert quantile_rank(needed, share, delta) == needed == quantile_rank(needed - 1, share, delta)
    rank = quantile_rank(n := 3 * needed, share, delta)
    assert stats.binom.sf(rank - 1, n, share) <= delta < stats.binom.sf(rank - 2, n, share)


@pytest.mark.parametrize(
    ("won", "n_tasks", "share"),
    [(24, 30, 0.642991), (15, 15, 0.818964), (70, 100, 0.615779), (0, 9, 0)],
)
def test_the_share_won_is_the_reference_value(won, n_tasks, share):
    assert share_lower_bound(won, n_tasks, 0.05) == pytest.approx(share, abs=1e-6)


@pytest.mark.parametrize("loss", ERRORS)
def test_the_certificate_and_the_scorer_equal_a_loop_over_the_tasks(loss):
    meta, (X, y), own, other = timed("linear"), series_table(30, seed=1), [], []
    for rows in X.groupby("store").indices.values():
        first, later = rows[:5], rows[5:]
        predicted = adapt(meta, (X.iloc[first], y[first], X.iloc[later]))
        own.append(ERRORS[loss](predicted - y[later], y[later]))
        other.append(ERRORS[loss](y[first].mean() - y[later], y[later]))
    found = certify(meta, X, y, share=0.8, loss=loss)
    assert (found.bound, found.share, found.share_won) == (
        pytest.approx(sorted(own)[27]),
        0.8,
        None,
    )
    assert make_bound_scorer(share=0.8, loss=loss)(meta, X, y) == -found.bound
    # Two claims share delta.
    both = certify(meta, X, y, share=0.8, loss=loss, baseline=DummyRegressor())
    won = np.sum(np.less(own, other))
    assert both.bound == pytest.approx(sorted(own)[28])
    assert both.share_won == pytest.approx(stats.beta.ppf(0.025, won, 31 - won))


def test_a_tie_with_the_baseline_is_no_win(unseen):
    assert certify(ZERO, unseen, share=0.8, baseline=ZERO).share_won == 0


def test_a_relative_error_on_targets_of_zero_is_none_or_unbounded(unseen):
    tasks, settings = [(X, 0 * y) for X, y in unseen], {"share": 0.8, "loss": "relative"}
    assert certify(ZERO, tasks, **settings).bound == 0
    one = PerTaskLearner(DummyRegressor(strategy="constant", constant=1))
    found = certify(one, tasks, **settings)
    assert found.bound == np.inf and found.vacuous and "vacuous" in str(found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"share": 0.95}, "at least 59 scored tasks, got 30"),
        ({"share": 90}, "share must lie"),
        ({"share": 0.8, "method": "kl"}, "method of its own"),
        ({"loss": "relative"}, "Pass share=0.9"),
    ],
)
def test_what_cannot_be_claimed_is_refused(unseen, settings, message):
    with pytest.raises(ValueError, match=message):
        certify(ZERO, unseen, **settings)


@pytest.mark.parametrize(("n_tasks", "share"), [(27, 0.8), (56, 0.8), (57, 0.9)])
def test_with_no_range_the_fit_on_half_is_certified_and_served(new, n_tasks, share):
    tasks = make_tasks(n_tasks, 8)
    meta = CertifiedLearner(MetaRidge()).fit(tasks)
    found = meta.certificate_
    assert (found.share, found.n_tasks) == (share, n_tasks - n_tasks // 2)
    assert meta.stage_sizes_.tolist() == [n_tasks // 2]
    assert_allclose(adapt(meta, new), adapt(meta.meta_, new))
    assert CertifiedLearner(MetaRidge()).fit(tasks[::-1]).certificate_.bound == pytest.approx(
        found.bound
    )
    with pytest.raises(ValueError, match="already seen"):
        certify(meta, tasks[-14:], share=0.8)


def test_the_half_that_is_scored_is_not_learned_from():
    class Memory(DummyRegressor):
        def fit(self, X, y):
            seen.append(set(y))
            return super().fit(X, y)

    seen, tasks = [], [(np.zeros((7, 1)), np.full(7, 2.0**i)) for i in range(28)]
    rival = PooledLearner(Memory(strategy="constant", constant=0))
    found = CertifiedLearner(ZERO, share=0.7, baseline=rival).fit(tasks).certificate_
    learned = set.union(*seen)
    assert len(learned) == found.n_tasks == 14
    assert found.bound == max({y[0] for _, y in tasks} - learned)


def test_the_sentence_has_the_users_names_and_few_digits():
    X, y = long_table(make_tasks(60, 8))
    X, y = X.rename(columns={"store": "Pharmacy_ID"}), pd.Series(1000 * y + 9000, name="sales")
    meta = CertifiedLearner(MetaRidge(task="Pharmacy_ID"))
    found = meta.fit(X, y).certificate_
    shown = f"{10 * np.ceil(found.bound / 10):,.0f}"
    assert " ".join(str(found).split()).startswith(
        f"With probability at least 95%, the RMSE of sales is at most {shown} in 90% or more of "
        "new pharmacies, after learning from 5 random rows. It assumes:"
    )
    found = meta.set_params(loss="relative", baseline=Ridge()).fit(X, y).certificate_
    assert (
        f"relative error of sales is at most {np.ceil(1000 * found.bound) / 10:g}%" in found.claim
    )
    assert f"below the baseline's in {int(100 * found.share_won)}% or more" in found.claim
    assert "fitted to those same rows alone" in found.claim


def test_a_share_may_be_asked_for_with_a_range_too(new):
    tasks = make_tasks(30, 8)
    meta = CertifiedLearner(MetaRidge(), share=0.8, target_range=RANGE).fit(tasks)
    assert meta.certificate_.method == "quantile" and "[-30.0, 30.0]" in str(meta.certificate_)
    assert adapt(meta, (new[0], new[1], 1e4 * new[2])).max() == 30


def test_searches_share_delta_among_their_candidates():
    tasks, scorer = make_tasks(120, 8), make_bound_scorer(share=0.8)
    alone, among = (
        SieveSearchCV(MetaRidge(), {"lam": [0.1] * count}, bound=scorer).fit(tasks).certificate_
        for count in (1, 4)
    )
    assert alone.share == among.share == 0.8 and alone.delta == among.delta
    assert alone.estimate == among.estimate < alone.bound < among.bound
    assert "80%" in CertificateDisplay([among]).plot(Figure().subplots()).ax_.get_ylabel()
    grid = {"mus": [0.1, 0.9], "lams": [0.01, 1], "prototype_lams": [0.1]}
    fast = MetaRidgeCV(**grid, scoring=scorer).fit(tasks)
    grid = {name[:-1]: values for name, values in grid.items()}
    slow = GridSearchCV(MetaRidge(), grid, scoring=scorer, cv=3).fit(tasks)
    assert_allclose(fast.cv_results_["mean_test_score"], slow.cv_results_["mean_test_score"])


def test_misses_are_certified_on_half_with_no_range():
    tasks, settings = make_tasks(60, 10), {"loss": "miss", "tolerance": 1.5}
    meta = CertifiedLearner(MetaRidge(), **settings).fit(tasks)
    found = meta.certificate_
    assert (found.share, found.n_tasks, found.method) == (None, 30, "betting")
    assert certify(meta, make_tasks(300, 10, seed=1), **settings).estimate < found.bound < 0.3


def test_wrong_labels_are_certified_on_half():
    X, y = linked_table("bernoulli", 60)
    words, inner = np.array(["no", "yes"]), BayesianMetaRidge(task="store", **LINEAR)
    model = TaskClassifier(CertifiedLearner(inner, loss="zero_one")).fit(X, words[y])
    found, (X, y) = model.meta_.certificate_, linked_table("bernoulli", 100, seed=1)
    assert found.n_tasks == 30 and "error rate" in found.claim
    assert certify(model.meta_, X, words[y], loss="zero_one").estimate < found.bound < 0.6


@pytest.mark.parametrize("inner", [MetaRidge(), BayesianMetaRidge(**LINEAR)])
def test_a_table_estimator_serves_and_calibrates_the_certified_fit(inner):
    X, y = long_table(make_tasks(60, 12))
    model = TaskRegressor(CertifiedLearner(inner, task="store")).fit(X, y)
    assert len(model.tasks_) == 60
    for rows in list(X.groupby("store").indices.values())[:4]:
        own = X.iloc[rows], y[rows], X.iloc[rows]
        assert_allclose(model.predict(X.iloc[rows]), adapt(model.meta_, own), atol=0.1)
    meta, covered = model.meta_.calibrate(X, y, cv=3), []
    for X, y in make_tasks(60, 12, seed=1):
        X = pd.DataFrame(X, columns=["x0", "x1"])
        low, high = meta.make_regressor().fit(X[:5], y[:5]).predict_interval(X[5:]).T
        covered.append((low <= y[5:]) & (y[5:] <= high))
    assert 0.85 < np.mean(covered) < 0.96


def test_a_table_from_read_csv_gets_a_certificate_against_a_rival_with_no_warning():
    X, y = messy_table(40, 10)
    table = pd.read_csv(io.StringIO(X.assign(sales=y).to_csv(index=False)))
    X, y = table.drop(columns="sales"), table["sales"]
    meta = CertifiedLearner(BayesianMetaRidge(task="store"), baseline=PooledLearner(Ridge()))
    found = meta.fit(X, y).certificate_
    assert "RMSE of sales" in found.claim and "new stores" in found.claim
    assert 0 < found.share_won < 1 and found.estimate <= found.bound < 3 * y.std()
