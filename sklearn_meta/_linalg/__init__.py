"""Solvers on plain arrays."""
