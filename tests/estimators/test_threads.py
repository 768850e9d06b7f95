"""A reader must see the state before a change or after it, wherever the change comes."""

import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import numpy as np
import pytest
from support import make_tasks, stack

from sklearn_meta import MetaRidge, TaskRegressor

PAST, MORE = make_tasks(8, 8), make_tasks(3, 12, seed=1)
X, Y, IDS = stack(PAST, 10)


def interrupted(model, read, write, at):
    """Read, with the write made on entering the reader's function call number `at`."""
    calls = 0

    def trace(frame, event, _):
        nonlocal calls
        if "sklearn_meta" in frame.f_code.co_filename:
            calls += 1
            if calls == at:
                write(model)

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        return read(model), calls
    finally:
        sys.settrace(previous)


def table():
    return TaskRegressor(MetaRidge(scaling="fixed", kernel="rbf")).fit(X, Y, IDS)


def rbf():
    return MetaRidge(kernel="rbf").fit(PAST)


CASES = {
    "rows are added": (table, lambda m: m.predict(X, IDS), lambda m: m.partial_fit(*stack(MORE))),
    "a table is refitted": (
        table,
        lambda m: m.predict_interval(X, groups=IDS),
        lambda m: m.fit(*stack(MORE, 9)),
    ),
    "a regressor is refitted": (
        lambda: rbf().make_regressor().fit(MORE[1][0][:3], MORE[1][1][:3]),
        lambda m: m.predict_interval(X),
        lambda m: m.fit(*MORE[0]),
    ),
    "a classifier is refitted": (
        lambda: rbf().make_classifier().fit(X[:4], [0, 1, 0, 1]),
        lambda m: m.predict(X),
        lambda m: m.fit(X[:6], [5, 6, 7] * 2),
    ),
    "tasks are added": (rbf, lambda m: m.prototype_outputs(X), lambda m: m.partial_fit(MORE)),
}


@pytest.mark.parametrize(("make", "read", "write"), CASES.values(), ids=CASES)
def test_a_change_at_any_moment_gives_the_old_answer_or_the_new(make, read, write):
    model = make()
    before, n_calls = interrupted(model, read, write, 0)
    after = read(write(deepcopy(model)))
    for at in range(1, n_calls + 1, 2):
        found, _ = interrupted(deepcopy(model), read, write, at)
        assert np.array_equal(found, before) or np.array_equal(found, after), at


def test_writers_lose_none_of_one_anothers_rows():
    model = table()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda task: model.partial_fit(X, Y, [task] * len(Y)), range(100, 300)))
    assert len(model.tasks_) == 208


def test_refitting_the_learner_inside_a_table_model_is_noticed():
    model = table()
    model.meta_.fit(MORE)
    with pytest.raises(ValueError, match="refitted or replaced"):
        model.predict(X, IDS)
