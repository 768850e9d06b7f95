"""Checks, memory limits, seeds, threads and progress."""
