"""What must not matter, and what must never happen."""

import copy
import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import Normalizer
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.validation import check_is_fitted
from support import RANGE, adapt, each_learner, frame, in_unit_ball, learner, make_tasks, stack

from sklearn_meta import (
    BayesianMetaRidge,
    CPClassifier,
    CPRegressor,
    MetaRidge,
    TaskRegressor,
    certify,
)

seeds = st.integers(0, 10**6)
scales = st.floats(1e-3, 1e3)
shifts = st.floats(-1e3, 1e3)
ORDER_FREE = {
    **{name: learner(name) for name in ["linear", "rbf", "nystroem", "mixed", "bayesian"]},
    "primer": MetaRidge(primer=ExtraTreeRegressor(max_depth=2)),
}


def shuffle(tasks, random, reorder=True):
    tasks = [tasks[i] for i in random.permutation(len(tasks))] if reorder else tasks
    return [(X[order], y[order]) for X, y in tasks for order in [random.permutation(len(y))]]


@pytest.mark.parametrize("name", [*ORDER_FREE, "cv"])
@settings(max_examples=4)
@given(seed=seeds)
def test_order_does_not_matter(name, seed):
    past, unseen = make_tasks(12, (2, 10), seed=seed), make_tasks(6, (6, 9), seed=seed + 1)
    random, meta = np.random.default_rng(seed), clone(ORDER_FREE.get(name, learner("cv")))
    expected = meta.fit(past).score(unseen)
    # Like any splitter, that of MetaRidgeCV goes by the order of a list.
    meta.fit(shuffle(past, random, reorder=name != "cv"))
    assert meta.score(shuffle(unseen, random)) == pytest.approx(expected, rel=1e-6)


@each_learner
@settings(max_examples=4)
@given(seed=seeds, x_scale=scales, x_shift=shifts, y_scale=scales, y_shift=shifts)
def test_units_do_not_matter(name, seed, x_scale, x_shift, y_scale, y_shift):
    def convert(tasks):
        return [((X + x_shift) * [x_scale, 1], (y + y_shift) * y_scale) for X, y in tasks]

    past, unseen = make_tasks(12, (4, 10), seed=seed), make_tasks(6, (6, 9), seed=seed + 1)
    expected = learner(name).fit(past).score(unseen) * y_scale**2
    assert learner(name).fit(convert(past)).score(convert(unseen)) == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.filterwarnings("ignore:Expected labels like the others")  # Many tasks pass for one.
@each_learner
@pytest.mark.parametrize("form", [np.array, frame, sparse.csr_array])
def test_inputs_are_neither_changed_nor_kept(past, unseen, name, form):
    (X, y, ids), (X_new, y_new, ids_new) = stack(past), stack(unseen, 50)
    data = [form(X), y, ids, form(X_new), y_new, ids_new]
    originals = copy.deepcopy(data)
    model = TaskRegressor(learner(name, target_range=RANGE, preprocessor="passthrough")).fit(
        *data[:3]
    )
    certify(model.meta_, *data[3:5], groups=ids_new)
    regressor = model.meta_.make_regressor().fit(data[3], y_new, y_new**2)
    expected = [model.predict(form(X), ids), regressor.predict(form(X))]
    for value, original in zip(data, originals, strict=True):
        assert (value != original).sum().sum() == 0
        (value.data if sparse.issparse(value) else value)[:] = 0
    assert_array_equal(
        [model.predict(originals[0], originals[2]), regressor.predict(originals[0])], expected
    )


@pytest.mark.parametrize(
    "estimator",
    [
        *map(learner, ["linear", "cv", "bayesian"]),
        TaskRegressor(MetaRidge()),
        CPRegressor(),
        CPClassifier(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_a_failed_fit_leaves_the_estimator_as_it_was(past, estimator):
    X, y, ids = stack(past)
    rest = (y > 2,) if isinstance(estimator, CPRegressor | CPClassifier) else (y, ids)
    spoilt = np.c_[X, np.r_[np.ones(159), np.inf]]
    with pytest.raises(ValueError, match="infinity"):
        estimator.fit(spoilt, *rest)
    with pytest.raises(NotFittedError):
        check_is_fitted(estimator)
    state = dict(vars(estimator.fit(X, *rest)))
    new = rest if len(rest) == 1 else (y, ids + 100)
    for method in {"fit", "partial_fit"} & set(dir(estimator)):
        with pytest.raises(ValueError, match="infinity"):
            getattr(estimator, method)(spoilt if method == "fit" else spoilt[:, 1:], *new)
        assert vars(estimator).keys() == state.keys()
        assert all(vars(estimator)[name] is value for name, value in state.items())


SHARED = {
    "kernel": ["rbf", "laplacian", RBF(), rbf_kernel],
    "kernel_params": [{"gamma": 0.3}],
    "target_range": [(0, 1)],
    "preprocessor": ["passthrough", Normalizer()],
    "random_state": [np.random.RandomState(0)],
}
RIDGE = {
    "primer": [Ridge()],
    "scaling": ["fixed"],
    "kappa": [0.5],
    "n_components": [None, 6],
    **SHARED,
}
OPTIONS = [
    (MetaRidge(), {"mu": [0, 1], "lam": [1e-9], **RIDGE}),
    (learner("cv", cv=2), {"n_shots": [None], **RIDGE}),
    (
        BayesianMetaRidge(mean="linear", shrinkage=5),
        {"mean": ["auto", Ridge()], "shrinkage": [0, "auto"], **SHARED},
    ),
]


def refusal(meta):
    """Return the error that the manual promises for these options, if any."""
    params = meta.get_params(deep=False)
    if params.get("scaling") == "fixed" and (meta.primer is not None or meta.n_components == 6):
        return "scaling='fixed' .* cannot be combined with (primer|n_components)"
    if params.get("kappa") and meta.scaling == "auto":
        return "kappa=0.5 cannot be combined with scaling='auto'"
    if meta.kernel_params and meta.kernel not in ["rbf", "laplacian", rbf_kernel]:
        return "kernel_params"
    if params.get("shrinkage") == 0:
        return "shrinkage=0 overfits the"  # The flexible forms, on so few rows.
    return None


def pairs():
    for meta, options in OPTIONS:
        for names in itertools.combinations(options, 2):
            for values in itertools.product(*(options[name] for name in names)):
                yield meta, dict(zip(names, values, strict=True))


@pytest.mark.parametrize(
    ("meta", "pair"),
    list(pairs()),
    ids=lambda v: "+".join(v) if isinstance(v, dict) else type(v).__name__,
)
@pytest.mark.filterwarnings("ignore:shrinkage=.* overfits")
@pytest.mark.simulation
def test_any_two_options_work_unless_they_are_listed_as_refused(meta, pair):
    *past, (X, y) = in_unit_ball(make_tasks(9, 7))
    meta = clone(meta).set_params(**pair)
    if message := refusal(meta):
        with pytest.raises(ValueError, match=message):
            meta.fit(past)
        return
    assert np.isfinite(meta.fit(past).make_regressor().fit(X[:4], y[:4]).predict_interval(X)).all()
    assert_allclose(
        adapt(meta, (X[:4], y[:4], X))[::-1], adapt(meta, (X[3::-1], y[3::-1], X[::-1])), atol=1e-6
    )
