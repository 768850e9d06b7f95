"""Adapting to some rows of held-out tasks, and judging the predictions of the others."""
