"""Certificates, scorers, the sieve and comparisons."""
