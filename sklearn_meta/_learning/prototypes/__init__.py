"""Maurer's method: one prototype for each past task."""
