"""Maurer's way: one prototype for each past task."""
