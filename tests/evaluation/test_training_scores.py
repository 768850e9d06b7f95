import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    cross_validate,
    learning_curve,
    validation_curve,
)
from support import RANGE, each_learner, learner, long_table, make_tasks

from sklearn_meta import MetaRidge, certify
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import TaskKFold

LAMS = [0.01, 1000]
each_scoring = pytest.mark.parametrize(
    "scoring", [None, make_few_shot_scorer(3), make_few_shot_scorer(3, "r2", n_draws=1)]
)


@each_scoring
def test_scikit_learns_curves_have_training_scores(past, scoring):
    X, y = long_table(past)
    meta, cv = MetaRidge(task="store"), TaskKFold(2, task="store")
    settings = {"cv": cv, "scoring": scoring, "error_score": "raise"}
    train, test = validation_curve(meta, X, y, param_name="lam", param_range=LAMS, **settings)
    assert (train[0] > train[1]).all() and (test[0] > test[1]).all()
    _, train, test = learning_curve(meta, X, y, train_sizes=[0.5, 1], **settings)
    assert np.isfinite([train, test]).all()


@each_scoring
def test_a_halving_search_takes_a_list_of_tasks(scoring):
    search = HalvingGridSearchCV(
        MetaRidge(),
        {"lam": [*LAMS, 100]},
        cv=TaskKFold(2),
        scoring=scoring,
        min_resources=20,
        error_score="raise",
        random_state=0,
    )
    tasks = make_tasks(60, 10)
    assert search.fit(tasks, None).best_params_ == {"lam": 0.01}
    assert np.isfinite(search.cv_results_["mean_train_score"]).all()


@each_learner
def test_a_training_score_asked_for_by_hand_says_what_it_is(past, name):
    meta = learner(name).fit(past)
    with pytest.warns(UserWarning, match="training score"):
        score = meta.score(past)
    assert_allclose(score, make_few_shot_scorer(assume_unseen=True)(meta, past))


def test_guarantees_refuse_the_training_tasks(past):
    meta = MetaRidge(target_range=RANGE).fit(past)
    for guarantee in [certify, make_bound_scorer(), MetaRidge.calibrate]:
        with pytest.raises(ValueError, match="already seen"):
            guarantee(meta, past)
    with pytest.raises(ValueError, match="already seen"):
        cross_validate(
            clone(meta),
            past,
            scoring=make_bound_scorer(),
            return_train_score=True,
            error_score="raise",
        )


def test_a_split_of_rows_is_still_refused(past):
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(MetaRidge(task="store"), {"lam": LAMS}, cv=folds, error_score="raise")
    with pytest.raises(ValueError, match="already seen"):
        search.fit(*long_table(make_tasks(10, 30)))


@pytest.mark.parametrize(("size", "n_shots"), [(4, None), (1, 0)])
def test_small_tasks_are_scored_by_leaving_one_row_out(past, size, n_shots):
    meta, small = MetaRidge().fit(past), make_tasks(30, size, seed=1)
    with pytest.warns(UserWarning, match="leave-one-out score"):
        assert meta.score(small) == make_few_shot_scorer(n_shots)(meta, small)
