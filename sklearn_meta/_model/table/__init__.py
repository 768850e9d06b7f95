"""The tasks that an estimator for a long table knows, and predictions for any of them."""
