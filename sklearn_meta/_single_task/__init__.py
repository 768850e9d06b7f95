"""Bounds from one task's training rows, and the classifier that is built for them."""
