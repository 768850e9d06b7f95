"""Tables as read_csv leaves them: the clean table's result, or an error that names the cause."""

import io
import re
import unicodedata
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import LINEAR, RANGE, plain_table

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    TaskRegressor,
    certify,
)
from sklearn_meta.model_selection import CalendarSplit, compare

X, Y, _ = plain_table(20)
PLACE = np.arange(len(Y)) % 12
FORMS = {"pandas": lambda X: X, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def predictions(table, y=Y, asked=None, **params):
    model = TaskRegressor(MetaRidge(task="store", **params)).fit(table, y)
    return model.predict(table if asked is None else asked)


def with_cells(cells, kind=None):
    return X.assign(odd=pd.Series([cells[i % len(cells)] for i in range(len(Y))], dtype=kind))


def dated(step):
    return X.assign(day=pd.date_range("2020-01-01", periods=12, freq=step)[PLACE])


LAYOUTS = {
    "47D": [
        *["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y"],
        *["%b %d, %Y", "%d %B %Y", "%a, %d %b %Y", "%d%b%Y", "%Y%m%d", " %Y-%m-%d", "%G-W%V-%u"],
    ],
    "1001h": ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"],
    "2MS": ["%Y-%m", "%m/%Y", "%b %Y", "%Y%m", "%YM%m"],
}


@cache
def clean_predictions(step, time):
    return predictions(dated(step), time=time)


@pytest.mark.parametrize("time", [None, "day"])
@pytest.mark.parametrize(("step", "layout"), [(k, v) for k, each in LAYOUTS.items() for v in each])
def test_dates_in_a_csv_file_are_dates(step, layout, time):
    clean = dated(step)
    text = clean.assign(day=clean["day"].dt.strftime(layout)).to_csv(index=False)
    loaded = pd.read_csv(io.StringIO(text))
    assert_allclose(predictions(loaded, time=time), clean_predictions(step, time), atol=1e-8)


@each_form
@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%Y-%m-%dT%H:%M:%S%z"])
def test_so_they_are_in_every_library_and_with_gaps(form, layout):
    day = dated("47D")["day"].mask(X.index % 7 == 0)
    clean = X.assign(day=day.dt.tz_localize("+02:00") if "%z" in layout else day)
    typed = form(clean.assign(day=clean["day"].dt.strftime(layout)))
    assert_allclose(predictions(typed, time=None), predictions(clean, time=None), atol=1e-8)


@pytest.mark.parametrize(("name", "time"), [("day", "day"), ("order_date", None)])
@pytest.mark.parametrize(
    ("origin", "unit"), [("1899-12-30", "1D"), ("1970", "1s"), ("1970", "1ms")]
)
def test_dates_that_are_counted_as_spreadsheets_or_unix_do_are_dates(origin, unit, name, time):
    day = dated("1001h")["day"]
    clean, counts = X.assign(**{name: day}), (day - pd.Timestamp(origin)) / pd.Timedelta(unit)
    typed, expected = clean.assign(**{name: counts}), predictions(clean, time=time)
    assert_allclose(predictions(typed, time=time), expected, atol=1e-8)
    assert_allclose(predictions(typed, asked=clean, time=time), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "is_date"),
    [
        *((name, True) for name in ["Date", "OrderDate", "ORDER_DATE", "Timestamp"]),
        *((name, False) for name in ["CANDIDATE_VOTES", "UPDATE_COUNT", "dates_sold"]),
    ],
)
def test_only_the_whole_word_in_a_name_makes_counts_dates(name, is_date):
    table = X.assign(**{name: 44000 + 47 * PLACE})
    assert (name not in MetaRidge(task="store").fit(table, Y).chorus_.coef_names) == is_date


def test_quarters_and_times_of_day():
    clean = dated("QS").assign(at=pd.to_timedelta(37 * X.index % 1440, unit="min"))
    at = (pd.Timestamp(0) + clean["at"]).dt.strftime("%I:%M %p")
    typed = clean.assign(day=clean["day"].dt.to_period("Q").astype(str), at=at)
    assert_allclose(predictions(typed), predictions(clean), atol=1e-8)


def test_later_rows_keep_the_order_of_day_and_month_that_the_past_settled():
    clean = dated("47D")
    typed = clean.assign(day=clean["day"].dt.strftime("%d/%m/%Y"))
    model = TaskRegressor(MetaRidge(task="store", time="day")).fit(typed, Y)
    expected = model.predict(X[:1].assign(day=pd.Timestamp("2021-04-03")))
    for day in ["03/04/2021", "2021-04-03", "3 April 2021"]:
        assert_allclose(model.predict(X[:1].assign(day=day)), expected)
    with pytest.raises(ValueError, match=r"one order of day and month.*'04/13/2021'"):
        model.predict(X[:1].assign(day="04/13/2021"))
    with pytest.raises(ValueError, match="day and the month of '03/04/2021'"):
        predictions(clean, asked=X[:1].assign(day="03/04/2021"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/02/2020", "01/03/2020"], "day and the month of '01/02/2020'"),
        (["13/02/2020", "02/13/2020"], "one order of day and month.*'02/13/2020'"),
        (["15/03/21", "16/03/21"], "day and the year of '15/03/21'"),
        (["Jan-14", "Feb-14"], "year of 'Feb-14'"),
        (["2020-01-01", "2020-01-02", "soon"], "got 'soon'"),
        (["2020-01-01", "2020-01-02", "2020-02-30"], "got '2020-02-30'"),
        (["2020-01-01 10:00+01:00", "2020-01-01 10:00"], "offset from UTC"),
        (["10:00", "11:30", "noon"], "got 'noon'"),
    ],
)
def test_unclear_dates_are_refused_with_a_cell(cells, message):
    with pytest.raises(ValueError, match=message) as caught:
        predictions(with_cells(cells))
    assert "column 'odd'" in str(caught.value)
    assert np.isfinite(predictions(with_cells(cells, "category"))).all()


def test_digits_that_cannot_be_read_as_a_time_are_refused():
    with pytest.raises(ValueError, match="201952 is no date or month"):
        predictions(with_cells([201952, 202001, 202002]), time="odd")
    with pytest.raises(ValueError, match="an array cannot mark"):
        MetaRidge(task=3, time=4).fit(with_cells([20191231, 20200101]).to_numpy(), Y)


def test_numbers_that_only_begin_like_a_year_stay_numbers():
    for cells in [[20140101, 20149999], [201401, 201402], [1990, 2020], [44564, 44601]]:
        assert MetaRidge(task="store").fit(with_cells(cells), Y).chorus_.coef_names[-1] == "odd"


def test_every_way_to_evaluate_reads_the_text():
    clean = dated("47D")
    typed = clean.assign(day=clean["day"].dt.strftime("%d/%m/%Y"))
    meta = MetaRidge(task="store", time="day", target_range=RANGE)

    def results(T):
        fitted = clone(meta).fit(T[:120], Y[:120])
        return [
            CertifiedLearner(meta).fit(T, Y).certificate_.bound,
            certify(fitted, T[120:], Y[120:]).bound,
            fitted.partial_fit(T[120:180], Y[120:180]).score(T[180:], Y[180:]),
            MetaRidgeCV(task="store", time="day").fit(T, Y).best_score_,
            *np.concatenate(list(compare(meta, T, Y).task_errors.values())),
            *np.concatenate([test for _, test in CalendarSplit(time="day").split(T)]),
        ]

    assert_allclose(results(typed), results(clean), rtol=1e-6)
    with pytest.raises(ValueError, match="already seen the rows"):
        meta.fit(clean, Y).score(typed[12:].assign(store=typed["store"] + 100), Y[12:])


def test_a_preprocessor_gets_the_text_itself_while_the_time_is_read():
    clean = dated("47D")
    typed = clean.assign(day=clean["day"].dt.strftime("%d/%m/%Y"), note="?")
    step = make_column_transformer((StandardScaler(), ["x0", "x1"]))
    meta, plain = (
        MetaRidge(task="store", time="day", preprocessor=step),
        make_pipeline(step, Ridge()),
    )
    found, expected = (compare([meta, plain], T, Y).task_errors for T in (typed, clean))
    assert_allclose(list(found.values()), list(expected.values()))


NUMBERS = [f"{i / 8}" for i in range(40)]
STRAYS = ["?", "#N/A", "#DIV/0!", "1,200", "3,5", "12 kg", "n/a", "<0.1", "-"]


@pytest.mark.parametrize(
    ("cells", "cell"),
    [
        *(([*NUMBERS, odd], odd) for odd in STRAYS),
        (["0", "1", "2", "?"], "?"),
        (["1200", "3400", "5600", "?"], "?"),
        (["1", "2", "3"], "1"),
        (["1", "2", "3"] * 79 + ["two"], "two"),
        (["2019", "2020", "2021"], "2019"),
        (["0", "1", "?", "n/a"], "?"),
        (["5", "12", "007"], "007"),
        ([1.5, 2.5, 7, "-"], "-"),
        (["1,5", "2,25", "3"], "1,5"),
        (["$1,200.50", "$3", "$45"], "$1,200.50"),
        (["12%", "3.5%", "40%"], "12%"),
        ([f"{i} kg" for i in range(10, 40)], "10 kg"),
        (["1 200", "3 400", "5 600"], "1 200"),
    ],
)
def test_a_cell_that_spoils_numbers_is_named(cells, cell):
    with pytest.raises(ValueError, match=f"column 'odd'.*{re.escape(repr(cell))}.*to_numeric"):
        predictions(with_cells(cells))
    assert np.isfinite(predictions(with_cells(list(map(str, cells)), "category"))).all()


@each_form
def test_plain_numbers_in_text_are_numbers(form):
    clean = X.assign(x0=X["x0"].mask(X.index % 9 == 0))
    typed = form(X.assign(x0=[" " if np.isnan(v) else f" {v!r}" for v in clean["x0"].tolist()]))
    assert_allclose(predictions(typed), predictions(clean))
    assert_allclose(predictions(clean, asked=typed), predictions(clean))


@pytest.mark.parametrize(
    "cells",
    [
        ["red", "green"],
        ["01", "02", "10"],
        ["02134", "10001", "94110", "?"],
        ["10115", "80331", "20095"],
        ["10001", "94110", "60614", "K1A 0B1"],
        ["SW1A 1AA", "M1 1AE", "B33 8TH"],
        ["1001-A", "1002-B", "1003-C"],
        ["0", "1", "2", "3+"],
        ["K", "1", "2", "3"],
        ["22423", "47566", "84879", "20725", "85123A", "POST"],
        ["18-25", "26-40", "41-65"],
        ["16GB", "32GB", "64GB"],
        ["1A", "1B", "2A"],
        ["1st", "2nd", "3rd"],
        ["May", "June", "March"],
        ["A1", "B2", "7"],
        ["40-50-60", "41-51-61", "42-52-62"],
    ],
)
def test_what_is_plainly_a_category_stays_one(cells):
    names = MetaRidge(task="store").fit(with_cells(cells), Y).chorus_.coef_names
    assert names[3:] == tuple(f"odd_{cell}" for cell in sorted(cells))


NAMED = X.assign(
    store=[f"Café {i}" for i in X["store"]], level=[f"é {i % 30}" for i in 7 * X.index]
)
SLIPS = {
    "outer spaces": lambda text: f" {text} ",
    "no-break space": lambda text: text.replace(" ", "\xa0"),
    "decomposed": lambda text: unicodedata.normalize("NFD", text),
    "zero width": lambda text: "\ufeff" + text,
}


def slipped(slip, columns=("store", "level")):
    return NAMED.assign(**{c: NAMED[c].mask(X.index % 3 == 0, NAMED[c].map(slip)) for c in columns})


@each_form
@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
def test_ids_and_levels_that_look_the_same_are_the_same(slip, form):
    y = Y + np.sin(7 * X.index % 30)
    expected, typed = predictions(NAMED, y), form(slipped(slip))
    assert_allclose(predictions(typed, y), expected)
    assert_allclose(predictions(NAMED, y, typed), expected)


@pytest.mark.parametrize("slip", SLIPS.values(), ids=SLIPS)
def test_so_they_are_as_categories_in_one_row_and_in_added_rows(slip):
    categories = slipped(slip).astype({"store": "category", "level": "category"})
    assert_allclose(predictions(categories), predictions(NAMED))
    plain = NAMED.drop(columns="level")
    model = TaskRegressor(MetaRidge(task="store")).fit(plain, Y)
    row = plain[:1].assign(store=slip("Café 0"))
    assert_allclose(model.predict(row), model.predict(plain[:1]))
    assert len(model.partial_fit(row, Y[:1]).tasks_) == 20


@pytest.mark.parametrize(
    ("column", "pair"), [("store", "'CAFÉ 0'.*'Café 0'"), ("level", "'É 0'.*'é 0'")]
)
def test_case_is_an_error_that_names_both_unless_the_type_is_category(column, pair):
    y, typed = Y + np.sin(7 * X.index % 30), slipped(str.upper, [column])
    if column == "level":
        typed.loc[30, column] = "é 0"
    for call in [lambda: predictions(typed, y), lambda: predictions(NAMED, y, typed[:1])]:
        with pytest.raises(ValueError, match=f"{pair}.*astype\\('category'\\)"):
            call()
    model = TaskRegressor(MetaRidge(task="store")).fit(typed.astype({column: "category"}), y)
    assert len(model.tasks_) == 20 + 20 * (column == "store")


def test_so_is_a_full_stop_after_a_level():
    with pytest.raises(ValueError, match=r"levels 'blue' and 'blue\.'"):
        predictions(with_cells(["red", "blue", "blue."]))


def test_a_blank_id_is_missing():
    with pytest.raises(ValueError, match="task id is blank in 1 rows, first in row 3"):
        predictions(NAMED.assign(store=NAMED["store"].mask(X.index == 3, " ")))


DESCRIBED = X.assign(
    size=np.cos(X["store"]),
    region=np.array(["north", "south", "west"])[X["store"] % 3],
    opened=pd.Timestamp("2001-01-01") + pd.to_timedelta(X["store"] ** 2, unit="D"),
)
FILLED_IN = {
    "first row": PLACE == 0,
    "last row": PLACE == 11,
    "half": (np.random.default_rng(0).random(len(Y)) < 0.5) | (PLACE == 3),
}
Y_DESCRIBED = Y + 4 * DESCRIBED["size"].to_numpy()


def thinned(kept):
    return DESCRIBED.assign(**{c: DESCRIBED[c].where(kept) for c in ["size", "region", "opened"]})


@each_form
@pytest.mark.parametrize("kept", FILLED_IN.values(), ids=FILLED_IN)
def test_a_column_that_describes_the_task_is_filled_from_its_other_rows(kept, form):
    expected = predictions(DESCRIBED, Y_DESCRIBED)
    assert_allclose(predictions(form(thinned(kept)), Y_DESCRIBED), expected)
    empty = form(thinned(np.zeros(len(Y), dtype=bool)))
    assert_allclose(predictions(form(thinned(kept)), Y_DESCRIBED, empty), expected)


def test_its_slope_is_whole_also_in_an_array():
    meta = BayesianMetaRidge(**LINEAR)
    rows = (T[["x0", "size"]].to_numpy() for T in (thinned(PLACE == 0), DESCRIBED))
    assert_allclose(*(meta.fit(each, Y_DESCRIBED, X["store"]).coef_ for each in rows))


def test_a_new_task_is_filled_from_its_labelled_rows():
    meta = MetaRidge(task="store").fit(DESCRIBED[12:], Y_DESCRIBED[12:])
    frozen = TaskRegressor(FrozenEstimator(meta))

    def results(T):
        added = clone(frozen).fit(T[:1], Y[:1]).partial_fit(T[1:5], Y[1:5])
        unknown = clone(frozen).fit(T[12:], Y[12:])
        one = meta.make_regressor().fit(T[:5], Y[:5])
        return [*added.predict(T[5:12]), *unknown.predict(T[:12]), *one.predict(T[5:12])]

    assert_allclose(results(thinned(PLACE == 0)), results(DESCRIBED))


def test_gaps_that_mean_something_are_kept():
    """Each store has its own discount, which is blank on days without it."""
    is_promotion = FILLED_IN["half"]
    table = X.assign(discount=(10 + X["store"] % 4).where(is_promotion))
    y = Y + 5 * is_promotion
    assert np.std(predictions(table, y) - y) < 1


@each_form
def test_targets_and_weights_may_be_named(form):
    weights = 1.0 + PLACE % 2
    table, meta = form(X.assign(sales=Y, w=weights)), MetaRidge(task="store")
    named = {"y": "sales", "sample_weight": "w"}
    expected = TaskRegressor(meta).fit(X, Y, sample_weight=weights)
    model = TaskRegressor(meta).fit(table, **named)
    assert_allclose(model.predict(X), expected.predict(X))
    assert model.score(table, **named) == pytest.approx(expected.score(X, Y, weights))
    assert_array_equal(clone(meta).fit(table, **named).feature_names_in_, X.columns)
    one = model.meta_.make_regressor().fit(table[:5], **named)
    assert_allclose(one.predict(X[:9]), clone(one).fit(X[:5], Y[:5], weights[:5]).predict(X[:9]))
    assert len(model.partial_fit(table[:5], **named).tasks_) == 20
    with pytest.raises(ValueError, match=r"'price' must be the name.*'sales'"):
        meta.fit(table, "price")
