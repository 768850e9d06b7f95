import io
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from support import (
    RANGE,
    SharedLetters,
    draw,
    each_learner,
    frame,
    in_unit_ball,
    learner,
    long_table,
    messy_table,
    plain_table,
    series_table,
    timed,
    word_table,
)

from sklearn_meta import CPRegressor, MetaRidge, TaskRegressor, certify, displays
from sklearn_meta.datasets import make_low_rank_environment
from sklearn_meta.model_selection import SieveSearchCV, compare, few_shot_curve

ODD = r"_<img src=x> $\oops$"


@pytest.fixture(autouse=True)
def close_figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def text_of(display):
    file = io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        display.figure_.savefig(file, format="svg")
    return file.getvalue().replace("&lt;", "<").replace("&gt;", ">")


def test_the_curve_is_drawn_beside_its_baselines(past):
    ax = plt.subplots()[1]
    display = displays.FewShotCurveDisplay.from_estimator({ODD: MetaRidge()}, past, ax=ax)
    assert display.ax_ is ax and len(ax.lines) == 4 and ODD in text_of(display)
    assert_allclose(ax.lines[0].get_ydata(), display.curve.mse[ODD])


def test_the_sieve_marks_its_winner(past):
    grid = [{"mu": [0.0, 0.9], "lam": [100.0, 0.1]}, {"mu": [0.5], "lam": [100.0]}]
    sieve = SieveSearchCV(MetaRidge(target_range=RANGE), grid, bound="kl").fit(past)
    for search in [
        sieve,
        learner("cv", prototype_lams=[0.1, 9], lams=np.logspace(-3, 1, 9)).fit(past),
    ]:
        display = displays.SieveDisplay.from_estimator(search)
        assert display.values[display.winner] == np.nanmin(display.values) == -search.best_score_
        assert display.ax_.patches[0].get_center().tolist() == list(display.winner[::-1])
    with pytest.raises(ValueError, match="'gamma'"):
        displays.SieveDisplay.from_estimator(sieve, x="gamma")


@pytest.mark.parametrize(
    "params", [{}, {"baseline": Ridge(9)}, {"method": "stability", "min_task_size": 6}]
)
def test_a_certificates_terms_stack_up_to_its_bound(past, unseen, params):
    meta = MetaRidge(scaling="fixed", target_range=(0, 1)).fit(in_unit_ball(past))
    display = displays.CertificateDisplay.from_estimator(
        meta, in_unit_ball(unseen), shares=[0.5, 1], **params
    )
    assert [certificate.n_tasks for certificate in display.certificates] == [15, 30]
    tops = [bar.get_y() + bar.get_height() for bar in display.ax_.containers[-1]]
    assert_allclose(tops, [certificate.bound for certificate in display.certificates])
    with pytest.raises(ValueError, match="shares"):
        displays.CertificateDisplay.from_estimator(meta, unseen, shares=[2])


def test_a_tasks_fit_is_drawn_along_one_feature(past, new):
    def named(X):
        return frame(X).rename(columns={"x1": ODD})

    support, X = (named(new[0]), new[1]), named(new[2]).sort_values(ODD)
    regressor = MetaRidge().fit([(named(A), y) for A, y in past]).make_regressor().fit(*support)
    display = displays.TaskFitDisplay.from_estimator(
        regressor, X[::-1], np.ones(7), feature=ODD, hold_others=False, support=support
    )
    assert_allclose(
        [line.get_ydata() for line in display.ax_.lines],
        [regressor.predict(X), regressor.predict_prior(X)],
    )
    assert ODD in text_of(display)
    assert displays.TaskFitDisplay.from_estimator(CPRegressor().fit(*new[:2]), new[2]).prior is None


def test_the_chorus_shows_the_direction_in_which_tasks_differ():
    world = make_low_rank_environment(4, rank=1, noise=0.05)
    tasks = world.sample(100, 40)
    meta = MetaRidge(prototype_lam=1e-4).fit(tasks)
    display = displays.ChorusDisplay.from_estimator(meta, tasks)
    assert display.shares[0] > 0.99
    assert_allclose(
        np.outer(display.directions[0], display.directions[0]), world.covariance, atol=0.05
    )
    assert "column 2" in text_of(displays.ChorusDisplay.from_estimator(meta, tasks, feature=2))


def test_without_matplotlib_the_error_names_the_extra(past, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\[plot\]"):
        displays.ChorusDisplay.from_estimator(MetaRidge().fit(past), past)


@each_learner
def test_users_names_stay_text_in_a_notebook(past, unseen, name):
    def odd_table(tasks, first_id):
        table, y = long_table(tasks, first_id)
        return table.assign(store=ODD + table["store"]).rename(
            columns={"store": ODD, "x0": ODD + "!"}
        ), y

    model = TaskRegressor(learner(name, task=ODD, target_range=RANGE)).fit(*odd_table(past, 0))
    shown = [
        model,
        model.meta_,
        model.meta_.make_regressor(),
        certify(model.meta_, *odd_table(unseen, 50)),
    ]
    shown += [measure({ODD: MetaRidge()}, past) for measure in (compare, few_shot_curve)]
    assert not any("<img" in each._repr_html_() for each in shown)
    assert "&lt;img" in shown[0]._repr_html_() and "&lt;img" in shown[-1]._repr_html_()


@pytest.mark.parametrize("feature", ["price", "day", "colour"])
def test_a_feature_may_have_gaps(feature):
    X, y = messy_table(20, 12)
    X.loc[::5, feature] = None
    meta = MetaRidge(task="store", time=None).fit(X, y)
    regressor = meta.make_regressor().fit(X[:5], y[:5])
    fit = displays.TaskFitDisplay.from_estimator(regressor, X[:12], y[:12], feature=feature)
    assert pd.isna(fit.values[5]) or fit.values[5] == "(missing)"
    assert fit.values[1] == X[feature][1]
    displays.ChorusDisplay.from_estimator(meta, X, feature=feature).figure_.canvas.draw()


def test_a_fit_varies_the_column_that_matters_and_holds_the_others():
    X, y, ids = draw(lambda X, random: X @ [0.5, 3, 1] + random.normal(), d=3, size=20)
    X = frame(X).assign(store=ids)[["store", "x0", "x1", "x2"]]
    regressor = MetaRidge(task="store").fit(X, y).make_regressor().fit(X[:5], y[:5])
    rows = X[5:20].set_axis([7] * 15)
    display = displays.TaskFitDisplay.from_estimator(regressor, rows, support=(X[:5], y[:5]))
    assert display.feature_name == "x1" and "hold the other columns" in display.ax_.get_xlabel()
    held = [regressor.predict(rows.assign(x0=a, x2=b)) for a, b in rows[["x0", "x2"]].to_numpy()]
    assert np.isclose(held, display.prediction).all(axis=1).any()
    assert (np.diff(display.ax_.lines[0].get_ydata()) > 0).all()


def test_a_series_is_drawn_as_it_is_against_time():
    X, y = series_table(1, seed=1)
    regressor = timed("bayesian").make_regressor().fit(X[:5], y[:5])
    display = displays.TaskFitDisplay.from_estimator(regressor, X[5:], y[5:])
    assert display.ax_.get_xlabel() == "week"
    assert_allclose(display.prediction, regressor.predict(X[5:]))


def test_categories_are_marked_and_not_joined():
    X, y = messy_table(20, 12)
    regressor = MetaRidge(task="store").fit(X, y).make_regressor().fit(X[:5], y[:5])
    display = displays.TaskFitDisplay.from_estimator(regressor, X[:12], feature="colour")
    assert {line.get_linestyle() for line in display.ax_.lines} == {"None"}


def test_a_poor_baseline_does_not_set_the_axis():
    X, y, ids = draw(lambda X, random: X @ [9, 9, 9] + 3 * random.normal(), d=3)
    display = displays.FewShotCurveDisplay.from_estimator(
        MetaRidge(), X, y, groups=ids, n_shots=[0, 1, 3]
    )
    (low, high), errors = display.ax_.get_ylim(), display.curve.mse
    assert low < errors["MetaRidge"].min() and errors["MetaRidge"].max() < high
    assert high < errors["per-task ridge"].min() and "ridge (off the scale)" in text_of(display)
    assert display.ax_.get_yscale() == "log"


def test_the_curve_shows_the_metric_that_was_asked_for(past):
    display = displays.FewShotCurveDisplay.from_estimator(
        MetaRidge(), past, n_shots=[1, 3], scoring="neg_max_error", n_draws=1
    )
    assert display.ax_.get_ylabel() == "neg_max_error"
    assert_allclose(display.ax_.lines[0].get_ydata(), display.curve.score["MetaRidge"])


def test_the_chorus_is_lines_or_slopes_with_a_legend_clear_of_them(past):
    meta = MetaRidge().fit(past)
    lines = displays.ChorusDisplay.from_estimator(meta, past, feature=0)
    fitted = np.polynomial.Polynomial.fit(lines.positions, lines.directions[0], 1)
    assert_allclose(fitted(lines.positions), lines.directions[0], atol=1e-9)
    bars = displays.ChorusDisplay.from_estimator(meta, past)
    assert len(bars.ax_.containers[0]) == 2 and "intercept +" in text_of(bars)
    for display in [lines, bars]:
        display.figure_.canvas.draw()
        assert display.ax_.get_legend().get_window_extent().y0 >= display.ax_.bbox.y1


def test_objects_have_no_loadings():
    X, y = word_table(15)
    meta = MetaRidge(kernel=SharedLetters(), task="store").fit(X, y)
    with pytest.raises(ValueError, match="Loadings need columns"):
        displays.ChorusDisplay.from_estimator(meta, X)
    assert X["word"][0] in text_of(
        displays.ChorusDisplay.from_estimator(meta, X[:9], feature="word")
    )


def test_plot_takes_matplotlibs_keywords(past, unseen, new):
    meta = MetaRidge(target_range=RANGE).fit(past)
    for display in [
        displays.FewShotCurveDisplay.from_estimator(MetaRidge(), past, n_shots=[1, 2]),
        displays.TaskFitDisplay.from_estimator(meta.make_regressor().fit(*new[:2]), new[2]),
        displays.ChorusDisplay.from_estimator(meta, past, feature=0),
    ]:
        line = display.plot(c="pink", lw=7, label="mine").ax_.lines[0]
        assert (line.get_color(), line.get_linewidth(), line.get_label()) == ("pink", 7, "mine")
    for display in [
        displays.ChorusDisplay.from_estimator(meta, past),
        displays.CertificateDisplay.from_estimator(meta, unseen),
    ]:
        assert display.plot(lw=7).ax_.containers[0][0].get_linewidth() == 7
    sieve = displays.SieveDisplay.from_estimator(learner("cv").fit(past))
    assert sieve.plot(cmap="gray").ax_.images[0].get_cmap().name == "gray"


def test_levels_on_an_axis_stay_text():
    X, y, random = plain_table(10)
    X["band"] = random.choice(["$10_$20", r"$\nothing$", "_low"], len(y))
    meta = MetaRidge(task="store").fit(X, y)
    regressor, rows = meta.make_regressor().fit(X[:5], y[:5]), (X[:12], y[:12])
    for display in [
        displays.TaskFitDisplay.from_estimator(
            regressor, *rows, feature="band", support=(X[:5], y[:5])
        ),
        displays.ChorusDisplay.from_estimator(meta, X, feature="band"),
    ]:
        display.figure_.savefig(io.BytesIO())
        assert r"\$10_\$20" in [each.get_text() for each in display.ax_.get_xticklabels()]


def test_dates_in_text_are_drawn_as_dates():
    X, y = messy_table(20, 8)
    X["day"] = X["day"].dt.strftime("%d/%m/%Y")
    regressor = MetaRidge(task="store").fit(X, y).make_regressor().fit(X[:5], y[:5])
    display = displays.TaskFitDisplay.from_estimator(regressor, X[:8], feature="day")
    assert display.values.dtype.kind == "M"
