"""Scorers for ``GridSearchCV`` and its kin. Each returns minus an error or an uncapped bound."""

from sklearn_meta._evaluation.scorers import (
    EmpiricalScorer,
    FewShotScorer,
    HeldOutScorer,
    StabilityScorer,
    make_bound_scorer,
    make_empirical_scorer,
    make_few_shot_scorer,
    make_loo_scorer,
)
from sklearn_meta._single_task.scorers import (
    CompressionScorer,
    MarginScorer,
    RidgeStabilityScorer,
    SparseKernelScorer,
    SparsityScorer,
    VCScorer,
)

__all__ = [
    "CompressionScorer",
    "EmpiricalScorer",
    "FewShotScorer",
    "HeldOutScorer",
    "MarginScorer",
    "RidgeStabilityScorer",
    "SparseKernelScorer",
    "SparsityScorer",
    "StabilityScorer",
    "VCScorer",
    "make_bound_scorer",
    "make_empirical_scorer",
    "make_few_shot_scorer",
    "make_loo_scorer",
]
