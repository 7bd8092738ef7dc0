"""Loads an engine and runs images through it. It imports no netdefs, and torch only for a CPU engine."""
