"""From a table as it is, with gaps, dates and text, to finite numbers."""
