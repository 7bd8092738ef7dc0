"""Checks a new engine against the reference, on one picture."""
