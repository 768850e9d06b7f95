"""Kernels, and the functions of a row on which priors are placed."""
