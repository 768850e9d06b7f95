import pickle
from functools import cached_property

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process.kernels import RBF, ConstantKernel
from sklearn.linear_model import Ridge
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from support import SharedLetters, letter_counts, word_table

from sklearn_meta import (
    BayesianMetaRidge,
    CertifiedLearner,
    MetaRidge,
    MetaRidgeCV,
    TaskRegressor,
    certify,
)
from sklearn_meta.kernels import Precomputed
from sklearn_meta.model_selection import compare

LEARNERS = {
    "exact": MetaRidge(),
    "nystroem": MetaRidge(n_components=20),
    "cv": MetaRidgeCV(mus=[0.2, 0.8], lams=[0.01, 1], prototype_lams=[0.1]),
    "bayesian": BayesianMetaRidge(),
}
each_learner = pytest.mark.parametrize("name", LEARNERS)
PAST, NEW = word_table(25), word_table(12, seed=1)
WORDS = np.unique([*PAST[0]["word"], *NEW[0]["word"]])
GRAM = SharedLetters()(WORDS)


def learner(name, kernel, **params):
    return clone(LEARNERS[name]).set_params(kernel=kernel, task="store", **params)


def numbered(X, y):
    return X.assign(word=np.searchsorted(WORDS, X["word"])), y


def adapted(meta, X, y):
    return meta.make_regressor().fit(X[:5], y[:5]).predict(X[5:10])


def dot(A, B):
    return A @ B.T


@each_learner
@pytest.mark.parametrize("form", ["strings", "matrix"])
def test_objects_serve_wherever_numbers_do(name, form):
    past, new = (PAST, NEW) if form == "strings" else (numbered(*PAST), numbered(*NEW))
    kernel = SharedLetters() if form == "strings" else Precomputed(GRAM)
    meta = learner(name, kernel, target_range=(-30, 30)).fit(*past)
    assert -meta.score(*new) < 0.3 * new[1].var()
    assert certify(meta, *new).n_tasks == 12
    assert meta.transform(new[0]).shape[1] == len(meta.get_feature_names_out())
    assert_allclose(adapted(pickle.loads(pickle.dumps(meta)), *new), adapted(meta, *new))
    table = TaskRegressor(meta).fit(*past)
    assert table.score(*past) > 0.8 and table.predict_interval(new[0]).shape == (120, 2)
    assert "SharedLetters" in meta._repr_html_() or "Precomputed" in meta._repr_html_()
    errors = compare({"ours": meta}, *past, cv=2).mse
    assert errors["ours"] < errors["pooled ridge"]


def test_a_function_can_ask_for_the_objects():
    def shared(A, B):
        return SharedLetters()(A, B)

    shared.requires_vector_input = False
    fits = (learner("exact", kernel).fit(*PAST) for kernel in (shared, SharedLetters()))
    assert_allclose(*(adapted(meta, *NEW) for meta in fits))


def test_strings_their_matrix_and_their_counts_give_one_answer():
    def counted(X, y):
        return pd.DataFrame(letter_counts(X["word"]), columns=[*"abcd"]).assign(store=X["store"]), y

    expected = adapted(learner("exact", dot).fit(*counted(*PAST)), *counted(*NEW))
    assert_allclose(adapted(learner("exact", SharedLetters()).fit(*PAST), *NEW), expected)
    by_number = learner("exact", Precomputed(GRAM)).fit(*numbered(*PAST))
    assert_allclose(adapted(by_number, *numbered(*NEW)), expected)


@pytest.mark.parametrize("name", ["exact", "bayesian"])
@pytest.mark.parametrize("form", ["category", "polars", "tuples", "lists", "list of tasks"])
def test_objects_may_come_in_any_form(name, form):
    def load(X, y):
        words = X["word"]
        return {
            "category": X.astype({"word": "category"}),
            "polars": pl.DataFrame({"store": X["store"].to_numpy(), "word": words.tolist()}),
            "tuples": X.assign(word=words.map(tuple)),
            "lists": X.assign(word=words.map(list)),
            "list of tasks": words.tolist(),
        }[form], y

    meta, (X, y) = learner(name, SharedLetters()), load(*PAST)
    expected = adapted(clone(meta).fit(*PAST), *NEW)
    if form == "list of tasks":
        meta.set_params(task=None).fit([(X[i : i + 10], y[i : i + 10]) for i in range(0, 250, 10)])
    else:
        meta.fit(X, y)
    assert_allclose(adapted(meta, *load(*NEW)), expected, atol=1e-6 if name == "exact" else 0.3)


def identity(A, B):
    return (A == B.T).astype(float)


@each_learner
@pytest.mark.parametrize("kernel", [identity, Precomputed(np.eye(600))], ids=["callable", "matrix"])
def test_a_row_number_is_never_a_feature(name, kernel):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"row": np.arange(600), "store": random.permutation(600) // 10})
    y, is_past = np.sort(random.normal(size=600)), X["store"] < 20
    meta = learner(name, kernel).fit(X[is_past], y[is_past])
    assert 0.8 < -meta.score(X[~is_past], y[~is_past]) < 1.4


@pytest.mark.parametrize("name", ["exact", "bayesian"])
def test_the_time_orders_rows_and_does_not_reach_the_kernel(name):
    past, new = ((X.assign(week=np.arange(len(y)) % 10), y) for X, y in (PAST, NEW))
    assert -learner(name, SharedLetters(), time="week").fit(*past).score(*new) < 0.3 * NEW[1].var()


def test_a_preprocessor_may_make_the_objects():
    def shouted(X, y):
        return X.assign(word=X["word"].str.upper()), y

    lower = FunctionTransformer(lambda X: X.map(str.lower))
    meta = learner("exact", SharedLetters(), preprocessor=lower).fit(*shouted(*PAST))
    expected = adapted(learner("exact", SharedLetters()).fit(*PAST), *NEW)
    assert_allclose(adapted(meta, *shouted(*NEW)), expected)


def test_a_learner_of_objects_certifies_calibrates_and_summarises():
    meta = learner("bayesian", SharedLetters(), target_range=(-30, 30))
    certified = CertifiedLearner(meta).fit(*word_table(40)).calibrate(*word_table(40), cv=2)
    regressor = certified.make_regressor().fit(NEW[0][:5], NEW[1][:5])
    assert regressor.predict_interval(NEW[0][5:10]).shape == (5, 2)
    assert len(set(regressor.suggest(NEW[0][5:10], 2))) == 2
    assert "word" in str(certified.meta_.summary())


def test_the_weights_of_a_sum_of_matrices_are_learned():
    noise = np.random.default_rng(0).normal(size=(len(WORDS), 4))
    kernel = ConstantKernel() * Precomputed(GRAM) + ConstantKernel() * Precomputed(
        dot(noise, noise)
    )
    useful, useless = (
        learner("bayesian", kernel, learn_kernel=True).fit(*numbered(*PAST)).kernel_.theta
    )
    assert useful > useless + np.log(30)


def test_a_matrix_is_copied_once():
    gram = np.eye(3)
    kernel = Precomputed(gram)
    gram[0, 0] = 9
    assert kernel.diag([[0]]) == 1 and clone(kernel).gram is kernel.gram
    assert not kernel.is_stationary()


@pytest.mark.parametrize(
    ("change", "params", "message"),
    [
        (lambda X: X.assign(word=X["word"] + len(WORDS)), {}, "cover new tasks' objects"),
        (lambda X: X.assign(word=-1), {}, "whole row numbers"),
        (lambda X: X, {"preprocessor": StandardScaler()}, "no preprocessor may scale"),
        (lambda X: X, {"primer": Ridge()}, "primer cannot read row numbers"),
        (lambda X: X.assign(more=1), {}, "one column of row numbers"),
        (lambda X: X.assign(word=X["word"].mask(X.index == 3)), {}, "'word'.*missing"),
    ],
)
def test_bad_row_numbers_are_refused(change, params, message):
    X, y = numbered(*PAST)
    with pytest.raises(ValueError, match=message):
        learner("exact", Precomputed(GRAM), **params).fit(change(X), y)


def test_no_kernel_of_distances_joins_a_matrix():
    with pytest.raises(ValueError, match=r"RBF.*would read the row numbers"):
        learner("bayesian", 2 * Precomputed(GRAM) + RBF() ** 2).fit(*numbered(*PAST))


def test_row_numbers_may_be_categories():
    (X, y), new = numbered(*PAST), numbered(*NEW)
    meta = learner("exact", Precomputed(GRAM))
    expected = adapted(clone(meta).fit(X, y), *new)
    assert_allclose(adapted(meta.fit(X.astype({"word": "category"}), y), *new), expected)


class Molecule:
    def __init__(self, values):
        self.values = values

    def __repr__(self):
        return "Molecule with 3 atoms"

    @cached_property
    def fingerprint(self):
        return 2 * self.values


def of_fingerprints(A, B):
    return dot(*(np.array([getattr(each, "fingerprint", each) for each in M]) for M in (A, B)))


of_fingerprints.requires_vector_input = False


def assays(make, seed):
    random = np.random.default_rng(seed)
    cells = ([make(row) for row in random.normal(size=(8, 3))] for _ in range(40))
    return [(pd.DataFrame({"x": each}), 1.0 * (random.random(8) < 0.1)) for each in cells]


@pytest.mark.parametrize("make", [Molecule, lambda row: np.pad(row, 600), np.asarray])
def test_seen_objects_are_known_by_their_content_and_not_their_text(make):
    past = assays(make, 0)
    meta = MetaRidge(kernel=of_fingerprints, target_range=(0, 1)).fit(past)
    with np.printoptions(precision=2):
        for seen in (past, assays(make, 0)):
            with pytest.raises(ValueError, match="already seen"):
                certify(meta, seen[:10] + assays(make, 1))
    assert certify(meta, assays(make, 1)).n_tasks == 40


def test_a_kernel_that_changes_its_objects_is_named():
    def marking(A, B):
        for each in A:
            each.was_read = True
        return of_fingerprints(A, B)

    marking.requires_vector_input = False
    with pytest.warns(UserWarning, match="changes the objects"):
        MetaRidge(kernel=marking).fit(assays(Molecule, 0))


def test_objects_that_do_not_form_a_column_come_with_the_fix():
    meta = MetaRidge(kernel=SharedLetters())
    with pytest.raises(ValueError, match="one column of a data frame"):
        meta.fit([([["a", "b"], ["c"]], [1.0, 2.0])])
    with pytest.raises(ValueError, match="missing in task 0"):
        meta.fit([(np.array(["ab", pd.NA], dtype=object), [1.0, 2.0])])


def test_a_matrix_must_be_a_kernels():
    with pytest.raises(ValueError, match="square"):
        Precomputed(GRAM[:5])
    with pytest.raises(ValueError, match="positive semi-definite"):
        learner("exact", Precomputed(-GRAM)).fit(*numbered(*PAST))


def test_doubtful_objects_are_named():
    X, y = PAST
    with pytest.raises(ValueError, match=r"'word'.*missing"):
        learner("exact", SharedLetters()).fit(X.assign(word=X["word"].mask(X.index == 3)), y)
    for kernel in [dot, RBF()]:
        with pytest.warns(UserWarning, match="indicators, not as text.*requires_vector_input"):
            learner("exact", kernel).fit(X, y)
    with pytest.warns(UserWarning, match="each row as an array of cells"):
        learner("exact", SharedLetters()).fit(X.assign(other="a"), y)
