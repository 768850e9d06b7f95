"""Map and reduce over tasks."""
