"""Layer 1: tasks, kernels and solvers on plain arrays. No estimators."""
