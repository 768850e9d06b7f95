"""All that calls Dask: reading a data frame, reducing it, and predicting it lazily."""
