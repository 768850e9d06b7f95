"""Few-shot regression learned from past tasks, with risk certificates."""

from importlib.metadata import version

from sklearn_meta._estimators.bayesian import BayesianMetaRidge
from sklearn_meta._estimators.classifier import CPClassifier
from sklearn_meta._estimators.meta_ridge import MetaRidge
from sklearn_meta._estimators.meta_ridge_cv import MetaRidgeCV
from sklearn_meta._estimators.per_task import ClippedRegressor, PerTaskLearner
from sklearn_meta._estimators.pooled import OffsetRegressor, PooledLearner
from sklearn_meta._estimators.regressor import CPRegressor
from sklearn_meta._estimators.summary import Summary
from sklearn_meta._estimators.task_classifier import TaskClassifier
from sklearn_meta._estimators.task_regressor import TaskRegressor
from sklearn_meta._evaluation.certified import CertifiedLearner
from sklearn_meta._evaluation.held_out import certify
from sklearn_meta._evaluation.monitor import CertificateMonitor
from sklearn_meta._evaluation.stability import certify_by_stability
from sklearn_meta._model.chorus import Chorus
from sklearn_meta._persistence.saving import publish
from sklearn_meta._single_task.classifier import SparseKernelClassifier
from sklearn_meta.bounds._certificate import Certificate

__version__ = version("sklearn-meta")

__all__ = [
    "BayesianMetaRidge",
    "CPClassifier",
    "CPRegressor",
    "Certificate",
    "CertificateMonitor",
    "CertifiedLearner",
    "Chorus",
    "ClippedRegressor",
    "MetaRidge",
    "MetaRidgeCV",
    "OffsetRegressor",
    "PerTaskLearner",
    "PooledLearner",
    "SparseKernelClassifier",
    "Summary",
    "TaskClassifier",
    "TaskRegressor",
    "certify",
    "certify_by_stability",
]


publish(
    __name__, "bounds", "datasets", "displays", "kernels", "luckiness", "metrics", "model_selection"
)
