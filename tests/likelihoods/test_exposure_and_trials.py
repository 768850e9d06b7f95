"""Rows that have a size: an exposure under a log link, or a number of trials."""

import copy
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer
from support import LINEAR, OBSERVE, after_five_rows

from sklearn_meta import BayesianMetaRidge, CertifiedLearner, TaskRegressor, certify
from sklearn_meta._likelihoods.binomial import Binomial
from sklearn_meta.exceptions import FitWarning

RATES = ["poisson", "negative_binomial", "lognormal", "gamma", "tweedie"]
ML = LINEAR | {"shrinkage": 0}


def observed(likelihood, f, random, dispersion=0.3):
    """Return sizes over three orders of magnitude, and targets."""
    if likelihood != "binomial":
        sizes = 10 ** random.uniform(-1.5, 1.5, len(f))
        return sizes, OBSERVE[likelihood](f + np.log(sizes), random)
    sizes = (10 ** random.uniform(0, 3, len(f))).astype(int)
    return sizes, random.binomial(sizes, special.expit(random.normal(f, dispersion**0.5)))


def table(likelihood, n_tasks, seed=0, **settings):
    random, store = np.random.default_rng(seed), np.arange(n_tasks).repeat(12)
    x = random.normal(size=len(store))
    f = 0.7 * random.normal(size=n_tasks)[store] + 0.5 * x
    sizes, y = observed(likelihood, f, random, **settings)
    return pd.DataFrame({"size": sizes, "store": store + 1000 * seed, "x": x}), y


def learner(likelihood, **settings):
    sized = {"trials" if likelihood == "binomial" else "exposure": "size", "task": "store"}
    return BayesianMetaRidge(likelihood=likelihood, **sized | settings)


@cache
def fitted(likelihood):
    return learner(likelihood).fit(*table(likelihood, 60))


each_sized = pytest.mark.parametrize("likelihood", [*RATES, "binomial"])


@each_sized
def test_the_mean_is_proportional_and_intervals_cover_at_every_size(likelihood):
    meta, (X, y) = fitted(likelihood), table(likelihood, 150, seed=1)
    assert meta.feature_importances_.tolist() == [0, 0, 1] and not len(meta.discounted_rows_)
    asked, errors, is_covered = after_five_rows(meta, X, y)
    assert errors.sum() / y[asked].sum() == pytest.approx(0, abs=0.1)
    is_large = X["size"][asked] > X["size"].median()
    assert 0.86 < is_covered[is_large].mean() < 0.95 and is_covered[~is_large].mean() > 0.86
    regressor, more = meta.make_regressor().fit(X[:5], y[:5]), X.eval("size = 1000 * size")
    for predict in (regressor.predict, regressor.predict_prior):
        assert_allclose(predict(more), 1000 * predict(X), rtol=1e-12)
    assert_allclose(
        *(regressor.predict_interval(Z, noise=False) / np.c_[Z["size"]] for Z in (X, more))
    )
    (mean, std), draws = regressor.predict(X[:4], True), regressor.sample_y(X[:4], 40_000)
    assert_allclose([draws.mean(axis=1), draws.std(axis=1)], [mean, std], rtol=0.1)


@pytest.mark.parametrize("form", [LINEAR, ML], ids=["shrunken", "maximum likelihood"])
@pytest.mark.parametrize("likelihood", RATES[1:])
def test_the_unit_of_the_exposure_moves_only_the_intercept(likelihood, form):
    X, y = table(likelihood, 25)
    years, seconds = (
        learner(likelihood, **form).fit(X.eval(f"size = {unit} * size"), y) for unit in (1, 3e7)
    )
    assert years.chorus_.coef_names == ("x",) and years.coef_ == pytest.approx([0.5], abs=0.15)
    assert_allclose(
        [seconds.intercept_ + np.log(3e7), *seconds.coef_, seconds.log_marginal_likelihood_],
        [years.intercept_, *years.coef_, years.log_marginal_likelihood_],
        atol=0.02,
    )


def test_a_size_of_one_changes_nothing():
    for likelihood, plain in [("tweedie", "tweedie"), ("binomial", "bernoulli")]:
        X, y = table(likelihood, 20)
        y = y if plain == "tweedie" else y % 2
        sized = TaskRegressor(learner(likelihood, **ML)).fit(X.assign(size=1), y)
        bare = BayesianMetaRidge(likelihood=plain, task="store", **ML)
        bare = TaskRegressor(bare).fit(X[["store", "x"]], y)
        both = sized.predict(X.assign(size=1), return_std=True)
        assert_allclose(both, bare.predict(X[["store", "x"]], return_std=True), rtol=2e-3)


def test_rare_events_in_brief_exposures_are_no_outliers():
    random, store = np.random.default_rng(0), np.arange(3000) // 15
    years = np.minimum(10 ** random.uniform(-3, 1, 3000), 1)
    y = random.poisson(0.3 * years * random.lognormal(0, 0.5, 200)[store])
    y[years.argmin()] = 1
    X = pd.DataFrame({"store": store, "size": years})
    model = TaskRegressor(learner("auto")).fit(X, y)
    assert model.meta_.likelihood_ == "negative_binomial" and not len(model.discounted_rows_)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.05)


def test_auto_follows_the_column_that_is_named():
    for name in ["gamma", "tweedie"]:
        assert learner("auto", **LINEAR).fit(*table(name, 8)).likelihood_ == name
    auto = BayesianMetaRidge(task="store", trials="size", **LINEAR)
    assert auto.fit(*table("binomial", 8)).likelihood_ == "binomial"


def test_successes_that_vary_more_get_wide_intervals_in_every_form():
    assert fitted("binomial").dispersion_ == pytest.approx(0.3, rel=0.2)
    plain = table("binomial", 40, dispersion=0)
    assert learner("binomial", **LINEAR).fit(*plain).dispersion_ < 0.005
    assert learner("binomial", **ML).fit(*plain).dispersion_ == 0
    with pytest.warns(FitWarning, match="vary more than a binomial's"):
        meta = learner("binomial", **ML).fit(*table("binomial", 40))
    assert after_five_rows(meta, *table("binomial", 100, seed=1))[2].mean() > 0.88


def test_an_interval_takes_no_more_steps_for_many_trials(monkeypatch):
    (X, y), original, counts = table("binomial", 3, seed=1), Binomial.chance, []
    regressor = fitted("binomial").make_regressor().fit(X[:5], y[:5])

    def counted(self, y, *others):
        counts[-1] += len(y)
        return original(self, y, *others)

    monkeypatch.setattr(Binomial, "chance", counted)
    for trials in (10, 100_000):
        counts.append(0)
        assert regressor.predict_interval(X.assign(size=trials)).max() <= trials
    assert counts[1] < 3 * counts[0]


def test_a_row_of_no_trials_says_nothing_and_gets_zero():
    (X, y), adapt = table("binomial", 1, seed=1), fitted("binomial").make_regressor
    empty = X.assign(size=X["size"] * (X.index > 0))
    regressor = adapt().fit(empty, y * (X.index > 0))
    assert_allclose(regressor.predict(X), adapt().fit(X[1:], y[1:]).predict(X), rtol=1e-4)
    assert not np.any(
        [*regressor.predict(empty[:1], True), *regressor.predict_interval(empty[:1]).T]
    )


@pytest.mark.filterwarnings("ignore:likelihood='poisson' expects")
@pytest.mark.simulation
@pytest.mark.parametrize("likelihood", ["poisson", "lognormal", "tweedie", "binomial"])
def test_a_forecast_follows_the_rate_whatever_the_sizes_were(likelihood):
    def series(n_tasks, seed):
        random, store = np.random.default_rng(seed), np.arange(n_tasks).repeat(12) + 1000 * seed
        f = random.normal(size=(n_tasks, 1)) + random.normal(0, 0.3, (n_tasks, 12)).cumsum(axis=1)
        sizes, y = observed(likelihood, f.ravel(), random, 0.02)
        return pd.DataFrame({"store": store, "week": np.arange(len(y)) % 12, "size": sizes}), y

    past, (X, y), losses = series(60, 0), series(400, 1), []
    early, is_next = X["week"] < 8, X["week"] == 8
    for time, columns in [(None, ["store", "size"]), ("week", X.columns)]:
        meta = learner(likelihood, time=time, robust=False).fit(past[0][columns], past[1])
        model = TaskRegressor(FrozenEstimator(meta)).fit(X[early][columns], y[early])
        losses.append(np.mean(special.kl_div(y[is_next], model.predict(X[is_next][columns]))))
    assert losses[1] < losses[0]
    first = X["store"] < 1100
    model = TaskRegressor(FrozenEstimator(meta)).fit(X[early & first], y[early & first])
    later, truth, is_next = X[~early & first], y[~early & first], is_next & first
    found, larger = (model.forecast(4, each) for each in (later, later.eval("size = 7 * size")))
    assert_allclose(larger["prediction"], 7 * found["prediction"])
    assert np.mean((found["lower"] <= truth) & (truth <= found["upper"])) > 0.85
    with pytest.raises(ValueError, match=r"later values of the columns \['size'\]"):
        model.forecast(4)
    assert np.isfinite(model.partial_fit(X[is_next], y[is_next]).predict_interval(later)).all()


@pytest.mark.parametrize("likelihood", ["tweedie", "binomial"])
def test_calibration_certificates_and_serving(likelihood):
    meta, (X, y) = copy.copy(fitted(likelihood)), table(likelihood, 60, seed=2)
    assert certify(meta, X, y, loss="miss", tolerance=50).bound < 0.3
    new = table(likelihood, 60, seed=3)
    assert after_five_rows(meta.calibrate(X, y), *new)[2].mean() > 0.86
    model = TaskRegressor(FrozenEstimator(fitted(likelihood))).fit(X[:30], y[:30])
    model.partial_fit(X[30:60], y[30:60])
    one, served = meta.make_regressor().fit(X[24:36], y[24:36]), model.without_rows(spreads=True)
    assert_allclose(
        served.predict_interval(X[24:36]), one.predict_interval(X[24:36], conformal=False)
    )
    with pytest.raises(ValueError, match="conformal=True needs noise=True"):
        one.predict_interval(X[:2], conformal=True, noise=False)


def test_stages_keep_the_trials():
    X, y = table("binomial", 14)
    meta = CertifiedLearner(learner("binomial", target_range=(0, 1000), **LINEAR)).fit(X, y)
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    assert_allclose(regressor.predict(X.assign(size=50)), 5 * regressor.predict(X.assign(size=10)))


def test_any_table_gives_the_same_model():
    X, y = table("negative_binomial", 12)
    X = X.assign(kind=np.where(X["x"] > 0, "high", "low"))
    meta = learner("negative_binomial", **ML)
    expected = TaskRegressor(meta).fit(X, y).predict(X)
    for other in (pl.DataFrame(X.to_dict("list")), X.astype({"size": str})):
        assert_allclose(TaskRegressor(meta).fit(other, y).predict(other), expected, rtol=1e-5)
    model = TaskRegressor(meta).fit(dd.from_pandas(X.assign(y=y), 3), "y")
    assert_allclose(model.predict(X), expected, rtol=1e-5)
    lazy = model.predict_interval(dd.from_pandas(X, 2), noise=False)
    assert_allclose(lazy.compute(), model.predict_interval(X, noise=False))
    assert "Exposure" in str(model.meta_.summary()) and "size" not in model.meta_.chorus_.coef_names
    cells = X[["size", "store", "x"]].to_numpy()
    by_position = learner("poisson", exposure=0, task=1, **ML).fit(cells, y)
    steps = learner("poisson", preprocessor=FunctionTransformer(np.asarray), **ML)
    assert_allclose(steps.fit(X.drop(columns="kind"), y).coef_, by_position.coef_)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"likelihood": "gaussian", "exposure": "size"}, ValueError, "exposure='size' needs one"),
        ({"likelihood": "poisson", "trials": "size"}, ValueError, r"\['binomial'\], got"),
        ({"exposure": "size", "trials": "size"}, ValueError, "trials='size' needs one"),
        ({"likelihood": "binomial"}, ValueError, "needs the column of trials"),
        ({"exposure": np.ones(3)}, TypeError, "exposure must be the name or position"),
        ({"exposure": "years"}, ValueError, "exposure='years' must be the name"),
        ({"exposure": "store"}, ValueError, "exposure must not name a task column"),
        ({"exposure": "size", "time": "size"}, ValueError, "is the exposure or the trials too"),
        ({"exposure": "size", "varying": ["size"]}, ValueError, "varying must list features"),
    ],
)
def test_a_combination_without_meaning_is_refused(settings, error, message):
    with pytest.raises(error, match=message):
        BayesianMetaRidge(task="store", **settings).fit(*table("binomial", 5))


@pytest.mark.parametrize(
    ("likelihood", "bad", "message"),
    [
        ("poisson", 0, "exposure='size' must hold positive numbers, got 0 in row 3"),
        ("poisson", np.nan, "must be a number in column 'size', got nan in row 3"),
        ("binomial", 2.5, "trials='size' must hold whole numbers from 0, got 2.5 in row 3"),
    ],
)
def test_an_impossible_size_is_named_in_fit_and_in_predict(likelihood, bad, message):
    X, y = table(likelihood, 3, seed=1)
    X, regressor = X.assign(size=X["size"].where(X.index != 3, bad)), fitted(likelihood)
    with pytest.raises(ValueError, match=message):
        learner(likelihood).fit(X, y)
    with pytest.raises(ValueError, match=message):
        regressor.make_regressor().predict_prior(X)
    with pytest.raises(ValueError, match="now missing:\n- size"):
        regressor.make_regressor().predict_prior(X[["x"]])


def test_shares_and_too_many_successes_are_named():
    X, y = table("binomial", 3)
    for bad in (y / X["size"], np.where(X.index == 0, X["size"] + 1, y)):
        with pytest.raises(ValueError, match=r"number of successes.* in row .*Multiply shares"):
            learner("binomial").fit(X, bad)
