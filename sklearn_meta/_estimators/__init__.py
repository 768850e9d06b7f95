"""scikit-learn estimators: they check arguments, call the packages below and store results."""
