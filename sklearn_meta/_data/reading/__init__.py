"""Read a table as users load it: numbers, dates and levels that arrive as text."""
