"""Layer 3: scikit-learn estimators."""
