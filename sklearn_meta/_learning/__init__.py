"""From past tasks to a model."""
