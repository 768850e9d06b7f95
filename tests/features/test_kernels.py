from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from support import adapt, make_tasks, stack

from sklearn_meta import BayesianMetaRidge, MetaRidge
from sklearn_meta._features.kernels import Kernel, make_kernel

NAMES = ["linear", "cosine", "rbf", "laplacian", "chi2", "poly", "polynomial"]


@pytest.mark.parametrize("name", NAMES)
def test_named_kernels_are_scikit_learns(name):
    A, B = np.random.default_rng(0).random((2, 6, 3))
    kernel, expected = make_kernel(name, None), pairwise_kernels(A, B, metric=name)
    assert_allclose(kernel(A, B), expected)
    assert_allclose(kernel.diagonal(A), pairwise_kernels(A, metric=name).diagonal())
    left, right = np.arange(6).reshape(2, 3), np.array([[0, 5], [2, 3]])
    assert_allclose(kernel.blocks(A, left, B, right), expected[left[:, :, None], right[:, None]])


@pytest.mark.parametrize("name", ["linear", "cosine", "rbf", "laplacian", "poly"])
def test_sparse_rows_are_centred_implicitly(name):
    A = sparse.random_array((7, 9), density=0.4, format="csr", random_state=0)
    center = A.mean(axis=0)
    expected = pairwise_kernels(A.toarray() - center, metric=name)
    assert_allclose(Kernel(name, {}, center)(A, A), expected, atol=1e-12)
    assert_allclose(Kernel(name, {}, center).diagonal(A), expected.diagonal())


@pytest.mark.parametrize("n_components", [None, 12])
@pytest.mark.parametrize(
    ("kernel", "params"),
    [
        (RBF(1.0), None),
        (rbf_kernel, {"gamma": 0.5}),
        (partial(pairwise_kernels, metric=lambda a, b: np.exp(-np.sum((a - b) ** 2) / 2)), None),
    ],
    ids=["object", "callable", "row-wise"],
)
def test_objects_and_callables_get_raw_columns(new, kernel, params, n_components):
    past = make_tasks(6, 6)
    named = MetaRidge(kernel="rbf", preprocessor="passthrough", n_components=n_components)
    custom = MetaRidge(kernel=kernel, kernel_params=params, n_components=n_components)
    assert_allclose(adapt(custom.fit(past), new), adapt(named.fit(past), new), rtol=1e-7)


def test_chi2_gets_raw_columns(past, new):
    past, new = [(np.abs(X), y) for X, y in past], (np.abs(new[0]), new[1], np.abs(new[2]))
    raw = MetaRidge(kernel="chi2", preprocessor="passthrough").fit(past)
    assert_allclose(adapt(MetaRidge(kernel="chi2").fit(past), new), adapt(raw, new))


def test_nested_parameters_reach_the_kernel_and_spare_the_callers(past, new):
    kernel = RBF(1.0)
    meta = MetaRidge(kernel=kernel).set_params(kernel__length_scale=3.0).fit(past)
    assert kernel.length_scale == 1
    expected = adapt(MetaRidge(kernel=RBF(3.0)).fit(past), new)
    meta.kernel.length_scale = 0.01
    assert_allclose(adapt(meta, new), expected)


def test_nystroem_approaches_the_exact_kernel(past, new):
    def gap(n_components):
        approximate = MetaRidge(kernel="rbf", n_components=n_components).fit(past)
        return np.abs(adapt(approximate, new) - adapt(MetaRidge(kernel="rbf").fit(past), new)).max()

    assert gap(1000) < 1e-4 < gap(30) < gap(3)


def test_a_callable_can_look_up_a_precomputed_matrix(past, new):
    X, y, ids = stack(past)
    gram = rbf_kernel(np.vstack([X, new[0], new[2]]))
    rows = np.arange(len(gram))[:, None]
    meta = MetaRidge(kernel=lambda A, B: gram[A.astype(int), B.astype(int).T])
    meta.fit(rows[: len(X)], y, groups=ids)
    expected = adapt(MetaRidge(kernel=rbf_kernel).fit(past), new)
    assert_allclose(adapt(meta, (rows[160:165], new[1], rows[165:])), expected)


def test_a_kernel_indefinite_by_rounding_works(past, new):
    rounded = MetaRidge(kernel=lambda A, B: (A @ B.T).astype(np.float32)).fit(past)
    exact = MetaRidge(preprocessor="passthrough").fit(past)
    assert_allclose(adapt(rounded, new), adapt(exact, new), atol=1e-4)


@pytest.mark.parametrize("make", [MetaRidge, BayesianMetaRidge])
@pytest.mark.parametrize(
    ("kernel", "params", "message"),
    [
        (lambda A, B: -A @ B.T, None, "positive semi-definite"),
        (lambda A, B: np.tanh(3 * A @ B.T - 1), None, "positive semi-definite"),
        (lambda A, B: np.abs(A @ np.triu(np.ones((2, 2))) @ B.T), None, "symmetric"),
        (np.dot, None, "two matrices of rows"),
        (lambda A, B: 1.0, None, "pairwise_kernels"),
        (lambda A, B: np.nan * (A @ B.T), None, "finite"),
        (RBF() + WhiteKernel(), None, "WhiteKernel"),
        (RBF(), {"length_scale": 2}, "kernel_params"),
        ("sigmoid", None, "positive semi-definite"),
        ("additive_chi2", None, "positive semi-definite"),
        ("precomputed", None, "callable"),
        ("rbf", {"gama": 1}, "gama"),
        ("rbf", {"gamma": -1}, "gamma"),
        ("rbf", [1], "dict"),
        ("poly", {"coef0": -1}, "positive semi-definite"),
        ("poly", {"degree": 1.5}, "whole degree"),
    ],
)
def test_bad_kernels_are_refused(past, make, kernel, params, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(kernel=kernel, kernel_params=params).fit(past)
