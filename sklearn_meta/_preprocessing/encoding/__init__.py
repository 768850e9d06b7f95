"""Encode a table with missing values, dates and text as finite numbers."""
