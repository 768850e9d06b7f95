"""A kernel classifier cut down to few terms, with a bound on its error."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.svm import SVC, NuSVC
from sklearn.utils import Tags, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_meta._data.tables import to_dense
from sklearn_meta._episodes.enclosing import chosen_among, learning_step
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._single_task.machines import read_machine, read_rows, read_signs
from sklearn_meta._single_task.sparsify import Expansion, sparsify
from sklearn_meta._utils import checks
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta.bounds import sparse_kernel_bound
from sklearn_meta.bounds._certificate import Certificate, shown

FORMS = ("auto", "agnostic", "realizable")
ONE_TASK_ASSUMPTIONS = (
    "The training rows and the new rows are independent draws from one distribution.",
    "The model's settings, and any scaling or choice of features, were fixed without looking at "
    "the training rows, unless delta was shared among all that were tried.",
)


def bound_in_form(bound: Callable[..., float], error: float, form: str, delta: float) -> float:
    """Evaluate a luckiness bound, at ``delta / 2`` if the form is chosen from the error."""
    if form == "auto":
        return bound(error, delta=delta / 2, form="agnostic" if error else "realizable")
    return bound(error, delta=delta, form=form)


def error_certificate(
    bound: float, error: float, *, delta: float, method: str, basis: str
) -> Certificate:
    """Return the certificate of a bound on one classifier's error rate."""
    return Certificate(
        bound=bound,
        estimate=error,
        loss="zero_one",
        delta=delta,
        n_tasks=1,
        terms={"training error": error, "complexity": bound - error},
        vacuous=bound >= 1,
        method=method,
        statement=f"this classifier's error rate on new rows is at most {shown(bound)}.",
        notes=(f"Its training error is {error:.4g}, and {basis}.",),
        assumptions=ONE_TASK_ASSUMPTIONS,
    )


def sparse_kernel_certificate(
    error: float, *, n_terms: int, n_samples: int, form: str, delta: float
) -> Certificate:
    """Certify a classifier with an intercept and few dual weights."""
    bound = partial(sparse_kernel_bound, n_terms=max(n_terms, 1), n_samples=n_samples)
    return error_certificate(
        bound_in_form(bound, error, form, delta),
        error,
        delta=delta,
        method="sparse kernel",
        basis=f"it has terms for {n_terms} of its {n_samples} training rows",
    )


class SparseKernelClassifier(Versioned, MetaEstimatorMixin, ClassifierMixin, BaseEstimator):
    """Binary kernel classifier with few terms, and a bound on its error from the training set.

    It fits a support vector classifier, then looks for the fewest of its support vectors such
    that projecting its weight vector on them adds no training errors. It predicts with that
    projection, and `certificate_` is for the projection.

    Parameters
    ----------
    estimator : SVC or NuSVC, default=None
        The classifier to fit and sparsify; by default ``SVC(gamma="auto")``. Its kernel must
        be positive semi-definite and fixed in advance, which rules out ``gamma="scale"``.
    extra_error : float, default=0.0
        How much the training error may rise in exchange for fewer terms.
    n_draws : int, default=2
        The number of random orders tried for each number of centres.
    delta : float, default=0.05
        The probability that the certificate fails.
    form : {"auto", "agnostic", "realizable"}, default="auto"
        ``"realizable"`` is the much tighter bound for a training error of 0, and `fit` refuses
        any other. ``"auto"`` uses it when it applies, which costs half of `delta`.
    random_state : int, RandomState instance or None, default=None
        Seeds the draws. ``None`` is the same as 0.

    Attributes
    ----------
    certificate_ : Certificate
        The bound on the error rate. It is absent after a step of a pipeline that learned from the
        same rows. The winner of a scikit-learn search shares `delta` among the candidates.
    support_ : ndarray of shape (n_terms,)
        The positions of the training rows that are kept.
    support_vectors_ : {ndarray, sparse array} of shape (n_terms, n_features)
        Those rows.
    dual_coef_ : ndarray of shape (1, n_terms)
        Their weights.
    intercept_ : ndarray of shape (1,)
        The intercept, which is that of the full classifier.
    kernel_ : callable
        The kernel, as a function of two matrices of rows.
    n_dense_terms_ : int
        The number of support vectors before sparsifying.
    classes_ : ndarray of shape (2,)
        The labels.
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they are all strings.

    Notes
    -----
    Terms are taken in several orders: farthest-first centres followed by random draws in
    proportion to the absolute dual weights, for which
    :func:`~sklearn_meta.bounds.sparse_terms_needed` says how many suffice, and greedily. The
    search is free, because :func:`~sklearn_meta.bounds.sparse_kernel_bound` holds for all
    classifiers with so few terms. With no training error, that bound needs about 70 rows per
    term to fall below 1/2.

    Examples
    --------
    >>> from sklearn.datasets import make_circles
    >>> from sklearn.svm import SVC
    >>> X, y = make_circles(5000, noise=0.05, factor=0.4, random_state=0)
    >>> model = SparseKernelClassifier(SVC(gamma=1.0)).fit(X, y)
    >>> len(model.support_) < model.n_dense_terms_ / 4
    True
    >>> model.score(X, y), model.certificate_.bound < 0.1
    (1.0, True)
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        extra_error: float = 0.0,
        n_draws: int = 2,
        delta: float = 0.05,
        form: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.extra_error = extra_error
        self.n_draws = n_draws
        self.delta = delta
        self.form = form
        self.random_state = random_state

    def fit(self, X: Table, y: Any) -> Self:
        """Fit the classifier, sparsify it and certify the result.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            Their labels, of two classes.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        extra_error = checks.check_number(self.extra_error, "extra_error", 0, 1)
        n_draws = checks.check_count(self.n_draws, "n_draws", 0)
        delta = checks.check_probability(self.delta)
        checks.check_option(self.form, "form", FORMS)
        rng = np.random.default_rng(checks.seed_from(self.random_state))
        dense = SVC(gamma="auto") if self.estimator is None else self.estimator
        if not isinstance(dense, SVC | NuSVC):
            raise TypeError(
                f"estimator must be an SVC or a NuSVC; got {dense!r}. To transform the rows "
                "first, make SparseKernelClassifier the last step of a pipeline."
            )
        rows, labels = check_X_y(X, y, accept_sparse="csr", dtype=np.float64, estimator=self)
        check_classification_targets(labels)
        rows = read_rows(rows)

        dense = clone(dense).fit(rows, labels)
        full = read_machine(dense, rows, rows)
        signs = read_signs(dense, labels, rows)
        support, weights = sparsify(
            full,
            rows,
            dense.support_,
            signs,
            extra_errors=int(extra_error * len(signs)),
            n_draws=n_draws,
            rng=rng,
        )
        short = Expansion(full.kernel, rows[support], weights, full.intercept)
        certificate = sparse_kernel_certificate(
            float(np.mean((short(rows) > 0) != (signs > 0))),
            n_terms=len(support),
            n_samples=len(signs),
            form=self.form,
            delta=delta / chosen_among(),
        )

        # Nothing is stored until here, so that a failure leaves the estimator as it was.
        validate_data(self, X, skip_check_array=True)
        self.n_features_in_ = rows.shape[1]
        self.shape_fit_ = rows.shape
        self.classes_ = dense.classes_
        self.kernel_ = short.kernel
        self.support_ = support
        self.support_vectors_ = short.points
        self.dual_coef_ = weights[None]
        self.intercept_ = dense.intercept_
        self.n_dense_terms_ = len(dense.support_)
        self.certificate_ = replace(certificate, delta=delta)
        if learning_step(self) is not None:
            del self.certificate_
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "certificate_" and "support_" in vars(self):
            raise AttributeError(
                "There is no certificate_, as an earlier step of the pipeline learned from the "
                "same rows. Fit that step on other rows, and wrap it in FrozenEstimator."
            )
        return object.__getattribute__(self, name)

    def decision_function(self, X: Table) -> Array:
        """Evaluate the sparse expansion.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive for ``classes_[1]``.
        """
        check_is_fitted(self)
        rows = read_rows(validate_data(self, X, accept_sparse="csr", reset=False))
        as_rows = sparse.csr_array if sparse.issparse(rows) else to_dense
        points = as_rows(self.support_vectors_)
        return Expansion(self.kernel_, points, self.dual_coef_[0], self.intercept_[0])(rows)

    def predict(self, X: Table) -> Array:
        """Predict with the sparse expansion.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The labels.
        """
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(np.intp)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags
