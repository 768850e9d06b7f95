"""Predict the rows that come after a task's labelled ones."""
