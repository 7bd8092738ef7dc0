"""Checks a new engine on one picture, against the reference if it has one."""
