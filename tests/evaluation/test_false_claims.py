"""Ordinary ways to a certificate, an interval or a search's winner that would be false."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import make_circles
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    PowerTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC
from support import (
    IS_OLD_SKLEARN,
    RANGE,
    adapt,
    in_unit_ball,
    long_table,
    make_tasks,
    messy_table,
    series_table,
)

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    PerTaskLearner,
    SparseKernelClassifier,
    TaskRegressor,
    certify,
    certify_by_stability,
)
from sklearn_meta.metrics import make_bound_scorer, make_few_shot_scorer
from sklearn_meta.model_selection import SieveSearchCV, TaskKFold, compare

TASKS, OTHERS = make_tasks(40, 10), make_tasks(30, 10, seed=1)
META = MetaRidge(task="store", target_range=RANGE)


def with_promotions(tasks):
    """Lift each task's last row by 10, and give it no weight."""
    X, y = long_table(tasks)
    is_promotion = np.arange(len(y)) % 10 == 9
    return X, y + 10 * is_promotion, 1.0 - is_promotion


@pytest.mark.parametrize("in_table_model", [False, True])
def test_rows_of_weight_zero_are_scored(in_table_model):
    X, y, weights = with_promotions(TASKS)
    model = CertifiedLearner(META)
    model = (TaskRegressor(model) if in_table_model else model).fit(X, y, sample_weight=weights)
    assert (model.meta_ if in_table_model else model).certificate_.estimate > 0.1 * 10**2


def test_a_task_with_no_weight_at_all_is_scored_too():
    X, y = long_table(TASKS)
    weights = 1.0 * (np.arange(len(y)) >= 30)
    assert CertifiedLearner(META).fit(X, y, sample_weight=weights).certificate_.n_tasks == 32


@pytest.mark.parametrize("meta", [META, CertifiedLearner(META)], ids=["plain", "certified"])
def test_calibration_covers_rows_of_weight_zero(meta):
    X, y, weights = with_promotions(TASKS)
    meta = clone(meta).fit(X, y, sample_weight=weights).calibrate(X, y, cv=4, sample_weight=weights)
    low, high = meta.make_regressor().fit(X[:5], y[:5]).predict_interval(X[9:10], 0.95)[0]
    assert high - low > 15


def miss_bound(tasks):
    bound = make_bound_scorer(loss="miss", tolerance=0.5)
    return SieveSearchCV(MetaRidge(), {}, bound=bound).fit(tasks).certificate_.bound


SPLIT_BY = {
    "stages": lambda t: CertifiedLearner(MetaRidge(target_range=RANGE)).fit(t).certificate_.bound,
    "sieve": miss_bound,
    "folds": lambda t: cross_val_score(MetaRidge(), t, cv=TaskKFold(3)),
    "compare": lambda t: np.sort(compare(MetaRidge(), t).task_errors["MetaRidge"]),
    "calibration": lambda t: (
        (MetaRidge().fit(t).calibrate(t, cv=3).make_regressor())
        .fit(OTHERS[0][0][:5], OTHERS[0][1][:5])
        .predict_interval(OTHERS[0][0])
    ),
}


@pytest.mark.parametrize("name", SPLIT_BY)
def test_the_order_of_the_tasks_changes_no_split(name):
    hardest_first = sorted(TASKS, key=lambda task: -task[1].var())
    assert_allclose(SPLIT_BY[name](hardest_first), SPLIT_BY[name](TASKS), rtol=1e-6)


def test_folds_do_not_depend_on_ids_units_or_columns_but_on_the_seed():
    def folds(X, y, seed=0):
        return np.array(
            [test for _, test in TaskKFold(4, task="store", random_state=seed).split(X, y)]
        )

    X, y = long_table(TASKS)
    renamed = X.assign(store=X["store"].str[::-1]).drop(columns="x0")
    assert_array_equal(folds(renamed, 3 * y + 7), folds(X, y))
    assert not np.array_equal(folds(X, y, 1), folds(X, y))


def test_equal_tasks_are_scattered_over_the_folds():
    tasks = [(np.ones((2, 1)), np.full(2, level)) for level in [0.0] * 100 + [1.0] * 100]
    shares = [np.mean(test < 100) for _, test in TaskKFold(2).split(tasks)]
    assert min(shares) > 0.35


def schools(n_schools, seed=0):
    """Each class has its own level, which a target encoding learns by heart."""
    random, school = np.random.default_rng(seed), np.arange(n_schools).repeat(24)
    room = np.arange(len(school)) // 6
    X = pd.DataFrame({"store": 1000 * seed + school, "x": random.normal(size=len(school))})
    y = random.normal(size=room.max() + 1)[room] + 0.3 * X["x"].to_numpy()
    return X.assign(room=[f"{seed}-r{each}" for each in room]), y


def encoding(step, column):
    transformer = make_column_transformer((step, [column]), remainder="passthrough")
    return transformer.set_params(verbose_feature_names_out=False).set_output(transform="pandas")


ENCODE = encoding(TargetEncoder(target_type="continuous"), "room")
AFTER_A_STEP = {
    "stages": make_pipeline(ENCODE, CertifiedLearner(META)),
    "table": make_pipeline(ENCODE, TaskRegressor(CertifiedLearner(META))),
    "sieve": make_pipeline(ENCODE, SieveSearchCV(META, {}, bound="betting")),
    "nested": make_pipeline(make_pipeline(ENCODE), make_pipeline(CertifiedLearner(META))),
    "middle": make_pipeline(ENCODE, CertifiedLearner(META), Ridge()),
    "target": TransformedTargetRegressor(
        TaskRegressor(CertifiedLearner(META)), transformer=PowerTransformer()
    ),
}


@pytest.mark.parametrize("name", AFTER_A_STEP)
def test_no_certificate_follows_a_step_that_learned_from_the_tasks(name):
    with pytest.raises(ValueError, match=r"Put the pipeline inside, as in \w+\(make_pipeline"):
        clone(AFTER_A_STEP[name]).fit(*schools(30))


def test_one_follows_a_frozen_or_stateless_step_and_may_precede_any():
    X, y = long_table(TASKS)
    frozen = FrozenEstimator(encoding(StandardScaler(), "x0").fit(long_table(OTHERS)[0]))
    steps = [frozen, FunctionTransformer(), "passthrough", CertifiedLearner(META), StandardScaler()]
    assert make_pipeline(*steps, Ridge()).fit(X, y)[3].certificate_.n_tasks == 32


def test_a_pipeline_inside_is_fitted_anew_in_each_stage():
    meta = CertifiedLearner(make_pipeline(ENCODE, META)).fit(*schools(60))
    X, y = schools(200, seed=1)
    risk = -meta.score(X, y)
    assert meta.certificate_.estimate == pytest.approx(risk, rel=0.25)
    regressor = pickle.loads(pickle.dumps(meta)).make_regressor()
    with_id, without = (
        regressor.fit(X[c][:5], y[:5]).predict(X[c]) for c in (X.columns, ["x", "room"])
    )
    assert_allclose(with_id, without)


@pytest.mark.parametrize("library", [pd, pl])
def test_the_steps_are_followed_by_the_default_encoding_as_in_the_pipeline(library):
    if library is pl and IS_OLD_SKLEARN:
        pytest.skip("its ColumnTransformer cannot read the newest polars")
    X, y = messy_table(30, 12)
    X = X if library is pd else pl.from_pandas(X)
    step = encoding(StandardScaler(), "price").set_output(transform=library.__name__)
    inside = CertifiedLearner(make_pipeline(step, META))
    outside = make_pipeline(clone(step), TaskRegressor(META)).fit(X, y)
    found = TaskRegressor(FrozenEstimator(inside.fit(X, y).meta_)).fit(X, y)
    assert_allclose(found.predict(X), outside.predict(X), atol=1e-6)
    assert "colour_red" in found.meta_.chorus_.coef_names


def test_a_sieve_searches_a_pipeline():
    grid = {"metaridge__mu": [0, 0.9]}
    sieve = SieveSearchCV(make_pipeline(ENCODE, META), grid, bound="betting").fit(*schools(40))
    assert sieve.best_estimator_.mu == sieve.best_params_["metaridge__mu"]
    assert sieve.certificate_.estimate > 0.5


@pytest.mark.parametrize(
    ("params", "message"),
    [({"task": 0}, "task and time as names"), ({"preprocessor": "passthrough"}, "no preprocessor")],
)
def test_a_pipeline_that_cannot_be_taken_inside_says_why(params, message):
    with pytest.raises(ValueError, match=message):
        CertifiedLearner(make_pipeline(ENCODE, clone(META).set_params(**params))).fit(*schools(30))


def test_a_sparse_classifier_has_no_certificate_after_a_step_and_pays_for_a_search():
    X, y = make_circles(300, noise=0.05, factor=0.4, random_state=0)
    model = SparseKernelClassifier(SVC(gamma=1.0))
    pipeline = make_pipeline(StandardScaler(), clone(model)).fit(X, y)
    with pytest.raises(AttributeError, match="earlier step of the pipeline"):
        pipeline[-1].certificate_  # noqa: B018
    assert pipeline.score(X, y) == 1
    winner = GridSearchCV(model, {"n_draws": [1, 2]}, cv=2).fit(X, y).best_estimator_
    alone = clone(winner).set_params(delta=0.05 / 2).fit(X, y).certificate_
    assert (winner.certificate_.bound, winner.certificate_.delta) == (alone.bound, 0.05)


@pytest.mark.parametrize("search", [GridSearchCV, RandomizedSearchCV])
def test_the_winner_of_a_search_over_certified_learners_pays_for_the_search(search):
    meta, options = CertifiedLearner(MetaRidge(target_range=RANGE)), {"meta__mu": [0, 0.5, 0.9]}
    search = search(meta, options, cv=2, **{"n_iter": 3} if search is RandomizedSearchCV else {})
    winner = search.fit(TASKS).best_estimator_
    alone = clone(winner).set_params(delta=0.05 / 3).fit(TASKS).certificate_
    assert (winner.certificate_.bound, winner.certificate_.delta) == (alone.bound, 0.05)


def test_a_winner_is_not_certified_on_the_tasks_that_chose_it():
    tasks, meta = in_unit_ball(TASKS), MetaRidge(scaling="fixed", target_range=(0, 1))
    winner = GridSearchCV(meta, {"mu": [0, 0.5]}, cv=2).fit(tasks).best_estimator_
    with pytest.raises(ValueError, match="chose or learned its own"):
        certify_by_stability(winner, tasks, min_task_size=10)
    for again in [CertifiedLearner(winner), SieveSearchCV(winner, {}, bound="betting")]:
        with pytest.raises(ValueError, match="a search chose"):
            again.fit(tasks)
        assert again.fit(in_unit_ball(OTHERS)).certificate_.bound > 0
    plain, scorer = PerTaskLearner(Ridge(), target_range=(0, 1)), make_few_shot_scorer()
    search = GridSearchCV(plain, {"estimator__alpha": [1, 10]}, cv=2, scoring=scorer).fit(tasks)
    with pytest.raises(ValueError, match="already seen"):
        certify(search.best_estimator_, tasks)


def ways_to_certify(tasks, limits):
    meta = MetaRidge(target_range=limits)
    fixed = clone(meta).set_params(scaling="fixed")
    yield lambda: CertifiedLearner(meta).fit(tasks).certificate_
    yield lambda: SieveSearchCV(meta, {}, bound="betting").fit(tasks).certificate_
    yield lambda: certify(clone(meta).fit(tasks[:20]), tasks[20:])
    yield lambda: certify(clone(meta).fit(tasks[20:30]).partial_fit(tasks[30:]), tasks[:20])
    yield lambda: certify_by_stability(fixed.fit(tasks), tasks, min_task_size=10)


LONG_TAILED = [(X, np.exp(4 * y)) for X, y in in_unit_ball(TASKS)]


@pytest.mark.parametrize("ends", [(min, max), (lambda y: 0, max), (min, lambda y: 100)])
def test_a_range_that_was_read_off_the_data_is_refused(ends):
    y = np.concatenate([y for _, y in LONG_TAILED])
    limits = tuple(end(y) for end in ends)
    for certificate in ways_to_certify(LONG_TAILED, limits):
        with pytest.raises(ValueError, match="read off the data"):
            certificate()
    meta = MetaRidge(target_range=limits).fit(LONG_TAILED[:20])
    assert certify(meta, LONG_TAILED[20:], loss="miss", tolerance=20).bound < 1


@pytest.mark.parametrize(("top", "n_reaching"), [(100, 1), (63, 1), (255, 1), (7.37, 3)])
def test_a_score_that_reaches_its_true_limit_is_certified(top, n_reaching):
    tasks = [(X, top * y) for X, y in in_unit_ball(TASKS)]
    for _, y in tasks[:n_reaching]:
        y[0] = top
    for certificate in ways_to_certify(tasks, (0, top)):
        assert certificate().bound > 0


@pytest.mark.parametrize(
    ("meta", "changes"),
    [
        (MetaRidge(), {"lam": 1e-4, "mu": 0.99}),
        (MetaRidge(primer=Ridge()), {"primer__alpha": 1e6}),
        (CertifiedLearner(MetaRidge(target_range=RANGE)), {"meta__lam": 1e-4}),
    ],
)
def test_the_settings_of_fit_are_the_ones_calibrated(meta, changes, new):
    def interval(fitted):
        regressor = fitted.calibrate(TASKS, cv=3).make_regressor()
        return regressor.fit(*new[:2]).predict_interval(new[2])

    changed = clone(meta).fit(TASKS).set_params(**changes)
    assert_allclose(interval(changed), interval(clone(meta).fit(TASKS)))
    assert_allclose(adapt(changed, new), adapt(clone(meta).fit(TASKS), new))


def shuffled_table():
    X, y = long_table(TASKS)
    order = np.random.default_rng(0).permutation(len(y))
    return X.iloc[order], y[order]


GRID = {"lam": [1e-4, 0.1, 1]}
SEARCHES = {
    "grid": GridSearchCV(META, GRID),
    "no refit": GridSearchCV(META, GRID, refit=False),
    "random": RandomizedSearchCV(META, GRID, n_iter=2),
    "halving": HalvingGridSearchCV(META, GRID, min_resources=200),
    "scorer": GridSearchCV(META, GRID, scoring=make_few_shot_scorer(1), refit=False),
    "several": GridSearchCV(META, GRID, scoring={"a": make_bound_scorer()}, refit="a"),
    "pipeline": GridSearchCV(make_pipeline(META), {"metaridge__lam": [1, 2]}, refit=False),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_that_splits_tasks_is_stopped(name):
    with pytest.raises(ValueError, match="TaskKFold"):
        clone(SEARCHES[name]).fit(*shuffled_table())


def test_so_is_one_inside_a_certified_learner():
    search = GridSearchCV(MetaRidge(task=2, target_range=RANGE), GRID, cv=3)
    with pytest.raises(ValueError, match="TaskKFold"):
        CertifiedLearner(search).fit(*shuffled_table())


@pytest.mark.filterwarnings("ignore:Scoring failed", "ignore:One or more of the test scores")
@pytest.mark.parametrize("is_certified", [False, True])
def test_a_search_whose_scores_all_fail_has_no_winner(is_certified):
    search = GridSearchCV(MetaRidge(target_range=RANGE), GRID, scoring=make_few_shot_scorer(50))
    with pytest.raises(ValueError, match="scored NaN"):
        (CertifiedLearner(search) if is_certified else search).fit(TASKS)


@pytest.mark.parametrize("is_certified", [False, True])
def test_a_forecaster_keeps_its_latest_rows_only_if_asked(is_certified):
    meta = BayesianMetaRidge(task="store", time="week", target_range=RANGE)
    X, y = series_table(40 if not is_certified else 24, 8)
    model = TaskRegressor(CertifiedLearner(meta, min_tasks=20) if is_certified else meta).fit(X, y)
    with pytest.raises(ValueError, match="latest_rows=True"):
        model.without_rows()
    later = X.assign(week=X["week"] + 20)
    assert_allclose(model.without_rows(latest_rows=True).predict(later), model.predict(later))


def test_a_certificate_says_when_it_relies_on_values_from_other_rows():
    X, y = long_table(TASKS)
    X["size"] = np.cos(X.index // 10)
    for table, is_said in [(X, False), (X.assign(size=X["size"].where(X.index % 10 == 0)), True)]:
        certificate = CertifiedLearner(META).fit(table, y).certificate_
        assert ("column 'size'" in " ".join(certificate.assumptions)) == is_said
