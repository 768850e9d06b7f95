"""Kernels that scikit-learn lacks."""

from sklearn_meta._features.precomputed import Precomputed

__all__ = ["Precomputed"]
