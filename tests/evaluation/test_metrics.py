import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import (
    get_scorer,
    log_loss,
    make_scorer,
    mean_pinball_loss,
    precision_score,
    roc_auc_score,
)
from sklearn.model_selection import GridSearchCV
from support import LINEAR, each_learner, learner, linked_table, long_table, series_table

from sklearn_meta import BayesianMetaRidge, MetaRidge, MetaRidgeCV
from sklearn_meta.metrics import make_few_shot_scorer
from sklearn_meta.model_selection import TaskKFold, compare, few_shot_curve


def after_first_rows(model, X, y, n_shots=5):
    """Yield the model fitted to each task's first rows, and the task's other rows."""
    for rows in X.groupby("store").indices.values():
        known, rest = rows[:n_shots], rows[n_shots:]
        yield model.fit(X.iloc[known], y[known]), X.iloc[rest], y[rest]


def width_of_intervals(regressor, X, y):
    return -np.mean(np.diff(regressor.predict_interval(X)))


@each_learner
@pytest.mark.parametrize(
    "scoring",
    [
        "r2",
        "neg_median_absolute_error",
        make_scorer(mean_pinball_loss, alpha=0.9),
        width_of_intervals,
    ],
)
def test_a_score_is_the_mean_of_the_scorers_over_tasks(name, scoring):
    meta = learner(name, task="store", time="week").fit(*series_table(30, 16))
    X, y = series_table(8, seed=1)
    plain = [get_scorer(scoring)(*case) for case in after_first_rows(meta.make_regressor(), X, y)]
    assert_allclose(make_few_shot_scorer(5, scoring)(meta, X, y), np.mean(plain), rtol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_loss_and_its_scorer_agree_on_random_rows(past, unseen, loss):
    meta = MetaRidge().fit(past)
    assert_allclose(
        make_few_shot_scorer(3, f"neg_mean_{loss}_error")(meta, unseen),
        make_few_shot_scorer(3, loss=loss)(meta, unseen),
    )


def binary_series(labels=(0, 1), seed=1):
    """Return tasks of which the first four have one class after their fifth row."""
    X, y = linked_table("bernoulli", 20, seed=seed)
    y = y.reshape(20, -1)
    y[:, -2:], y[:4, 5:] = [0, 1], 1
    return X.assign(week=np.arange(len(X)) % 15), np.array(labels)[y.ravel()]


def test_tasks_with_no_auc_are_counted_but_have_a_log_loss():
    meta = BayesianMetaRidge(likelihood="bernoulli", task="store", time="week", **LINEAR)
    meta.fit(*binary_series(seed=0))
    X, y = binary_series()
    cases = [
        (truth, model.predict_proba(rows)[:, 1])
        for model, rows, truth in after_first_rows(meta.make_classifier(), X, y)
    ]
    with pytest.warns(UserWarning, match="roc_auc is undefined on 4 of 20 tasks"):
        auc = make_few_shot_scorer(5, "roc_auc")(meta, X, y)
    assert_allclose(auc, np.mean([roc_auc_score(*case) for case in cases[4:]]))
    assert_allclose(
        make_few_shot_scorer(5, "neg_log_loss")(meta, X, y),
        -np.mean([log_loss(*case, labels=[0, 1]) for case in cases]),
        rtol=1e-6,
    )


@pytest.mark.parametrize("scoring", ["r2", "explained_variance"])
def test_a_ratio_to_no_variance_is_undefined(past, unseen, scoring):
    meta, scorer = MetaRidge().fit(past), make_few_shot_scorer(2, scoring)
    flat = [(X, np.full(len(y), 0.5)) for X, y in unseen]
    with pytest.warns(UserWarning, match="undefined on 3 of 30"):
        assert np.isfinite(scorer(meta, flat[:3] + unseen[3:]))
    with pytest.raises(ValueError, match="undefined on 30 of 30"):
        scorer(meta, flat)


@pytest.mark.parametrize("scoring", ["roc_auc", "f1", "neg_brier_score"])
def test_a_comparison_is_the_same_whatever_the_two_labels_are(scoring):
    learners = [MetaRidge(), BayesianMetaRidge(likelihood="bernoulli", mean="linear")]
    numbers, words = (
        compare(learners, *binary_series(labels), task="store", time="week", scoring=scoring)
        for labels in [(0, 1), ("no", "yes")]
    )
    assert_allclose(words.to_frame(), numbers.to_frame())
    assert set(words.n_undefined.values()) == {4 * (scoring == "roc_auc")}
    assert ("tasks undefined" in repr(words)) == (scoring == "roc_auc")


def test_a_comparison_scores_the_draws_whose_errors_it_gives(past):
    curve = few_shot_curve(
        [MetaRidge(), Ridge()], past, n_shots=[0, 3], scoring="neg_mean_squared_error"
    )
    frame = curve.to_frame()
    assert_allclose(
        frame[["score", "score_standard_error"]], frame[["mse", "standard_error"]] * [-1, 1]
    )
    assert_allclose(frame.query("learner == 'Ridge'")["score"], curve.score["Ridge"])
    assert frame["n_shots"].tolist() == [0] * 5 + [3] * 5
    plain = compare([MetaRidge(), Ridge()], past, n_shots=3)
    assert plain.share_improved == curve.comparisons[1].share_improved
    assert list(plain.to_frame()) == ["rmse", "mse", "standard_error", "share_improved"]
    assert "tasks improved over per-task ridge" in repr(plain)
    assert "neg_mean_squared_error" in repr(curve) and not hasattr(plain, "score")


def test_a_value_that_scikit_learn_fills_in_is_counted_as_undefined():
    meta = BayesianMetaRidge(likelihood="bernoulli", task="store", time="week", **LINEAR)
    (X, y), strict = binary_series(), make_scorer(precision_score, zero_division=np.nan)
    meta.fit(X, y)
    X, y = binary_series(seed=2)
    with pytest.warns(UserWarning, match="undefined on"):
        scores = [make_few_shot_scorer(5, each)(meta, X, y) for each in ("precision", strict)]
    assert_allclose(*scores)


def test_a_metric_of_partitions_gets_labels():
    meta = BayesianMetaRidge(likelihood="bernoulli", task="store", time="week", **LINEAR)
    (X, y), scorer = binary_series(), get_scorer("rand_score")
    meta.fit(*binary_series(seed=0))
    X, y = X[60:], y[60:]
    plain = [scorer(*case) for case in after_first_rows(meta.make_classifier(), X, y)]
    assert_allclose(make_few_shot_scorer(5, scorer)(meta, X, y), np.mean(plain))


def test_a_baseline_that_predicts_negative_counts_has_no_deviance():
    meta = BayesianMetaRidge(likelihood="negative_binomial", task="store", **LINEAR)
    result = compare(meta, *linked_table("poisson", 20), scoring="neg_mean_poisson_deviance")
    assert result.score["BayesianMetaRidge"] < 0 and result.n_undefined["per-task ridge"] == 20


def test_baselines_have_no_score_that_needs_what_they_lack(past):
    result = compare(MetaRidge(), past, n_shots=3, scoring=width_of_intervals, n_draws=1)
    assert result.score["MetaRidge"] < 0 and result.n_undefined["pooled ridge"] == len(past)


def test_compare_finds_the_task_column_in_a_search(past):
    X, y = long_table(past)
    search = GridSearchCV(MetaRidge(task="store"), {"mu": [0.5]}, cv=TaskKFold(2, task="store"))
    assert compare(search, X, y).mse == compare(search, X, y, task="store").mse


def test_the_fast_search_takes_any_metric(past):
    scorer, folds = make_few_shot_scorer(3, "neg_max_error"), TaskKFold(2)
    grid = {"mu": [0.1, 0.9], "lam": [0.01, 10]}
    plain = GridSearchCV(MetaRidge(prototype_lam=1), grid, scoring=scorer, cv=folds).fit(past)
    fast = MetaRidgeCV(
        mus=grid["mu"], lams=grid["lam"], prototype_lams=[1], scoring=scorer, cv=folds
    ).fit(past)
    assert_allclose(fast.best_score_, plain.best_score_)


def test_a_metric_that_cannot_apply_is_named(past, unseen):
    with pytest.raises(ValueError, match="'roc_auc' failed on predictions of a numeric target"):
        make_few_shot_scorer(3, "roc_auc")(MetaRidge().fit(past), unseen)
    with pytest.raises(ValueError, match="all tasks must share two"):
        compare(MetaRidge(), [(X, np.round(y)) for X, y in past], scoring="roc_auc")
    with pytest.raises(ValueError, match="make_scorer"):
        make_few_shot_scorer(scoring=log_loss)
    with pytest.raises(ValueError, match="scoring or loss"):
        make_few_shot_scorer(scoring="r2", loss="absolute")
    with pytest.raises(TypeError, match="dict of few-shot scorers"):
        make_few_shot_scorer(scoring=["r2", "max_error"])
